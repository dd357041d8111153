"""Options that commands share. Their help is the description of the setting that they fill."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel

from scorefield.errors import InputError
from scorefield.specs import parts, recipe, records
from scorefield.specs.settings import FreeEnergySettings, HmcSettings, SampleSettings, TrainSettings
from scorefield.specs.theory import Theory


def _option(model: type[BaseModel], field: str, *names: str, **extra: Any) -> Any:
    return typer.Option(*names, help=model.model_fields[field].description, **extra)


Shape = Annotated[str, _option(Theory, "shape", metavar="16x16", rich_help_panel="Theory")]
Kappa = Annotated[float, _option(Theory, "kappa", rich_help_panel="Theory")]
Lambda = Annotated[float, _option(Theory, "lambda_", "--lambda", rich_help_panel="Theory")]

Samples = Annotated[int, _option(SampleSettings, "samples")]
Seed = Annotated[int | None, _option(SampleSettings, "seed")]
Updates = Annotated[int | None, _option(TrainSettings, "updates")]
MaxSeconds = Annotated[float | None, _option(TrainSettings, "max_seconds")]
Preset = Annotated[recipe.Preset | None, _option(recipe.Recipe, "preset", rich_help_panel="Method")]
Network = Annotated[recipe.Network | None, _option(recipe.Recipe, "network", rich_help_panel="Method")]
Target = Annotated[recipe.Target | None, _option(recipe.Recipe, "target", rich_help_panel="Method")]
Data = Annotated[
    Path | None, typer.Option(metavar="FILE.h5", help="The data of a d- target.", rich_help_panel="Method")
]
Init = Annotated[
    Path | None,
    typer.Option(
        metavar="MODEL", help="Start from a model of a smaller lattice or a nearby κ.", rich_help_panel="Method"
    ),
]
_FINER = [name for name in recipe.Recipe.model_fields if name not in ("preset", "network", "target", "schedule")]
Choices = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help=f"Any of {', '.join(_FINER)}.", rich_help_panel="Method"),
]
Weights = Annotated[records.Weights | None, _option(SampleSettings, "weights", rich_help_panel="Method")]
Steps = Annotated[int | None, _option(SampleSettings, "steps", rich_help_panel="Method")]
Schedule = Annotated[parts.ScheduleName | None, _option(recipe.Recipe, "schedule", rich_help_panel="Method")]
SolverSchedule = Annotated[parts.ScheduleName | None, _option(SampleSettings, "schedule", rich_help_panel="Method")]
Solver = Annotated[parts.Solver | None, _option(SampleSettings, "solver", rich_help_panel="Method")]
Grid = Annotated[parts.Grid | None, _option(SampleSettings, "grid", rich_help_panel="Method")]
Eta = Annotated[float | None, _option(SampleSettings, "eta", rich_help_panel="Method")]
Error = Annotated[float, _option(FreeEnergySettings, "error")]
Plain = Annotated[bool, _option(HmcSettings, "plain", "--plain")]
Chains = Annotated[int | None, _option(HmcSettings, "chains")]
Thinning = Annotated[int | None, _option(HmcSettings, "thinning")]

Device = Annotated[
    str | None, typer.Option(envvar="SCOREFIELD_DEVICE", help="cpu, cuda or cuda:N; by default CUDA if there is one.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that --out already holds.")]
EnsembleOut = Annotated[Path | None, typer.Option(metavar="FILE.h5", help="Keep the configurations in this file.")]
DataDir = Annotated[
    Path | None,
    typer.Option(
        envvar="SCOREFIELD_DATA_DIR", help="Where models and ensembles are kept; by default ./scorefield-data."
    ),
]


def parse_recipe(choices: list[str] | None, **named: str | None) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for choice in choices or []:
        name, _, value = (part.strip() for part in choice.partition("="))
        if (name := name.replace("-", "_")) not in _FINER:
            raise InputError(f"--set {choice}: give NAME=VALUE, with one of {', '.join(_FINER)}")
        parsed[name] = {"true": True, "false": False}.get(value.lower(), value)
    return parsed | {name: value for name, value in named.items() if value}


def parse_theory(shape: str, kappa: float, lambda_: float) -> Theory:
    extents = re.split(r"\s*[xX×,]\s*", shape.strip())
    if not all(extent.isdecimal() for extent in extents):
        raise InputError(f"shape: give whole extents joined by x, such as 16x16, and not {shape!r}")
    return Theory.model_validate({"shape": extents, "kappa": kappa, "lambda": lambda_})
