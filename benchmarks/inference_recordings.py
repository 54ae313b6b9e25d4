"""Models of three public recordings, which lie in the folder that JAXINFER_DATA names.

python -m benchmarks.inference_recordings [--figure recordings.png]
"""

import argparse
import os
from pathlib import Path

import numpy as np

import jaxinfer as ji

LINEAR, CUBIC = ji.bases.polynomial(1), ji.bases.polynomial(3)


def shown(title, posterior):
    found = posterior.diagnostics()
    print(f"== {title}", posterior, found, sep="\n")
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", help="where to draw the fish's and the ice core's models")
    arguments, folder = parser.parse_args(), Path(os.environ["JAXINFER_DATA"])
    fish = ji.io.read(folder / "fish/ectropus.csv")
    calcium = np.log(ji.io.read(folder / "ngrip/NGRIP_10yr.csv", "Ca").to_pandas()).add_prefix(
        "log "
    )

    shown("Tweezers", ji.infer(ji.io.read(folder / "tweezers/trajectory.csv"), LINEAR, 1 / 400))
    shown("Fish, cubic", ji.infer(fish, CUBIC, 0.12))
    shown("Fish, cubic, as if clean", ji.infer(fish, CUBIC, 0.12, method="clean"))
    school = shown("Fish, with inertia", ji.infer(fish, LINEAR, 0.12, order=2))
    shown("Ice core, cubic", ji.infer(calcium, CUBIC))
    core = shown("Ice core, linear", ji.infer(calcium, LINEAR))
    if arguments.figure:
        import matplotlib.pyplot as plt

        figure = plt.figure(figsize=(11, 8), layout="constrained")
        above, below = figure.subfigures(2, 1, height_ratios=[2, 1.1])
        school.plot(above).suptitle("Fish (lags in seconds)")
        core.plot(below).suptitle("Ice core (lags in years)")
        figure.savefig(arguments.figure, dpi=90)
