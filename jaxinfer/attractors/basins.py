"""Coexisting attractors, and which initial states lead to each."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxinfer.attractors.labelling import label_attractors
from jaxinfer.dynamics import System
from jaxinfer.dynamics.inputs import refuse_inputs
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.lyapunov import lyapunov_spectrum
from jaxinfer.lyapunov.result import SIGNIFICANT
from jaxinfer.lyapunov.settled import orbit_ensemble, settle
from jaxinfer.numerics.intervals import share_intervals
from jaxinfer.sweeps.dataset import coordinates
from jaxinfer.sweeps.samples import SamplesLike, as_samples, assemble

if TYPE_CHECKING:
    from xarray import Dataset

MOST_ENTRIES = 1 << 23  # Members × variables.
_STEPS = 1 << 18  # Long enough for a chaotic transient to end, though not for precise exponents.


@public_verb
def basins(
    system: System,
    samples: SamplesLike,
    *,
    engine: str | None = None,
    progress: bool | None = None,
    **options: Any,
) -> "Dataset":
    """Which attractor each sampled initial state leads to.

    Two orbits share an attractor if they have the same regime and one runs through the other's
    points. `samples` are as in `sweep`, of `"x0"` or its entries. The other arguments
    go to `lyapunov_spectrum`.

    Returns:
        For each member, `basin`: the number of its attractor, or −1 if it diverged, stayed
        undecided or ended on a `saddle`. For each `attractor`, largest basin first: `regime`,
        `exponents`, `period`, a `state` on it, and its `share` of the members with a 95% interval
        from `low` to `high`.
    """
    import xarray

    refuse_inputs(system, "basins")
    samples = as_samples(samples)
    if set(assemble(system, samples.points(0, 1))) != {"x0"}:
        raise ValueError("basins samples only x0: set parameters with system.replace")
    if system.delays:
        raise ValueError("basins cannot serve a flow with delays, which starts from a whole past")
    if system.noise is not None:
        raise ValueError("noise joins the basins: use system.without_noise()")
    if (entries := samples.size * system.x0.size) > MOST_ENTRIES:
        raise ValueError(f"the initial states hold {entries} numbers; the limit is {MOST_ENTRIES}")
    values = assemble(system, samples.points(0, samples.size))
    brief = not options.keys() & {"time", "steps", "precision"}
    length: dict[str, Any] = {"steps": _STEPS} if brief else {}
    spectra = lyapunov_spectrum(system, over=values, **options, **length)
    ensemble = orbit_ensemble(system, options)
    spectra = settle(ensemble, {}, spectra)
    regular = (spectra.regime == "fixed point") | (spectra.regime == "periodic")
    saddle = regular & (spectra.exponents[:, 0] > SIGNIFICANT * spectra.stderr[:, 0])
    saddle |= spectra.regime == "heteroclinic"
    labels = label_attractors(ensemble, spectra, ~saddle, np.abs(values["x0"]).max(0))
    counts = np.bincount(labels[labels >= 0])
    order = np.argsort(-counts, kind="stable")
    chosen = np.array([np.argmax(labels == label) for label in order], int)
    examples = spectra[chosen]
    exponents, chaotic = examples.exponents.copy(), ~regular[chosen]
    if brief and chaotic.any():  # One member of each such attractor gets precise exponents.
        finer = lyapunov_spectrum(system, over={"x0": values["x0"][chosen[chaotic]]}, **options)
        alike = (finer.regime == examples.regime[chaotic])[:, None]
        exponents[chaotic] = np.where(alike, finer.exponents, exponents[chaotic])
    dimensions, coords = coordinates(samples)
    table = share_intervals(counts[order], samples.size)
    table |= {"regime": np.asarray(examples.regime, object), "period": examples.period}
    rank = np.append(np.argsort(order), -1)  # The label -1 picks the last entry, and so stays.
    variables = {
        "basin": (dimensions, rank[labels].reshape(samples.shape)),
        "saddle": (dimensions, saddle.reshape(samples.shape)),
        "exponents": (("attractor", "exponent"), exponents),
        "state": (("attractor", "variable"), examples.state),
        **{name: ("attractor", column) for name, column in table.items()},
    }
    return xarray.Dataset(variables, coords | {"variable": list(system.names)})
