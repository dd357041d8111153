"""Which axes of someone else's array are the lattice, the samples and the chains."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scorefield.errors import InputError
from scorefield.files.imports.arrays import Array, Values

_SITES_PER_READ = 2**18
_MOST_CHAINS = 4096
_CLEAR_Z = 5


@dataclass(frozen=True)
class Layout:
    """The lattice's axes, or one axis of all its sites, come first or last. Axes of length 1 may stand anywhere."""

    shape: tuple[int, ...]
    """The shape of the stored array."""
    sample_axis: int
    chain_axis: int | None = None

    @property
    def chains(self) -> int:
        return 1 if self.chain_axis is None else self.shape[self.chain_axis]

    @property
    def samples(self) -> int:
        return self.chains * self.shape[self.sample_axis]

    def __str__(self) -> str:
        names = {self.sample_axis: "N", self.chain_axis: "chains"}
        return f"({', '.join(names.get(axis, str(length)) for axis, length in enumerate(self.shape))})"

    def read(self, array: Array, lattice: tuple[int, ...], scratch: Path) -> Iterator[Values]:
        """All configurations in slices (n, *lattice). With an axis of chains, they come interleaved."""
        leading = [axis for axis in (self.sample_axis, self.chain_axis) if axis is not None]
        extents = _squeezed(tuple(length for axis, length in enumerate(self.shape) if axis not in leading))
        is_reversed = None if len(extents) < len(lattice) and lattice != lattice[::-1] else extents == lattice[::-1]
        rows = max(1, _SITES_PER_READ // math.prod(lattice))
        for part in array.slices(self.sample_axis, scratch):
            sites = np.moveaxis(part, leading, range(len(leading))).reshape(-1, math.prod(lattice))
            if is_reversed is None:
                is_reversed = _is_in_fortran_order(sites[:rows], lattice)
            for start in range(0, len(sites), rows):
                yield _on_lattice(sites[start : start + rows], lattice, is_reversed and lattice != lattice[::-1])

    def in_reading_order(self, values: Array) -> Values | None:
        """A list with one value for each configuration, in the order of `read`, or None if this is no such list."""
        axes = sorted(axis for axis in (self.sample_axis, self.chain_axis) if axis is not None)
        if _squeezed(values.shape) != _squeezed(lengths := tuple(self.shape[axis] for axis in axes)):
            return None
        return values.read().reshape(lengths).ravel("C" if axes[0] == self.sample_axis else "F")


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _on_lattice(sites: Values, lattice: tuple[int, ...], is_reversed: bool) -> Values:
    if is_reversed:
        return sites.reshape(-1, *lattice[::-1]).transpose(0, *range(len(lattice), 0, -1))
    return sites.reshape(-1, *lattice)


def _is_in_fortran_order(sites: Values, lattice: tuple[int, ...]) -> bool:
    """Whether the first axis runs fastest in rows of all sites. Only in the right order are all neighbours alike."""
    sites = np.nan_to_num(sites.astype(np.float32), nan=0, posinf=0, neginf=0).clip(-1e3, 1e3)
    gain = np.zeros_like(sites)
    for order, sign in ((lattice[::-1], 1), (lattice, -1)):
        fields = sites.reshape(-1, *order)
        for axis in range(1, fields.ndim):
            gain += sign * (fields * np.roll(fields, 1, axis)).reshape(sites.shape)
    return bool(gain.sum(dtype=float) > _CLEAR_Z * math.sqrt(gain.size) * gain.std(dtype=float))


def is_one_configuration(shape: tuple[int, ...], lattice: tuple[int, ...]) -> bool:
    return _squeezed(shape) in (lattice, lattice[::-1], (math.prod(lattice),))


def possible_layouts(shape: tuple[int, ...], lattice: tuple[int, ...]) -> list[Layout]:
    """Those with no axis of chains, if there are any. Failing all, those of Julia, MATLAB and Fortran, whose axes
    arrive reversed.
    """
    if is_one_configuration(shape, lattice):
        return []
    return _layouts(shape, (lattice, (math.prod(lattice),))) or _layouts(shape, (lattice[::-1],))


def _layouts(shape: tuple[int, ...], forms: tuple[tuple[int, ...], ...]) -> list[Layout]:
    axes = [axis for axis, length in enumerate(shape) if length != 1]
    others = {
        tuple(rest)
        for form in forms
        for own, rest in ((axes[-len(form) :], axes[: -len(form)]), (axes[: len(form)], axes[len(form) :]))
        if tuple(shape[axis] for axis in own) == form
    }
    single = [Layout(shape, *rest) for rest in sorted(others) if len(rest) == 1]
    pairs = [Layout(shape, *order) for rest in sorted(others) if len(rest) == 2 for order in (rest, rest[::-1])]
    return single or [layout for layout in pairs if layout.chains <= _MOST_CHAINS]


def find_layout(shape: tuple[int, ...], lattice: tuple[int, ...], sample_axis: int | None, name: str) -> Layout:
    if not (layouts := possible_layouts(shape, lattice)):
        extents, volume = ", ".join(map(str, lattice)), math.prod(lattice)
        raise InputError(
            f"{name} has the shape {shape}, and N > 1 configurations of this lattice have (N, {extents}), "
            f"({extents}, N), (N, {volume}) or ({volume}, N): check the theory's shape, and the order of its extents"
        )
    choices = " or ".join(f"{layout.sample_axis} for {layout}" for layout in layouts)
    if sample_axis is not None:
        layouts = [layout for layout in layouts if sample_axis in (layout.sample_axis, layout.sample_axis - len(shape))]
    if len(layouts) != 1:
        cause = "the axis of samples is ambiguous" if layouts else f"axis {sample_axis} cannot be that of samples"
        raise InputError(f"{name} has the shape {shape}, in which {cause}: give the sample axis, {choices}")
    return layouts[0]
