"""An ensemble's measurements as CSV."""

import csv
import io
from collections.abc import Iterator

from numpy.lib.recfunctions import structured_to_unstructured

from scorefield.analysis.reweighting import reweighted
from scorefield.ensemble import MEASUREMENTS, Ensemble, distances
from scorefield.files.atomic import FilePath, atomic_path

_ROWS_AT_ONCE = 1000


def export_csv(
    ensemble: Ensemble, path: FilePath, *, reweight_to: float | None = None, overwrite: bool = False
) -> None:
    """Write a row for each configuration, with its chain, its log-weight and all that was measured on it."""
    with atomic_path(path, overwrite) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.writelines(csv_text(reweighted(ensemble, reweight_to)))


def csv_text(ensemble: Ensemble) -> Iterator[str]:
    """The text piece by piece. Numbers have all their digits."""
    summary, names = ensemble.summary, ["log_weight", *MEASUREMENTS]
    lags = [f"two_point_{distance}" for distance in range(distances(ensemble.header.theory.shape))]
    kappa = ensemble.header.theory.kappa
    yield ",".join(["index", "chain", "kappa", *names, *lags]) + "\r\n"
    for start in range(0, len(summary), _ROWS_AT_ONCE):
        part, text = summary[start : start + _ROWS_AT_ONCE], io.StringIO()
        rows = zip(
            part["chain"].tolist(), structured_to_unstructured(part[[*names, "two_point"]]).tolist(), strict=True
        )
        csv.writer(text).writerows(
            [index, chain, kappa, *numbers] for index, (chain, numbers) in enumerate(rows, start)
        )
        yield text.getvalue()
