"""Which axes of someone else's array are the lattice, the samples and the chains."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scorefield.errors import InputError
from scorefield.files.containers import Array

_SITES_PER_READ = 2**18
_MOST_CHAINS = 4096


@dataclass(frozen=True)
class Layout:
    """The lattice's axes, or one axis of all its sites, come first or last. Axes of length 1 may stand anywhere."""

    shape: tuple[int, ...]
    """Of the array."""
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

    def read(self, array: Array, lattice: tuple[int, ...]) -> Iterator[NDArray[np.floating]]:
        """All configurations in slices (n, *lattice). With an axis of chains, they come interleaved."""
        leading = [axis for axis in (self.sample_axis, self.chain_axis) if axis is not None]
        rows = max(1, _SITES_PER_READ // (self.chains * math.prod(lattice)))
        for start in range(0, self.shape[self.sample_axis], rows):
            part = array[(slice(None),) * self.sample_axis + (slice(start, start + rows),)]
            yield np.moveaxis(part, leading, range(len(leading))).reshape(-1, *lattice)


def possible_layouts(shape: tuple[int, ...], lattice: tuple[int, ...]) -> list[Layout]:
    """Those with no axis of chains, if there are any."""
    axes = [axis for axis, length in enumerate(shape) if length != 1]
    others = {
        tuple(rest)
        for form in (lattice, (math.prod(lattice),))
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
