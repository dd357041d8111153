"""The command that analyses stored configurations, ours or anyone's."""

import os
from pathlib import Path
from typing import Annotated

import typer

import scorefield
from scorefield.files.atomic import check_destination
from scorefield.specs.theory import usual_field
from scorefield_service.cli import options
from scorefield_service.cli.report import exit_if_unreliable, print_result

app = typer.Typer()


@app.command()
def estimate(
    files: Annotated[
        list[Path],
        typer.Argument(help="One of our ensembles or, with their theory, NumPy, HDF5, torch, MATLAB or text files."),
    ],
    shape: options.OptionalShape = None,
    kappa: options.Kappa = None,
    lambda_: options.Lambda = None,
    mass_squared: options.MassSquared = None,
    g: options.Quartic = None,
    convention: options.Convention = None,
    key: options.Key = None,
    sample_axis: options.SampleAxis = None,
    chains: options.StoredChains = None,
    weights: options.StoredWeights = None,
    weights_kind: options.WeightsKind = None,
    order: options.Order = None,
    skip_unfilled: options.SkipUnfilled = False,
    discard: options.Discard = 0,
    field: options.FieldName = None,
    reweight_to: Annotated[float | None, typer.Option(metavar="KAPPA", help="Estimate at this nearby κ.")] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Export each configuration's measurements.")
    ] = None,
    pyerrors: Annotated[Path | None, typer.Option(metavar="FILE.json.gz", help="Export the observables.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.h5", help="Keep an import as an ensemble.")] = None,
    overwrite: options.Overwrite = False,
    seed: Annotated[int | None, typer.Option(help="Has no effect: nothing in the analysis is random.")] = None,
    device: Annotated[str | None, typer.Option(help="Has no effect: the analysis runs on the CPU.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Analyse stored configurations, and export their numbers."""
    spelled = (shape, kappa, lambda_, mass_squared, g, convention)
    theory = options.parse_theory(*spelled) if any(each is not None for each in spelled) else None
    _check_outputs(
        [*files, *filter(os.path.isfile, weights or [])], [path for path in (csv, pyerrors, out) if path], overwrite
    )
    ensemble = scorefield.import_ensemble(
        files,
        theory,
        key=key,
        sample_axis=sample_axis,
        chains=chains,
        weights=weights[0] if weights and len(weights) == 1 else weights,
        weights_kind=weights_kind,
        order=order,
        skip_unfilled=skip_unfilled,
        discard=discard,
        field=field or usual_field(g, convention),
        out=out,
        overwrite=overwrite,
    )
    print_result(result := scorefield.estimate(ensemble, reweight_to=reweight_to), as_json)
    if csv:
        scorefield.export_csv(ensemble, csv, reweight_to=reweight_to, overwrite=overwrite)
    if pyerrors:
        scorefield.export_pyerrors(ensemble, pyerrors, reweight_to=reweight_to, overwrite=overwrite)
    exit_if_unreliable(result)


def _check_outputs(sources: list[Path | str], outputs: list[Path], overwrite: bool) -> None:
    if len({path.resolve() for path in outputs} - {Path(path).resolve() for path in sources}) < len(outputs):
        raise scorefield.InputError("the files that are read and each one that is written must all differ")
    for path in outputs:
        check_destination(path, overwrite)
