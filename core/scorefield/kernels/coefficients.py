"""The spectral network at given noise levels, and the steps of its evaluation by torch:

    N(z) = Σ_c out_c ∗ [W₂ sin(W₁ h)]_c + linear ∗ z + Σ_j a_j tanh(b_j z_0) in the zero mode,    h_c = in_c ∗ z.

Filters (∗) are diagonal in k, and W₁ and W₂ act site by site. So N is odd and has every symmetry of the lattice.
Shapes use T noise levels, B fields at each, C channels, U units, J units of the zero mode, and K shells of modes.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from scorefield.kernels.sines import sines_and_cosines
from scorefield.lattice import Lattice


class Activations(NamedTuple):
    """The hidden units at some point z."""

    sines: Tensor  # of W₁h, (T, U, B·V)
    cosines: Tensor
    zero: Tensor  # tanh(b z_0), (T, B, J)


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

    def activations(self, modes: Tensor) -> Activations:
        zero = torch.tanh(self.lattice.zero_mode(modes)[..., None] * self.zero_slope[:, None])
        return Activations(*sines_and_cosines(self.weight_in @ self._to_sites(modes, self._filters[0])), zero)

    def value(self, modes: Tensor, activations: Activations) -> Tensor:
        filtered = self._to_modes(self.weight_out.mT @ activations.sines, self._filters[1])
        return self._add_rest(filtered, modes, activations.zero)

    def divergence(self, activations: Activations) -> Tensor:
        """Σ_k ∂N_k/∂z_k, as (T, B) in float64. That of the first term is Σ_j g_j Σ_x cos(W₁h)_{j,x}."""
        sums: Tensor = activations.cosines.unflatten(2, (-1, self.lattice.volume)).sum(-1)
        zero: Tensor = ((1 - activations.zero.square()) * (self.zero_slope * self.zero_amplitude)[:, None]).sum(-1)
        return (self.gain[..., None] * sums).sum(1) + self.linear_divergence[:, None] + zero

    def pull_back(self, covector: Tensor, activations: Activations) -> Tensor:
        """The gradient in z of covector·N + ∇·N: (T, B, *shape) → (T, B, *shape)."""
        (sines, cosines, zero), slope = activations, self.zero_slope[:, None]
        units = (self.weight_out @ self._to_sites(covector, self._filters[1])).mul_(cosines)
        units.addcmul_(self.gain[..., None].to(sines.dtype), sines, value=-1)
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

    @cached_property
    def gain(self) -> Tensor:
        """g_j = Σ_{c,d} W₂[c,j] mean_k(out_c in_d) W₁[j,d], as (T, U) in float64."""
        filter_in, filter_out, _, weight_in, weight_out = (each.detach().double() for each in self.tensors[:5])
        overlap = (filter_out * self.lattice.shell_sizes) @ filter_in.mT / self.lattice.volume
        return (weight_out @ overlap * weight_in).sum(-1)

    @cached_property
    def linear_divergence(self) -> Tensor:
        """The trace of the linear filter, (T,) in float64."""
        return (self.filter_linear.detach().double() * self.lattice.shell_sizes).sum(-1)

    @property
    def divergence_at_rest(self) -> Tensor:
        """∇·N at z = 0, (T,) in float64. What a field adds to it is small enough to be summed in float32."""
        of_zero_mode = (self.zero_slope.detach().double() * self.zero_amplitude.detach()).sum(-1)
        return self.lattice.volume * self.gain.sum(-1) + self.linear_divergence + of_zero_mode

    @cached_property
    def _filters(self) -> list[Tensor]:
        """The three filters on each mode. The gradient of each form is deterministic on one kind of device only."""
        shell = self.lattice.shell.flatten()
        return [each[..., shell] if each.is_cuda else each.index_select(-1, shell) for each in self.tensors[:3]]

    def _to_sites(self, modes: Tensor, filters: Tensor) -> Tensor:
        """(T, C, B·V): with channels outermost, the site-wise layer is one matrix product per noise level."""
        return self._transform(filters[:, :, None] * modes.flatten(2)[:, None]).flatten(2)

    def _to_modes(self, channels: Tensor, filters: Tensor) -> Tensor:
        """The sum of the filtered channels: (T, C, B·V) → (T, B, V)."""
        return (self._transform(channels.unflatten(2, (-1, self.lattice.volume))) * filters[:, :, None]).sum(1)

    def _transform(self, flat: Tensor) -> Tensor:
        return self.lattice.transform(flat.unflatten(-1, self.lattice.shape)).view(flat.shape)

    def _add_rest(self, filtered: Tensor, modes: Tensor, zero_units: Tensor) -> Tensor:
        """Add, in place, the linear filter on `modes`, and the zero mode's units."""
        filtered.addcmul_(modes.flatten(2), self._filters[2][:, None])
        filtered[..., 0] += (zero_units * self.zero_amplitude[:, None]).sum(-1)
        return filtered.view(modes.shape)
