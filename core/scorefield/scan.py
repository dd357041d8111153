"""A scan in one process: its runs in turn, and then its curves and crossings."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from scorefield.analysis.of_scans import SCANNED, ScanAnalysis
from scorefield.analysis.plots import plot_scan
from scorefield.files.atomic import FilePath, atomic_folder, atomic_path
from scorefield.files.ensemble_file import file_size
from scorefield.physics.vacuum import check_resolvable
from scorefield.runtime import Device, resolve_device
from scorefield.specs.results import OnProgress, Progress
from scorefield.specs.scan import Scan, ScanMethod, ScanRun, ScanSettings
from scorefield.specs.settings import DEFAULT_SAMPLES
from scorefield.tasks import run_hmc, sample, train

_RESULTS = ("scan.json", "scan.csv", "scan.png")


def run_scan(
    sizes: Sequence[int],
    kappa: tuple[float, float],
    lambda_: float,
    samples: int = DEFAULT_SAMPLES,
    *,
    method: ScanMethod = "hmc",
    dimensions: int = 2,
    points: int | None = None,
    updates: int | None = None,
    max_seconds: float | None = None,
    seed: int | None = None,
    device: Device = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    on_progress: OnProgress | None = None,
) -> Scan:
    """Curves over a range of κ for each size, and their Binder crossings. `samples` and training are those of each run.

    The folder `out`, if given, gets every ensemble and model, and the result as JSON, CSV and a plot.
    """
    settings = ScanSettings(
        sizes=sizes,
        kappa=kappa,
        lambda_=lambda_,
        samples=samples,
        method=method,
        dimensions=dimensions,
        points=points,
        updates=updates,
        max_seconds=max_seconds,
        seed=seed,
    )
    runs, target, analysis = settings.runs, resolve_device(device), ScanAnalysis(settings)
    for run in runs:
        check_resolvable(run.theory)
    names = [*_RESULTS, *(name for run in runs for name in _file_names(run))]
    with atomic_folder(out, names, overwrite, sum(file_size(run.theory, samples) for run in runs)) as paths:
        for number, run in enumerate(runs):
            ensemble_path, *model_path = map(paths.get, _file_names(run))
            shared: dict[str, Any] = {"seed": run.seed, "on_progress": _as_run(on_progress, number, len(runs))}
            if run.method == "hmc":
                ensemble = run_hmc(run.theory, settings.samples, device=target, out=ensemble_path, **shared)
            else:
                length = settings.model_dump(include={"updates", "max_seconds"})
                model = train(run.theory, **length, device=target, out=model_path[0], **shared)
                ensemble = sample(model, settings.samples, out=ensemble_path, **shared)
            analysis.add(run, ensemble)
        scan = analysis.finish()
        if paths:
            _write_results(scan, paths)
    return scan


def _file_names(run: ScanRun) -> list[str]:
    stem = f"{run.method}-L{run.theory.shape[0]}-kappa{run.theory.kappa}"
    return [f"{stem}.h5"] if run.method == "hmc" else [f"{stem}.h5", f"{stem}.safetensors"]


def _as_run(on_progress: OnProgress | None, number: int, total: int) -> OnProgress | None:
    return on_progress and (
        lambda inner: on_progress(Progress(stage="runs", completed=number, total=total, metrics=inner.metrics))
    )


def _write_results(scan: Scan, paths: Mapping[str, Path]) -> None:
    with atomic_path(paths["scan.json"], overwrite=False) as partial:
        partial.write_text(scan.model_dump_json(indent=2), encoding="utf-8")
    with atomic_path(paths["scan.csv"], overwrite=False) as partial, partial.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(
            ["method", "size", "kappa", "reliable", *(name + suffix for name in SCANNED for suffix in ("", "_error"))]
        )
        for curve in scan.curves:
            for kappa, *row in zip(scan.kappa, *map(curve.observables.__getitem__, SCANNED), strict=True):
                if all(row):
                    numbers = (number for each in row for number in (each.value, each.error))
                    table.writerow([curve.method, curve.size, kappa, scan.reliable, *numbers])
    with atomic_path(paths["scan.png"], overwrite=False) as partial:
        plot_scan(scan).savefig(partial, format="png")
