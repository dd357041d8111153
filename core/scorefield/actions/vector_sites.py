"""The law of one site of an O(N) model in a vector field y: p(φ | y) = exp(y·φ − E(|φ|) − W(|y|))."""

import math

import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from scorefield.actions.sites import SPIN, Cells, Cumulants, SiteLaw, cumulants_of, scaled_sum
from scorefield.actions.spheres import angular_rule, draw_directions, unit
from scorefield.runtime import Noise
from scorefield.theories.vectors import log_sphere_area

_SMALLEST_RADIUS = 1e-3
"""As a share of a cell. Below it the weight r^(N−1) stays as it is, so that the first cell has a finite bound."""


class VectorLaw(SiteLaw):
    """The tables are those of φ's component along y, as functions of |y|. Fields y are (..., N).

    Its cells are those of the length of φ, which is drawn as a scalar is. The direction follows.
    """

    def __init__(self, energy: Polynomial, cells: Cells, reach: float, device: torch.device, components: int) -> None:
        self._components, furthest = components, reach * cells.centres.max()
        strengths = Cumulants.nodes_within(furthest, SPIN.nodes_for(furthest), device)
        cosines, log_shares = angular_rule(strengths.abs(), components)
        cosines = torch.where(strengths[:, None] < 0, -cosines, cosines)
        self._directions = Cumulants(strengths, cumulants_of(log_shares, cosines))
        super().__init__(energy, Cells(cells.centres[cells.centres > 0], cells.width), reach, device)

    def log_norms(self, fields: Tensor) -> Tensor:
        return self.derivative(fields.norm(dim=-1, keepdim=True), 0) / self._components

    def means(self, fields: Tensor) -> Tensor:
        return self.derivative(fields.norm(dim=-1, keepdim=True), 1) * unit(fields)

    def gaussian_averages(self, variance: float) -> tuple[float, float]:
        """The curvature is ∇²W/N."""
        count, sizes = self._components, self.nodes[self.nodes > 0]
        log_density = (count - 1) * sizes.log() - sizes.square() / (2 * variance) + log_sphere_area(count)
        shares = (log_density - count / 2 * math.log(2 * math.pi * variance)).exp() * sizes[0]
        curvatures = (self.derivative(sizes, 2) + (count - 1) * self.derivative(sizes, 1) / sizes) / count
        return 0.0, float(curvatures @ shares / max(1, float(shares.sum())))

    def draw_with_controls(self, fields: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """The controls are what the draw adds to Σφ along its mean, the square of that, Σ y·φ, and |Σφ|² across."""
        sizes, axes = fields.norm(dim=-1).clamp(min=1e-30), unit(fields)
        lengths = self.draw(sizes, noise)[..., None] if self._width else 1
        drawn = lengths * draw_directions(lengths * fields, noise, "directions")
        pull, along = self.derivative(sizes, 1), self.derivative(sizes, 2)
        deviations, across = drawn - (means := pull[..., None] * axes), (pull / sizes).clamp(min=0)
        direction = unit(means.sum(1))[..., None]
        variances = across + (along - across) * (axes @ direction)[..., 0].square()
        added = scaled_sum((deviations @ direction)[..., 0], variances)
        in_all = (along + (self._components - 1) * across).sum(1)
        controls = [
            added,
            (added.square() - 1 + 1 / (1 + variances.sum(1))) / math.sqrt(2),
            scaled_sum((deviations * fields).sum(-1), along * sizes.square()),
            (deviations.sum(1).square().sum(1) - in_all) / (1 + math.sqrt(2 / self._components) * in_all),
        ]
        return drawn, torch.stack(controls, 1)

    def _tabulate(self, nodes: Tensor) -> Tensor:
        """Gauss's two points in each cell, since the midpoint rule would miss the corner of r^(N−1) at 0."""
        offset = self._width / math.sqrt(12)
        radii = torch.cat([self._centres - offset, self._centres + offset])
        exponents = self._exponent(nodes[:, None], radii) + math.log((self._width or 1) / 2)
        within = [radii**order * self._directions.derivative(nodes[:, None] * radii, order) for order in range(1, 5)]
        shares = exponents.softmax(1)
        apart = within[0] - (mean := (shares * within[0]).sum(1))[:, None]
        second, third, fourth = (
            (shares * each).sum(1)
            for each in (
                within[1] + apart**2,
                within[2] + 3 * within[1] * apart + apart**3,
                within[3] + 3 * within[1] ** 2 + 4 * within[2] * apart + 6 * within[1] * apart**2 + apart**4,
            )
        )
        return torch.stack([exponents.logsumexp(1), mean, second, third, fourth - 3 * second.square()])

    def _steepest(self) -> Tensor:
        return (self._centres + self._width / 2).maximum(self.cumulants[1].abs()[:, None])

    def _exponent(self, fields: Tensor, values: Tensor) -> Tensor:
        """ln of the density of the length r, with all its directions."""
        shells = (self._components - 1) * values.clamp(min=_SMALLEST_RADIUS * self._width).log()
        of_directions = self._directions.derivative(fields * values, 0) + log_sphere_area(self._components)
        return of_directions + shells - self._energies(values)
