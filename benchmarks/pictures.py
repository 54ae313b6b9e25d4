"""The README's picture, the gallery of the page on plots, and the Arnold tongues.

python -m benchmarks.pictures [--folder docs/images]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib import pyplot

import jaxinfer as ji
from benchmarks import hes1
from benchmarks.manual import EXAMPLE, ROOT, printed_by, shrunk
from jaxinfer import cli, plot
from jaxinfer.plot.canvas import windowless_figure


def gallery():
    figure = windowless_figure(18, 13)
    axes, lorenz = iter(figure.subplots(4, 3).flat), ji.systems.lorenz()

    def show(function, *arguments, **options):
        one = next(axes)
        function(*arguments, axes=one, **options)
        one.set_title("")
        one.set_title(function.__name__, loc="left", family="monospace")

    rho = np.linspace(1, 200, 100)
    show(plot.attractor, lorenz, time=100)
    show(plot.spectrum, ji.lyapunov_spectrum(lorenz, time=300, over={"rho": rho}), rho)
    show(plot.convergence, ji.local_exponents(lorenz))
    show(plot.regimes, ji.sweep(lorenz, {"rho": rho, "sigma": np.linspace(1, 30, 60)}))
    show(plot.orbit_diagram, ji.orbit_diagram(ji.systems.logistic(), {"r": np.linspace(3, 4, 500)}))
    bounds = dict.fromkeys(["sigma", "rho", "beta"], (0, 30))
    show(plot.design, ji.design(lorenz, ji.targets.Exponents([0.906, 0, -14.57]), bounds))
    run = ji.simulate(ji.systems.van_der_pol(noise=[[0], [1]]), time=500, dt=0.02)
    posterior = ji.infer(run, ji.bases.polynomial(3))
    show(plot.coefficients, posterior)
    show(plot.drift, posterior)
    show(plot.diagnostics, posterior.diagnostics())
    show(plot.samples, ji.abc(hes1.SYSTEM, hes1.MRNA, hes1.TIMES, prior=hes1.BOUNDS, observe="M"))
    heart = ji.physiology.cardiorespiratory(ji.physiology.simulated_pulse(), 50)
    show(plot.cardiorespiratory, heart)
    show(plot.coupling, heart.coupling)
    return figure


def tongues():
    """As the page on sweeps draws them."""
    page = ROOT / "docs" / "sweeps.md"
    examples = EXAMPLE.finditer(page.read_text(encoding="utf-8"))
    printed_by(next(e for e in examples if e["name"] == "tongues"), page, {"ji": ji, "np": np})
    return pyplot.gcf()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("docs/images"))
    folder = parser.parse_args().folder
    cli.main(["demo", "--plot", str(folder / "demo.png")])
    gallery().savefig(folder / "gallery.png", dpi=70)
    tongues().savefig(folder / "tongues.png", dpi=80)
    for name in ("demo.png", "gallery.png", "tongues.png"):
        shrunk(folder / name, folder / name)
