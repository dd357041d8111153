"""The polished flow, which works from coarse to fine. None of its weights is tied to the size of the lattice.

It starts from a Gaussian, with two humps in the zero mode. Level j then moves the modes with |k_μ| < π/2^j, as a field
on a lattice with 1/2^j of the extents, by a velocity of the form in `scorefield.kernels.coefficients`. Its filters are
smooth in 2^j·k, and vanish at the edge of its modes. The last level, j = 0, is the whole lattice. So a critical theory
has the same time at every scale, and in two dimensions all coarse levels together cost a third of the last.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn

from scorefield.actions.base import Action
from scorefield.kernels.coefficients import Coefficients
from scorefield.lattice import Lattice
from scorefield.models.start import Start
from scorefield.specs.records import LevelSizes

SIGMAS = (0.5, 2.0)
"""Every level runs from the second σ to the first, as if on modes of variance 1. So any solver and grid can take it."""
_CHEBYSHEV_TERMS = 7
_CUTOFFS = (8.0, 4.0)
"""The 4^j·p̂² at which the last level's filters fall off, and at which those of the others do."""
_FASTEST_PACE = 2.5
_PHASE_WIDTH, _OUTPUT_SCALE = 1.2, 0.5
_FIELD_WIDTHS = (3.0, 2.1)
"""How wide the last level, and any other, sees a typical field."""


def level_count(shape: tuple[int, ...]) -> int:
    """The coarsest level has three or four sites along the longest axis."""
    return max(1, (max(shape) - 1).bit_length() - 1)


