"""The φ⁴ action and its derivatives, on sites and on modes."""

import math
from functools import cached_property, reduce

import torch
from scipy.optimize import brentq
from torch import Tensor

from scorefield.physics.lattice import Lattice
from scorefield.physics.vacuum import bare_mass, check_resolvable
from scorefield.specs.theory import Theory


class Action:
    """S = ½ Σ_k K_k φ_k² + λ Σ_x φ_x⁴, with K_k = 2(1 − 2λ) − 4κD + 2κ p̂²_k.

    Methods take a batch of fields (..., *shape) and compute in its dtype, unless they say otherwise.

    Attributes:
        quadratic: K_k, (*shape) in float64.
    """

    def __init__(self, theory: Theory, device: torch.device) -> None:
        check_resolvable(theory)
        self.theory = theory
        self.lattice = Lattice(theory.shape, device)
        self._bare_mass = bare_mass(theory)
        self._kinetic = 2 * theory.kappa * self.lattice.momentum_squared
        self.quadratic = self._bare_mass + self._kinetic
        self._quadratic_as = {torch.float32: self.quadratic.float(), torch.float64: self.quadratic}

    def __call__(self, fields: Tensor) -> Tensor:
        """S of each field, (...), always in float64."""
        fields = fields.double()
        squared, lambda_ = fields.square(), self.theory.lambda_
        hopping = fields * reduce(torch.add, (fields.roll(1, axis) for axis in self.lattice.axes))
        density = squared * (lambda_ * squared + (1 - 2 * lambda_)) - 2 * self.theory.kappa * hopping
        return density.sum(self.lattice.axes)

    def of_modes(self, modes: Tensor) -> Tensor:
        """S from the modes φ_k, (...), always in float64."""
        modes, sites = modes.double(), self.lattice.axes[0]
        quartic = self.lattice.to_columns(modes).square_().square_().sum(0).view(modes.shape[:sites])
        return modes.square().flatten(sites) @ self.quadratic.flatten() / 2 + self.theory.lambda_ * quartic

    def gradient(self, fields: Tensor) -> Tensor:
        """∂S/∂φ_x = −2κ Σ_μ (φ_{x+μ} + φ_{x−μ}) + 2(1 − 2λ) φ_x + 4λ φ_x³."""
        lambda_ = self.theory.lambda_
        return fields * (4 * lambda_ * fields.square() + 2 * (1 - 2 * lambda_)) - self._pull(fields)

    def flip_cost(self, fields: Tensor) -> Tensor:
        """For each site, the change in S if it alone changed sign: 4κ φ_x Σ_μ (φ_{x+μ} + φ_{x−μ})."""
        return 2 * fields * self._pull(fields)

    def mode_gradient(self, modes: Tensor) -> Tensor:
        """∂S/∂φ_k = K_k φ_k + 4λ (φ³)_k, from the modes φ_k."""
        cubed = self.lattice.from_columns(self.lattice.to_columns(modes).pow_(3)).view(modes.shape)
        return cubed.mul_(4 * self.theory.lambda_).addcmul_(self._quadratic_as[modes.dtype], modes)

    @cached_property
    def gaussian_variances(self) -> Tensor:
        """Mode variances G_k of the Gaussian that is closest to the theory, (*shape) in float64.

        1/G_k = M + 2κ p̂²_k, where M > 0 solves the gap equation M = K_0 + 12λ · mean_k G_k.
        """

        def gap(log_mass: float) -> float:
            mass = math.exp(log_mass)
            return mass - self._bare_mass - 12 * self.theory.lambda_ * float((1 / (mass + self._kinetic)).mean())

        return 1 / (math.exp(brentq(gap, -100, 100, xtol=1e-14)) + self._kinetic)

    def _pull(self, fields: Tensor) -> Tensor:
        neighbours = reduce(torch.add, (fields.roll(step, axis) for axis in self.lattice.axes for step in (1, -1)))
        return 2 * self.theory.kappa * neighbours
