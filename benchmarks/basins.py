"""Basins along a parameter: their cost, their coverage, and what the scouts' word is worth.

python -m benchmarks.basins
"""

from time import perf_counter, process_time

import numpy as np

import jaxinfer as ji

PLANE = ji.Sobol({"x0": ([-2, -2], [2, 2])}, 1000)
CASES = {
    "Duffing": (ji.systems.duffing(delta=0.25, omega=1), PLANE, "gamma", (0.2, 0.45, 100)),
    "Hénon": (ji.systems.henon(), PLANE, "a", (1, 1.42, 43)),
    "Lorenz": (
        ji.systems.lorenz(),
        ji.Sobol({"x0": ([-15, -15, 10], [15, 15, 35])}, 200),
        "rho",
        (22, 25.5, 15),
    ),
}


def coverage(keys=20):
    """Wells at ±1 with the border at a, and random starts."""
    wells = ji.Flow(lambda t, x, p: (1 - x**2) * (x - p["a"]), [0.0], {"a": 0.0})
    a, covered = np.linspace(-0.9, 0.9, 10), []
    for key in range(keys):
        starts = {"x0[0]": np.random.default_rng(key).uniform(-2, 2, 200)}
        found = ji.basins(wells, starts, over={"a": a})
        upper = found.isel(attractor=int(found.state[0, :, 0].argmax("attractor")))
        covered.append((upper.low < (2 - a) / 4) & ((2 - a) / 4 < upper.high))
    return np.mean(covered)


def chaotic_share(found):
    return found.share.where(found.regime == "chaotic").sum("attractor")


def main():
    for name, (system, starts, parameter, span) in CASES.items():
        wall, cpu = perf_counter(), process_time()
        found = ji.basins(system, starts, over={parameter: np.linspace(*span)}, progress=False)
        print(f"{name}: {process_time() - cpu:.1f} CPU s, {perf_counter() - wall:.1f} s in all")
        ji.plot.basins(found).figure.savefig(f"basins-{name}.png")
        # Where chaos is most evenly matched, every start gets the scouts' long run.
        chaos = chaotic_share(found)
        value = float(abs(chaos - 0.5).idxmin())
        full = ji.basins(system, starts, over={parameter: [value]}, steps=1 << 18, progress=False)
        print(
            f"  {found.sizes['attractor']} attractors. At {value:.4g} chaos has "
            f"{float(chaos.sel({parameter: value})):.3f}, and {float(chaotic_share(full)[0]):.3f} "
            "if every start runs long"
        )
    print(f"coverage of a known border's shares: {coverage():.3f}")


if __name__ == "__main__":
    main()
