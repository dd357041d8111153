"""The configurations of one file, measured in the order in which they lie, and what the file says about each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from scorefield.ensemble import Floats, Records, configuration_dtype, summarise, summary_dtype
from scorefield.errors import InputError
from scorefield.files.imports import names
from scorefield.files.imports.arrays import Array, Mapped, Values, check_compression, check_room, join
from scorefield.files.imports.containers import Opener
from scorefield.files.imports.couplings import find_couplings
from scorefield.files.imports.layout import Layout, find_layout, is_one_configuration, possible_layouts
from scorefield.files.imports.repeats import Prints, fingerprints
from scorefield.files.imports.series import Series, gather, labels_of, natural_key, places_of
from scorefield.files.imports.siblings import Siblings, choose_key, describe, listed, not_a_list
from scorefield.files.imports.spins import are_bits, are_spins, as_spins, check_unit_vectors, spin_fingerprints
from scorefield.files.imports.weights import StoredWeights
from scorefield.specs.settings import ImportSettings
from scorefield.theories.base import LatticeTheory

_LARGEST_VALUE = 1e9
_FEWEST_SITES = 8
"""Fewer can be equal, or zero, by chance."""


@dataclass(frozen=True)
class Run:
    """Each array has a row for each configuration."""

    name: str
    layout: Layout
    scale: float
    """The factor that turned the file's values into φ."""
    spooled: NDArray[np.intp]
    """Where the fields lie among all that the reader has seen."""
    summary: Records
    prints: Prints
    unfilled: NDArray[np.bool_]
    filler: Floats
    """The value that a row has in place of a field, if it is unfilled."""
    chain: Floats | None
    number: Floats | None
    weights: StoredWeights | None

    def __len__(self) -> int:
        return len(self.summary)


class Reader:
    """Reads up to `most` configurations from the files of one import, and writes their fields to `spool` if given."""

    def __init__(
        self, opener: Opener, settings: ImportSettings, theory: LatticeTheory, most: int, spool: IO[bytes] | None
    ):
        self._opener, self._settings, self._theory, self._most, self._spool = opener, settings, theory, most, spool
        self._seen = 0

    def read(self, path: Path, name: str, alone: bool, weights_may_be_a_file: bool) -> Run:
        """With `weights_may_be_a_file`, a key of the weights that the file lacks is left to the caller."""
        settings, lattice = self._settings, self._theory.field_shape
        with self._opener.open(path, name, lattice) as stored:
            is_stream, arrays = _is_stream(stored, lattice), stored | gather(stored, lattice)
            array = arrays[key := choose_key(arrays, name, settings.key, self._theory, alone)]
            _check_type(array, self._theory, name)
            if not alone and is_one_configuration(array.shape, lattice):
                array = Series({key: array}, None)
                layout = Layout(array.shape, 0)
            else:
                axis = 0 if is_stream else settings.sample_axis
                axis = _evident_axis(arrays, key, lattice) if axis is None else axis
                layout = find_layout(array.shape, lattice, axis, _label(array, key, name))
            if not 1 <= (total := self._seen + layout.samples) <= self._most or not layout.samples:
                holder = "the files have" if self._seen and layout.samples else f"{name} has"
                count = total if layout.samples else 0
                raise InputError(f"{holder} {count:,} configurations, and an ensemble has 1 to {self._most:,}")
            check_compression(array.nbytes, path.stat().st_size, name)
            self._theory.check_stated(find_couplings(arrays, key, layout.samples, name), name)
            siblings = Siblings(arrays, name, key, layout)
            chain = _chains(array, layout, siblings)
            run = self._measure(array, layout, name, 1.0 if is_stream else 1 / settings.scale)
            weights = settings.weights
            if weights and weights_may_be_a_file and not siblings.find(weights):
                weights = "none"
            return replace(
                run,
                chain=chain,
                number=siblings.numbers(settings.order),
                weights=siblings.weights(weights, self._theory.volume * run.summary["action_density"]),
            )

    def _measure(self, array: Array, layout: Layout, name: str, scale: float) -> Run:
        theory, count, start = self._theory, layout.samples, 0
        if self._spool:
            check_room(self._opener.scratch, 4 * theory.field_size * count)
        summary, unfilled, filler = np.zeros(count, summary_dtype(theory)), np.empty(count, bool), np.empty(count)
        prints = []
        for part in layout.read(array, theory.field_shape, self._opener.scratch):
            rows = slice(start, start + len(part))
            values = part.astype(np.float64, order="C").reshape(len(part), -1)
            values = 2 * values - 1 if part.dtype == bool else values
            unfilled[rows], filler[rows] = _unfilled(values)
            if theory.is_discrete:  # whose rows often end in equal values
                unfilled[rows] &= ~(are_spins(scale * filler[rows]) | are_bits(values))
            values[unfilled[rows] & ~(np.abs(filler[rows]) < _LARGEST_VALUE)] = 0
            if not (sound := np.abs(values := scale * values) < _LARGEST_VALUE).all():
                row, site = np.argwhere(~sound)[0]
                raise InputError(f"{name} holds the value {part[row].flat[site]} in configuration {start + row}")
            values = as_spins(values, unfilled[rows], name, start) if theory.is_discrete else values
            fields = values.astype(np.float32).reshape(-1, *theory.field_shape)
            if theory.is_constrained and theory.has_vectors:
                check_unit_vectors(fields, unfilled[rows], name, start)
            summary[rows], start = summarise(theory, fields), rows.stop
            prints.append(spin_fingerprints(fields) if theory.is_discrete else fingerprints(fields))
            if self._spool:
                self._spool.write(fields.data)
        spooled, self._seen = self._seen + np.arange(count), self._seen + count
        return Run(name, layout, scale, spooled, summary, np.concatenate(prints), unfilled, filler, None, None, None)


