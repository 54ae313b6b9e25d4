"""Time Lyapunov spectra beside the peers, in CPU seconds and float64.

    pip install -r benchmarks/requirements.txt
    python -m benchmarks.spectra [ensemble] [single] [lorenz96] [--only NAME ...]

jaxinfer runs with its defaults. A *tuned* entry has the cheapest settings found for this one
problem that bias no Lorenz exponent by more than 0.002. Peers orthonormalise once per time unit.

`bias` is the mean over members less the published exponent, and ± is its sampling error. `sum` is
the error of the spectrum's sum, which is known exactly, so it shows a bias even in one run.
"""

import argparse
import platform
from functools import partial
from importlib.metadata import version
from time import process_time
from typing import NamedTuple

import jax
import numpy as np

import jaxinfer as ji
from benchmarks import peers


class Case(NamedTuple):
    title: str
    problem: peers.Problem
    time: float
    known: list  # the leading exponents
    entries: dict  # name -> (builder, members)


def ours(system, problem, time, **options):
    system = system.replace(x0=problem.starts(1)[0])

    def spectra(x0):
        over = {"x0": x0} if len(x0) > 1 else None
        found = ji.lyapunov_spectrum(system, time=time, over=over, **options)
        return np.atleast_2d(found.exponents)

    return spectra


def tuned(system, members, *, step, diffrax, lsoda):
    batch = min(members, 8)
    return {
        "jaxinfer": (partial(ours, system), members),
        "jaxinfer, portable engine": (partial(ours, system, engine="portable"), members),
        "lyapax, tuned": (partial(peers.lyapax_vmap, step=step, interval=1), members),
        "plain vmap, tuned": (partial(peers.plain_vmap, step=step, interval=1), members),
        "heyoka, tuned": (
            partial(peers.heyoka_batch, tolerance=1e-3, interval=1, batch=batch),
            members,
        ),
        "diffrax vmap, tuned": (
            partial(peers.diffrax_vmap, tolerance=diffrax, interval=1),
            min(members, 128),
        ),
        "LSODA, tuned": (
            partial(peers.lsoda, tolerance=lsoda, interval=1),
            4 if members > 16 else 1,
        ),
    }


def lorenz(title, members):
    entries = tuned(ji.systems.lorenz(), members, step=0.02, diffrax=1e-5, lsoda=1e-4)
    if members > 1:
        coarse = partial(ours, ji.systems.lorenz(), tolerance=5e-4)
        entries["jaxinfer, tuned"] = coarse, members
    return Case(title, peers.LORENZ, 1000, [0.9056, 0, -14.5723], entries)


def lorenz96():
    entries = tuned(ji.systems.lorenz96(40), 16, step=0.05, diffrax=1e-3, lsoda=1e-3)
    return Case("16 Lorenz-96 spectra, 40 variables", peers.LORENZ96, 200, [1.69], entries)


CASES = {
    "ensemble": partial(lorenz, "1,024 Lorenz spectra", 1024),
    "single": partial(lorenz, "One Lorenz spectrum", 1),
    "lorenz96": lorenz96,
}


def measure(case, build, members):
    """The least CPU seconds among runs that fill 2 s, those of the set-up, and the exponents."""
    x0, start = case.problem.starts(members), process_time()
    run = build(case.problem, case.time)
    exponents = np.asarray(run(x0))
    first, runs = process_time() - start, []
    while sum(runs) < 2:
        start = process_time()
        np.asarray(run(x0))
        runs.append(process_time() - start)
    return min(runs), max(first - min(runs), 0), exponents


def report(case, only=None):
    """Prints a row for each entry whose name starts as one of `only`, and returns their ms."""
    print(f"\n{case.title}, {case.time} time units")
    print(f"{'':27} members  ms each  × ours  compile s      sum  bias")
    each = {}
    for name, (build, members) in case.entries.items():
        if only and not name.startswith(tuple(only)):
            continue
        seconds, set_up, exponents = measure(case, build, members)
        each[name] = 1e3 * seconds / members
        leading = exponents[:, : len(case.known)]
        bias = " ".join(f"{value:+.4f}" for value in leading.mean(axis=0) - case.known)
        if members > 1:
            bias += f" ± {leading.std(axis=0, ddof=1).max() / members**0.5:.4f}"
        total = exponents.sum(axis=1).mean() - case.problem.trace
        multiple = each[name] / each.get("jaxinfer", np.nan)
        print(
            f"{name:27} {members:7} {each[name]:8.2f} {multiple:7.2f} {set_up:10.1f}"
            f" {total:+8.4f}  {bias}",
            flush=True,
        )
    return each


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="rows whose names start so")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    jax.config.update("jax_enable_x64", True)
    versions = [
        f"{name} {version(name)}" for name in ["jax", "diffrax", "lyapax", "heyoka", "scipy"]
    ]
    print(f"Python {platform.python_version()}, {', '.join(versions)}")
    print(f"{peers.CORES} {platform.machine()} cores, {jax.devices()[0].device_kind}")
    for name in options.cases or CASES:
        report(CASES[name](), options.only)


if __name__ == "__main__":
    main()
