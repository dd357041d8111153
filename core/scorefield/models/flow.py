"""The probability flow: an invertible map from noise to fields, whose density q is known exactly."""

import math
from functools import cache, lru_cache

import torch
from torch import Tensor

from scorefield.errors import NumericalError
from scorefield.kernels.coefficients import Coefficients
from scorefield.kernels.flows import carry, has_fast_flow
from scorefield.kernels.tableau import ONE_SLOPE
from scorefield.models.score import Diffusion, Leg
from scorefield.parts.grids import noise_grid
from scorefield.parts.ode import ADAMS_MOULTON, ODE_SOLVERS, Equation
from scorefield.parts.schedules import SCHEDULES
from scorefield.runtime import map_batches
from scorefield.specs.parts import Scheme

_CACHED_FACTORS = 2**23
"""Bounds the memory of the coefficients that are kept from batch to batch. At each time they take about 50 bytes for
each shell in the compiled loop, and for each site in torch."""


class Flow:
    """From the prior to the variable that the model has learned, in `steps` steps of its last leg.

    The score's own flow has one leg: dz/d ln σ = −c_in·c_out·N(z, σ), from σ_max to φ = √G z at σ_min. Stopping there
    biases nothing, since q is the density of whatever this map gives. Too few steps do bias ln q:
    `scorefield.models.step_control` chooses enough.
    """

    def __init__(self, diffusion: Diffusion, steps: int, scheme: Scheme | None = None) -> None:
        self.diffusion, self.lattice, self.steps = diffusion, diffusion.action.lattice, steps
        self._legs = self._solve(scheme or Scheme(mode="ode"))
        widths, one = self._variances().double().sqrt(), diffusion.action.gaussian_variances.new_ones(())
        self._before, self._after = (widths, one) if diffusion.flow else (one, widths)
        self._log_normalisation = widths.log().sum() + self.lattice.size / 2 * math.log(2 * math.pi)

    @torch.no_grad()
    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Turn standard normal modes (N, *shape) into fields (N, *shape) and their ln q, (N,) in float64."""
        return self.forwards(noise)

    def forwards(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        lattice, start = self.lattice, noise.clone()
        zero_modes, log_slope = self.diffusion.prior.move(lattice.zero_modes(noise))
        lattice.zero_modes(start).copy_(zero_modes)
        end = (start * self._before).to(noise.dtype)
        log_determinant = sum(leg.move(end, direction=1) for leg in self._legs)
        # In float32 the transform's determinant is 1 only to about 10⁻⁷ a site, which would show in ln Z.
        fields = lattice.transform(end.double() * self._after).to(noise.dtype)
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
        return self.backwards(fields)

    def backwards(self, fields: Tensor) -> Tensor:
        lattice = self.lattice
        start = (lattice.transform(fields.double()) / self._after).to(self.diffusion.network.variances.dtype)
        log_determinant = sum(leg.move(start, direction=-1) for leg in reversed(self._legs))
        noise = start.double() / self._before
        normal, log_slope = self.diffusion.prior.move(lattice.zero_modes(noise).clone(), backwards=True)
        lattice.zero_modes(noise).copy_(normal)
        return self._log_prior(noise) - log_slope + log_determinant

    def log_weights(self, fields: Tensor) -> Tensor:
        """ln w = −S − ln q of any fields (N, *shape)."""
        return -self.diffusion.action(fields) - self.log_density(fields)

    def _solve(self, scheme: Scheme) -> list["SolvedLeg"]:
        return [SolvedLeg(self.diffusion, leg, self.steps, scheme) for leg in self.diffusion.legs]

    def _variances(self) -> Tensor:
        return self.diffusion.start_variances.detach()

    def _log_prior(self, noise: Tensor) -> Tensor:
        return -noise.double().square().sum(self.lattice.axes) / 2 - self._log_normalisation


class SolvedLeg:
    """One leg, with the scheme and the steps that take it."""

    def __init__(self, diffusion: Diffusion, leg: Leg, steps: int, scheme: Scheme) -> None:
        self._leg, self._batch_size, like = leg, diffusion.flow_batch_size, diffusion.network.variances
        self._sigmas = noise_grid(scheme, leg.variances, *diffusion.flow_range, round(leg.pace * steps))
        is_by_shell = like.dtype == torch.float32 and has_fast_flow(
            leg.lattice.extents, leg.lattice.components, like.device, bool(diffusion.flow)
        )
        cached_times = _CACHED_FACTORS // (len(leg.lattice.shell_sizes) if is_by_shell else leg.lattice.size)
        self._velocity_at = lru_cache(max(2, cached_times))(lambda *sigmas: leg.velocity(like.new_tensor(sigmas)))
        self._solver, self._schedule = ODE_SOLVERS[scheme.solver], SCHEDULES[scheme.schedule]
        self._stages = cache(lambda *sigmas: ADAMS_MOULTON.stages(self._schedule, sigmas))
        # The default method goes in one piece, unless the coefficients of all its stages would fill the memory.
        is_plain = self._solver is ADAMS_MOULTON and self._schedule.preserves_variance
        is_small = len(self._sigmas) <= cached_times
        self._is_one_piece = is_plain and is_small and diffusion.architecture.network == "spectral"

    def move(self, modes: Tensor, direction: int) -> Tensor:
        """Carry the modes (N, *shape) of the whole lattice forwards or backwards, in place, and give ln|det|, (N,)."""
        flat, leg = modes.view(len(modes), -1), self._leg
        end, log_determinant = self._integrate(
            flat[:, leg.modes].view(-1, *leg.lattice.shape), self._sigmas[::direction]
        )
        flat[:, leg.modes] = end.flatten(1)
        return log_determinant

    def _integrate(self, modes: Tensor, sigmas: list[float]) -> tuple[Tensor, Tensor]:
        if self._is_one_piece:
            levels, tableau = self._stages(*sigmas)
            change, log_determinant = carry(self._velocity_at(*levels), tableau, modes)
            return modes + change, log_determinant
        equation = Equation(self._velocity, self._leg.variances, self._schedule)
        batches = modes[None].split(self._batch_size, 1)
        ends = map_batches(lambda batch: self._solver(equation, batch, sigmas), batches, modes.device)
        return torch.cat([end for end, _ in ends], 1)[0], torch.cat([change for _, change in ends], 1)[0]

    def _velocity(self, sigma: float, point: Tensor) -> tuple[Tensor, Tensor]:
        if not isinstance(network := self._velocity_at(sigma), Coefficients):
            return network.with_divergence(point)  # type: ignore[no-any-return]
        velocity, divergence = carry(network, ONE_SLOPE, point[0])
        return velocity[None], divergence[None]