def _check_type(array: Array, theory: LatticeTheory, name: str) -> None:
    fits = possible_layouts(array.shape, theory.field_shape) or is_one_configuration(array.shape, theory.field_shape)
    if theory.has_vectors and not fits and possible_layouts(array.shape, theory.shape):
        raise InputError(
            f"{name} has the shape {array.shape}, and a configuration has {theory.field_shape}: save its components "
            "along a last axis, an angle as (cos θ, sin θ), and a complex number as its two parts"
        )
    if array.dtype.kind in ("biuf" if theory.is_discrete else "f"):
        return
    wanted = "spins are real numbers or booleans" if theory.is_discrete else "a field is real floating point"
    advice = ": for Ising spins, give lambda as inf" if array.dtype.kind in "biu" else ""
    raise InputError(f"{name} holds values of the type {array.dtype}, and {wanted}{advice}")


def _label(array: Array, key: str, name: str) -> str:
    if isinstance(array, Series):
        return f"{name} has several arrays, of which a key such as {array.keys[0]} picks one. All together, {key}"
    return name


def _is_stream(arrays: dict[str, Array], lattice: tuple[int, ...]) -> bool:
    """Whether these are the fields of our own records, and not separate arrays of the same names."""
    dtype = configuration_dtype(lattice)
    chain = arrays.get("chain")
    return tuple(arrays) == dtype.names and isinstance(chain, Mapped) and chain.read().strides == (dtype.itemsize,)


def _evident_axis(arrays: dict[str, Array], key: str, lattice: tuple[int, ...]) -> int | None:
    """The axis of samples, if the arrays are numbered configurations, or if one axis has a list of chains to it."""
    array, layouts = arrays[key], possible_layouts(arrays[key].shape, lattice)
    if isinstance(array, Series) and is_one_configuration(arrays[array.keys[0]].shape, lattice):
        return 0
    labels = arrays.get(join(names.folder_of(key), "chain"))
    fitting = [layout for layout in layouts if labels and layout.chains > 1 and labels.shape == (layout.chains,)]
    return fitting[0].sample_axis if len(fitting) == 1 else None


def _chains(array: Array, layout: Layout, siblings: Siblings) -> Floats | None:
    if (listed_chains := siblings.chains()) is not None:
        return listed_chains
    within = np.arange(layout.samples, dtype=float) % layout.chains
    if (
        isinstance(array, Series)
        and (labels := array.chains) is not None
        and len(labels) * layout.chains == len(within)
    ):
        return np.repeat(labels, layout.chains) * layout.chains + within
    return within if layout.chains > 1 else None


