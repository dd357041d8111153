"""Other people's configurations as an ensemble."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scorefield.ensemble import (
    INDEPENDENT,
    ROUNDING_PER_SITE,
    SHARE_OF_ERROR,
    Ensemble,
    Records,
    configuration_dtype,
    summary_dtype,
)
from scorefield.errors import InputError
from scorefield.files.atomic import FilePath, check_destination
from scorefield.files.containers import Array, check_in_file, check_stored, open_arrays
from scorefield.files.ensemble_file import is_ensemble, verify_ensemble, write_ensemble
from scorefield.files.layout import Layout, find_layout, possible_layouts
from scorefield.physics.measurements import summarise
from scorefield.specs.records import EnsembleHeader, ImportRecord
from scorefield.specs.settings import MAX_SAMPLES, FieldName, ImportSettings
from scorefield.specs.theory import Theory

_USUAL_KEYS = ("cfgs", "configs", "configurations", "field", "fields", "phi", "samples")
_WEIGHT_KEYS = ("log_weight", "log_weights", "logw")
_KEYS_SHOWN = 8
_LARGEST_VALUE = 1e9


def import_ensemble(
    path: FilePath,
    theory: Theory | None = None,
    *,
    key: str | None = None,
    sample_axis: int | None = None,
    chains: int | None = None,
    discard: int = 0,
    field: FieldName = "phi",
    out: FilePath | None = None,
    overwrite: bool = False,
) -> Ensemble:
    """Measure the configurations in a `.npy`, `.npz` or HDF5 file, and copy them to `out` if that is given.

    A file of our own format needs no theory, and is verified.
    """
    settings = ImportSettings(
        theory=theory, key=key, sample_axis=sample_axis, chains=chains, discard=discard, field=field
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
    if settings.theory not in (None, own := ensemble.header.theory):
        raise InputError(f"{name} is an ensemble of {own}, and not of {settings.theory}: leave out the theory")
    return ensemble


class _Source:
    """The array of configurations in a file, with the weights and chain numbers that lie beside it."""

    def __init__(
        self, arrays: dict[str, Array], name: str, settings: ImportSettings, theory: Theory, most: int
    ) -> None:
        self._arrays, self._name, self._settings, self._theory = arrays, name, settings, theory
        self._is_stream = _is_stream(arrays, theory)
        self._key = _choose_key(arrays, name, settings.key, theory)
        self._array = array = arrays[self._key]
        if array.dtype.kind != "f":
            raise InputError(f"{name} holds values of the type {array.dtype}, and a field is real floating point")
        axis = 0 if self._is_stream else settings.sample_axis
        self._layout: Layout = find_layout(array.shape or (), theory.shape, axis, name)
        if not 1 <= self._layout.samples <= most:
            raise InputError(f"{name} has {self._layout.samples:,} configurations, and an ensemble has 1 to {most:,}")
        check_stored(array, name)
        self._scale = 1 / math.sqrt(2 * theory.kappa) if settings.field == "chi" and not self._is_stream else 1.0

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
        log_weights, chains = self._beside(_WEIGHT_KEYS, "f"), self._beside(("chain",), "iu")
        if self._settings.chains and (chains is not None or self._layout.chains > 1):
            raise InputError(f"{self._name} tells its chains apart itself: leave out the number of chains")
        summary = np.empty(self._layout.samples, summary_dtype(self._theory.shape))
        for start, fields in self.fields():
            summary[start : start + len(fields)] = summarise(self._theory, fields)
        if log_weights is not None:
            summary["log_weight"] = log_weights
        if chains is not None:
            summary["chain"] = INDEPENDENT if (chains == INDEPENDENT).all() else np.unique_inverse(chains)[1]
        elif self._layout.chains > 1:
            summary["chain"] = np.arange(len(summary)) % self._layout.chains
        elif self._settings.chains:
            summary["chain"] = _chain_numbers(summary, self._settings.chains, self._name)
        elif np.ptp(summary["log_weight"]):
            summary["chain"] = INDEPENDENT
        return summary

    def header(self, summary: Records) -> EnsembleHeader:
        independent = summary["chain"][0] == INDEPENDENT
        record = ImportRecord(
            layout=str(self._layout),
            chains=0 if independent else len(np.unique(summary["chain"])),
            discarded=self._settings.discard,
            scale=self._scale,
            log_weight_bias=self._bias_of_stream(summary) if independent and self._is_stream else None,
        )
        return EnsembleHeader(theory=self._theory, seed=None, sampler=record)

    def _bias_of_stream(self, summary: Records) -> float:
        """A stream does not carry its run's bias, so this is the most that step control allows."""
        weights = np.exp(summary["log_weight"] - summary["log_weight"].max())
        statistical = weights.std() / weights.mean() / math.sqrt(len(weights))
        return float(SHARE_OF_ERROR * statistical + 2 * ROUNDING_PER_SITE * self._theory.volume)

    def _beside(self, names: tuple[str, ...], kinds: str) -> NDArray[Any] | None:
        keys = [key for name in names if (key := str(PurePosixPath(self._key).with_name(name))) in self._arrays]
        if not keys:
            return None
        array, samples = self._arrays[keys[0]], self._layout.samples
        if (
            array.size != samples
            or samples not in array.shape
            or array.dtype.kind not in kinds
            or self._layout.chains > 1
        ):
            raise InputError(
                f"{keys[0]} in {self._name} is not a list of one number for each of {samples:,} configurations"
            )
        check_in_file(array, self._name)
        if not np.isfinite(values := np.ravel(array[...])).all():
            raise InputError(f"{keys[0]} in {self._name} holds values that are not finite")
        return values


def _is_stream(arrays: dict[str, Array], theory: Theory) -> bool:
    """Whether these are the fields of our own records, and not separate arrays of the same names."""
    dtype = configuration_dtype(theory.shape)
    return tuple(arrays) == dtype.names and getattr(arrays["chain"], "strides", None) == (dtype.itemsize,)


def _choose_key(arrays: dict[str, Array], name: str, key: str | None, theory: Theory) -> str:
    """The one that was asked for, or else the only one with a usual name, that fits the lattice, or at all."""
    if key is not None:
        candidates = [key.lstrip("/")] if key.lstrip("/") in arrays else []
    else:
        fitting = [each for each, array in arrays.items() if possible_layouts(array.shape or (), theory.shape)]
        usual = [each for each in fitting or arrays if PurePosixPath(each).name.lower() in _USUAL_KEYS]
        candidates = usual or fitting or list(arrays)
    if len(candidates) == 1:
        return candidates[0]
    if not (keys := candidates or list(arrays)):
        raise InputError(f"{name} holds no plain array")
    shown = ", ".join(f"{each} {arrays[each].shape}" for each in keys[:_KEYS_SHOWN]) + ", …" * (len(keys) > _KEYS_SHOWN)
    cause = "has several arrays" if key is None else f"has no array {key}"
    raise InputError(f"{name} {cause}: give the key of the one that holds all the configurations, among {shown}")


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
