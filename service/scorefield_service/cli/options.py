"""Options that commands share. Their help is the description of the setting that they fill."""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel

from scorefield.errors import InputError
from scorefield.specs import parts, recipe, records, theory
from scorefield.specs.settings import FreeEnergySettings, HmcSettings, ImportSettings, SampleSettings, TrainSettings
from scorefield.specs.theory import Theory


def option(model: type[BaseModel], field: str, *names: str, **extra: Any) -> Any:
    return typer.Option(*names, help=model.model_fields[field].description, **extra)


Shape = Annotated[str, option(Theory, "shape", metavar="16x16", rich_help_panel="Theory")]
OptionalShape = Annotated[str | None, option(Theory, "shape", metavar="16x16", rich_help_panel="Theory")]
Kappa = Annotated[float | None, option(Theory, "kappa", rich_help_panel="Theory")]
Lambda = Annotated[float | None, option(Theory, "lambda_", "--lambda", rich_help_panel="Theory")]
MassSquared = Annotated[float | None, option(theory.MassAndCoupling, "mass_squared", rich_help_panel="Theory")]
Quartic = Annotated[float | None, option(theory.MassAndCoupling, "g", "--g", rich_help_panel="Theory")]
Convention = Annotated[theory.Convention | None, option(theory.MassAndCoupling, "convention", rich_help_panel="Theory")]

_IMPORT = "Another program's file"
Key = Annotated[str | None, option(ImportSettings, "key", rich_help_panel=_IMPORT)]
SampleAxis = Annotated[int | None, option(ImportSettings, "sample_axis", rich_help_panel=_IMPORT)]
StoredChains = Annotated[int | None, option(ImportSettings, "chains", rich_help_panel=_IMPORT)]
StoredWeights = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY|FILE",
        help=f"{ImportSettings.model_fields['weights'].description} Or their own file, once or once for each file.",
        rich_help_panel=_IMPORT,
    ),
]
WeightsKind = Annotated[records.WeightsKind | None, option(ImportSettings, "weights_kind", rich_help_panel=_IMPORT)]
Order = Annotated[str | None, option(ImportSettings, "order", metavar="KEY", rich_help_panel=_IMPORT)]
SkipUnfilled = Annotated[bool, option(ImportSettings, "skip_unfilled", "--skip-unfilled", rich_help_panel=_IMPORT)]
Discard = Annotated[int, option(ImportSettings, "discard", rich_help_panel=_IMPORT)]
FieldName = Annotated[theory.FieldName | None, option(ImportSettings, "field", rich_help_panel=_IMPORT)]

Samples = Annotated[int, option(SampleSettings, "samples")]
Seed = Annotated[int | None, option(SampleSettings, "seed")]
Updates = Annotated[int | None, option(TrainSettings, "updates")]
MaxSeconds = Annotated[float | None, option(TrainSettings, "max_seconds")]
Preset = Annotated[recipe.Preset | None, option(recipe.Recipe, "preset", rich_help_panel="Method")]
Network = Annotated[recipe.Network | None, option(recipe.Recipe, "network", rich_help_panel="Method")]
Target = Annotated[recipe.Target | None, option(recipe.Recipe, "target", rich_help_panel="Method")]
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
Weights = Annotated[records.Weights | None, option(SampleSettings, "weights", rich_help_panel="Method")]
Steps = Annotated[int | None, option(SampleSettings, "steps", rich_help_panel="Method")]
Schedule = Annotated[parts.ScheduleName | None, option(recipe.Recipe, "schedule", rich_help_panel="Method")]
SolverSchedule = Annotated[parts.ScheduleName | None, option(SampleSettings, "schedule", rich_help_panel="Method")]
Solver = Annotated[parts.Solver | None, option(SampleSettings, "solver", rich_help_panel="Method")]
Grid = Annotated[parts.Grid | None, option(SampleSettings, "grid", rich_help_panel="Method")]
Eta = Annotated[float | None, option(SampleSettings, "eta", rich_help_panel="Method")]
Error = Annotated[float, option(FreeEnergySettings, "error")]
Plain = Annotated[bool, option(HmcSettings, "plain", "--plain")]
Chains = Annotated[int | None, option(HmcSettings, "chains")]
Thinning = Annotated[int | None, option(HmcSettings, "thinning")]

Device = Annotated[
    str | None, typer.Option(envvar="SCOREFIELD_DEVICE", help="cpu, cuda or cuda:N; by default CUDA if there is one.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that are already there.")]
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


def parse_theory(
    shape: str | None,
    kappa: float | None,
    lambda_: float | None,
    mass_squared: float | None,
    g: float | None,
    convention: theory.Convention | None,
) -> Theory:
    parsed = theory.parse_theory(shape, kappa, lambda_, mass_squared, g, convention)
    if g is not None:
        field = theory.usual_field(g, convention)
        relation = f"{theory.FIELD_SYMBOLS[field]} = {parsed.scale_of(field):.8g} φ"
        typer.echo(f"That is {parsed}. Results are of φ, with {relation}.", err=True)
    return parsed
