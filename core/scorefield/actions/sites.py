"""The law of one site in a field y: p(φ | y) = exp(yφ − E(φ) − W(y)), for a polynomial E on the real line or on ±1."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import Polynomial
from numpy.typing import NDArray
from torch import Tensor

from scorefield.runtime import Noise

_Floats = NDArray[np.float64]
_NEGLIGIBLE = 40
"""Values of φ whose probability is below e to the minus this are left out."""
_FEWEST_CELLS, _FEWEST_NODES = 256, 128
_CELLS_PER_WIDTH = 2
"""At this many cells to the narrowest standard deviation, the midpoint rule is exact to rounding."""
_NODE_SPACING = 0.1
"""In units of 1/|φ|. Taylor's series of W to the fourth power then errs by less than 10⁻⁷, either way alike."""
_SPARE_SHARE, _FEWEST_SPARE = 8, 16


class Cells(NamedTuple):
    """Equal intervals of φ that hold all of its probability. Those of a spin have no width."""

    centres: _Floats
    width: float

    @classmethod
    def covering(cls, energy: Polynomial, reach: float, most: int) -> "Cells | None":
        """The cells for any |y| up to `reach`, unless they are more than `most`."""
        stretches = plausible_stretches(energy, reach)
        curvature = np.abs(energy.deriv(2)(np.linspace(stretches[:, 0], stretches[:, 1], _FEWEST_CELLS))).max()
        length = np.diff(stretches).sum()
        width = min(length / _FEWEST_CELLS, 1 / (_CELLS_PER_WIDTH * math.sqrt(curvature)))
        if length / width > most:
            return None
        numbers = [np.arange(math.floor(low / width), math.ceil(high / width)) for low, high in stretches]
        return cls((np.unique(np.concatenate(numbers)) + 0.5) * width, width)

    def nodes_for(self, reach: float) -> int:
        """How many values of y the tables need on each side of 0."""
        return max(_FEWEST_NODES, math.ceil(reach * np.abs(self.centres).max() / _NODE_SPACING))


SPIN = Cells(np.array([-1.0, 1.0]), 0.0)


def plausible_stretches(energy: Polynomial, reach: float = 0.0) -> _Floats:
    """The intervals (n, 2) outside which exp(yφ − E) is negligible, for any |y| up to `reach`."""
    turning = energy.deriv().roots().real
    lowest = turning[energy(turning).argmin()]
    above, tilt = energy - energy(lowest) - _NEGLIGIBLE, reach * Polynomial([-lowest, 1])
    ends = np.sort(np.concatenate([(above + tilt).roots(), (above - tilt).roots()]).real)
    middles = (ends[:-1] + ends[1:]) / 2
    return np.stack([ends[:-1], ends[1:]], 1)[above(middles) < np.abs(tilt(middles))]  # type: ignore[no-any-return]


