"""The entry point, which turns errors into one line and an exit status."""

import sys
from typing import Annotated, NoReturn

import typer
from pydantic import ValidationError

from scorefield.errors import InputError, ScorefieldError, describe_invalid, describe_out_of_memory
from scorefield.version import __version__
from scorefield_service.cli import analysis, compute, experiments, jobs, services
from scorefield_service.cli.stopping import unwind_on_signals

FAILED, BAD_INPUT = 1, 2

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 done, 2 bad input, 3 done but unreliable, 1 anything else.",
)
app.add_typer(compute.app)
app.add_typer(analysis.app)
app.add_typer(experiments.app)
app.add_typer(services.app)
app.add_typer(jobs.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"scorefield {__version__}")
        raise typer.Exit


@app.callback()
def _scorefield(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Lattice φ⁴ theory by HMC and by data-free diffusion, with honest errors."""


def main() -> None:
    unwind_on_signals()
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="scorefield")
    except ValidationError as error:
        _fail(describe_invalid(error.errors()), BAD_INPUT)
    except InputError as error:
        _fail(error, BAD_INPUT)
    except (ScorefieldError, OSError) as error:
        _fail(error, FAILED)
    except (MemoryError, RuntimeError) as error:
        if not (cause := describe_out_of_memory(error)):
            raise
        _fail(cause, FAILED)


def _fail(cause: object, status: int) -> NoReturn:
    print(f"Error: {cause}", file=sys.stderr)
    sys.exit(status)
