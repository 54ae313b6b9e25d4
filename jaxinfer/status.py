"""Whether a result may be relied on, and if not, why."""

from typing import Any, Self

import equinox as eqx
import numpy as np

from jaxinfer.codes import Codes

# Stores of sweeps hold the places of these names, so their order never changes.
OF_RUNS = {
    "ok": "",
    "diverged": "the orbit grew without bound or left the field's domain. A phase that the field "
    "never reads grows too, unless it is named in angles=",
    "unsettled": "the orbit was still changing its behaviour, so the numbers are those of its "
    "latest stretch. Try a larger time= or rounds=",
    "inaccurate": "the steps were too coarse. Try a smaller tolerance=, or with delays a larger "
    "resolution=",
    "stiff": "explicit steps made no headway, and no implicit ones could take over. Pass "
    "solver=diffrax.Kvaerno5()",
    "chattering": "events or switches followed each other with no time between them, or "
    "over three events set each other off, which is too many to differentiate",
}
_MEANINGS = OF_RUNS | {
    "rough": "no slope describes the neighbourhood, as at a bifurcation or among periodic windows",
    "failed": 'the run itself did not end as "ok"',
    "too large": "it was saved by a version that had no slopes for so many parameters",
    "smoothed": "the slopes are those of a trend over the radius. The runs were too few to test "
    "whether the quantity is smooth: raise gradient_runs=",
    "incomplete": "the search ended before it had found or followed everything",
    "outliers": "the model misses part of the data, or the noise has heavy tails",
    "not stationary": "the system changes along the recording",
    "missing term": "the equations lack a term",
    "correlated residuals": "a variable, a term or a source of noise is missing",
    "wrong noise": "the noise is not of the kind or the size that the model assumes",
    "unchecked": "it was saved by a version that did not check fits: fit again",
    "unfinished": "some runs had not ended when the time was used up",
    "input held": "a recorded input was held at its last value",
    "tracks differ": "the tracks of the recording do not share one model",
    "unlike the recording": "simulations of the model do not resemble its recording",
    "overconfident": "the bands of its forecasts miss too much of the data that it has not seen",
}


class Status(Codes):
    """Whether a result may be relied on: it equals "ok", or the name of what is wrong.

    Comparing it with a name that is not in `Status.names` raises a `ValueError`. The status of a
    batch compares member by member, also under `jit`.

    Attributes:
        detail: What was found in this very case, if more is known than the name says.
    """

    detail: str = eqx.field(static=True, default="")
    names = tuple(_MEANINGS)

    @classmethod
    def named(cls, name: str, detail: str = "") -> Self:
        """A single status."""
        return cls(np.int8(cls.code(name)), detail)

    @property
    def explanation(self) -> Any:
        """What is wrong and what to try: a string, or for a batch an array of them."""
        return self.detail or np.array(list(_MEANINGS.values()), object)[np.asarray(self.codes)]

    def __repr__(self) -> str:
        if self.shape or not isinstance(self.codes, np.ndarray | np.integer):
            return super().__repr__()
        return f"{self}: {self.explanation}" if self != "ok" else "ok"


OK = Status.named("ok")


def require_ok(model: Any, verb: str, remark: str = "") -> None:
    """Raise unless the `status` of `model`, a `Posterior` or a `Fit`, lets `verb` rely on it."""
    if model.status != "ok":
        raise ValueError(
            f'{verb} refuses a model whose status is "{model.status}": {model.status.explanation}. '
            f"{remark}To study its equations all the same, use its .system"
        )
