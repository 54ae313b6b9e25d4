"""Every result of Silk et al. (2011), each confirmed by a second integrator, with figures.

python -m benchmarks.design_paper [--figures FOLDER] [--only circuit hes1 lorenz dimension qi]
"""

import argparse
from pathlib import Path
from time import perf_counter, process_time

import numpy as np

import jaxinfer as ji
from benchmarks import design_cases as cases
from benchmarks import hes1
from benchmarks.recheck import Recheck, trajectory
from jaxinfer import plot
from jaxinfer.plot.canvas import windowless_figure

SPECTRUM = [0.906, 0, -14.57]


def report(name, holds, text):
    print(f"{'confirmed' if holds else 'FAILED':9}  {name}: {text}")
    return bool(holds)


def confirm(name, found, holds):
    check = Recheck(found, longest=2e5)
    values = ", ".join(f"{name} = {value:.4g}" for name, value in found.params.items())
    pairs = zip(check.exponents, check.stderr, strict=True)
    exponents = ", ".join(f"{value:z.4f} ± {error:.4f}" for value, error in pairs)
    text = f"{values}\n{'':11}exponents {exponents}; dimension {check.dimension:.4f}"
    return report(name, found and holds(check), text)


def circuit(figure):
    system = ji.systems.circuit(a=0.1)
    legs = {"into chaos": cases.at_least([0.05]), "back out": cases.regime("periodic")}
    for (name, (target, holds)), row in zip(legs.items(), figure.subfigures(2), strict=True):
        found = ji.design(system, target, {"a": (0, None)})  # Open, so it starts at the system's.
        plot.design(found, axes=row)
        yield confirm(f"circuit from a = {system.params['a']:.3g}, {name}", found, holds)
        system = found.system


def gene(figure):
    def design(target, key=0):
        return ji.design(hes1.SYSTEM, target, hes1.BOUNDS, log=hes1.LOG, key=key)

    designs = [design(ji.targets.Regime("periodic"), key) for key in range(20)]
    found = [one for one in designs if one]
    exact = sum(hes1.oscillates(**one.params) for one in found)
    cycles = sum(Recheck(one).regime == "periodic" for one in found)
    least, median, most = np.quantile([one.params["k1"] for one in found], [0, 0.5, 1])
    text = f"{len(found)} of 20 keys, {exact} by the exact condition, {cycles} by diffrax; "
    text += f"k1 from {least:.2g} to {most:.2g}, median {median:.2g}"
    yield report("Hes1 oscillates", len(found) == exact == cycles >= 19, text)

    def error(system):
        return np.sqrt(np.mean((trajectory(system, hes1.TIMES)[:, 0] - hes1.MRNA) ** 2))

    data = hes1.MRNA, hes1.TIMES
    samples = ji.abc(hes1.SYSTEM, *data, prior=found, observe="M", regime="periodic", particles=500)
    print(samples)
    top, bottom = figure.subfigures(2, height_ratios=[3, 2])
    plot.samples(samples, axes=top)
    particles = [dict(zip(samples.params, row, strict=True)) for row in samples.flat]
    exact = sum(hes1.oscillates(**one) for one in particles)
    worst = max(error(hes1.SYSTEM.replace(**one)) for one in particles)
    text = f"{exact} of {len(particles)} oscillate; the largest rms error is {worst:.4f}"
    holds = samples.converged and exact == len(particles) and worst < 1.001 * samples.tolerance
    yield report("Hes1 posterior", holds, text)

    close = ji.targets.Data(*data, observe="M", tolerance=samples.tolerance)
    joint = design([close, ji.targets.Exponents([0])])
    plot.design(joint, axes=bottom)
    name = f"Hes1 with λ1 = 0 and an rms error of {error(joint.system):.3f}"
    fits = error(joint.system) < samples.tolerance and hes1.oscillates(**joint.params)
    yield confirm(name, joint, lambda check: fits and check.regime == "periodic")


def lorenz(figure):
    (system, cube), (target, holds) = cases.LORENZ, cases.exponents(SPECTRUM, 8e-5**0.5)
    top, bottom = figure.subfigures(2)
    bounded = ji.design(system, target, cube)
    plot.design(bounded, axes=top)
    yield confirm("Lorenz's spectrum in [0, 30]³", bounded, holds)
    free = ji.design(system.replace(sigma=5, rho=60, beta=1), target)
    yield confirm("without bounds, from (5, 60, 1)", free, holds)
    curve = ji.design(system, target, cube | {"rho": (0, 60)}, solutions=5).solutions
    for one in sorted(curve, key=lambda one: one.params["beta"]):
        yield confirm("an equivalent", one, holds)
    yield report("equivalent parameters", len(curve) == 5, f"{len(curve)} of 5")
    for axes, name in zip(bottom.subplots(1, 2), ["sigma", "rho"], strict=True):
        for label, group in {"ρ ≤ 60": curve, "ρ ≤ 30": [bounded], "no bounds": [free]}.items():
            points = [(one.params["beta"], one.params[name]) for one in group]
            axes.plot(*np.transpose(points), "o", label=label)
        axes.plot(8 / 3, system.params[name], "k+", label="Lorenz's own")
        axes.set(xlabel="beta", ylabel=name, title="Parameters with the same spectrum")
    axes.legend(frameon=False)


def dimension(figure):
    system, bounds = cases.WIDE_LORENZ
    for value, row in zip([1, 2.12], figure.subfigures(2), strict=True):
        target, holds = cases.dimension(value)
        found = ji.design(system, target, bounds)
        plot.design(found, axes=row)
        yield confirm(f"Lorenz's dimension {value}", found, holds)


def qi(figure):
    (system, bounds), (target, holds) = cases.QI, cases.at_least([26, 5.4])
    found = ji.design(system, target, bounds)
    top, bottom = figure.subfigures(2)
    plot.design(found, axes=top)
    orbit = ji.simulate(found.system, time=4, dt=2e-4)
    for axes, pair in zip(bottom.subplots(1, 3), ["xy", "yz", "zw"], strict=True):
        plot.attractor(orbit, pair, axes=axes)
    yield confirm("Qi with λ1 ≥ 26 and λ2 ≥ 5.4", found, holds)


PARTS = {"circuit": circuit, "hes1": gene, "lorenz": lorenz, "dimension": dimension, "qi": qi}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--figures", type=Path, default=Path("build/design-paper"))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    options.figures.mkdir(parents=True, exist_ok=True)
    start, results = perf_counter(), []
    for name in options.only:
        figure = windowless_figure(12, 8)
        results += PARTS[name](figure)
        figure.savefig(options.figures / f"{name}.png", dpi=100)
        print(f"{name} done after {perf_counter() - start:.0f} s, {process_time():.0f} s of CPU\n")
    print(f"{sum(results)} of {len(results)} confirmed; the figures are in {options.figures}")
    return not all(results)


if __name__ == "__main__":
    raise SystemExit(main())
