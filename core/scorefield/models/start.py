"""Where the polished flow starts: independent modes, with two humps in the zero mode and a Gaussian in every other."""

import math

import torch
from torch import Tensor, nn

from scorefield.actions.base import Action
from scorefield.models.prior import TwoHumps

_FURTHEST_CENTRE = 6
"""In the zero mode's unit, so that the humps stay within the reach of a `ZeroModePrior`."""
_LIGHTEST = 0.03
"""No term of the Gaussian starts below this share of p̂², as its logarithm could not learn from there."""
_OVERLAPPING, _LOW_BARRIER = 2.2, 8
"""Humps start at most so many widths from 0, unless that is over so many of the widest massless mode's. Training
cannot learn that the gap between the vacua has weight from draws that never start there."""
_ORDERED = 4
"""Humps so many widths from 0 move out with √V."""
_REFIT_REACH = 4
_REFIT_POINTS = 257


class Start(nn.Module):
    """The zero mode is `zero_unit` times `TwoHumps`. Any other has the variance 1/(M + a·p̂² + b·(ω − p̂²)).

    Here p̂² stands for the action's `kinetic`, and ω is its `dispersion`. That is exact for a free field.

    Attributes:
        shape: The humps' centre and log width, ln M, ln a and ln b.
    """

    zero_unit: Tensor
    _terms: Tensor

    def __init__(self, action: Action) -> None:
        super().__init__()
        self._lattice, momenta = action.lattice, action.kinetic.flatten()
        terms = torch.stack([torch.ones_like(momenta), momenta, action.dispersion.flatten() - momenta])
        self.shape = nn.Parameter(torch.zeros(5))
        self.register_buffer("zero_unit", torch.ones(()))
        self.register_buffer("_terms", terms[:, self._lattice.components :].float(), persistent=False)

    def widths(self) -> Tensor:
        """What each mode's start is multiplied by, (*shape)."""
        return torch.cat([self.zero_unit.expand(self._lattice.components), self._others]).view(self._lattice.shape)

    @torch.no_grad()
    def match(self, modes: Tensor) -> None:
        """Take the moments of these modes, (N, *shape)."""
        from scipy.optimize import nnls

        count = self._lattice.components
        squares = self._lattice.shell_mean(modes.square().mean(0))[self._lattice.shell].flatten()[count:]
        design = (self._terms * squares).T.double().numpy(force=True)
        mass, slope, further = nnls(design, [1.0] * len(design))[0].tolist()
        lowest, highest = map(float, self._terms[1].aminmax())
        slope = max(slope, _LIGHTEST * mass / highest, _LIGHTEST * further)
        least = _LIGHTEST * slope
        sizes = self._lattice.zero_modes(modes).double().norm(dim=1)
        humps = TwoHumps.matching(sizes, float(sizes.var()) / 100, components=count)
        centre, width = float(humps.centre), float(humps.log_width.exp())
        if centre < _LOW_BARRIER / math.sqrt(slope * lowest):
            width = max(width, centre / _OVERLAPPING)
        self.shape[2:] = self.shape.new_tensor([max(mass, least * lowest), slope, max(further, least)]).log()
        self._place_humps(centre, width)

    @torch.no_grad()
    def continue_from(self, other: "Start") -> None:
        """Take over the start of another lattice. The zero mode grows as the lowest other one does, or with √V."""
        self.shape.copy_(other.shape)
        growth = float(self._others.max() / other._others.max())
        centre, width = other.humps
        in_order = math.sqrt(self._lattice.volume / other._lattice.volume)
        self._place_humps(centre * (in_order if centre > _ORDERED * width else growth), width * growth)

    @torch.no_grad()
    def refit_humps(self, zero_modes: Tensor, log_weights: Tensor) -> None:
        """Move the humps toward the best law, from the starts (N,) of some draws, in `zero_unit`, and their ln w.

        That is the present one times exp⟨ln w | z_0⟩. Its logarithm is fitted by a parabola in √(z_0² + width²).
        """
        count, zero_modes = self._lattice.components, zero_modes.double().cpu()
        humps = TwoHumps(self.shape[0].double().cpu(), self.shape[1].double().cpu(), count)
        centre, width = float(humps.centre.abs()), float(humps.log_width.exp())
        reach = _REFIT_REACH * width
        points = torch.linspace(max(0, centre - reach), centre + reach, _REFIT_POINTS, dtype=torch.float64)
        sizes = ((each.square() + width**2).sqrt() - centre for each in (zero_modes, points))
        drawn, wanted = (each[:, None] ** torch.arange(3) for each in sizes)
        targets = log_weights.cpu() - log_weights.median().cpu() + humps.log_density(zero_modes)
        fitted = (wanted @ torch.linalg.lstsq(drawn, targets[:, None]).solution)[:, 0]
        shares = (fitted + torch.xlogy(count - 1, points)).softmax(0)
        found = TwoHumps.matching(points, (reach / _REFIT_POINTS) ** 2, shares, count)
        self._place_humps(*(float(self.zero_unit) * float(each) for each in (found.centre, found.log_width.exp())))

    @torch.no_grad()
    def limit_growth(self, other: "Start") -> None:
        """Keep the humps where those of another size of this theory can have gone, if they overlapped there.

        Neither √⟨z_0²⟩ nor centre/width grows faster than √V. A flow that is still poor between the vacua has its best
        weights ever further out, and refitting would follow them.
        """
        (centre, width), before = self.humps, other.humps
        if before[0] > _ORDERED * before[1]:
            return
        growth = math.sqrt(max(1, self._lattice.volume / other._lattice.volume))
        width = max(width, centre / (growth * max(1, before[0] / before[1])))
        scale = min(1, growth * math.hypot(*before) / math.hypot(centre, width))
        self._place_humps(scale * centre, scale * width)

    @torch.no_grad()
    def bridge_gap(self) -> None:
        """Widen the humps inwards until they overlap."""
        centre, width = self.humps
        wider = max(width, (centre + width) / (_OVERLAPPING + 1))
        self._place_humps(centre + width - wider, wider)

    @property
    def law(self) -> TwoHumps:
        """That of the zero mode, in `zero_unit`."""
        return TwoHumps(self.shape[0].detach(), self.shape[1].detach(), self._lattice.components)

    @property
    def humps(self) -> tuple[float, float]:
        """The centre and the width of the zero mode's humps, in the field's own units."""
        centre, log_width = self.shape[:2].tolist()
        return float(self.zero_unit) * abs(centre), float(self.zero_unit) * math.exp(log_width)

    def shape_in(self, zero_unit: float) -> Tensor:
        """The `shape` that gives the same start with another unit."""
        centre, width = self.humps
        return torch.cat([self.shape.new_tensor([centre / zero_unit, math.log(width / zero_unit)]), self.shape[2:]])

    @property
    def _others(self) -> Tensor:
        """The widths of all modes but the zero mode."""
        return (self.shape[2:].exp() @ self._terms).rsqrt()

    def _place_humps(self, centre: float, width: float) -> None:
        self.zero_unit.fill_(unit := max(width, centre / _FURTHEST_CENTRE))
        self.shape[:2] = self.shape.new_tensor([centre / unit, math.log(width / unit)])
