"""`jaxinfer fit`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxinfer as ji
from jaxinfer.cli.output import Output, fields
from jaxinfer.cli.systems import Key


def fit(
    file: Annotated[
        Path, typer.Argument(metavar="PROBLEM.yaml", help="It lists the problem's files.")
    ],
    starts: Annotated[
        int, typer.Option(help="One from the nominal values, the rest within the bounds.", min=1)
    ] = 20,
    key: Key = 0,
    *,
    output: Output,
) -> None:
    """Fit a model to its experiments, given as a problem in PEtab.

    \b
    jaxinfer fit problem.yaml --plot fit.png
    jaxinfer fit problem.yaml --starts 200 --out estimates.csv
    """
    problem = ji.io.read_problem(file)
    output.protect(problem.files)
    found = ji.fit(problem, starts=starts, key=key)
    values = fields(found, "params", "stderr", "intervals", "undetermined", "reached", "starts")
    values |= {"log_likelihood": (best := found.log_likelihood()), "status": str(found.status)}
    output.deliver(found, values, f"{found}\nlog-likelihood: {best:.3f}")
