"""The spectral network at given noise levels, and the steps of its evaluation by torch:

    N(z) = Σ_c out_c ∗ [W₂ sin(W₁ h)]_c + linear ∗ z + Σ_j a_j tanh(b_j z_0) in the zero mode,    h_c = in_c ∗ z.

Filters (∗) are diagonal in k, and W₁ and W₂ act site by site. So N is odd and has every symmetry of the lattice.
Where a site holds a vector, so does each unit a = W₁h, and sin a stands for sin|a|·a/|a|, which turns with the field.
Shapes use T noise levels, B fields at each, C channels, U units, J units of the zero mode, and K shells of modes.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from scorefield.kernels.sines import SinesAndCosines, sines_and_cosines
from scorefield.lattice import Lattice

SMALLEST_SQUARE = 1e-12
"""Added to |a|², so that a vector of zeros has a direction to divide by."""


class Activations(NamedTuple):
    """The hidden units a = W₁h at some point z. All but `zero` are (T, U, B·size)."""

    sines: Tensor
    diagonal: Tensor
    """The derivative of each of the `sines` in its own a."""
    through: Callable[[Tensor, Tensor], Tensor]
    """For a covector c and gains g, the gradient in a of c·sines + g Σ diagonal. It may write over c."""
    zero: Tensor
    """tanh(b z_0), (T, B, J)."""


@dataclass(frozen=True)
class Coefficients:
    """All of N that depends on σ alone. Calling it evaluates N."""

    lattice: Lattice
    filter_in: Tensor  # (T, C, K)
    filter_out: Tensor  # (T, C, K)
    filter_linear: Tensor  # (T, K)
    weight_in: Tensor  # W₁, (T, U, C)
    weight_out: Tensor  # W₂ᵀ, (T, U, C)
    zero_slope: Tensor  # b, (T, J)
    zero_amplitude: Tensor  # a, (T, J)

    def __call__(self, modes: Tensor) -> Tensor:
        """N(z): (T, B, *shape) → (T, B, *shape)."""
        return self.value(modes, self.activations(modes))

    @property
    def tensors(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)[1:]]

    def activations(self, modes: Tensor, both: SinesAndCosines = sines_and_cosines) -> Activations:
        zero = torch.tanh(self.lattice.zero_mode(modes)[..., None] * self.zero_slope[:, None])
        phases = self.weight_in @ self._to_sites(modes, self._filters[0])
        if self.lattice.components > 1:
            return _vector_units(phases.unflatten(2, (-1, self.lattice.components)), zero)
        sines, cosines = both(phases)
        return Activations(sines, cosines, lambda each, gain: each.mul_(cosines).addcmul_(gain, sines, value=-1), zero)

    def with_divergence(self, modes: Tensor) -> tuple[Tensor, Tensor]:
        """N(z) and ∇·N, both with all their gradients."""
        activations = self.activations(modes, lambda phases: (phases.sin(), phases.cos()))
        return self.value(modes, activations), self._divergence(activations, *self._traces(*self.tensors[:5]))

    def value(self, modes: Tensor, activations: Activations) -> Tensor:
        filtered = self._to_modes(self.weight_out.mT @ activations.sines, self._filters[1])
        return self._add_rest(filtered, modes, activations.zero)

    def divergence(self, activations: Activations) -> Tensor:
        """Σ_k ∂N_k/∂z_k, as (T, B) in float64. That of the first term is Σ_j g_j Σ_x cos(W₁h)_{j,x}."""
        return self._divergence(activations, self.gain, self.linear_divergence)

    def pull_back(self, covector: Tensor, activations: Activations) -> Tensor:
        """The gradient in z of covector·N + ∇·N: (T, B, *shape) → (T, B, *shape)."""
        zero, slope, gain = activations.zero, self.zero_slope[:, None], self.gain[..., None].to(covector.dtype)
        units = activations.through(self.weight_out @ self._to_sites(covector, self._filters[1]), gain)
        zero = (1 - zero.square()) * slope * (self.lattice.zero_mode(covector)[..., None] - 2 * slope * zero)
        return self._add_rest(self._to_modes(self.weight_in.mT @ units, self._filters[0]), covector, zero)

    @cached_property
    def stages(self) -> list["Coefficients"]:
        """The coefficients of each noise level."""
        columns = (tensor.split(1) for tensor in self.tensors)
        return [Coefficients(self.lattice, *row) for row in zip(*columns, strict=True)]

    def scaled(self, factor: Tensor) -> "Coefficients":
        """The coefficients of factor_k · N_k, for a factor on each shell, (T, K)."""
        return replace(
            self,
            filter_out=self.filter_out * factor[:, None],
            filter_linear=self.filter_linear * factor,
            zero_amplitude=self.zero_amplitude * factor[:, :1],
        )

    @property
    def gain(self) -> Tensor:
        """g_j = Σ_{c,d} W₂[c,j] mean_k(out_c in_d) W₁[j,d], as (T, U) in float64."""
        return self._fixed_traces[0]

    @property
    def linear_divergence(self) -> Tensor:
        """The trace of the linear filter, (T,) in float64."""
        return self._fixed_traces[1]

    @property
    def divergence_at_rest(self) -> Tensor:
        """∇·N at z = 0, (T,) in float64. What a field adds to it is small enough to be summed in float32."""
        of_zero_mode = (self.zero_slope.detach().double() * self.zero_amplitude.detach()).sum(-1)
        return self.lattice.size * self.gain.sum(-1) + self.linear_divergence + of_zero_mode

    @cached_property
    def _fixed_traces(self) -> tuple[Tensor, Tensor]:
        return self._traces(*(each.detach() for each in self.tensors[:5]))

    def _traces(self, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        filter_in, filter_out, linear, weight_in, weight_out = (each.double() for each in tensors)
        overlap = (filter_out * self.lattice.shell_sizes) @ filter_in.mT / self.lattice.size
        return (weight_out @ overlap * weight_in).sum(-1), (linear * self.lattice.shell_sizes).sum(-1)

    def _divergence(self, activations: Activations, gain: Tensor, linear: Tensor) -> Tensor:
        sums: Tensor = activations.diagonal.unflatten(2, (-1, self.lattice.size)).sum(-1)
        zero: Tensor = ((1 - activations.zero.square()) * (self.zero_slope * self.zero_amplitude)[:, None]).sum(-1)
        return (gain[..., None] * sums).sum(1) + linear[:, None] + zero

    @cached_property
    def _filters(self) -> list[Tensor]:
        """The three filters on each mode. The gradient of each form is deterministic on one kind of device only."""
        shell = self.lattice.shell.flatten()
        return [each[..., shell] if each.is_cuda else each.index_select(-1, shell) for each in self.tensors[:3]]

    def _to_sites(self, modes: Tensor, filters: Tensor) -> Tensor:
        """(T, C, B·size): with channels outermost, the site-wise layer is one matrix product per noise level."""
        return self._transform(filters[:, :, None] * modes.flatten(2)[:, None]).flatten(2)

    def _to_modes(self, channels: Tensor, filters: Tensor) -> Tensor:
        """The sum of the filtered channels: (T, C, B·size) → (T, B, size)."""
        return (self._transform(channels.unflatten(2, (-1, self.lattice.size))) * filters[:, :, None]).sum(1)

    def _transform(self, flat: Tensor) -> Tensor:
        return self.lattice.transform(flat.unflatten(-1, self.lattice.shape)).view(flat.shape)

    def _add_rest(self, filtered: Tensor, modes: Tensor, zero_units: Tensor) -> Tensor:
        """Add, in place, the linear filter on `modes`, and the zero mode's units."""
        filtered.addcmul_(modes.flatten(2), self._filters[2][:, None])
        filtered[..., 0] += (zero_units * self.zero_amplitude[:, None]).sum(-1)
        return filtered.view(modes.shape)


def _vector_units(phases: Tensor, zero: Tensor) -> Activations:
    """For a (T, U, B·V, N). With r = |a|, f = sin r/r and q = (cos r − f)/r², the Jacobian of f·a is f + q·aaᵀ."""
    squares = phases.square().sum(-1, keepdim=True) + SMALLEST_SQUARE
    ratio = (length := squares.sqrt()).sin() / length
    bend = (length.cos() - ratio) / squares

    def through(covector: Tensor, gain: Tensor) -> Tensor:
        covector = covector.view(phases.shape)
        of_trace = gain[..., None] * ((phases.shape[-1] - 1) * bend - ratio)
        return (ratio * covector + (bend * (phases * covector).sum(-1, keepdim=True) + of_trace) * phases).flatten(2)

    return Activations((ratio * phases).flatten(2), (ratio + bend * phases.square()).flatten(2), through, zero)
