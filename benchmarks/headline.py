"""The headline figures on one core, and the picture of them that leads the page of benchmarks.

    pip install -r benchmarks/requirements.txt
    python -m benchmarks.headline [--figure docs/images/multiples.png]

The programs that it calls describe each comparison. The SBML clock needs `JAXINFER_DATA`.
"""

import argparse
import os

import jax
import numpy as np

from benchmarks import models, sizes, spectra, width
from benchmarks.manual import shrunk
from jaxinfer.plot.canvas import windowless_figure

PEERS = "plain vmap", "lyapax", "heyoka", "diffrax vmap"
VERBS = "simulate again", "sweep", "orbit_diagram", "poincare", "average"


def of_spectra():
    found = {}
    for make in spectra.CASES.values():
        with jax.enable_x64(True):
            each = spectra.report(case := make(), ["jaxinfer", *PEERS])
        found[case.title] = {peer: each[f"{peer}, tuned"] / each["jaxinfer"] for peer in PEERS}
        if len(found) == 1:
            portable = each["plain vmap, tuned"] / each["jaxinfer, portable engine"]
            found[case.title + ", portable engine"] = {"plain vmap": portable}
    return found


def of_verbs():
    found = {}
    for name, label in [("SMALL", "3 variables"), ("LARGE", "128 variables")]:
        width.verbs(name, brief=True)
        found |= {f"{verb.split()[0]}, {label}": {"RK4": width.multiples[verb]} for verb in VERBS}
    return found


def picture(groups):
    """A bar for each peer of each piece of work, from 1 to its multiple."""
    bars = [(work, *pair) for work, peers in groups.items() for pair in peers.items()]
    works, peers, multiples = zip(*bars, strict=True)
    axes = (figure := windowless_figure(9, 0.8 + 0.23 * len(bars))).subplots()
    places = np.arange(len(bars)) + 0.4 * np.cumsum(np.array(works) != np.roll(works, 1))
    colours = ["tab:blue" if multiple >= 1 else "tab:orange" for multiple in multiples]
    drawn = axes.barh(places, np.subtract(multiples, 1), left=1, color=colours)
    labels = [f"{float(f'{m:.2g}'):g} ({peer})" for m, peer in zip(multiples, peers, strict=True)]
    axes.bar_label(drawn, labels, padding=3, fontsize=8)
    axes.set_yticks([places[np.array(works) == work].mean() for work in groups], list(groups))
    axes.set(xscale="log", xlim=(min(multiples) / 8, 8 * max(multiples)), ylim=(places[-1] + 1, -1))
    axes.set_xlabel("The peer's time divided by jaxinfer's: left of 1, the peer is faster")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--figure", default="multiples.png")
    target = parser.parse_args().figure
    if hasattr(os, "sched_setaffinity"):  # Threads that wait would otherwise count as CPU time.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    groups = of_spectra() | sizes.large() | of_verbs()
    if "JAXINFER_DATA" in os.environ:
        groups["1,000 periods of an SBML clock"] = {"libRoadRunner": models.periods()}
    picture(groups).savefig(target, dpi=100)
    shrunk(target, target)
