"""Other people's configurations as an ensemble."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from scorefield.ensemble import Ensemble
from scorefield.errors import InputError
from scorefield.files.atomic import FilePath, check_destination
from scorefield.files.ensemble_file import is_ensemble, verify_ensemble, write_ensemble
from scorefield.files.imports.arrays import BYTES_PER_SLICE
from scorefield.files.imports.containers import Opener
from scorefield.files.imports.merging import merge
from scorefield.files.imports.runs import Reader, Run, as_one_run, with_weights_from
from scorefield.files.imports.unpacker import Unpacker
from scorefield.specs.records import WeightsKind
from scorefield.specs.settings import MAX_SAMPLES, ImportSettings
from scorefield.theories.base import FieldName, LatticeTheory


def import_ensemble(
    path: FilePath | Sequence[FilePath],
    theory: LatticeTheory | None = None,
    *,
    key: str | None = None,
    sample_axis: int | None = None,
    chains: int | None = None,
    weights: FilePath | Sequence[FilePath] | None = None,
    weights_kind: WeightsKind | None = None,
    order: str | None = None,
    skip_unfilled: bool = False,
    discard: int = 0,
    field: FieldName | None = None,
    out: FilePath | None = None,
    overwrite: bool = False,
) -> Ensemble:
    """Measure the configurations that another program has saved. A file of our own needs no theory, and is verified.

    Args:
        path: A NumPy, HDF5, torch, MATLAB or text file, or several.
        theory: The theory of the configurations.
        key: The name of the array or its group, if more than one could be meant.
        sample_axis: The axis along which configurations follow each other, if the shape leaves that open.
        chains: How many chains the array holds; by default one.
        weights: The key of the weights, or `none`, or their own file, or a file for each of `path`.
        weights_kind: Whether those are `weights`, `log_weights` or `log_q`; by default their name and values decide.
        order: The key of the configurations' numbers, or `none` for the file's order.
        skip_unfilled: Whether to leave out rows that were never filled, in place of refusing the file.
        discard: How many configurations to drop from the start of each chain.
        field: Whether the values are `phi`, `chi` or `psi`; by default `phi`, or `psi` in Albergo's convention.
        out: Where to keep a copy in our own format.
        overwrite: Whether that may replace a file.

    Returns:
        The ensemble, for `estimate` and the exports.

    Raises:
        InputError: If a file cannot be read in exactly one way, or states other couplings.

    Example:
        >>> numpy.save("theirs.npy", scorefield.read_configurations("hmc.h5", stop=2000)["field"])
        >>> scorefield.import_ensemble("theirs.npy", theory, chains=10).header.method
        'imported'
    """
    if not (paths := _as_paths(path)):
        raise InputError("give at least one file")
    weight_files = [] if weights is None else _as_paths(weights)
    settings = ImportSettings(
        theory=theory,
        key=key,
        sample_axis=sample_axis,
        chains=chains,
        weights=weights if isinstance(weights, str) else "none" if weight_files else None,
        weights_kind=weights_kind,
        order=order,
        skip_unfilled=skip_unfilled,
        discard=discard,
        field=field,
    )
    if isinstance(weights, str) and (weights == "none" or not os.path.isfile(weights)):  # noqa: PTH113
        weight_files = []
    if (destination := None if out is None else Path(out)) is not None:
        check_destination(destination, overwrite)
        if destination.resolve() in {each.resolve() for each in (*paths, *weight_files)}:
            raise InputError(f"{out} cannot be converted onto itself: choose another name")
    ensemble = _read({str(each): each for each in paths}, weight_files, settings, destination, overwrite, MAX_SAMPLES)
    if destination is not None and ensemble.path != destination:
        raise InputError(f"{paths[0]} is a scorefield ensemble already, and needs no converting")
    return ensemble


def read_any(path: Path, name: str, settings: ImportSettings, out: Path | None, most: int = MAX_SAMPLES) -> Ensemble:
    """As `import_ensemble`, for up to `most` configurations in one file, which messages call `name`.

    No other file is opened: `weights` is only ever a key. One of our own is never copied.
    """
    return _read({name: path}, [], settings, out, False, most)


def _as_paths(given: FilePath | Sequence[FilePath]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(each) for each in given]


def _read(
    files: dict[str, Path],
    weight_files: list[Path],
    settings: ImportSettings,
    out: Path | None,
    overwrite: bool,
    most: int,
) -> Ensemble:
    if own := next((name for name, path in files.items() if is_ensemble(path)), None):
        if len(files) > 1:
            raise InputError(f"{own} is a scorefield ensemble, and those cannot be merged: estimate each on its own")
        return _verify_own(files[own], own, settings)
    with _opener(out) as opener, tempfile.TemporaryFile(dir=opener.scratch) as spool:
        if (theory := settings.theory) is None:
            name = next(iter(files))
            with opener.open(files[name], name):  # which names any damage first
                raise InputError(
                    f"{name} is not a scorefield ensemble, so give its theory: the shape and the couplings"
                )
        reader = Reader(opener, settings, theory, most, spool if out else None)
        runs = [reader.read(path, name, len(files) == 1, bool(weight_files)) for name, path in files.items()]
        header, summary, spooled = merge(_weighted(runs, weight_files, opener), len(files), settings, theory)
        if out:
            spool.flush()
            fields = np.memmap(spool, np.float32, "r").reshape(-1, *theory.field_shape)
            with write_ensemble(out, theory, len(summary), overwrite) as file:
                for start in range(0, len(summary), rows := max(1, BYTES_PER_SLICE // fields[0].nbytes)):
                    file.append(fields[spooled[start : start + rows]])
                file.finish(header, summary)
    return Ensemble(header, summary, out)


@contextmanager
def _opener(out: Path | None) -> Iterator[Opener]:
    """An opener that unpacks beside `out`, where there must be room anyway, or else in the system's folder."""
    beside = out.parent if out and out.parent.exists() else None
    with tempfile.TemporaryDirectory(prefix=".scorefield-", dir=beside) as folder, closing(Unpacker()) as unpacker:
        yield Opener(Path(folder), unpacker)


def _weighted(runs: list[Run], weight_files: list[Path], opener: Opener) -> list[Run]:
    """With single configurations joined into a run, and with the weights from files unless a key has found them."""
    if len(weight_files) not in (0, 1, len(runs)):
        raise InputError(f"give one file of weights, or one for each of the {len(runs)} files of configurations")
    if len(weight_files) > 1:
        runs = [with_weights_from(path, [run], opener)[0] for path, run in zip(weight_files, runs, strict=True)]
    if singles := [run for run in runs if len(run) == 1]:
        runs = [*(run for run in runs if len(run) > 1), as_one_run(singles)]
    if len(weight_files) == 1 and not any(run.weights for run in runs):
        return with_weights_from(weight_files[0], runs, opener)
    return runs


def _verify_own(path: Path, name: str, settings: ImportSettings) -> Ensemble:
    if given := settings.model_dump(exclude_defaults=True, exclude={"theory", "field"}):
        raise InputError(f"{name} is a scorefield ensemble, which knows its own layout: leave out {', '.join(given)}")
    ensemble = verify_ensemble(path, name)
    if settings.theory and not settings.theory.matches(own := ensemble.header.theory):
        raise InputError(f"{name} is an ensemble of {own}, and not of {settings.theory}: leave out the theory")
    return ensemble
