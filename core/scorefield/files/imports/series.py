"""Arrays and files whose names count them, such as `configuration/9/phi` and `configuration/10/phi`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from scorefield.files.imports.arrays import Array, Mapped, Values, along, on_disk
from scorefield.files.imports.layout import is_one_configuration, possible_layouts

_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
_BEFORE_A_CHAIN = re.compile(r"(chain|replica|replicum|rep|run|stream|walker|seed|(?<![a-z])r)s?[\W_]*$", re.IGNORECASE)
_BEFORE_A_BATCH = re.compile(r"(batch|block|chunk|part|segment)(e?s)?[\W_]*\*", re.IGNORECASE)


@dataclass(frozen=True, order=True)
class Place:
    """Where a name stands among those that differ from it only in their numbers."""

    series: str
    """The name with `*` for the numbers that count chains and configurations."""
    chain: tuple[float, ...]
    number: tuple[float, ...]


def places_of(names: Sequence[str]) -> list[Place]:
    """The last number that varies counts configurations, unless a word such as `chain` stands before it.

    Any other varies along with it, or else tells series apart, as in `kappa_0.25/cfg_7`.
    """
    pieces, families, places = [_NUMBER.split(name) for name in names], defaultdict(list), {}
    for index, each in enumerate(pieces):
        families[tuple(each[::2])].append(index)
    for members in families.values():
        first = pieces[members[0]]
        counts = {at: len({pieces[index][at] for index in members}) for at in range(1, len(first), 2)}
        chains = [at for at, count in counts.items() if count > 1 and _BEFORE_A_CHAIN.search(first[at - 1])]
        others = [at for at, count in counts.items() if count > 1 and at not in chains]
        if chains and others and counts[chains[0]] == len(members):  # as a seed for each configuration
            chains, others = [], others + chains
        numbers = others if any(counts[at] == len(members) for at in others[:1]) else others[-1:]
        for index in members:
            series = "".join("*" if at in chains or at in numbers else each for at, each in enumerate(pieces[index]))
            chain, number = (tuple(float(pieces[index][at]) for at in each) for each in (chains, numbers))
            places[index] = Place(series, chain, number)
    return [places[index] for index in range(len(names))]


def natural_key(name: str) -> list[float | str]:
    """By this key 10 comes after 9."""
    return [float(piece) if at % 2 else piece for at, piece in enumerate(_NUMBER.split(name))]


def labels_of(values: Sequence[object]) -> NDArray[np.intp]:
    """A number for each value, counting the distinct ones as they first appear."""
    labels: dict[object, int] = {}
    return np.array([labels.setdefault(value, len(labels)) for value in values], np.intp)


class Series(Array):
    """Arrays as one: joined along one of their axes, or with `axis` None stacked along a new first one."""

    def __init__(self, members: dict[str, Array], axis: int | None, places: Sequence[Place] = ()) -> None:
        self.keys, self.places, self._members = list(members), list(places), list(members.values())
        self._is_stack, self._axis = axis is None, axis or 0
        self._lengths = [1 if axis is None else member.shape[axis] for member in self._members]
        shape = (1, *self._members[0].shape) if axis is None else self._members[0].shape
        self.shape = (*shape[: self._axis], sum(self._lengths), *shape[self._axis + 1 :])
        self.dtype = np.result_type(*{member.dtype for member in self._members})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Series) and self._members == other._members

    def __hash__(self) -> int:
        return hash(self._members[0])

    @property
    def chains(self) -> NDArray[np.intp] | None:
        """The chain of each slice, if the names tell several apart."""
        if not any(place.chain and (place.number or not self._is_stack) for place in self.places):
            return None
        return np.repeat(labels_of([place.chain for place in self.places]), self._lengths)

    def read(self) -> Values:
        return self._joined(self._members)

    def slices(self, axis: int, scratch: Path) -> Iterator[Values]:
        if not self._is_stack and axis == self._axis:
            for member in self._members:
                yield from member.slices(axis, scratch)
        elif axis == self._axis:
            for start in range(0, len(self._members), rows := self.rows_per_slice(axis)):
                yield self._joined(self._members[start : start + rows])
        else:
            whole = on_disk(self.shape, self.dtype, axis, scratch)
            shares = whole if self._is_stack else np.split(whole, np.cumsum(self._lengths)[:-1], self._axis)
            for member, share in zip(self._members, shares, strict=True):
                start, own_axis = 0, axis - self._is_stack
                for part in member.slices(own_axis, scratch):
                    share[along(own_axis, start, start := start + part.shape[own_axis])] = part
            yield from Mapped(whole).slices(axis, scratch)

    def _joined(self, members: list[Array]) -> Values:
        values = [member.read() for member in members]
        return np.stack(values) if self._is_stack else np.concatenate(values, self._axis)


def gather(arrays: dict[str, Array], lattice: tuple[int, ...]) -> dict[str, Series]:
    """The series among a file's arrays of numbers, each under its name with `*` for the number."""
    keys, families = [key for key, array in arrays.items() if array.dtype.kind in "biufc"], defaultdict(list)
    for place, key in sorted(zip(places_of(keys), keys, strict=True)):
        families[place.series].append((place, key))
    found = {}
    for name, family in families.items():
        if len(family) == 1:
            continue
        places, members = [place for place, _ in family], {key: arrays[key] for _, key in family}
        shapes, first = {member.shape for member in members.values()}, members[family[0][1]]
        are_single = first.size == 1 or is_one_configuration(first.shape, lattice)
        # Any other number, as in `kappa_0.25/chain_0`, may tell theories apart, and those must not be joined.
        are_counted = "*" in name.split("/") and all(each.is_integer() for place in places for each in place.number)
        are_blocks = _BEFORE_A_BATCH.search(name) or (places[0].chain and (are_counted or not places[0].number))
        if len(shapes) == 1 and (are_single or not are_blocks):
            found[name] = Series(members, None, places)
        elif (are_blocks or are_counted) and (axis := _joining_axis(shapes, lattice)) is not None:
            found[name] = Series(members, axis, places)
    return found


def _joining_axis(shapes: set[tuple[int, ...]], lattice: tuple[int, ...]) -> int | None:
    """The axis of samples in blocks of configurations, or in lists beside them, if their other axes agree."""
    if not (largest := max(shapes)) or len({len(shape) for shape in shapes}) > 1:
        return None
    layouts = possible_layouts(largest, lattice)
    axis = layouts[0].sample_axis if len(layouts) == 1 else largest.index(max(largest)) if len(largest) < 3 else 0
    return axis if len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) == 1 else None
