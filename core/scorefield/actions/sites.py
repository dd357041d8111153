"""The law of one site in a field y: p(φ | y) = exp(yφ − E(φ) − W(y)), for a polynomial E on the real line or on ±1."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import Polynomial
from numpy.typing import NDArray
from torch import Tensor

from scorefield.actions.spheres import by_rejection
from scorefield.runtime import Noise

_Floats = NDArray[np.float64]
_NEGLIGIBLE = 40
"""Values of φ whose probability is below e to the minus this are left out."""
_FEWEST_CELLS, _FEWEST_NODES = 256, 128
_CELLS_PER_WIDTH = 2
"""At this many cells to the narrowest standard deviation, the midpoint rule is exact to rounding."""
_NODE_SPACING = 0.1
"""In units of 1/|φ|. Taylor's series of W to the fourth power then errs by less than 10⁻⁷, either way alike."""
_SPARE_SHARE = 8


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


class Cumulants:
    """A table of some W(y), on one device. Methods take float64 values of y in any shape.

    Past the last node, W goes on as a straight line. That is below the true W, where the theory has no weight anyway.

    Attributes:
        nodes: Evenly spaced y from −reach to reach, (n,).
        cumulants: W and its first four derivatives there, which are the cumulants of φ, (5, n).
    """

    def __init__(self, nodes: Tensor, cumulants: Tensor) -> None:
        self.nodes, self.cumulants = nodes, cumulants
        self._reach, self._spacing = float(nodes[-1]), float(nodes[len(nodes) // 2 + 1])

    @staticmethod
    def nodes_within(reach: float, count: int, device: torch.device) -> Tensor:
        """So many on each side of 0."""
        return torch.arange(-count, count + 1, dtype=torch.float64, device=device) * (reach / count)

    def derivative(self, fields: Tensor, order: int) -> Tensor:
        """W(y) for the order 0, and otherwise that cumulant of φ."""
        node, offset = self._locate(within := fields.clamp(-self._reach, self._reach))
        value = self.cumulants[-1][node]
        for power in range(len(self.cumulants) - 1 - order, 0, -1):
            value = torch.addcmul(self.cumulants[order + power - 1][node], value, offset, value=1 / power)
        return value if order else value + (fields - within) * self.cumulants[1][node]

    def _locate(self, fields: Tensor) -> tuple[Tensor, Tensor]:
        """The number of the nearest node, and the distance from it."""
        nearest = (fields / self._spacing).nan_to_num_().round_()
        return nearest.long() + len(self.nodes) // 2, fields - nearest * self._spacing


def cumulants_of(exponents: Tensor, values: Tensor) -> Tensor:
    """ln Σ e^exponent over each row (n, k), and four cumulants of the `values` under those weights: (5, n)."""
    shares = exponents.softmax(1)
    deviations = values - (mean := torch.linalg.vecdot(shares, values))[:, None]
    terms = shares * deviations
    second, third, fourth = (terms.mul_(deviations).sum(1) for _ in range(3))
    return torch.stack([exponents.logsumexp(1), mean, second, third, fourth - 3 * second.square()])


def scaled_sum(terms: Tensor, variances: Tensor) -> Tensor:
    """The sum over each row, with a variance of about 1. It stays small where that is of rare jumps alone."""
    return terms.sum(1) * (1 + variances.sum(1).abs()).rsqrt()


class SiteLaw(Cumulants):
    """The table of W for any |y| up to `reach`, and one for drawing φ."""

    def __init__(self, energy: Polynomial, cells: Cells, reach: float, device: torch.device) -> None:
        self._energy, self._width, self._centres = energy, cells.width, torch.from_numpy(cells.centres).to(device)
        super().__init__(nodes := self.nodes_within(reach, cells.nodes_for(reach), device), self._tabulate(nodes))

    def log_norms(self, fields: Tensor) -> Tensor:
        """What each number of y adds to Σ_x W(y_x)."""
        return self.derivative(fields, 0)

    def means(self, fields: Tensor) -> Tensor:
        """The mean of φ given y."""
        return self.derivative(fields, 1)

    def gaussian_averages(self, variance: float) -> tuple[float, float]:
        """⟨W′⟩ and ⟨W″⟩ over a Gaussian y."""
        shares = (-self.nodes.square() / (2 * variance)).exp() * self._spacing / math.sqrt(2 * math.pi * variance)
        slope, curvature = (self.cumulants[1:3] @ shares / max(1, float(shares.sum()))).tolist()
        return slope, curvature

    def draw_with_controls(self, fields: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """For y (N, V, 1). The controls are what the draw adds to m, to its square, to Σ yφ and to Σ φ², scaled."""
        drawn = self.draw(fields := fields[..., 0], noise)
        mean, second, third, fourth = (self.derivative(fields, order) for order in range(1, 5))
        deviations, of_square = drawn - mean, fourth + 2 * second.square() + 4 * mean * (third + mean * second)
        added = scaled_sum(deviations, second) * mean.sum(1).sign()
        controls = [
            added,
            (added.square() - 1 + 1 / (1 + second.sum(1))) / math.sqrt(2),
            scaled_sum(deviations * fields, second * fields.square()),
            scaled_sum(drawn.square() - mean.square() - second, of_square) * bool(self._width),
        ]
        return drawn, torch.stack(controls, 1)

    def draw(self, fields: Tensor, noise: Noise) -> Tensor:
        """Draw φ at each site of y (N, V), exactly, by rejection from a histogram above the law at the nearest node."""
        normals = noise("sites", (2, fields.shape[1])).mT
        return by_rejection(self._try, fields.clamp(-self._reach, self._reach), normals, noise, "sites", _SPARE_SHARE)

    def _tabulate(self, nodes: Tensor) -> Tensor:
        return cumulants_of(self._exponent(nodes[:, None], self._centres) + math.log(self._width or 1), self._centres)

    def _try(self, fields: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
        """A candidate for each y and whether it is accepted, from two standard normal numbers."""
        choice, test = normals.unbind(-1)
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
        ceilings += self._spacing / 2 * self._steepest()
        running = ceilings.softmax(1).cumsum(1).clamp(max=1) + torch.arange(len(ceilings), device=left.device)[:, None]
        return ceilings.flatten(), torch.cat([running.new_zeros(1), running.flatten()])

    def _steepest(self) -> Tensor:
        """Bounds on the slope in y of that exponent."""
        return (self._centres - self.cumulants[1][:, None]).abs() + self._width / 2

    def _exponent(self, fields: Tensor, values: Tensor) -> Tensor:
        return fields * values - self._energies(values)

    def _energies(self, values: Tensor) -> Tensor:
        energies = torch.zeros_like(values)
        for coefficient in self._energy.coef[::-1].tolist():
            energies.mul_(values).add_(coefficient)
        return energies