class Level(nn.Module):
    """Its filters and weights are short series of cosines in time.

    Attributes:
        lattice: Its own, whose shells are the modes that the symmetries of the whole lattice take into each other.
        modes: Where its modes lie among the flattened ones of the whole lattice.
        pace: Its steps over those of the last level. Coarse levels are stiffer, and their steps cost little.
    """

    modes: Tensor
    _series: Tensor
    _log_falloff: Tensor
    _window: Tensor

    def __init__(self, action: Action, depth: int, sizes: LevelSizes, generator: torch.Generator) -> None:
        super().__init__()
        shape, count, self._sizes, is_coarse = action.lattice.extents, action.lattice.components, sizes, depth > 0
        extents = [min(extent, next_fast_len(-(-extent // 2**depth))) for extent in shape]
        numbers = torch.meshgrid(*(torch.fft.fftfreq(n, 1 / n).round().long() for n in extents), indexing="ij")
        modes = torch.arange(math.prod(shape)).view(shape)[numbers].flatten()
        turns = torch.stack(
            [each.flatten().abs().double() / extent for each, extent in zip(numbers, shape, strict=True)], 1
        )
        turns, shell = (turns.sort(1).values if action.is_isotropic else turns).unique(dim=0, return_inverse=True)
        self.lattice = Lattice(tuple(n for n in extents if n > 1), action.lattice.device, shell, count)
        self.pace = min(_FASTEST_PACE, (math.prod(shape) / len(modes)) ** (1 / 3))
        shell_modes = modes.new_empty(len(turns)).scatter_reduce_(0, shell, modes, "amin", include_self=False)

        momenta, dispersion = (
            each.flatten().cpu()[count * shell_modes] for each in (action.kinetic, action.dispersion)
        )
        falloff = 1 / (1 + 4**depth * (2 * momenta + dispersion) / (3 * _CUTOFFS[is_coarse]))
        half_angles = math.pi * (2**depth * turns).clamp(max=0.5)
        window = half_angles.cos().prod(1) * falloff.sqrt() if is_coarse else torch.ones_like(falloff)
        series = _filter_series(2 * falloff - 1, half_angles.sin().square(), action.is_isotropic)
        buffers = {"_series": series.float(), "_log_falloff": falloff.log().float(), "_window": window.float()}
        for name, values in (buffers | {"modes": (count * modes[:, None] + torch.arange(count)).flatten()}).items():
            self.register_buffer(name, values, persistent=False)
        # The mean field of a block, scaled up where it shrinks with the block: as in free theory, above two dimensions.
        block = math.prod(min(extent, 2**depth) for extent in shape)
        share = math.sqrt(len(modes) / math.prod(shape) * max(1, block / 4**depth))
        self._input_scale = _FIELD_WIDTHS[is_coarse] * share / math.sqrt(count)

        channels, units, times = sizes.channels, sizes.units, sizes.times
        self.filters = nn.Parameter(torch.zeros(times * len(series), 2 * channels + 1))
        self.weights = nn.Parameter(torch.zeros(units, times * 2 * channels))
        self.weights.data[:, :channels].normal_(0, _PHASE_WIDTH / math.sqrt(channels), generator=generator)

    def forward(self, sigma: Tensor, unit: Tensor) -> Coefficients:
        """dx/d ln σ at σ (T,), for the modes x of a field whose typical size is `unit`."""
        channels, terms, length = self._sizes.channels, self._sizes.times, math.log((1 + SIGMAS[1]) / (1 + SIGMAS[0]))
        time = ((math.log1p(SIGMAS[1]) - sigma.log1p()) / length)[:, None]  # from 0 to 1
        rate, scale = (-sigma / (1 + sigma) / length)[:, None], self._input_scale / unit
        cosines = (math.pi * (1 - time) * torch.arange(terms, device=sigma.device)).cos()
        learned = (cosines @ self.filters.view(terms, -1)).view(len(sigma), len(self._series), -1).mT @ self._series
        learned_in, learned_out, linear = learned.split(channels, 1)
        weight_in, weight_out = (cosines @ self.weights.view(-1, terms, 2 * channels)).transpose(0, 1).chunk(2, -1)
        # Later channels are ever smoother copies of the field, and all get sharper with time.
        powers = torch.linspace(0, 2, channels, device=sigma.device) * (1.4 - 0.8 * time)
        smooth, none = (powers[..., None] * self._log_falloff).exp() * self._window, time[:, :0]
        return Coefficients(
            self.lattice,
            filter_in=smooth * scale * (1 + learned_in),
            filter_out=smooth * (_OUTPUT_SCALE * self._log_falloff.exp() * rate / scale)[:, None] * (1 + learned_out),
            filter_linear=self._window.square() * rate * linear[:, 0],
            weight_in=weight_in,
            weight_out=weight_out,
            zero_slope=none,
            zero_amplitude=none,
        )


class Unfolded(NamedTuple):
    """All that the weights of `Levels` give at some σ."""

    widths: Tensor
    humps: Tensor
    velocities: list[Coefficients]


class Levels(nn.Module):
    """The `start`, and the `levels` in the order in which they run."""

    unit: Tensor
    """The typical size of the field at a site."""

    def __init__(self, action: Action, sizes: LevelSizes, generator: torch.Generator) -> None:
        super().__init__()
        self.start, depths = Start(action), reversed(range(level_count(action.lattice.extents)))
        self._levels = nn.ModuleList([Level(action, depth, sizes, generator) for depth in depths])
        self.register_buffer("unit", action.gaussian_variances.mean().sqrt().float())
        self.to(action.lattice.device)

    @property
    def levels(self) -> Sequence[Level]:
        return list(self._levels)  # type: ignore[arg-type]

    def forward(self, sigmas: Sequence[Tensor]) -> Unfolded:
        """Each level has its own σ."""
        velocities = [level(sigma, self.unit) for level, sigma in zip(self.levels, sigmas, strict=True)]
        return Unfolded(self.start.widths(), self.start.shape[:2], velocities)

    def counterparts(self, other: "Levels") -> list[tuple[Level, Level]]:
        """Each of these levels with the one of another lattice's that has about the same task, if there is one.

        The fine levels see the lattice spacing, and the coarsest sees the boundary. Those between are all alike.
        """
        ours, theirs = self.levels[::-1], other.levels[::-1]
        middle = theirs[1:-1] or theirs[1:]
        pairs = [(level, middle[min(depth, len(middle) - 1)]) for depth, level in enumerate(ours[1:-1]) if middle]
        return [(ours[0], theirs[0]), *pairs, *zip(ours[1:][-1:], theirs[1:][-1:], strict=False)]


def _filter_series(closeness: Tensor, sines: Tensor, is_isotropic: bool) -> Tensor:
    """What a filter is made of, (terms, K): polynomials in `closeness` (K,), and two terms that tell directions apart.

    `sines` (K, D) are the sin²(q_μ/2) of the level's own momenta q. Where the axes differ, each has two more terms.
    """
    orders, pairs = torch.arange(_CHEBYSHEV_TERMS)[:, None], math.comb(sines.shape[1], 2)
    diagonal = (sines.sum(1).square() - sines.square().sum(1)) / (2 * math.sqrt(max(1, pairs)))
    directed = [each * closeness ** orders[:2] for each in (diagonal, *(() if is_isotropic else sines.T))]
    return torch.cat([(orders * closeness.acos()).cos() / (1 + orders / 2), *directed])
