"""Errors of `infer`, SFI and PySINDy on the same records, under the faults that all three can read.

python -m benchmarks.inference_peers [--seeds 20] [--screen 2] [--models lorenz]

All of SFI's presets fit the first `--screen` records, and the best of them fits the rest.
PySINDy counts with the better of forward and central differences.
"""

import argparse
import warnings

import jax
import numpy as np
import pysindy
import SFI
from SFI.bases import monomials_up_to

from benchmarks import inference_faults as faults
from benchmarks.inference_models import CASES

CONDITIONS = ("clean", "white noise", "gaps", "uneven", "coarse", *faults.POSITIONS)
FIRST_ORDER = ("clean", "robust", "KM", "legacy-sfi-v1.0")
SECOND_ORDER = ("clean", "robust", "legacy-clean-v1.0", "legacy-noisy-v1.0")


def sfi(x, degree, clock, preset, inertia=False):
    """The fitted drift, as a function of states (samples × variables)."""
    present = np.isfinite(x[:, 0])
    data = SFI.TrajectoryCollection.from_arrays(
        X=np.nan_to_num(x),
        dt=clock.get("dt"),
        t=clock.get("times"),
        mask=None if present.all() else present,
    )
    engine = SFI.UnderdampedLangevinInference if inertia else SFI.OverdampedLangevinInference
    fit = engine(data, max_memory_gb=0.05)  # faster than its default of 1
    fit.compute_diffusion_constant()
    basis = monomials_up_to(degree, dim=x.shape[1], include_v=inertia, rank="vector")
    fit.infer_force_linear(basis, preset=preset)
    if inertia:
        return lambda states: fit.force_inferred(states[:, :1], v=states[:, 1:])
    return fit.force_inferred


def sindy(x, degree, clock, order, inertia=False):
    """Likewise, by least squares: the other two do not select terms here either."""
    t = clock["times"] if "times" in clock else clock["dt"] * np.arange(len(x))
    present = np.isfinite(x[:, 0])
    x, t = x[present], t[present]
    x = np.hstack([x, np.gradient(x, t, axis=0)]) if inertia else x
    library, optimizer = pysindy.PolynomialLibrary(degree), pysindy.STLSQ(threshold=0, alpha=0)
    even = "dt" in clock and present.all()
    model = pysindy.SINDy(optimizer, library, pysindy.FiniteDifference(order))
    return model.fit(x, t=clock["dt"] if even else t).predict


def compare(case, condition, seeds, screen):
    """SFI's best preset, and each library's rms errors of the coefficients and of the drift."""
    states = case.simulate(4000, 10 * case.dt, 10**6)
    terms, inertia = np.asarray(jax.vmap(case.basis)(states)), "positions" in condition
    presets, errors = SECOND_ORDER if inertia else FIRST_ORDER, {}

    def best(names):
        return min(names, key=lambda name: np.mean(errors[name], axis=0)[1])

    for seed in range(seeds):
        ((_, x, clock),) = faults.recordings(case, [seed], [condition])
        if seed == screen:
            presets = [best(presets)]
        drifts = {preset: sfi(x, case.degree, clock, preset, inertia) for preset in presets}
        drifts |= {order: sindy(x, case.degree, clock, order, inertia) for order in (1, 2)}
        ours = case.fit(x, **clock)
        found = {"jaxinfer": ours.coefficients}
        for name, drift in drifts.items():
            values = np.asarray(drift(states))[:, -len(case.truth) :]
            found[name] = np.linalg.pinv(terms) @ values
        for name, coefficients in found.items():
            error = np.nan_to_num(coefficients - case.coefficients(ours.terms), nan=1e100)
            errors.setdefault(name, []).append([np.mean(error**2), np.mean((terms @ error) ** 2)])
    names = "jaxinfer", best(presets), best([1, 2])
    return names[1], [np.sqrt(np.mean(errors[name], axis=0)) for name in names]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--screen", type=int, default=2)
    parser.add_argument("--models", nargs="+", choices=CASES, default=CASES)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    print("jaxinfer's rms error over the peer's: of the coefficients, and of the drift on the data")
    print(f"{'':30} {'SFI':>13} {'PySINDy':>13}  SFI's best preset")
    for name in arguments.models:
        for condition in filter(CONDITIONS.__contains__, faults.faults_of(CASES[name])):
            settings = arguments.seeds, arguments.screen
            best, (ours, *peers) = compare(CASES[name], condition, *settings)
            ratios = (f"{ratio:6.3f}" for peer in peers for ratio in ours / peer)
            print(f"{name:12} {condition:17}", *ratios, f" {best}")
            jax.clear_caches()  # SFI compiles anew for each fit
