"""A whole flow as one compiled loop: forwards with its density, and backwards for the gradient of its end."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from scorefield.kernels.butterflies import Whole
from scorefield.kernels.coefficients import Coefficients
from scorefield.kernels.compiling import compiled, entry_point
from scorefield.kernels.hartley import plan_for
from scorefield.kernels.network_loop import Arrays, Layout, Loop, gather, site_layer, spread
from scorefield.kernels.tableau import GRADIENTS, PULL_BACK, VALUE, Tableau
from scorefield.kernels.vectors import LANES, WIDE, Memory, aligned_zeros, load, store
from scorefield.runtime import batches_at_once, map_batches

_START, _CHANGE, _POINT, _SLOPES = range(4)
"""The pairs of blocks that a flow keeps: each has the points, and then the covectors. The latest slopes take turns."""


def lanes_of(components: int) -> int:
    """How many lanes one field takes."""
    return 1 << (components - 1).bit_length()


class CompiledFlow:
    """A `FastFlow` that takes the fields in blocks of LANES. A block's numbers depend on no other block."""

    def __init__(self, coefficients: Coefficients, tableau: Tableau) -> None:
        plan = plan_for((lattice := coefficients.lattice).extents, lattice.device)
        assert plan
        self._tableau, self._root_volume = tableau, np.float32(lattice.volume**0.5)
        network = self._on_the_loops_scale([each.detach().contiguous().numpy() for each in coefficients.tensors])
        layout = Layout.behind(2 * (_SLOPES + tableau.recent.shape[1]), plan, *network.weight_in.shape[1:])
        shell = np.zeros(plan.size // LANES, np.int64)
        shell[plan.sites] = lattice.by_site(lattice.shell)[:, 0].numpy()
        self._loop = Loop(network, coefficients.gain.float().numpy(), shell, plan, layout, lattice.components)
        self._integral_at_rest = float(coefficients.divergence_at_rest.numpy() @ tableau.weights)

    def forward(self, start: Tensor) -> tuple[Tensor, Tensor]:
        task, rows = VALUE if len(start) == 1 else PULL_BACK, self._as_lanes(start)
        shape = (-(-rows.shape[1] // LANES), len(self._tableau.weights), self._loop.plan.size)
        self._path = np.empty((0, 0, 0) if task == VALUE else shape, np.float32)
        change, integral = np.empty_like(rows), np.zeros(rows.shape[1])
        self._in_threads(task, rows, change, integral, lambda _: self._loop.network)
        of_fields = integral.reshape(start.shape[1], -1).sum(1) + self._integral_at_rest
        return self._as_fields(change), torch.from_numpy(of_fields)

    def backward(self, covectors: Tensor) -> list[Tensor]:
        start = self._as_lanes(torch.stack([covectors] * 2))
        change, sums = np.empty_like(start), [Arrays(*map(np.zeros_like, self._loop.network)) for _ in self._path]
        self._in_threads(GRADIENTS, start, change, np.zeros(start.shape[1]), sums.__getitem__)
        gradients = self._on_the_loops_scale([sum(each) for each in zip(*sums, strict=True)])
        return [self._as_fields(change)[1], *map(torch.from_numpy, gradients)]

    def _as_lanes(self, fields: Tensor) -> Memory:
        """(sides, N, size) → (sides, lanes, V)."""
        if (count := self._loop.components) > 1:
            components = fields.unflatten(2, (-1, count)).mT
            fields = torch.nn.functional.pad(components, (0, 0, 0, lanes_of(count) - count)).flatten(1, 2)
        return fields.contiguous().numpy()

    def _as_fields(self, lanes: Memory) -> Tensor:
        count, (sides, _, volume) = self._loop.components, lanes.shape
        return torch.from_numpy(lanes).view(sides, -1, lanes_of(count), volume)[:, :, :count].mT.flatten(2)

    def _in_threads(
        self, task: int, start: Memory, change: Memory, integral: NDArray[np.float64], sums: Callable[[int], Arrays]
    ) -> None:
        def run(blocks: NDArray[np.intp]) -> None:
            work = aligned_zeros(self._loop.layout.end)
            for block in blocks.tolist():
                _flow(self._loop, table, work, block, task, start, change, integral, self._path, sums(block))

        table, blocks, cpu = self._tableau.factors(task), np.arange(-(-len(integral) // LANES)), torch.device("cpu")
        map_batches(run, np.array_split(blocks, min(len(blocks), batches_at_once(cpu))), cpu)

    def _on_the_loops_scale(self, arrays: list[Any]) -> Arrays:
        return Arrays(arrays[0] / self._root_volume, arrays[1] / self._root_volume, *arrays[2:])


@entry_point
def _flow(
    loop: Loop,
    table: NDArray[np.float64],
    work: Memory,
    block: int,
    task: int,
    start: Memory,
    change: Memory,
    integral: NDArray[np.float64],
    path: Memory,
    gradients: Arrays,
) -> None:
    """One block of fields through all stages. The `table` holds the tableau's `factors`."""
    size, places, (sides, count, volume) = loop.plan.size, loop.plan.sites, start.shape
    stages, memory = len(table), table.shape[1] - 2
    rows, divergence = range(block * LANES, min(count, (block + 1) * LANES)), np.zeros(LANES)
    blocks, factors = np.empty(_POINT + memory, np.int64), np.empty(_POINT + memory, np.float32)

    for at in range(2 * _POINT * size):
        work[at] = 0
    for side in range(sides):
        for site in range(volume):
            for row in rows:
                work[side * size + places[site] * LANES + row % LANES] = start[side, row, site]

    point, (stage, direction) = 2 * _POINT * size, (stages - 1, -1) if task == GRADIENTS else (0, 1)
    for step in range(stages + 1):  # each slab ends one stage and begins the next
        slope, known = 2 * (_SLOPES + (step - 1) % memory) * size, min(step, memory)
        for slab in range(len(loop.plan.slabs)):
            first, stop = loop.plan.slabs[slab, 0], loop.plan.slabs[slab, 1]
            if step:
                gather(loop, stage - direction, task, slab, work, point, slope, divergence, gradients)
            for side in range(task == GRADIENTS, sides):
                sign = -1 if side and task == PULL_BACK else 1  # a score moves against its pull-back
                blocks[0] = (2 * _CHANGE + side) * size
                if step:
                    blocks[1], factors[0], factors[1] = slope + side * size, 1, sign * table[step - 1, 1]
                    _combine(work, blocks[0], blocks, factors, 2, first, stop)
                if step < stages:
                    blocks[1], factors[0], factors[1] = (2 * _START + side) * size, table[step, 0], table[step, 0]
                    for age in range(known):
                        blocks[2 + age] = (2 * (_SLOPES + (step - 1 - age) % memory) + side) * size
                        factors[2 + age] = sign * table[step, 2 + age]
                    _combine(work, point + side * size, blocks, factors, 2 + known, first, stop)
            if step < stages:
                for at in range(first, stop if len(path) else first, LANES):
                    if task == GRADIENTS:
                        store(work, point + at, load(path, (block * stages + stage) * size + at, LANES))
                    else:
                        store(path, (block * stages + stage) * size + at, load(work, point + at, LANES))
                spread(loop, stage, task, slab, work, point)
        for row in rows:
            integral[row] += table[step - 1, 1] * divergence[row % LANES]
        if step < stages:
            site_layer(loop, stage, task, work, divergence, gradients)
        stage += direction

    for side in range(sides):
        for site in range(volume):
            for row in rows:
                change[side, row, site] = work[(2 * _CHANGE + side) * size + places[site] * LANES + row % LANES]


@compiled
def _combine(work: Memory, target: int, blocks: Whole, factors: Memory, count: int, start: int, stop: int) -> None:
    """Write a stretch of a linear combination of the first `count` blocks."""
    for at in range(start, stop, WIDE):
        combined = factors[0] * load(work, blocks[0] + at, WIDE)
        for term in range(1, count):
            combined += factors[term] * load(work, blocks[term] + at, WIDE)
        store(work, target + at, combined)
