"""The first answer from an SBML file, in CPU seconds with its reading and the compiler's.

    python -m benchmarks.sbml_sizes [SPECIES ...] [--stiff]
    python -m benchmarks.sbml_sizes --spectra FILE ...

A random network of each size is simulated for 10 time units, and then once more. Of each file, the
default spectrum is found. Each model gets a new process with no cache.
"""

import argparse
import multiprocessing
import tempfile
from pathlib import Path

import jax

import jaxinfer as ji
from benchmarks.networks import write_network
from benchmarks.sizes import timed
from jaxinfer.io import read_model


def simulation(size, stiff):
    with tempfile.TemporaryDirectory() as folder:
        path = write_network(Path(folder, "network.xml"), size, stiff)
        system, reading = timed(lambda: read_model(path))
    first, again = (timed(lambda: ji.simulate(system, time=10, dt=0.1).x)[1] for _ in range(2))
    return f"{size} species: {reading + first:.1f} s, and then {again:.2f} s"


def spectrum(path):
    period, seconds = timed(lambda: ji.lyapunov_spectrum(read_model(path), progress=False).period)
    return f"{path.stem}: {seconds:.1f} s to the period {period:.6g}"


def without_cache():
    jax.config.update("jax_enable_compilation_cache", False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("species", nargs="*", type=int, default=[30, 100, 300, 1000])
    parser.add_argument("--stiff", action="store_true")
    parser.add_argument("--spectra", nargs="+", type=Path, default=[])
    options = parser.parse_args()
    jobs = [(spectrum, [path]) for path in options.spectra]
    for job in jobs or [(simulation, [size, options.stiff]) for size in options.species]:
        with multiprocessing.get_context("spawn").Pool(1, without_cache) as pool:
            print(pool.apply(*job), flush=True)


if __name__ == "__main__":
    main()
