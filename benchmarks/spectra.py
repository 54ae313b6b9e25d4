"""Time Lyapunov spectra beside the peers, in float64, on the same cores.

    pip install -r benchmarks/requirements.txt
    python -m benchmarks.spectra [ensemble] [single] [lorenz96] [--only NAME ...]

jaxinfer runs with its defaults. A *tuned* peer has the cheapest settings found for this one problem
that bias no Lorenz exponent by more than 0.002, and re-orthonormalises only once per time unit. A
*usual* peer has what one would write without that search: RK4 steps of 0.01 or the solver's default
tolerance, and a QR every 0.1 time units.

`bias` is the mean over members less the published exponent, and ± is its sampling error. `sum` is
the error of the spectrum's sum, which is known exactly, so it shows a bias even in one run.
"""

import argparse
import platform
from functools import partial
from importlib.metadata import version
from time import perf_counter, process_time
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


def ours(system, problem, time, engine=None):
    system = system.replace(x0=problem.starts(1)[0])

    def spectra(x0):
        over = {"x0": x0} if len(x0) > 1 else None
        found = ji.lyapunov_spectrum(system, time=time, over=over, engine=engine)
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
        threaded = partial(peers.threaded_vmap, step=0.02, interval=1)
        entries["plain vmap, tuned, threads"] = threaded, members
    entries |= {
        "lyapax, usual": (partial(peers.lyapax_vmap, step=0.01, interval=0.1), members),
        "plain vmap, usual": (partial(peers.plain_vmap, step=0.01, interval=0.1), members),
        "LSODA, usual": (partial(peers.lsoda, tolerance=1.49e-8, interval=0.1), 1),
    }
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
    """Seconds for a run (the best of those that fit in 3 s), cores kept busy, set-up, exponents."""
    x0 = case.problem.starts(members)
    start = perf_counter()
    run = build(case.problem, case.time)
    exponents = np.asarray(run(x0))
    first, runs = perf_counter() - start, []
    while sum(wall for wall, _ in runs) < 3 and len(runs) < 500:
        start, busy = perf_counter(), process_time()
        np.asarray(run(x0))
        runs.append((perf_counter() - start, process_time() - busy))
    wall, busy = min(runs)
    return wall, busy / wall, max(first - wall, 0), exponents


def report(case, only):
    print(f"\n{case.title}, {case.time} time units")
    print(f"{'':27} members  ms each  × ours  cores  compile s      sum  bias")
    base = np.nan
    for name, (build, members) in case.entries.items():
        if only and not name.startswith(tuple(only)):
            continue
        jax.clear_caches()
        wall, cores, set_up, exponents = measure(case, build, members)
        each = 1e3 * wall / members
        base = each if name == "jaxinfer" else base
        leading = exponents[:, : len(case.known)]
        bias = " ".join(f"{value:+.4f}" for value in leading.mean(axis=0) - case.known)
        if members > 1:
            bias += f" ± {leading.std(axis=0, ddof=1).max() / members**0.5:.4f}"
        total = exponents.sum(axis=1).mean() - case.problem.trace
        print(
            f"{name:27} {members:7} {each:8.2f} {each / base:7.1f} {cores:6.1f} {set_up:10.1f}"
            f" {total:+8.4f}  {bias}",
            flush=True,
        )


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
