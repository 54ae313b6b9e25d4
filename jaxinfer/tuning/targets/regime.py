"""A kind of attractor as a target, and the way to it from the other kinds."""

import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.tuning.runs import Runs
from jaxinfer.tuning.targets.misfit import Misfit, Target

LADDER = ("fixed point", "periodic", "quasiperiodic", "chaotic", "hyperchaotic")
_BRINK = 0.2  # An exponent below this share of the typical rate is near a change of regime.


class Regime(Target):
    """A kind of attractor, as `Spectrum.regime` names it. "chaotic" excludes "hyperchaotic"."""

    flat = True

    def __init__(self, name: str) -> None:
        if name not in LADDER:
            raise ValueError(f"{name!r} is not a regime to aim for: use one of {LADDER}")
        self.name = name

    @property
    def growing(self) -> int:
        return {"chaotic": 1, "hyperchaotic": 2}.get(self.name, 0)

    def leading(self, system: System) -> int:
        return min(system.size, 3)

    def misfits(self, runs: Runs) -> list[Misfit]:
        inside = runs.spectra.regime == self.name
        slowest = np.fmin.reduce(np.abs(runs.nonzero), axis=1) / (_BRINK * runs.rate)
        # This second condition always holds. It only draws the search away from the brink.
        brink = np.where(inside, 0.9 * np.fmax(1 - slowest, 0), 0)[:, None]
        return [way_to(self.name, runs), Misfit(brink, 0 * brink, np.nan_to_num(slowest)[:, None])]


def way_to(name: str, runs: Runs, scale: float = 5.0, frequency: float = np.nan) -> Misfit:
    """Zero in the regime `name`. Elsewhere at least `scale`, and more the farther away it is.

    A regime changes where an exponent reaches zero. So the way in is shown by the nearest exponent
    on the side that has to give. But a flow's equilibrium turns into a cycle at a Hopf point, so
    there the way is shown by the damping of its spiral, beside its own or the wanted `frequency`.
    """
    exponents, regime = runs.nonzero, runs.spectra.regime
    chaotic = (exponents > 0).any(axis=1)
    rungs = [regime == other for other in LADDER]
    # An undecided run counts as just below chaos if it has a positive exponent, else below cycles.
    rung = np.select(rungs, range(len(rungs)), default=np.where(chaotic, 2.5, 0.5))
    side = np.sign(rung - LADDER.index(name))
    towards = np.where((chaotic & (side > 0))[:, None], exponents, -exponents)
    gap = np.min(towards, axis=1, where=towards > 0, initial=np.inf)
    undecided, gap = regime == "undecided", np.where(np.isinf(gap), 1, gap / runs.rate)
    if name == "periodic":
        total, product = runs.spirals
        turning = frequency if frequency > 0 else np.sqrt(np.where(product > 0, product, np.nan))
        gap = np.where(np.isnan(total / turning), gap, abs(total) / turning / 2)
    residual = scale * side * (1 + 4 * gap * ~undecided)
    return Misfit(residual[:, None], 0.4 * scale * undecided[:, None], np.zeros((len(gap), 1)))
