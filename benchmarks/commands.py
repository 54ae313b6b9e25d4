"""The CPU seconds that commands take with an empty cache of compilations and with a full one.

python -m benchmarks.commands
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import jaxinfer as ji

COMMANDS = [
    "--help",
    "lyapunov lorenz",
    "design lorenz --bounds rho=25:200 --regime periodic",
    "infer million.csv --degree 3",
    "demo",
]


def spent():
    return os.times().children_user + os.times().children_system


def seconds(line, folder):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(folder / line.split()[0])
    environment["PYTHONPATH"] = str(Path(__file__).parents[1])
    command, start = [sys.executable, "-m", "jaxinfer.cli", *line.split()], spent()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return spent() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        run = ji.simulate(ji.systems.van_der_pol(noise=[[0], [1]]), time=20_000, dt=0.02)
        run.to_pandas().to_csv(Path(name, "million.csv"), float_format="%.10g")
        for line in COMMANDS:
            first, *later = (seconds(line, Path(name)) for _ in range(4))
            print(f"{line:55} {first:5.1f} s, then {median(later):5.1f} s")
