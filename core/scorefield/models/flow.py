"""The probability flow: an invertible map from noise to fields, whose density q is known exactly."""

import math
from functools import cache, lru_cache

import torch
from torch import Tensor

from scorefield.actions.symmetrised import Symmetrised
from scorefield.errors import NumericalError
from scorefield.kernels.coefficients import Coefficients
from scorefield.kernels.flows import carry
from scorefield.kernels.tableau import ONE_SLOPE
from scorefield.models.score import Diffusion
from scorefield.parts.grids import noise_grid
from scorefield.parts.ode import ADAMS_MOULTON, ODE_SOLVERS, Equation
from scorefield.parts.schedules import SCHEDULES
from scorefield.runtime import map_batches
from scorefield.specs.parts import Scheme

_CACHED_SITES = 2**23
"""Bounds the memory of the coefficients that are kept from batch to batch, about 50 bytes a site and time."""


class Flow:
    """dz/d ln σ = −c_in·c_out·N(z, σ), from the prior at σ_max to φ = √G z at σ_min, in `steps` steps.

    Stopping at σ_max and σ_min biases nothing, since q is the density of whatever this map gives. Too few
    steps do bias ln q: `scorefield.models.step_control` chooses enough.
    """

    def __init__(self, diffusion: Diffusion, steps: int, scheme: Scheme | None = None) -> None:
        self.diffusion, scheme = diffusion, scheme or Scheme(mode="ode")
        self.lattice = lattice = diffusion.action.lattice
        variances = diffusion.variances.double()
        self._sigmas = noise_grid(scheme, diffusion.action.gaussian_variances, *diffusion.flow_range, steps)
        self._scale = variances.sqrt()
        self._log_normalisation = self._scale.log().sum() + lattice.volume / 2 * math.log(2 * math.pi)
        self._velocity_at = lru_cache(max(2, _CACHED_SITES // lattice.volume))(
            lambda *sigmas: diffusion.velocity(diffusion.variances.new_tensor(sigmas))
        )
        self._solver, self._schedule = ODE_SOLVERS[scheme.solver], SCHEDULES[scheme.schedule]
        self._stages = cache(lambda *sigmas: ADAMS_MOULTON.stages(self._schedule, sigmas))

    @torch.no_grad()
    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Turn standard normal modes (N, *shape) into fields (N, *shape) and their ln q, (N,) in float64."""
        lattice, start = self.lattice, noise.clone()
        zero_modes, log_slope = self.diffusion.prior(lattice.zero_mode(noise))
        lattice.zero_mode(start).copy_(zero_modes)
        end, log_determinant = self._integrate(start, self._sigmas)
        # In float32 the transform's determinant is 1 only to about 10⁻⁷ a site, which would show in ln Z.
        fields = lattice.transform(end * self._scale).to(noise.dtype)
        return fields, self._log_prior(noise) - log_slope - log_determinant

    def weigh(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """As `draw`, but with ln w = −S − ln q in place of ln q."""
        fields, log_density = self.draw(noise)
        log_weights = -self.diffusion.action(fields) - log_density
        if not log_weights.isfinite().all():
            raise NumericalError("the model's flow has diverged: it gives weights that are not finite")
        return fields, log_weights

    @torch.no_grad()
    def log_density(self, fields: Tensor) -> Tensor:
        """ln q of any fields (N, *shape), by the same flow run backwards: (N,) in float64."""
        lattice = self.lattice
        end = (lattice.transform(fields.double()) / self._scale).to(self.diffusion.network.variances.dtype)
        noise, log_determinant = self._integrate(end, self._sigmas[::-1])
        normal, log_slope = self.diffusion.prior.inverse(lattice.zero_mode(noise))
        lattice.zero_mode(noise).copy_(normal)
        return self._log_prior(noise) - log_slope + log_determinant

    def log_density_in_theory(self, fields: Tensor) -> Tensor:
        """ln q of the theory's fields φ. Without symmetry the flow draws ±(φ − c), and the choice of side enters."""
        if not isinstance(action := self.diffusion.action, Symmetrised):
            return self.log_density(fields)
        centred = fields.double() - action.theory.mirror
        return self.log_density(centred) + action(centred) - action.original(fields)

    def _log_prior(self, noise: Tensor) -> Tensor:
        return -noise.double().square().sum(self.lattice.axes) / 2 - self._log_normalisation

    def _integrate(self, modes: Tensor, sigmas: list[float]) -> tuple[Tensor, Tensor]:
        """The default method goes in one piece, unless the coefficients of all its stages would fill the memory."""
        is_plain = self._solver is ADAMS_MOULTON and self._schedule.preserves_variance
        is_small = len(sigmas) * self.lattice.volume <= _CACHED_SITES
        if is_plain and is_small and self.diffusion.architecture.network == "spectral":
            levels, tableau = self._stages(*sigmas)
            change, log_determinant = carry(self._velocity_at(*levels), tableau, modes)
            return modes + change, log_determinant
        equation = Equation(self._velocity, self.diffusion.variances.double(), self._schedule)
        batches = modes[None].split(self.diffusion.flow_batch_size, 1)
        ends = map_batches(lambda batch: self._solver(equation, batch, sigmas), batches, modes.device)
        return torch.cat([end for end, _ in ends], 1)[0], torch.cat([change for _, change in ends], 1)[0]

    def _velocity(self, sigma: float, point: Tensor) -> tuple[Tensor, Tensor]:
        if not isinstance(network := self._velocity_at(sigma), Coefficients):
            return network.with_divergence(point)  # type: ignore[no-any-return]
        velocity, divergence = carry(network, ONE_SLOPE, point[0])
        return velocity[None], divergence[None]
