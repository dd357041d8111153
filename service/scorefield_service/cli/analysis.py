"""The command that analyses stored configurations, ours or anyone's."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

import scorefield
from scorefield.files.atomic import check_destination
from scorefield.specs.settings import FileLayout
from scorefield.theories.text import TheoryText
from scorefield_service.cli import options
from scorefield_service.cli.report import exit_if_unreliable, print_result

app = typer.Typer()

_PANEL = "Another program's file"
_OPTIONS = {
    "files": Annotated[
        list[Path],
        typer.Argument(help="One of our ensembles or, with their theory, NumPy, HDF5, torch, MATLAB or text files."),
    ],
    **options.options_for(TheoryText, "Theory"),
    **options.options_for(FileLayout, _PANEL),
    "weights": Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY|FILE",
            help=f"{FileLayout.model_fields['weights'].description} Or their own file, once or once for each file.",
            rich_help_panel=_PANEL,
        ),
    ],
    "reweight_to": Annotated[float | None, typer.Option(metavar="KAPPA", help="Estimate at this nearby κ.")],
    "csv": Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Export each configuration's measurements.")],
    "pyerrors": Annotated[Path | None, typer.Option(metavar="FILE.json.gz", help="Export the observables.")],
    "out": Annotated[Path | None, typer.Option(metavar="FILE.h5", help="Keep an import as an ensemble.")],
    "overwrite": options.Overwrite,
    "seed": Annotated[int | None, typer.Option(help="Has no effect: nothing in the analysis is random.")],
    "device": Annotated[str | None, typer.Option(help="Has no effect: the analysis runs on the CPU.")],
    "as_json": options.AsJson,
}


def estimate(
    files: list[Path],
    weights: list[str] | None,
    reweight_to: float | None,
    csv: Path | None,
    pyerrors: Path | None,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Analyse stored configurations, and export their numbers."""
    text, theory = options.take_theory(given)
    layout: dict[str, Any] = {"field": text.usual_field} | options.take_settings(FileLayout, given)
    _check_outputs(
        [*files, *filter(os.path.isfile, weights or [])], [path for path in (csv, pyerrors, out) if path], overwrite
    )
    stored_weights = weights[0] if weights and len(weights) == 1 else weights
    ensemble = scorefield.import_ensemble(files, theory, **layout, weights=stored_weights, out=out, overwrite=overwrite)
    print_result(result := scorefield.estimate(ensemble, reweight_to=reweight_to), as_json)
    if csv:
        scorefield.export_csv(ensemble, csv, reweight_to=reweight_to, overwrite=overwrite)
    if pyerrors:
        scorefield.export_pyerrors(ensemble, pyerrors, reweight_to=reweight_to, overwrite=overwrite)
    exit_if_unreliable(result)


app.command()(options.with_options(estimate, _OPTIONS, required=("files",)))


def _check_outputs(sources: list[Path | str], outputs: list[Path], overwrite: bool) -> None:
    if len({path.resolve() for path in outputs} - {Path(path).resolve() for path in sources}) < len(outputs):
        raise scorefield.InputError("the files that are read and each one that is written must all differ")
    for path in outputs:
        check_destination(path, overwrite)
