"""A regime map of Lorenz over 1 ≤ rho ≤ 200 and 1 ≤ sigma ≤ 30, with default settings.

    python -m benchmarks.regime_map size 316 1000 [--figure map.png]    # time and peak memory
    python -m benchmarks.regime_map peer                                # beside lyapax
    python -m benchmarks.regime_map others [--save folder]              # eight other systems

For `peer`, a random part of the 256 × 256 map is classified by a long, fine run of lyapax: that is
the reference. lyapax then tries ever costlier settings on that part, each with the threshold on λ1
that suits it best, until it agrees with the reference as often as jaxinfer does: at its default
precision, and at a coarse one that serves a map of regimes alone. That part leaves
out the row rho = 1: it lies on a bifurcation, where the reference would take rest for a cycle.
"""

import argparse
import resource
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter, process_time

import jax
import jax.numpy as jnp
import numpy as np

import jaxinfer as ji
from benchmarks import peers

PART = 2048
LADDER = [(0.02, 30), *((0.01, time) for time in (30, 45, 60, 90, 125, 180, 250)), (0.005, 500)]


def regime_map(side, **options):
    """The map, and its seconds by the clock and on all cores together."""
    ji.sweep(ji.systems.lorenz(), {"rho": [10, 28, 160]})  # Compiles.
    axes = {"rho": np.linspace(1, 200, side), "sigma": np.linspace(1, 30, side)}
    start, busy = perf_counter(), process_time()
    found = ji.sweep(ji.systems.lorenz(), axes, **options)
    return found, perf_counter() - start, process_time() - busy


def size(side, figure):
    found, seconds, busy = regime_map(side)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20
    print(
        f"{side} × {side}: {seconds:.0f} s, {busy:.0f} core-seconds, peak {peak:.0f} MiB, of which"
        f" the result is {found.nbytes / 2**20:.0f} MiB"
    )
    print(ji.sweeps.shares(found).to_dataframe().round(6), flush=True)
    if figure:
        from jaxinfer import plot

        plot.regimes(found).figure.savefig(figure, dpi=110)


def pendulum(t, x, p):
    return jnp.array([x[1], -p["damping"] * x[1] - jnp.sin(x[0]) + p["drive"] * jnp.cos(2 / 3 * t)])


def ikeda(n, x, p):
    angle = 0.4 - p["twist"] / (1 + x @ x)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return jnp.array([1 + p["u"] * (x[0] * cos - x[1] * sin), p["u"] * (x[0] * sin + x[1] * cos)])


def oregonator(t, x, p):
    a, b, c = x
    fast = [(2e-4 * b - a * b + a * (1 - a)) / p["eps"], (p["f"] * c - 2e-4 * b - a * b) / 4e-4]
    return jnp.array([*fast, a - c])


