"""The command line. Commands import JAX inside their bodies, so that `--help` is instant."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

import typer

from jaxinfer.cache import keep_compilations
from jaxinfer.cli.bifurcations import bifurcations
from jaxinfer.cli.cardio import cardio
from jaxinfer.cli.demo import demo
from jaxinfer.cli.design import design
from jaxinfer.cli.fit import fit
from jaxinfer.cli.groups import with_groups
from jaxinfer.cli.infer import infer
from jaxinfer.cli.lyapunov import lyapunov
from jaxinfer.cli.reconstruct import reconstruct
from jaxinfer.cli.sweep import sweep

app = typer.Typer(
    help="Lyapunov spectra, attractor design and inference of stochastic dynamics.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (demo, lyapunov, design, sweep, bifurcations, infer, fit, reconstruct, cardio):
    app.command()(with_groups(command))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. A mistake gives one line, not a traceback."""
    if arguments is None:  # It runs as a program, so it may change global settings.
        arguments = sys.argv[1:]
        keep_compilations()
        # Searches for garbage would take half a second during the imports, and again at the end.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # λ and ± on a terminal that lacks them
    try:
        return app(list(arguments) or ["--help"], prog_name="jaxinfer", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(error.format_message(), error.exit_code)
    except (ValueError, TypeError, OSError, ImportError, OverflowError, MemoryError) as error:
        if os.environ.get("JAXINFER_TRACEBACK"):
            raise
        return _fail(str(error) or type(error).__name__, 1)


def _fail(message: str, status: int) -> int:
    print("error:", *message.split(), file=sys.stderr)
    return status
