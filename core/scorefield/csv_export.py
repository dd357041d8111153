"""An ensemble's measurements as CSV."""

import csv
import io
from collections.abc import Generator, Iterable

from numpy.lib.recfunctions import structured_to_unstructured

from scorefield.analysis.reweighting import reweighted
from scorefield.ensemble import Ensemble
from scorefield.files.atomic import FilePath, atomic_path, check_not_input
from scorefield.files.ensemble_file import as_ensemble

_NUMBERS_AT_ONCE = 4096
"""Formatting holds the interpreter's lock, so it is done in short spells."""


def export_csv(
    ensemble: Ensemble | FilePath, path: FilePath, *, reweight_to: float | None = None, overwrite: bool = False
) -> None:
    """Write a row for each configuration, with its chain, its log-weight and all that was measured on it.

    Args:
        ensemble: An ensemble, or the path of its file.
        path: The CSV file to write.
        reweight_to: A nearby κ to give the weights and measurements at.
        overwrite: Whether the file may replace another.

    Raises:
        InputError: If the ensemble cannot be read, or the file cannot be written.

    Example:
        >>> scorefield.export_csv("hmc.h5", "hmc.csv")
        >>> Path("hmc.csv").read_text().split(",")[:5]
        ['index', 'chain', 'kappa', 'log_weight', 'magnetization']
    """
    ensemble = as_ensemble(ensemble)
    check_not_input([path], ensemble.path)
    with atomic_path(path, overwrite) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.writelines(csv_text([ensemble], reweight_to))


def csv_text(slices: Iterable[Ensemble], reweight_to: float | None) -> Generator[str]:
    """The text for consecutive slices of an ensemble, piece by piece. Numbers have all their digits.

    The first piece is the heading, which comes once the first slice has been read and reweighted.
    """
    start = 0
    for ensemble in (reweighted(each, reweight_to) for each in slices):
        theory = ensemble.header.theory
        names, lags = ["log_weight", *theory.measurements], [f"two_point_{lag}" for lag in range(theory.distances)]
        factor = ["control_factor"] * ensemble.header.has_controls
        heading = ["index", "chain", theory.coupling.name, *names, *lags, *factor]
        if not start:
            yield ",".join(heading) + "\r\n"
        for first in range(0, len(ensemble), step := _NUMBERS_AT_ONCE // len(heading)):
            part, text = ensemble.summary[first : first + step], io.StringIO()
            values = structured_to_unstructured(part[[*names, "two_point", *factor]]).tolist()
            rows = enumerate(zip(part["chain"].tolist(), values, strict=True), start + first)
            csv.writer(text).writerows(
                [index, chain, theory.coupling_value, *numbers] for index, (chain, numbers) in rows
            )
            yield text.getvalue()
        start += len(ensemble)
