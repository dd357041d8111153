"""Which of a file's arrays is the configurations, and the lists beside it: weights, chains and numbers."""

import re

import numpy as np

from scorefield.ensemble import Floats
from scorefield.errors import InputError
from scorefield.files.imports import names
from scorefield.files.imports.arrays import Array
from scorefield.files.imports.layout import Layout, is_one_configuration, possible_layouts
from scorefield.files.imports.names import folder_of, plain
from scorefield.files.imports.series import Series
from scorefield.files.imports.weights import StoredWeights
from scorefield.theories.base import LatticeTheory

_KEYS_SHOWN = 8


def listed(arrays: dict[str, Array]) -> dict[str, Array]:
    """The arrays without single values, texts, second names of an array, and the members of a series."""
    members = {key for array in arrays.values() if isinstance(array, Series) for key in array.keys}
    found = {key: array for key, array in arrays.items() if array.size != 1 and key not in members}
    by_preference = sorted(found, key=lambda key: bool(names.CONFIGURATIONS.fullmatch(plain(key))))
    preferred = {found[key]: key for key in by_preference}
    return {key: array for key, array in found.items() if preferred[array] == key and array.dtype.kind not in "OSU"}


def describe(arrays: dict[str, Array]) -> str:
    shown = [f"{key} {array.shape}" for key, array in list(arrays.items())[:_KEYS_SHOWN]]
    return ", ".join(shown + ["…"] * (len(arrays) > _KEYS_SHOWN))


def choose_key(arrays: dict[str, Array], name: str, key: str | None, theory: LatticeTheory, alone: bool) -> str:
    """The one that was asked for, or else the only one with a usual name, that fits the lattice, or at all.

    A key may name a group to look in. Unless the file is `alone`, a single configuration fits too.
    """
    wanted, found, lattice = (key or "").strip("/"), listed(arrays), theory.field_shape
    if wanted in arrays and arrays[wanted].shape:
        return wanted
    if not found:
        raise InputError(f"{name} holds no plain array")
    within = {each: array for each, array in found.items() if not wanted or each.startswith(f"{wanted}/")}
    fitting = [each for each, array in within.items() if possible_layouts(array.shape, lattice)]
    if not fitting and not alone:
        fitting = [each for each, array in within.items() if is_one_configuration(array.shape, lattice)]
    candidates = fitting or list(within)
    for is_likelier in (
        lambda each: names.CONFIGURATIONS.fullmatch(plain(each)),
        lambda each: names.SPINS.fullmatch(plain(each)) if theory.is_discrete else arrays[each].dtype.kind == "f",
        lambda each: not names.is_telling(each),
    ):
        candidates = list(filter(is_likelier, candidates)) or candidates
    if len(candidates) == 1:
        return candidates[0]
    shown = describe({each: found[each] for each in candidates or found})
    raise InputError(
        f"{name} {'has several arrays' if candidates else f'has no array {key}'}: give the key of the one with all "
        f"the configurations, or stack them into one. It has {shown}"
    )


class Siblings:
    """What lies in the same group as the configurations, or is attached to them."""

    def __init__(self, arrays: dict[str, Array], name: str, key: str, layout: Layout) -> None:
        self._arrays, self._name, self._key, self._layout = arrays, name, key, layout
        folders = {key, folder_of(key)}
        if isinstance(arrays[key], Series):  # lists of them all lie above the numbered groups
            folders.add(folder_of(key.partition("*")[0]))
            folders.add(folder_of(folder_of(key.partition("*")[0])))
        members = {each for array in arrays.values() if isinstance(array, Series) for each in array.keys}
        self._lists = [
            each
            for each, array in arrays.items()
            if each != key
            and (each not in members or key in members)
            and folder_of(each.removesuffix("/*")) in folders
            and (array.size > 1 or layout.samples == 1)
            and array.dtype.kind in "iuf"
        ]

    def chains(self) -> Floats | None:
        """Beside an axis of chains, a list of their names says nothing new."""
        for key in self._named(names.CHAINS):
            if self._layout.chains == 1 or self._arrays[key].size != self._layout.chains:
                return self._read(key)
        return None

    def numbers(self, key: str | None) -> Floats | None:
        """Each configuration's place in its chain. Of several such lists, one that has no number twice is the best."""
        if key is not None:
            return None if key == "none" else self._read(key.lstrip("/"), along_chains=True)
        found = (self._values(each, along_chains=True) for each in self._named(names.NUMBERS))
        whole = [each for each in found if each is not None and not (np.nan_to_num(each) % 1).any()]
        return max(whole, key=lambda each: len(np.unique(each)), default=None)

    def weights(self, key: str | None, actions: Floats) -> StoredWeights | None:
        """Dropping weights gives wrong numbers, and so does weighing a chain by its proposals' ln q. So ask."""
        if key is None:
            known = self._named(names.USUAL_WEIGHTS)
            likely = known or [each for each in self._named(names.ANY_WEIGHTS) if not self._is_action(each, actions)]
            if likely and len(known) != 1:
                raise InputError(
                    f"{self._name} has {', '.join(likely[:_KEYS_SHOWN])} beside its configurations: give that key as "
                    "the weights if they need reweighting, and otherwise none"
                )
            key = known[0] if known else "none"
        if key == "none":
            return None
        return StoredWeights(key.strip("/").removesuffix("/*"), self._name, self._read(self.find(key) or key))

    def find(self, key: str) -> str | None:
        """The full key of a list, which may be given without its group."""
        wanted = key.strip("/")
        if wanted in self._arrays:
            return wanted
        return next((each for each in self._lists if f"/{each.removesuffix('/*')}".endswith(f"/{wanted}")), None)

    def _named(self, kind: re.Pattern[str]) -> list[str]:
        return [key for key in self._lists if kind.fullmatch(plain(key.removesuffix("/*")))]

    def _is_action(self, key: str, actions: Floats) -> bool:
        """Whether a list is the log-density of the theory itself, as libraries for Markov chains store it."""
        values = self._values(key)
        return values is not None and bool(np.ptp(values + actions) < 1e-5 * np.abs(actions).max())

    def _values(self, key: str, along_chains: bool = False) -> Floats | None:
        """With `along_chains`, one list may serve all chains of an axis."""
        if (array := self._arrays.get(key)) is None:
            raise InputError(f"{self._name} has no array {key}")
        if array.dtype.kind not in "iuf":
            return None
        ours, layout = self._arrays[self._key], self._layout
        if isinstance(array, Series) and isinstance(ours, Series) and _counted(array) != _counted(ours):
            return None
        if along_chains and layout.chains > 1 and array.shape == (layout.shape[layout.sample_axis],):
            return np.repeat(array.read(), layout.chains).astype(float)
        values = layout.in_reading_order(array)
        return None if values is None else np.array(values, float)

    def _read(self, key: str, along_chains: bool = False) -> Floats:
        if (values := self._values(key, along_chains)) is None:
            raise InputError(not_a_list(f"{key} in {self._name}", self._arrays[key], self._layout))
        return values


def not_a_list(label: str, array: Array, layout: Layout) -> str:
    if layout.chains > 1 and array.size == layout.samples:
        return f"the configurations have an axis of chains, so the order of {label} is ambiguous: give it that axis too"
    return f"{label} is not a list of one number for each of {layout.samples:,} configurations"


def _counted(series: Series) -> list[tuple[tuple[float, ...], ...]]:
    return [(place.chain, place.number) for place in series.places]