class SiteLaw:
    """Tables of W and for drawing φ, on one device. Methods take float64 values of y in any shape.

    Past `reach`, W goes on as a straight line. That is below the true W, where the theory has no weight anyway.

    Attributes:
        nodes: Evenly spaced y from −reach to reach, (n,).
        cumulants: W and its first four derivatives there, which are the cumulants of φ, (5, n).
    """

    def __init__(self, energy: Polynomial, cells: Cells, reach: float, device: torch.device) -> None:
        self._energy, self._width, self._reach, count = energy, cells.width, reach, cells.nodes_for(reach)
        self._centres, self._spacing = torch.from_numpy(cells.centres).to(device), reach / count
        self.nodes = torch.arange(-count, count + 1, dtype=torch.float64, device=device) * self._spacing
        exponents = self._exponent(self.nodes[:, None], self._centres)
        shares = exponents.softmax(1)
        deviations = self._centres - (mean := shares @ self._centres)[:, None]
        terms = shares * deviations
        second, third, fourth = (terms.mul_(deviations).sum(1) for _ in range(3))
        log_norm = exponents.logsumexp(1) + math.log(cells.width or 1)
        self.cumulants = torch.stack([log_norm, mean, second, third, fourth - 3 * second.square()])

    def derivative(self, fields: Tensor, order: int) -> Tensor:
        """W(y) for the order 0, and otherwise that cumulant of φ."""
        node, offset = self._locate(within := fields.clamp(-self._reach, self._reach))
        value = self.cumulants[-1][node]
        for power in range(len(self.cumulants) - 1 - order, 0, -1):
            value = torch.addcmul(self.cumulants[order + power - 1][node], value, offset, value=1 / power)
        return value if order else value + (fields - within) * self.cumulants[1][node]

    def draw(self, fields: Tensor, noise: Noise) -> Tensor:
        """Draw φ at each site of y (N, V), exactly, by rejection from a histogram above the law at the nearest node.

        A few sites in a hundred are rejected. They take turns at the numbers of a further, smaller round of noise.
        """
        fields, volume = fields.clamp(-self._reach, self._reach), fields.shape[1]
        drawn, is_accepted = self._try(fields, *noise("sites", (2, volume)).unbind(1))
        rounds, spare = 0, volume // _SPARE_SHARE + _FEWEST_SPARE
        while not is_accepted.all():
            rounds, turn = rounds + 1, (~is_accepted).cumsum(1) - 1
            rows, sites = (~is_accepted & (turn < spare)).nonzero(as_tuple=True)
            normals = noise(f"sites again {rounds}", (spare, 2))[rows, turn[rows, sites]]
            drawn[rows, sites], is_accepted[rows, sites] = self._try(fields[rows, sites], *normals.unbind(1))
        return drawn

    def _try(self, fields: Tensor, choice: Tensor, test: Tensor) -> tuple[Tensor, Tensor]:
        """A candidate for each y and whether it is accepted, from two standard normal numbers."""
        (node, offset), (ceilings, edges), count = self._locate(fields), self._histograms, len(self._centres)
        position = node + torch.special.ndtr(choice.double())
        entry = (torch.searchsorted(edges, position, right=True) - 1).clamp(node * count, (node + 1) * count - 1)
        within = ((position - edges[entry]) / (edges[entry + 1] - edges[entry])).nan_to_num(0.5).clamp(0, 1)
        candidates = self._centres[entry - node * count] + self._width * (within - 0.5)
        log_density = self._exponent(fields, candidates) - offset * self.cumulants[1][node]
        return candidates, torch.special.ndtr(test.double()) < (log_density - ceilings[entry]).exp()

    @cached_property
    def _histograms(self) -> tuple[Tensor, Tensor]:
        """Bounds on yφ − E − (y − y_n)⟨φ⟩_n for each node n and cell, and their running shares plus n; both flat."""
        left, middle, right = (
            self._exponent(self.nodes[:, None], self._centres + side * self._width / 2) for side in (-1, 0, 1)
        )
        ceilings = left.maximum(middle).maximum(right) + (left - 2 * middle + right).abs() / 4
        ceilings += self._spacing / 2 * ((self._centres - self.cumulants[1][:, None]).abs() + self._width / 2)
        running = ceilings.softmax(1).cumsum(1).clamp(max=1) + torch.arange(len(ceilings), device=left.device)[:, None]
        return ceilings.flatten(), torch.cat([running.new_zeros(1), running.flatten()])

    def _locate(self, fields: Tensor) -> tuple[Tensor, Tensor]:
        """The number of the nearest node, and the distance from it."""
        nearest = (fields / self._spacing).nan_to_num_().round_()
        return nearest.long() + len(self.nodes) // 2, fields - nearest * self._spacing

    def _exponent(self, fields: Tensor, values: Tensor) -> Tensor:
        energies = torch.zeros_like(values)
        for coefficient in self._energy.coef[::-1].tolist():
            energies.mul_(values).add_(coefficient)
        return fields * values - energies
