"""`ji.reconstruct` on chaotic series with known exponents, and on series that are not chaotic.

python -m benchmarks.reconstruction chaos [--stretches 1] [--peers PYTHON]
python -m benchmarks.reconstruction null [--count 200] [--samples 10000]

The peers, tsdynamics and nolds, need an interpreter of Python 3.12 or later that has them.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import jaxinfer as ji
from benchmarks import series_systems as systems

NOISES = 0, 0.01, 0.05


def timed(x, dt):
    start = time.process_time()
    return ji.reconstruct(x, dt), time.process_time() - start


def chaos(stretches, peers):
    rows, firsts = [], {}
    for name, (make, dt) in (systems.FIRST | systems.SECOND | systems.LATER).items():
        truth = ji.lyapunov_spectrum(make(), k=1, time=2e6 * dt)
        assert truth.regime == "chaotic", name
        print(f"{name}: {truth.exponents[0]:.4g} ± {truth.stderr[0]:.1g}", flush=True)
        for i, clean in enumerate(systems.channels(make(), dt, stretches * len(NOISES))):
            noise, exact = NOISES[i % len(NOISES)], truth.exponents[0]
            x = systems.noisy(clean, noise, np.random.default_rng(i))
            found, seconds = timed(x, dt)
            row = {"system": name, "later": name in systems.LATER, "noise": noise}
            row |= {"error": abs(found.exponent / exact - 1), "stderr": found.stderr / exact}
            row |= {"covers": abs(found.exponent - exact) < 1.96 * found.stderr}
            rows.append(row | {"chaotic": bool(found.regime == "chaotic"), "seconds": seconds})
            if noise and row["later"] and i < len(NOISES):  # The peers are slow.
                firsts[len(rows) - 1] = x, exact * dt
            print(f"  {noise:4}  {found.exponent / exact - 1:+.1%} ± {row['stderr']:.1%}", end="")
            print(f"  {found.regime}  {seconds:.1f} s", flush=True)
    table = pd.DataFrame(rows)
    summary = {"error": "median", "stderr": "median", "covers": "mean", "chaotic": "mean"}
    for groups in (["later", "noise"], ["noise"]):
        print(table.groupby(groups, sort=False).agg(summary).round(3).to_string())
    print(f"{table.covers.sum()} of {len(table)} intervals cover")
    print(f"CPU seconds: {table.seconds.median():.1f}, and at most {table.seconds.max():.1f}")
    if peers:
        beside_peers(table.loc[list(firsts)], *zip(*firsts.values(), strict=True), peers)


def beside_peers(table, series, exponents, python):
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "series.npy"), series)
        command = [python, Path(__file__).with_name("reconstruction_peers.py"), path]
        found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    errors = (
        pd.DataFrame(found, table.index).div(list(exponents), axis=0).sub(1).abs().fillna(np.inf)
    )
    errors["the best for each series"] = errors.min(axis=1)
    errors["jaxinfer"] = table.error
    print("Median errors on the same series")
    print(errors.groupby(table.noise).median().round(3).to_string())


def null(count, samples):
    rows = []
    for number in range(count):
        kind, x = systems.not_chaotic(number)
        found, seconds = timed(x[:samples], 1)
        rows.append({"kind": kind, "regime": str(found.regime), "seconds": seconds})
        print(number, kind, found.regime, flush=True)
    table = pd.DataFrame(rows)
    print(pd.crosstab(table.kind, table.regime, margins=True).to_string())
    print(f"CPU seconds: {table.seconds.median():.1f}, and at most {table.seconds.max():.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["chaos", "null"])
    parser.add_argument("--stretches", type=int, default=1)
    parser.add_argument("--peers")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--samples", type=int, default=systems.SAMPLES)
    options = parser.parse_args()
    if options.part == "chaos":
        chaos(options.stretches, options.peers)
    else:
        null(options.count, options.samples)
