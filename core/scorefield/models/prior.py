"""The zero mode's prior, fitted to the weights.

Self-consistent training is slow in one direction, the size of the magnetization, so most of the variance of ln w
is a function of the starting value |z_0| alone. Tilting the prior of z_0 by that function removes it.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_SPACING = 1 / 128
_REACH = 6.0
_HALVINGS = 10
_NODE_QUANTILES = (0, 0.003, 0.008, 0.02, 0.04, 0.08, 0.15, 0.25, 0.4, 0.55, 0.68, 0.78, 0.86, 0.92, 0.96, 0.99)
_DRAWS_PER_NODE = 5
_RESCALINGS = 8
_SMOOTHING = 0.05
_LARGEST_TILT = 12.0


class ZeroModePrior(nn.Module):
    """The law of z_0 = f(u) for a standard normal u, where f is odd, increasing and piecewise linear.

    Its density N(u)/f′(u) is exact and nowhere zero, so a poor fit costs efficiency and never correctness.
    """

    knots: Tensor
    """f at the `nodes`. Beyond them, its last piece goes on."""
    nodes: Tensor

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.register_buffer("nodes", _nodes().to(device), persistent=False)
        self.register_buffer("knots", self.nodes.clone())

    def forward(self, normal: Tensor) -> tuple[Tensor, Tensor]:
        """z_0 = f(u) and ln f′(u), in float64."""
        return _odd_interpolation(normal.double(), self.nodes, self.knots)

    def inverse(self, zero_modes: Tensor) -> tuple[Tensor, Tensor]:
        """u = f⁻¹(z_0) and ln f′(u), in float64."""
        normal, log_slope = _odd_interpolation(zero_modes.double(), self.knots, self.nodes)
        return normal, -log_slope

    def adjust(self, normal: Tensor, log_weights: Tensor) -> None:
        """As `refit`, for a prior that is good already. It keeps its form, and is only tilted by E[w | u]."""
        nodes, tilt = _fit_log_mean(normal.double().abs().cpu(), log_weights.cpu())
        tilted = _knots_for(_hats(centres := _cell_centres(), nodes) @ tilt - centres.square() / 2)
        self.knots.copy_(self(tilted.to(self.knots.device))[0])

    def quadrature(self, kinks: Tensor) -> tuple[Tensor, Tensor]:
        """Points |z_0| and their shares, exact to rounding for a function that is a polynomial between those kinks."""
        beyond = _REACH + _grid(_REACH, 1 / 8).to(self.nodes.device)
        edges = torch.cat([self.nodes, beyond, self.inverse(kinks)[0]]).unique()
        places, shares = (edges.new_tensor(each) for each in np.polynomial.legendre.leggauss(4))
        normal = edges[:-1, None] + edges.diff()[:, None] * (1 + places) / 2
        shares = edges.diff()[:, None] * shares * (-normal.square() / 2).exp()
        return self(normal.flatten())[0], shares.flatten() / shares.sum()

    def become(self, humps: "TwoHumps") -> None:
        centres = _cell_centres().to(self.knots.device)
        self.knots.copy_(_knots_for(humps.log_density(centres).detach().cpu()))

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
        self.knots.lerp_(_knots_for(_hats(centres, nodes) @ tilt - centres.square() / 2).to(self.knots.device), share)


class TwoHumps(NamedTuple):
    """z_0 = ±(centre + width·u): a smooth prior, which gradients can fit."""

    centre: Tensor
    log_width: Tensor

    @classmethod
    def matching(cls, zero_modes: Tensor, noise_variance: float, shares: Tensor | None = None) -> "TwoHumps":
        """With the second and fourth moments of these zero modes (N,), perhaps weighted, and that much noise on top."""
        shares = torch.full_like(zero_modes, 1 / len(zero_modes)) if shares is None else shares
        second, fourth = shares @ zero_modes.square(), shares @ zero_modes.pow(4)
        centre = ((3 * second.square() - fourth) / 2).clamp(min=(second / 10).square()) ** 0.25
        return cls(centre, ((second - centre.square()).clamp(min=0) + noise_variance).log() / 2)

    def draw(self, normal: Tensor) -> Tensor:
        return self.centre + self.log_width.exp() * normal

    def log_density(self, zero_modes: Tensor) -> Tensor:
        """The logarithm of the density, up to a constant."""
        near, far = ((zero_modes - sign * self.centre).square() / (2 * self.log_width).exp() for sign in (1, -1))
        return torch.logaddexp(-near / 2, -far / 2) - self.log_width

    def score(self, zero_modes: Tensor) -> Tensor:
        variance = (2 * self.log_width).exp()
        return (self.centre * (self.centre * zero_modes / variance).tanh() - zero_modes) / variance


def _nodes() -> Tensor:
    """Evenly spaced u, and more toward 0, where f leaps across the gap between two vacua."""
    return torch.cat([_grid(_REACH, _SPACING), 1.5 * _SPACING / 2 ** (_grid(_HALVINGS, 0.5))]).sort().values


def _cell_centres() -> Tensor:
    return _grid(2 * _REACH, _SPACING / 2)[1:] - _SPACING / 4


def _knots_for(log_density: Tensor) -> Tensor:
    """The knots for a density at the cells' centres, by tail probabilities, which keep their precision far out."""
    log_tail = log_density.flip(0).logcumsumexp(0).flip(0)
    normal_log_tail = torch.special.log_ndtr(-_nodes())
    edges = _cell_centres() - _SPACING / 4
    return _odd_interpolation(normal_log_tail[0] - normal_log_tail, log_tail[0] - log_tail, edges)[0]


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
