"""The zero mode's prior, fitted to the weights.

Self-consistent training is slow in one direction, the size of the magnetization, so most of the variance of ln w
is a function of the starting value |z_0| alone. Tilting the prior of z_0 by that function removes it.

The law of a vector z_0 depends on its length alone, and the draws that fit it start along the first axis.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from scorefield.actions.spheres import log_mean_exp, mean_direction

_SPACING = 1 / 128
_REACH = 6.0
_HALVINGS = 10
_NODE_QUANTILES = (0, 0.003, 0.008, 0.02, 0.04, 0.08, 0.15, 0.25, 0.4, 0.55, 0.68, 0.78, 0.86, 0.92, 0.96, 0.99)
_DRAWS_PER_NODE = 5
_RESCALINGS = 8
_SMOOTHING = 0.05
_LARGEST_TILT = 12.0
_SHORTEST = 1e-100


class ZeroModePrior(nn.Module):
    """The law of z_0 = f(u) for a standard normal u, where f is odd, increasing and piecewise linear.

    A vector u keeps its direction, and f gives its length.
    The density is exact and nowhere zero, so a poor fit costs efficiency and never correctness.
    """

    knots: Tensor
    """f at the `nodes`. Beyond them, its last piece goes on."""
    nodes: Tensor

    def __init__(self, device: torch.device, components: int = 1) -> None:
        super().__init__()
        self.components = components
        self.register_buffer("nodes", _nodes().to(device), persistent=False)
        self.register_buffer("knots", self.nodes.clone())

    def forward(self, normal: Tensor) -> tuple[Tensor, Tensor]:
        """z_0 = f(u) and ln|det ∂z_0/∂u|, in float64, for u along one axis."""
        return self._along_an_axis(normal.double(), self.nodes, self.knots)

    def inverse(self, zero_modes: Tensor) -> tuple[Tensor, Tensor]:
        """u = f⁻¹(z_0) and the same ln|det ∂z_0/∂u|."""
        normal, log_slope = self._along_an_axis(zero_modes.double(), self.knots, self.nodes)
        return normal, -log_slope

    def move(self, vectors: Tensor, backwards: bool = False) -> tuple[Tensor, Tensor]:
        """As `forward` or `inverse`, for all components (N, components)."""
        lengths = vectors.double().norm(dim=1).clamp(min=_SHORTEST)
        moved, log_slope = self.inverse(lengths) if backwards else self(lengths)
        return moved[:, None] * (vectors / lengths[:, None]), log_slope

    def _along_an_axis(self, points: Tensor, inputs: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        moved, log_slope = _odd_interpolation(points, inputs, outputs)
        return moved, log_slope + torch.xlogy(self.components - 1, (moved / points).nan_to_num(1))

    def adjust(self, normal: Tensor, log_weights: Tensor) -> None:
        """As `refit`, for a prior that is good already. It keeps its form, and is only tilted by E[w | u]."""
        nodes, tilt = _fit_log_mean(normal.double().abs().cpu(), log_weights.cpu())
        tilted = _knots_for(_hats(centres := _cell_centres(), nodes) @ tilt - centres.square() / 2, self.components)
        self.knots.copy_(self(tilted.to(self.knots.device))[0])

    def quadrature(self, kinks: Tensor) -> tuple[Tensor, Tensor]:
        """Points |z_0| and their shares, exact to rounding for a function that is a polynomial between those kinks."""
        beyond = _REACH + _grid(_REACH, 1 / 8).to(self.nodes.device)
        edges = torch.cat([self.nodes, beyond, self.inverse(kinks)[0]]).unique()
        places, shares = (edges.new_tensor(each) for each in np.polynomial.legendre.leggauss(4))
        normal = edges[:-1, None] + edges.diff()[:, None] * (1 + places) / 2
        shares = edges.diff()[:, None] * shares * (-normal.square() / 2).exp() * normal ** (self.components - 1)
        return self(normal.flatten())[0], shares.flatten() / shares.sum()

    def become(self, humps: "TwoHumps") -> None:
        centres = _cell_centres().to(self.knots.device)
        self.knots.copy_(_knots_for(humps.log_density(centres).detach().cpu(), self.components))

    def refit(self, normal: Tensor, log_weights: Tensor, share: float = 1.0) -> None:
        """Move `share` of the way to the best prior, given draws that began at u = `normal`; both are (N,).

        The best prior is N(z_0) · E[w | z_0] for the weights w of a standard normal one. The draws' u need not be
        normal themselves, and spreading them wider pins down the tails.
        """
        normal = normal.double().abs()
        zero_modes, log_slope = self(normal)
        untilted = log_weights - log_slope + (zero_modes.square() - normal.square()) / 2
        nodes, tilt = _fit_log_mean(zero_modes.cpu(), untilted.cpu())
        centres = _cell_centres()
        best = _knots_for(_hats(centres, nodes) @ tilt - centres.square() / 2, self.components)
        self.knots.lerp_(best.to(self.knots.device), share)


class TwoHumps(NamedTuple):
    """z_0 = ±centre + width·u: a smooth prior, which gradients can fit. For vectors, ± is any direction."""

    centre: Tensor
    log_width: Tensor
    components: int = 1

    @classmethod
    def matching(
        cls, sizes: Tensor, noise_variance: float, shares: Tensor | None = None, components: int = 1
    ) -> "TwoHumps":
        """With the second and fourth moments of these |z_0| (N,), perhaps weighted, and that much noise on top."""
        shares = torch.full_like(sizes, 1 / len(sizes)) if shares is None else shares
        second, fourth = shares @ sizes.square(), shares @ sizes.pow(4)
        of_centre = ((components + 2) * second.square() - components * fourth) / 2
        centre = of_centre.clamp(min=(second / 10).square()) ** 0.25
        return cls(
            centre, ((second - centre.square()).clamp(min=0) / components + noise_variance).log() / 2, components
        )

    def draw(self, normal: Tensor) -> Tensor:
        """From u (N, components), around the hump on the first axis."""
        return nn.functional.pad(self.centre[None], (0, self.components - 1)) + self.log_width.exp() * normal

    def log_density(self, sizes: Tensor) -> Tensor:
        """The logarithm of the density of a z_0 that has that size, up to a constant, in float64."""
        sizes, centre, variance = sizes.double().abs(), self.centre.double().abs(), (2 * self.log_width.double()).exp()
        overlap = log_mean_exp(centre * sizes / variance, self.components)
        return overlap - (sizes.square() + centre.square()) / (2 * variance) - self.components * self.log_width

    def score(self, zero_modes: Tensor) -> Tensor:
        """For z_0 (N, components)."""
        variance = (2 * self.log_width).exp()
        return (self.centre * mean_direction(self.centre * zero_modes / variance) - zero_modes) / variance


def _nodes() -> Tensor:
    """Evenly spaced u, and more toward 0, where f leaps across the gap between two vacua."""
    return torch.cat([_grid(_REACH, _SPACING), 1.5 * _SPACING / 2 ** (_grid(_HALVINGS, 0.5))]).sort().values


def _cell_centres() -> Tensor:
    return _grid(2 * _REACH, _SPACING / 2)[1:] - _SPACING / 4


def _knots_for(log_density: Tensor, components: int) -> Tensor:
    """The knots for a density at the cells' centres.

    Points are matched by −ln P(|z| is larger), which keeps its precision far out. Its N-th root is linear near 0.
    """
    edges, halves = _cell_centres() - _SPACING / 4, _nodes().square() / 2
    log_shares = log_density + ((edges + _SPACING / 2) ** components - edges**components).log()
    log_head = nn.functional.pad(log_shares.logcumsumexp(0)[:-1], (1, 0), value=-torch.inf)
    own = (log_head - log_shares.flip(0).logcumsumexp(0).flip(0)).logaddexp(edges.new_zeros(()))
    order = halves.new_tensor(components / 2)
    normal = (torch.special.gammainc(order, halves) / torch.special.gammaincc(order, halves)).log1p()
    return _odd_interpolation(normal ** (1 / components), own ** (1 / components), edges)[0]


def _fit_log_mean(points: Tensor, log_weights: Tensor) -> tuple[Tensor, Tensor]:
    """ln E[w | point], up to a constant, as a piecewise linear function: its nodes and its values there.

    Least squares on ln w gives the start. A few draws of tiny weight drag that down, just where the prior must not
    be thin, so the values are then scaled until w/fit averages to 1 around each node.
    """
    ranks = (torch.tensor(_NODE_QUANTILES) * len(points) / _DRAWS_PER_NODE).long().unique() * _DRAWS_PER_NODE
    nodes = points.sort().values[ranks]
    design, roughness = _hats(points, nodes), torch.eye(len(nodes), dtype=torch.float64).diff(dim=0)
    centred = (log_weights - log_weights.median()).clamp(-_LARGEST_TILT, _LARGEST_TILT)
    values = torch.linalg.solve(design.T @ design + _SMOOTHING * roughness.T @ roughness, design.T @ centred)
    for _ in range(_RESCALINGS):
        values += (design.T @ (centred - design @ values).exp() / design.sum(0)).log()
    return nodes, values


def _hats(points: Tensor, nodes: Tensor) -> Tensor:
    """The matrix (points, nodes) of linear interpolation, constant beyond the outer nodes."""
    points = points.clamp(nodes[0], nodes[-1])
    return torch.stack([_odd_interpolation(points, nodes, row)[0] for row in torch.eye(len(nodes))], dim=1)


def _grid(end: float, spacing: float) -> Tensor:
    return torch.arange(round(end / spacing) + 1, dtype=torch.float64) * spacing


def _odd_interpolation(points: Tensor, inputs: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The odd, piecewise linear function through (inputs ≥ 0, outputs) at `points`, and the log of its slope."""
    size = points.abs()
    piece = (torch.searchsorted(inputs, size, right=True) - 1).clamp(0, len(inputs) - 2)
    slope = (outputs.diff() / inputs.diff())[piece]
    return (outputs[piece] + slope * (size - inputs[piece])) * points.sign(), slope.log()
