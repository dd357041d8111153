"""Options that commands share. Their help is the description of the setting that they fill."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel

from scorefield.errors import InputError
from scorefield.specs.settings import HmcSettings, SampleSettings, TrainSettings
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


def parse_theory(shape: str, kappa: float, lambda_: float) -> Theory:
    extents = re.split(r"\s*[xX×,]\s*", shape.strip())
    if not all(extent.isdecimal() for extent in extents):
        raise InputError(f"shape: give whole extents joined by x, such as 16x16, and not {shape!r}")
    return Theory.model_validate({"shape": extents, "kappa": kappa, "lambda": lambda_})
