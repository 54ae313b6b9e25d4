"""`jaxinfer demo`."""

import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import jaxinfer as ji
from jaxinfer.cli.design import design_fields
from jaxinfer.cli.infer import posterior_fields
from jaxinfer.cli.output import Output
from jaxinfer.cli.systems import Key

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TARGET = [0.906, 0, -14.57]
_TRUTH = "x' = y\ny' = −x + y − x²y"  # van der Pol's equations, with mu = 1
_FIGURE = Path("jaxinfer-demo.png")


@dataclass
class DemoOutput(Output):
    """It has two results, and draws them unless matplotlib is missing."""

    plot: Annotated[Path | None, Option(metavar="FILE", help=f"By default {_FIGURE}.")] = None
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save both results: .npz or .json.")
    ] = None
    endings = (".npz", ".json")

    def __post_init__(self) -> None:
        if self.plot is None and find_spec("matplotlib"):
            self.plot = _FIGURE
        super().__post_init__()


def demo(key: Key = 0, *, output: DemoOutput) -> None:
    """Design Lorenz's spectrum, recover a noisy oscillator's equations, and draw both."""

    def say(*lines: object) -> None:
        print(*lines, sep="\n", file=sys.stderr if output.as_json else sys.stdout, flush=True)

    say(f"1. Design: give Lorenz's equations the exponents {_TARGET}.")
    say("Searching sigma, rho and beta in [0, 30]; the first run compiles.\n")
    bounds = dict.fromkeys(["sigma", "rho", "beta"], (0, 30))
    found = ji.design(ji.systems.lorenz(), ji.targets.Exponents(_TARGET), bounds, key=key)
    say(found, "\n2. Inference: recover a noisy van der Pol oscillator from 200,000 samples.")
    say(f"The truth, with noise of 0.2 in x and 0.5 in y:\n{_TRUTH}\n")
    oscillator = ji.systems.van_der_pol(noise=[[0.2, 0], [0, 0.5]])
    recording = ji.simulate(oscillator, time=2000, dt=0.01, key=key)
    posterior = ji.infer(recording, ji.bases.polynomial(3))
    sparse = posterior.select()
    output.print_and_save(
        {"design": found, "posterior": sparse},
        {"design": design_fields(found), "posterior": posterior_fields(sparse)},
        f"Of all terms up to degree 3, the data support these:\n{sparse}",
    )
    if output.plot is None:
        say("\nThe figure needs matplotlib: pip install 'jaxinfer[plot]'")
    else:
        output.save_figure(_figure(found, recording, posterior, key))
        say(f"\nSaved {output.plot}")


def _figure(
    found: "ji.Design", recording: "ji.Trajectory", posterior: "ji.Posterior", key: int
) -> "Figure":
    from jaxinfer.plot.canvas import windowless_figure

    figure = windowless_figure(12, 7.2)
    top, (seen, terms, model) = figure.subplots(2, 3)
    found.plot(top)
    recording.plot(seen).set_title("The recording")
    posterior.plot(terms).set_title("Inferred from it")
    again = ji.simulate(posterior.system, time=200, dt=0.01, key=key + 1)
    again.plot(model).set_title("The inferred model, simulated")
    return figure
