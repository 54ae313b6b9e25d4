"""`inferred_spectrum`: what a recording says about the attractor of the model behind it."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxinfer.dynamics.checks import as_key, probability, whole
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.fitting import Fit
from jaxinfer.inference.posterior import Posterior
from jaxinfer.integrate.model import Model
from jaxinfer.lyapunov import Regime, Spectrum, lyapunov_spectrum
from jaxinfer.notation import with_error
from jaxinfer.numerics.intervals import share_stderr
from jaxinfer.prediction.variants import drawn
from jaxinfer.result import Labelled, Result
from jaxinfer.status import require_ok

_STEPS = 1 << 15  # Of each draw's run.
_CENTRAL = 16  # Runs of the mean model.
_SURE = 0.9  # The probability at which a regime is named.


@dataclass(frozen=True, eq=False, repr=False)
class InferredSpectrum(Result):
    """The spectra of models drawn from a posterior.

    Attributes:
        spectra: One member for each draw.
        centre: The exponents of the posterior's mean model.
        noise: Whether the runs included the noise, or followed the drift alone.
    """

    spectra: Spectrum
    centre: np.ndarray
    noise: bool

    @property
    def _exponents(self) -> np.ndarray:
        """Those of the draws that have an attractor, or NaN if fewer than two do."""
        exponents = self.spectra.exponents
        known = exponents[np.isfinite(exponents).all(axis=1)]
        return known if len(known) > 1 else np.full_like(exponents, np.nan)

    @property
    def exponents(self) -> np.ndarray:
        """The median over the draws that have an attractor."""
        return np.median(self._exponents, axis=0)

    @property
    def stderr(self) -> np.ndarray:
        """The standard deviation over those draws, which includes each run's own error."""
        return self._exponents.std(axis=0, ddof=1)

    def interval(self, level: float = 0.95) -> np.ndarray:
        """Each exponent's interval (exponents × 2): that of the draws, widened against bias.

        Where an exponent has a peak, errors in the coefficients can only lower it. The mean model
        then lies below the truth, by about as much as the draws lie below the mean model.
        """
        level = probability("level", level)
        ends = (1 - level) / 2, (1 + level) / 2
        low, high = np.quantile(self._exponents, ends, axis=0, method="weibull")
        shift = 2 * (self.centre - self.exponents)
        return np.column_stack([np.fmin(low, low + shift), np.fmax(high, high + shift)])

    @property
    def probabilities(self) -> dict[str, float]:
        """The share of draws in each regime, and of those that "diverged"."""
        names = np.where(
            self.spectra.status == "diverged", "diverged", np.asarray(self.spectra.regime)
        )
        return {name: float(np.mean(names == name)) for name in (*Regime.names, "diverged")}

    @property
    def chaotic(self) -> float:
        """The probability of chaos, hyperchaos included."""
        return self.probabilities["chaotic"] + self.probabilities["hyperchaotic"]

    @property
    def chaotic_stderr(self) -> float:
        """Its error from the finite number of draws, which never vanishes."""
        count = len(self.spectra.time)
        return float(share_stderr(self.chaotic * count, count))

    @property
    def regime(self) -> Regime:
        """The regime of at least 90% of the draws, or else "undecided"."""
        sure = [name for name in Regime.names if self.probabilities[name] >= _SURE]
        return Regime(np.int8(Regime.code(sure[0] if sure else "undecided")))

    def _labelled(self) -> Labelled:
        low, high = self.interval().T
        columns = {"exponents": self.exponents, "stderr": self.stderr, "low": low, "high": high}
        arrays: dict[str, Any] = {name: (("exponent",), a) for name, a in columns.items()}
        arrays["probability"] = ("regime",), list(self.probabilities.values())
        return arrays, {"regime": list(self.probabilities)}

    def __repr__(self) -> str:
        shares = sorted(self.probabilities.items(), key=lambda item: -item[1])
        lines = {
            "exponents": ", ".join(map(with_error, self.exponents, self.stderr)),
            "regime": self.regime,
            "draws": ", ".join(f"{share:.1%} {name}" for name, share in shares if share),
            "noise": "included" if self.noise else "left out: this is the drift alone",
        }
        return "\n".join(f"{name:<10} {text}" for name, text in lines.items())


def beyond(posterior: Posterior, positive: int) -> str:
    """Why no coefficients could give the drift this many positive exponents, or "" if some may."""
    with working_precision(None) as dtype:
        forced = Model.of(posterior.system.without_noise().frozen(dtype)).forced
    if posterior.system.discrete:
        return ""
    if not positive or (size := len(posterior.names)) >= (least := positive + 2 - forced):
        return ""
    return (
        f"The model cannot be {'hyper' * (positive > 1)}chaotic: that takes {least} variables in "
        f"a flow{'' if forced else ' without forcing'}, and it has {size}. "
    )


@public_verb
def inferred_spectrum(
    posterior: Posterior | Fit,
    *,
    noise: bool = False,
    draws: int = 256,
    time: float | None = None,
    k: int | None = None,
    solver: Any = None,
    dtype: DTypeLike | None = None,
    key: Any = None,
    engine: str | None = None,
    progress: bool | None = None,
) -> InferredSpectrum:
    """The Lyapunov spectrum of an inferred model, with the uncertainty of its coefficients.

    Args:
        posterior: From `infer` or `fit`.
        noise: Whether the runs include the inferred noise, and its uncertainty. By default they
            follow the drift alone, which tells chaos from a cycle that is merely noisy.
        draws: How many models to draw.
        time: The length of each one's run. By default 32,768 integration steps.
        k, solver, dtype, key, engine, progress: As in `lyapunov_spectrum`.

    Raises:
        ValueError: The posterior's `status` is not "ok".
    """
    if not isinstance(posterior, Posterior | Fit):
        raise TypeError(f"inferred_spectrum needs a Posterior or a Fit, not {posterior!r}")
    remark = "" if noise or isinstance(posterior, Fit) else beyond(posterior, 1)
    require_ok(posterior, "inferred_spectrum", remark)
    drawing, running = jax.random.split(as_key(key))
    draws = whole("draws", draws, 10**6, least=2)
    system = posterior.system if noise else posterior.system.without_noise()
    over = drawn(posterior, system, draws, drawing)
    system = system.with_noise_as_parameter() if noise and "(noise)" in over else system
    over = {name: a for name, a in over.items() if name in system.parameters}
    length: dict[str, Any] = {"steps": _STEPS} if time is None else {"time": time}
    options = {"k": k, "solver": solver, "dtype": dtype, "key": running}
    over = {n: np.concatenate([a, [system.parameters[n]] * _CENTRAL]) for n, a in over.items()}
    spectra = lyapunov_spectrum(system, over=over, **length, **options)
    return InferredSpectrum(spectra[:draws], spectra.exponents[draws:].mean(axis=0), bool(noise))