def _unfilled(rows: Floats) -> tuple[NDArray[np.bool_], Floats]:
    """Which rows hold one value throughout, or from where writing stopped, and that value."""
    volume, last = rows.shape[1], rows[:, -1]
    tail = rows[:, -max(_FEWEST_SITES, volume // 64) :]
    unfilled: NDArray[np.bool_] = (tail == last[:, None]).all(1) | np.isnan(tail).all(1)
    if volume < _FEWEST_SITES:
        unfilled &= (last == 0) | ~(np.abs(last) < _LARGEST_VALUE)
    else:  # whole chunks may be missing anywhere
        unfilled |= (holed := np.count_nonzero(rows == 0, axis=1) >= max(_FEWEST_SITES, volume // 4))
        last = np.where(holed, 0, last)
    return unfilled, last


def as_one_run(singles: Sequence[Run]) -> Run:
    """Files of one configuration each are a chain in the order of their names, or several if their names say so."""
    singles = sorted(singles, key=lambda run: natural_key(run.name))
    places = places_of([run.name for run in singles])
    chain = labels_of([(place.series, place.chain) for place in places]).astype(float)

    def column(name: str) -> Values:
        return np.concatenate([getattr(run, name) for run in singles])

    def stated(name: str) -> Values | None:
        return None if any(getattr(run, name) is None for run in singles) else column(name)

    first, label = singles[0], f"the series from {singles[0].name} to {singles[-1].name}"
    check_all_weighted(singles)
    values = [run.weights.values for run in singles if run.weights]
    if (own_chain := stated("chain")) is None and 0 < chain.max() < len(singles) / 2:
        own_chain = chain
    return Run(
        name=label,
        layout=Layout((len(singles), *first.layout.shape[1:]), 0),
        scale=first.scale,
        **{name: column(name) for name in ("spooled", "summary", "prints", "unfilled", "filler")},
        chain=own_chain,
        number=stated("number"),
        weights=first.weights and StoredWeights(first.weights.key, label, np.concatenate(values)),
    )


def check_all_weighted(runs: Sequence[Run]) -> None:
    """Refuse runs of which some have weights and others have none."""
    examples = {run.weights is not None: run.name for run in runs}
    if len(examples) > 1:
        raise InputError(f"{examples[True]} has weights and {examples[False]} has none: estimate them apart")


def with_weights_from(path: Path, runs: Sequence[Run], opener: Opener) -> list[Run]:
    """The runs with the weights in a file of their own, which lists those of each run in turn."""
    name = str(path)
    layout = runs[0].layout if len(runs) == 1 else Layout((sum(map(len, runs)),), 0)
    with opener.open(path, name) as stored:
        lists = listed(arrays := stored | gather(stored, (0,)))
        numbers = [key for key in lists if names.NUMBERS.fullmatch(names.plain(key))]
        keys = [key for key in lists if names.ANY_WEIGHTS.fullmatch(names.plain(key.removesuffix("/*")))]
        if len(keys := keys or [key for key in lists if key not in numbers]) != 1:
            raise InputError(f"{name} should hold one list of weights, and has {describe(lists) or 'no list'}")
        array = arrays[key := keys[0]]
        if array.dtype.kind not in "iuf" or (found := layout.in_reading_order(array)) is None:
            raise InputError(not_a_list(name, array, layout))
        values = np.array(found, float)
        theirs = layout.in_reading_order(arrays[numbers[0]]) if numbers and len(runs) == 1 else None
        if theirs is not None and len(np.unique(theirs)) == len(theirs):  # they are paired by their numbers
            ours = np.arange(len(values)) if runs[0].number is None else runs[0].number
            if (np.diff(ours) < 0).any() and not np.array_equal(np.sort(ours), np.sort(theirs)):
                raise InputError(
                    f"the configurations of {runs[0].name} are out of order, and {numbers[0]} in {name} has other "
                    "numbers than theirs: give the weights the same numbers, or none if they lie in the same order"
                )
            values[np.argsort(ours, kind="stable")] = values[np.argsort(theirs)]
    key = key.removesuffix("/*") if StoredWeights(key.removesuffix("/*"), name, values).named_kind else name
    shares = np.split(values, np.cumsum([len(run) for run in runs])[:-1])
    return [replace(run, weights=StoredWeights(key, name, share)) for run, share in zip(runs, shares, strict=True)]
