"""Other people's configurations as an ensemble."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from scorefield.ensemble import INDEPENDENT, Ensemble, Records, configuration_dtype, summary_dtype
from scorefield.errors import InputError
from scorefield.files.atomic import FilePath, check_destination
from scorefield.files.companions import Companions, choose_key
from scorefield.files.containers import Array, check_stored, open_arrays
from scorefield.files.ensemble_file import is_ensemble, verify_ensemble, write_ensemble
from scorefield.files.layout import Layout, find_layout
from scorefield.physics.measurements import summarise
from scorefield.specs.records import EnsembleHeader, ImportRecord
from scorefield.specs.settings import MAX_SAMPLES, ImportSettings
from scorefield.specs.theory import FieldName, Theory

_LARGEST_VALUE = 1e9


def import_ensemble(
    path: FilePath,
    theory: Theory | None = None,
    *,
    key: str | None = None,
    sample_axis: int | None = None,
    chains: int | None = None,
    weights: str | None = None,
    discard: int = 0,
    field: FieldName | None = None,
    out: FilePath | None = None,
    overwrite: bool = False,
) -> Ensemble:
    """Measure the configurations in a `.npy`, `.npz` or HDF5 file, and copy them to `out` if that is given.

    A file of our own format needs no theory, and is verified.
    """
    field = field or (theory.own_field if theory else "phi")
    settings = ImportSettings(
        theory=theory, key=key, sample_axis=sample_axis, chains=chains, weights=weights, discard=discard, field=field
    )
    if out is not None:
        check_destination(Path(out), overwrite)
        if Path(out).resolve() == Path(path).resolve():
            raise InputError(f"{path} cannot be converted onto itself: choose another name")
    ensemble = read_any(Path(path), str(path), settings, None if out is None else Path(out), overwrite)
    if out is not None and ensemble.path != Path(out):
        raise InputError(f"{path} is a scorefield ensemble already, and needs no converting")
    return ensemble


def read_any(
    path: Path, name: str, settings: ImportSettings, out: Path | None, overwrite: bool = False, most: int = MAX_SAMPLES
) -> Ensemble:
    """As `import_ensemble`, for up to `most` configurations. Messages call the file `name`. Ours is never copied."""
    if is_ensemble(path):
        return _verify_own(path, name, settings)
    with open_arrays(path, name, out.parent if out and out.parent.exists() else None) as arrays:
        if settings.theory is None:
            raise InputError(f"{name} is not a scorefield ensemble, so give its theory: the shape, kappa and lambda")
        source = _Source(arrays, name, settings, settings.theory, most)
        summary = source.measure()
        kept = _position_in_chain(summary["chain"]) >= settings.discard
        if not kept.any():
            raise InputError(f"{name} has no configuration left once {settings.discard:,} of each chain are discarded")
        ensemble = Ensemble(source.header(summary := summary[kept]), summary, out)
        if out:
            with write_ensemble(out, settings.theory, len(summary), overwrite) as file:
                for start, fields in source.fields():
                    file.append(fields[kept[start : start + len(fields)]])
                file.finish(ensemble.header, summary)
    return ensemble


def _verify_own(path: Path, name: str, settings: ImportSettings) -> Ensemble:
    if given := settings.model_dump(exclude_defaults=True, exclude={"theory", "field"}):
        raise InputError(f"{name} is a scorefield ensemble, which knows its own layout: leave out {', '.join(given)}")
    ensemble = verify_ensemble(path, name)
    if settings.theory and not settings.theory.matches(own := ensemble.header.theory):
        raise InputError(f"{name} is an ensemble of {own}, and not of {settings.theory}: leave out the theory")
    return ensemble


class _Source:
    """The array of configurations in a file, with the weights and chain numbers that lie beside it."""

    def __init__(
        self, arrays: dict[str, Array], name: str, settings: ImportSettings, theory: Theory, most: int
    ) -> None:
        self._arrays, self._name, self._settings, self._theory = arrays, name, settings, theory
        self._is_stream = _is_stream(arrays, theory)
        self._key = choose_key(arrays, name, settings.key, theory)
        self._array = array = arrays[self._key]
        if array.dtype.kind != "f":
            raise InputError(f"{name} holds values of the type {array.dtype}, and a field is real floating point")
        axis = 0 if self._is_stream else settings.sample_axis
        self._layout: Layout = find_layout(array.shape, theory.shape, axis, name)
        if not 1 <= self._layout.samples <= most:
            raise InputError(f"{name} has {self._layout.samples:,} configurations, and an ensemble has 1 to {most:,}")
        check_stored(array, name)
        self._scale = 1.0 if self._is_stream else 1 / theory.scale_of(settings.field)

    def fields(self) -> Iterator[tuple[int, NDArray[np.float32]]]:
        """Slices of φ as they will be stored, each with the index of its first."""
        start = 0
        for part in self._layout.read(self._array, self._theory.shape):
            values = self._scale * part.astype(np.float64)
            if not (sound := np.abs(values) < _LARGEST_VALUE).all():
                where = tuple(np.argwhere(~sound)[0])
                raise InputError(f"{self._name} holds the value {part[where]} in configuration {start + where[0]}")
            yield start, values.astype(np.float32, order="C")
            start += len(part)

    def measure(self) -> Records:
        companions = Companions(self._arrays, self._name, self._key, self._layout.samples)
        companions.check_couplings(self._theory)
        chains, has_axis = companions.chains(), self._layout.chains > 1
        if self._settings.chains and (chains is not None or has_axis):
            raise InputError(f"{self._name} tells its chains apart itself: leave out the number of chains")
        summary = np.empty(self._layout.samples, summary_dtype(self._theory.shape))
        for start, fields in self.fields():
            summary[start : start + len(fields)] = summarise(self._theory, fields)
        log_weights = companions.log_weights(self._settings.weights, self._theory.volume * summary["action_density"])
        if has_axis and (log_weights is not None or chains is not None):
            raise InputError(f"{self._name} has an axis of chains, so the order of the lists beside it is ambiguous")
        if log_weights is not None:
            summary["log_weight"] = log_weights
        if chains is not None:
            summary["chain"] = INDEPENDENT if (chains == INDEPENDENT).all() else np.unique_inverse(chains)[1]
        elif has_axis:
            summary["chain"] = np.arange(len(summary)) % self._layout.chains
        elif self._settings.chains:
            summary["chain"] = _chain_numbers(summary, self._settings.chains, self._name)
        return summary

    def header(self, summary: Records) -> EnsembleHeader:
        record = ImportRecord(
            layout=str(self._layout),
            chains=0 if summary["chain"][0] == INDEPENDENT else len(np.unique(summary["chain"])),
            weighted=bool(np.ptp(summary["log_weight"])),
            discarded=self._settings.discard,
            scale=self._scale,
        )
        return EnsembleHeader(theory=self._theory, seed=None, sampler=record)


def _is_stream(arrays: dict[str, Array], theory: Theory) -> bool:
    """Whether these are the fields of our own records, and not separate arrays of the same names."""
    dtype = configuration_dtype(theory.shape)
    return tuple(arrays) == dtype.names and getattr(arrays["chain"], "strides", None) == (dtype.itemsize,)


def _chain_numbers(summary: Records, chains: int, name: str) -> NDArray[np.intp]:
    """Chains lie one after another or interleaved. The wrong reading hides their memory, so it is the other one."""
    samples = len(summary)
    if chains > samples:
        raise InputError(f"{chains:,} chains cannot share the {samples:,} configurations of {name}")
    series = [values - values.mean() for values in (np.abs(summary["magnetization"]), summary["action_density"])]
    next_one, next_round = (
        np.mean([values[:-lag] @ values[lag:] / (values @ values or 1) for values in series]) for lag in (1, chains)
    )
    if samples % chains == 0 and next_one >= next_round:
        return np.arange(samples) // (samples // chains)
    if next_one > next_round + 5 / math.sqrt(samples):
        raise InputError(f"the {samples:,} configurations of {name} are not {chains:,} chains of one length")
    return np.arange(samples) % chains


def _position_in_chain(chain: NDArray[np.int32]) -> NDArray[np.intp]:
    order = np.argsort(chain, kind="stable")
    positions = np.empty_like(order)
    positions[order] = np.arange(len(chain)) - np.searchsorted(chain[order], chain[order])
    return positions
