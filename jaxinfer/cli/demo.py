"""`jaxinfer demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jaxinfer as ji
from jaxinfer.cli.systems import Key

_TARGET = [0.906, 0, -14.57]
_TRUTH = "x' = y\ny' = −x + y − x²y"  # van der Pol's equations, with mu = 1


def demo(
    figure: Annotated[Path, typer.Option(help="Where to save it.")] = Path("jaxinfer-demo.png"),
    key: Key = 0,
) -> None:
    """Design Lorenz's spectrum, recover a noisy oscillator's equations, and draw both."""
    from jaxinfer import plot
    from jaxinfer.plot.canvas import windowless_figure

    canvas = windowless_figure(12, 7.2)
    formats = canvas.canvas.get_supported_filetypes()
    if figure.suffix[1:].lower() not in formats:
        raise ValueError(f"--figure must end in one of {', '.join(formats)}, not be {figure}")
    if not figure.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {figure.parent} to save the figure in")

    print(f"1. Design: give Lorenz's equations the exponents {_TARGET}.")
    print("Searching sigma, rho and beta in [0, 30]; the first run compiles.\n", flush=True)
    bounds = dict.fromkeys(["sigma", "rho", "beta"], (0, 30))
    found = ji.design(ji.systems.lorenz(), ji.targets.Exponents(_TARGET), bounds, key=key)
    print(found)

    print("\n2. Inference: recover a noisy van der Pol oscillator from 200,000 samples.")
    print(f"The truth, with noise of 0.2 in x and 0.5 in y:\n{_TRUTH}\n", flush=True)
    oscillator = ji.systems.van_der_pol(noise=[[0.2, 0], [0, 0.5]])
    recording = ji.simulate(oscillator, time=2000, dt=0.01, key=key)
    posterior = ji.infer(recording, ji.bases.polynomial(3))
    print("Of all terms up to degree 3, the data support these:", posterior.select(), sep="\n")

    top, bottom = canvas.subfigures(2)
    plot.design(found, figure=top)
    _draw_inference(bottom, recording, posterior, key)
    canvas.savefig(figure, dpi=130)
    print(f"\nSaved {figure}")


def _draw_inference(figure: Any, recording: Any, posterior: Any, key: int) -> None:
    import numpy as np

    from jaxinfer import plot

    seen, terms, model = figure.subplots(1, 3)
    plot.attractor(recording, axes=seen).set_title("The recording")
    places = np.arange(len(posterior.terms))
    for i, name in enumerate(recording.names):
        value, error = posterior.coefficients[:, i], 2 * posterior.stderr[:, i]
        terms.errorbar(places + 0.2 * i - 0.1, value, error, fmt="o", ms=4, label=f"{name}'")
    terms.set_xticks(places, posterior.terms, rotation=45)
    terms.set(title="Inferred coefficients ± 2 standard errors", yticks=[-1, 0, 1])
    terms.grid(axis="y")
    terms.legend(frameon=False)
    again = ji.simulate(posterior.system, time=200, dt=0.01, key=key + 1)
    plot.attractor(again, axes=model).set_title("The inferred model, simulated")