def ring(t, x, p):
    return (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - p["damping"] * x + p["F"]


def ueda(t, x, p):
    return jnp.array([x[1], -p["damping"] * x[1] - x[0] ** 3 + p["drive"] * jnp.cos(t)])


def burgers(n, x, p):
    return jnp.array([p["a"] * x[0] - x[1] ** 2, (p["b"] + x[0]) * x[1]])


def fitzhugh(t, x, p):
    return jnp.array([(x[0] - x[0] ** 3 / 3 - x[1]) / p["eps"], x[0] + p["a"] - 0.5 * x[1]])


def rosslers(t, x, p):
    a, b, c = x.reshape(3, 3)
    pull = p["coupling"] * (jnp.roll(a, 1) + jnp.roll(a, -1) - 2 * a)
    omega = jnp.array([0.97, 1.0, 1.03])
    return jnp.concatenate([pull - omega * b - c, omega * a + 0.2 * b, 0.2 + c * (a - p["c"])])


# Each has its kind, its start, the ranges of two parameters, and the points along each.
OTHERS = {
    pendulum: (ji.Flow, [0.2, 0], {"drive": (0.9, 1.8), "damping": (0.3, 0.7)}, 64),
    ikeda: (ji.Map, [0.1, 0.1], {"u": (0.4, 0.9), "twist": (3, 8)}, 128),
    oregonator: (ji.Flow, [0.5, 0.1, 0.1], {"f": (0.3, 2.6), "eps": (0.01, 0.1)}, 12),
    ring: (ji.Flow, 1 + 0.1 * np.cos(np.arange(8) ** 2), {"F": (1, 10), "damping": (0.7, 1.3)}, 32),
    ueda: (ji.Flow, [2.5, 0], {"drive": (4, 14), "damping": (0.05, 0.4)}, 48),
    burgers: (ji.Map, [-0.1, 0.1], {"a": (0.6, 0.9), "b": (0.8, 1.7)}, 96),
    fitzhugh: (ji.Flow, [1.0, 0], {"a": (0, 1), "eps": (1e-4, 1e-3)}, 12),
    rosslers: (
        ji.Flow,
        1 + 0.5 * np.cos(np.arange(9) ** 2),
        {"c": (2, 6), "coupling": (0.02, 0.3)},
        20,
    ),
}


def others(folder, names):
    """With a `folder`, each map is compared with the one that another version left there."""
    for rule, (kind, x0, ranges, side) in OTHERS.items():
        if names and rule.__name__ not in names:
            continue
        system = kind(rule, x0, {name: low for name, (low, _) in ranges.items()})
        for count in (4, side):  # The first compiles.
            axes = {name: np.linspace(*ends, count) for name, ends in ranges.items()}
            busy = process_time()
            regimes = ji.sweep(system, axes, progress=False).regime.values.astype(str)
        line = f"{rule.__name__:11} {side} × {side}: {process_time() - busy:5.1f} core-seconds"
        if folder and (kept := folder / f"{rule.__name__}.npy").exists():
            line += f", {np.mean(np.load(kept) == regimes):.1%} as before"
        elif folder:
            np.save(kept, regimes)
        print(line, dict(Counter(regimes.ravel().tolist())), flush=True)


def lyapax(part, step, time, transient, repeats=3):
    """λ1 of each member, and the least CPU seconds for each."""
    run = peers.lyapax_vmap(peers.LORENZ, time, step=step, interval=0.5, transient=transient)
    arguments = np.ones((PART, 3)), part.rho.values, part.sigma.values
    with jax.enable_x64(True):
        run = run.lower(*arguments).compile()
        seconds = []
        for _ in range(repeats):
            start, largest = process_time(), np.asarray(run(*arguments))[:, 0]
            seconds.append(process_time() - start)
    return largest, min(seconds) / PART


def classify(largest, threshold):
    return np.select(
        [largest > threshold, largest < -threshold], ["chaotic", "fixed point"], "periodic"
    )


def peer():
    chosen = 256 + np.random.default_rng(0).choice(255 * 256, PART, replace=False)
    ours, reference = {}, None
    print(f"{'':32} ms each  agreement")
    for precision in (0.05, 0.3):
        found, _, seconds = regime_map(256, precision=precision)
        part = found.stack(member=["rho", "sigma"]).isel(member=chosen)
        if reference is None:
            reference = classify(lyapax(part, 0.004, 2000, 2000, repeats=1)[0], 0.003)
        ours[precision] = each, share = seconds / 256**2, np.mean(part.regime.values == reference)
        print(f"{f'jaxinfer, precision {precision}':32} {1e3 * each:7.2f} {share:10.1%}")
    for step, time in LADDER:
        largest, cost = lyapax(part, step, time, time / 2)
        best = max(np.mean(classify(largest, t) == reference) for t in np.geomspace(1e-3, 0.3, 30))
        print(
            f"{f'lyapax, step {step}, time {time}':32} {1e3 * cost:7.2f} {best:10.1%}", flush=True
        )
        for precision, (each, share) in list(ours.items()):
            if best >= share:
                print(f"  that is {cost / each:.1f} times as long as precision {precision} takes")
                del ours[precision]
        if not ours:
            break


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=["size", "peer", "others"])
    parser.add_argument("sides", nargs="*", type=int, default=[316, 1000])
    parser.add_argument("--figure", help="where to draw the last map")
    parser.add_argument("--save", type=Path, help="where to keep the other maps")
    parser.add_argument("--only", nargs="*", help="the other systems to run")
    options = parser.parse_args()
    print(f"JAX {jax.__version__}, {peers.CORES} cores", flush=True)
    if options.case == "peer":
        return peer()
    if options.case == "others":
        return others(options.save, options.only)
    for side in options.sides:  # A process for each, so that each has a peak of its own.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(size, side, options.figure).result()


if __name__ == "__main__":
    main()
