"""Coverage of `infer`'s intervals with default settings, over models × faults of a recording.

python -m benchmarks.inference_faults [--seeds 200] [--models well] [--faults spikes] [--simulate]

The statuses are those of the tests of residuals. `--simulate` adds the slower checks by simulation.
"""

import argparse
import time
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
from scipy.signal import lfilter

import jaxinfer as ji
from benchmarks.inference_models import CASES

SAMPLES, EXPOSURES, BATCH = 20_000, 4, 20
FAULTS = (
    *("clean", "white noise", "coloured noise", "blur", "coarse", "spikes", "baseline"),
    *("quantised", "gaps", "uneven", "short tracks", "held input"),
)
POSITIONS = ("positions", "noisy positions")  # without the velocities, of a model with inertia


def faults_of(case):
    return FAULTS + POSITIONS * (case.order == 2)


def paths(case, seeds, interval, samples):
    """Runs × samples × variables."""
    system = ji.Flow(case.drift, case.x0, noise=case.sigma)
    over = {"x0": np.tile(case.x0, (len(seeds), 1))}
    return ji.simulate(system, samples * interval, interval, over=over, key=seeds[0]).x[:, 1:]


def held_paths(case, seeds):
    """With 2u added to the last equation, where u is random and held for four samples."""
    rng, step = np.random.default_rng([2, seeds[0]]), case.dt / 4
    u = np.repeat(rng.normal(size=(SAMPLES // 4, len(seeds))), 4, axis=0)
    kicks = rng.normal(size=(SAMPLES, 4, len(seeds), np.shape(case.sigma)[1]))
    kicks = kicks @ np.transpose(case.sigma) * step**0.5
    last = 2.0 * (np.arange(len(case.x0)) == len(case.x0) - 1)

    def interval(x, given):
        def f(x):
            return jax.vmap(lambda x: case.drift(0, x, None))(x) + given[0][:, None] * last

        def flow(x, h):
            a = f(x)
            b = f(x + h / 2 * a)
            c = f(x + h / 2 * b)
            return x + h / 6 * (a + 2 * b + 2 * c + f(x + h * c))

        return jax.lax.scan(lambda x, k: (flow(flow(x, step / 2) + k, step / 2), 0), x, given[1])[
            0
        ], x

    with jax.enable_x64():
        x = jax.lax.scan(interval, jnp.tile(jnp.array(case.x0), (len(seeds), 1)), (u, kicks))[1]
    return zip(np.asarray(x).swapaxes(0, 1), u.T, strict=True)


def recordings(case, seeds, wanted):
    """For each seed and fault: its name, the data, and the other arguments of `infer`."""
    if set(wanted) - {"coarse", "held input"}:
        fine = paths(case, seeds, case.dt / EXPOSURES, EXPOSURES * SAMPLES)
        for seed, path in zip(seeds, fine, strict=True):
            for fault in wanted:
                if fault not in ("coarse", "held input"):
                    rng = np.random.default_rng([seed, faults_of(case).index(fault)])
                    yield fault, *spoilt(case, path, fault, rng)
    if "coarse" in wanted:
        for x in paths(case, seeds, case.coarse, SAMPLES):
            yield "coarse", x, {"dt": case.coarse}
    if "held input" in wanted:
        for x, u in held_paths(case, seeds):
            basis = case.basis + ji.bases.signal(case.dt * np.arange(SAMPLES), u)
            yield "held input", x, {"dt": case.dt, "basis": basis}


def spoilt(case, path, fault, rng):
    x, clock = path[::EXPOSURES], {"dt": case.dt}
    step, white = np.diff(x, axis=0).std(axis=0), rng.normal(size=x.shape)
    match fault:
        case "white noise":
            x = x + step * white
        case "coloured noise":
            x = x + 1.5 * step * lfilter([(1 - 0.7**2) ** 0.5], [1, -0.7], white, axis=0)
        case "blur":
            x = path.reshape(SAMPLES, EXPOSURES, -1).mean(axis=1)
        case "spikes":
            x = x + 5 * x.std(axis=0) * white * (rng.random(x.shape) < 0.005)
        case "baseline":
            s = np.linspace(-1, 1, SAMPLES)[:, None]
            x = x + 0.3 * x.std(axis=0) * (s + 0.5 * np.sin(np.pi * s + rng.uniform(0, 7)))
        case "quantised":
            x = np.round(x / (2 * step)) * 2 * step
        case "gaps":
            x = np.where(rng.random((SAMPLES, 1)) < 0.2, np.nan, x)
        case "uneven":
            kept = np.flatnonzero(rng.random(len(path)) < 1 / EXPOSURES)
            x, clock = path[kept], {"times": kept * case.dt / EXPOSURES}
        case "positions" | "noisy positions":
            x = (x + step * white * (fault != "positions"))[:, :1]
        case "short tracks":
            x = list(rng.permutation(x.reshape(-1, 50, x.shape[1])))
    return x, clock


def measure(case, seeds, wanted, simulate=True):
    """For each fault, the z and the standard errors of each fit, and a count of its statuses."""
    found = {fault: ([], [], Counter()) for fault in wanted}
    for first in range(0, len(seeds), BATCH):
        for fault, x, options in recordings(case, seeds[first : first + BATCH], wanted):
            z, errors, statuses = found[fault]
            try:
                p = case.fit(x, **options)
            except ValueError as error:
                statuses[f"refused: {str(error)[:30]}"] += 1
                continue
            truth = case.coefficients(p.terms)
            truth[np.equal(p.terms, "u"), -1] = 2
            errors.append(np.append(p.stderr, np.diag(p.diffusion_stderr)))
            z.append(
                np.append(p.coefficients - truth, np.diag(p.diffusion) - case.diffusion)
                / errors[-1]
            )
            statuses[str(p.status if simulate else p._of_residuals)] += 1
    return {fault: (np.array(z), np.array(e), s) for fault, (z, e, s) in found.items()}


def summary(z, count):
    """Of the drift, and of D's `count` entries: the share of intervals that cover, and the bias."""
    parts = z[:, :-count], z[:, -count:]
    covered, bias = (
        [np.mean(np.abs(a) < 1.96) for a in parts],
        [abs(a.mean(0)).max() for a in parts],
    )
    verdict = "passed" if min(covered) >= 0.91 else "FAILED"
    return f"{covered[0]:7.1%} {covered[1]:7.1%} {bias[0]:7.2f} {bias[1]:7.2f}  {verdict}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--models", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--faults", nargs="+", choices=FAULTS + POSITIONS)
    parser.add_argument("--simulate", action="store_true")
    arguments = parser.parse_args()
    print(f"{'':28} covered: drift, D  largest mean z         median stderr; statuses")
    for name in arguments.models:
        start, case = time.process_time(), CASES[name]
        wanted = [f for f in faults_of(case) if f in (arguments.faults or [f])]
        cells = measure(case, range(arguments.seeds), wanted, arguments.simulate)
        for fault, (z, errors, statuses) in cells.items():
            text = f"{summary(z, len(case.truth))} {np.median(errors):7.2g}" if len(z) else ""
            print(f"{name:12} {fault:15} {text}", dict(statuses), flush=True)
        print(f"{name}: {time.process_time() - start:.0f} CPU seconds")
