"""The commands that compute in this process, with no server: one for each kind in the registry."""

import atexit
import gc
from pathlib import Path
from typing import Annotated, Any

import typer

import scorefield
from scorefield.runs.kinds import KINDS, Kind
from scorefield_service.cli import options
from scorefield_service.cli.progress import show_progress
from scorefield_service.cli.report import conclude

app = typer.Typer()

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""Importing torch and pyerrors makes a million objects, and the usual collections then take a fifth of the time."""
_INPUTS = {
    "model": Annotated[Path, typer.Argument(help="A file that `scorefield train` wrote.")],
    "ensemble": Annotated[
        Path | None, typer.Option(metavar="FILE.h5", help="The data of a d- target.", rich_help_panel="Method")
    ],
    "init": Annotated[
        Path | None,
        typer.Option(
            metavar="MODEL",
            help="Start from a model of a smaller lattice or a nearby theory.",
            rich_help_panel="Method",
        ),
    ],
}
_OUTPUTS = {
    "model": ("FILE.safetensors", "Where to save the model."),
    "ensemble": ("FILE.h5", "Keep the configurations in this file."),
    "estimate": ("FILE.json", "Keep the result in this file."),
    "folder": ("DIR", "Keep the models, ensembles, result and plots here."),
}
_Resume = Annotated[
    bool, typer.Option("--resume", help="Go on from what this command has left at --out; with nothing there, start.")
]


def _add_command(kind: Kind) -> None:
    def command(**given: Any) -> None:
        as_json, settings = given.pop("as_json"), kind.settings(**options.take_settings(kind.settings, given))
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)  # or the last collection would take a second
        from scorefield.runs.local import execute

        with show_progress() as on_progress:
            made = execute(kind, settings, **given, on_progress=on_progress)
        conclude(
            made.training if kind.makes == "model" else scorefield.estimate(made) if kind.method else made, as_json
        )

    metavar, purpose = _OUTPUTS[kind.makes]
    parameters = {name: _INPUTS[name] for name in kind.reads} | options.options_for(kind.settings)
    parameters |= {
        "out": Annotated[Path | None, typer.Option(metavar=metavar, help=purpose)],
        "overwrite": options.Overwrite,
        "resume": _Resume,
        "device": options.Device,
        "as_json": options.AsJson,
    }
    needed = [name for name, field in kind.settings.model_fields.items() if field.is_required() and name != "theory"]
    required = ("model", *needed, "out") if kind.makes == "model" else ("model", *needed)
    name = kind.command or kind.name.replace("_", "-")
    app.command(name, help=kind.summary)(options.with_options(command, parameters, required))


for each in KINDS.values():
    _add_command(each)
