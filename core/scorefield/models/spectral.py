"""The spectral score network, which learns only what the best Gaussian misses and has a closed-form divergence.

With x = φ + σε and the whitened modes z = x/√(G + σ²), `scorefield.parts.preconditioning` makes a score of

    N = Σ_c out_c ∗ [W₂ sin(W₁ h)]_c + linear ∗ z + Σ_j a_j tanh(b_j z_0) in the zero mode,    h_c = in_c ∗ z.

Filters (∗) are diagonal in k, and W₁ and W₂ act site by site. So N is odd and has every symmetry of the lattice.
Shapes below use T noise levels, B fields at each, C channels, U units and K shells of modes.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from scorefield.kernels.site_layer import SiteLayer, evaluate_layer
from scorefield.lattice import Lattice
from scorefield.parts.learning import perceptron
from scorefield.specs.records import Architecture

_ZERO_MODE_UNITS = 16


class Activations(NamedTuple):
    """The hidden units at some point z."""

    sines: Tensor  # of W₁h, (T, U, B·V)
    cosines: Tensor
    zero: Tensor  # tanh(b z_0), (T, B, J)


@dataclass(frozen=True)
class Coefficients:
    """All of N that depends on σ alone, at T noise levels. Calling it evaluates N."""

    lattice: Lattice
    filter_in: Tensor  # (T, C, V)
    filter_out: Tensor  # (T, C, V)
    filter_linear: Tensor  # (T, V)
    weight_in: Tensor  # W₁, (T, U, C)
    weight_out: Tensor  # W₂, (T, C, U)
    zero_slope: Tensor  # b, (T, J)
    zero_amplitude: Tensor  # a, (T, J)

    def __call__(self, modes: Tensor) -> Tensor:
        """N(z): (T, B, *shape) → (T, B, *shape)."""
        return self.value(modes, self.activations(modes))

    def with_divergence(self, modes: Tensor) -> tuple[Tensor, Tensor]:
        """N(z), and its divergence as (T, B) in float64."""
        (filtered, divergence), zero = evaluate_layer(self.layer, modes), self._zero_units(modes)
        return self._add_rest(filtered, modes, self._zero_value(zero)), divergence + self._rest_of_divergence(zero)

    def activations(self, modes: Tensor) -> Activations:
        return Activations(*self.layer.units(modes), self._zero_units(modes))

    def value(self, modes: Tensor, activations: Activations) -> Tensor:
        return self._add_rest(self.layer.value(activations.sines), modes, self._zero_value(activations.zero))

    def divergence(self, activations: Activations) -> Tensor:
        """Σ_k ∂N_k/∂z_k, as (T, B) in float64."""
        return self.layer.divergence(activations.cosines) + self._rest_of_divergence(activations.zero)

    def pull_back(self, covector: Tensor, activations: Activations) -> Tensor:
        """The gradient in z of covector·N + ∇·N: (T, B, *shape) → (T, B, *shape)."""
        (sines, cosines, zero), slope = activations, self.zero_slope[:, None]
        zero = (1 - zero.square()) * slope * (self.lattice.zero_mode(covector)[..., None] - 2 * slope * zero)
        return self._add_rest(self.layer.pull_back(covector, sines, cosines), covector, self._zero_value(zero))

    def unbind(self) -> list["Coefficients"]:
        """Split into coefficients for each noise level."""
        columns = (getattr(self, field.name).split(1) for field in fields(self)[1:])
        return [Coefficients(self.lattice, *row) for row in zip(*columns, strict=True)]

    def scaled(self, factor: Tensor) -> "Coefficients":
        """The coefficients of factor_k · N_k, for a factor (T, V) that is constant on each shell."""
        return replace(
            self,
            filter_out=self.filter_out * factor[:, None],
            filter_linear=self.filter_linear * factor,
            zero_amplitude=self.zero_amplitude * factor[:, :1],
        )

    @cached_property
    def layer(self) -> SiteLayer:
        """The first term of N."""
        with torch.no_grad():  # as no divergence is ever differentiated by autograd
            overlap = self.filter_out @ self.filter_in.mT / self.lattice.volume
            gain = (self.weight_out.mT @ overlap * self.weight_in).sum(-1, keepdim=True)
        return SiteLayer(self.lattice, self.filter_in, self.filter_out, self.weight_in, self.weight_out, gain)

    def _zero_units(self, modes: Tensor) -> Tensor:
        return torch.tanh(self.lattice.zero_mode(modes)[..., None] * self.zero_slope[:, None])

    def _zero_value(self, units: Tensor) -> Tensor:
        return (units * self.zero_amplitude[:, None]).sum(-1)

    def _rest_of_divergence(self, zero_units: Tensor) -> Tensor:
        """The divergence of the linear filter and of the zero mode's units."""
        zero = ((1 - zero_units.square()) * (self.zero_slope * self.zero_amplitude)[:, None]).sum(-1)
        return self.filter_linear.sum(-1, keepdim=True, dtype=torch.float64) + zero

    def _add_rest(self, filtered: Tensor, modes: Tensor, zero: Tensor) -> Tensor:
        """Add, in place, the linear filter on `modes`, and `zero` in the zero mode."""
        filtered.addcmul_(modes.flatten(2), self.filter_linear[:, None])
        filtered[..., 0] += zero
        return filtered.view(modes.shape)


class SpectralNetwork(nn.Module):
    """Maps noise levels to `Coefficients`. No weight is tied to the size of the lattice.

    Each coefficient is a fixed scaling times a learned correction of order one, and N starts close to zero.
    """

    variances: Tensor
    """G of each shell, (K,)."""

    def __init__(
        self, lattice: Lattice, variances: Tensor, architecture: Architecture, generator: torch.Generator
    ) -> None:
        """Draw initial weights from `generator`, which is on the CPU, and move them to the lattice's device."""
        super().__init__()
        self.lattice = lattice
        self.channels, self.units = channels, units = architecture.channels, architecture.units
        self.filters = perceptron(5, 48, 2 * channels + 1, 0.1, generator)
        self.site_weights = perceptron(2, 64, 2 * channels * units + 2 * _ZERO_MODE_UNITS, 0.01, generator)
        self.weight_in = nn.Parameter(torch.randn(units, channels, generator=generator) * 0.5 / math.sqrt(channels))
        self.zero_slope = nn.Parameter(torch.randn(_ZERO_MODE_UNITS, generator=generator) * 2)
        self.register_buffer("variances", variances.float())
        self.to(lattice.device)

    def forward(self, log_sigma: Tensor) -> Coefficients:
        """The coefficients at ln σ, (T,)."""
        channels, units = self.channels, self.units
        noise = (2 * log_sigma).exp()[:, None, None]  # σ², (T, 1, 1)
        signal = self.variances / (self.variances + noise)  # share of x_k's variance that is the field's, (T, 1, K)
        shares = self.lattice.shell_sizes / self.lattice.volume
        denoised = self.variances * signal  # variance of the Gaussian's estimate of φ_k

        # Channel 0 is that estimate; later channels are ever smoother copies. Each has unit variance at a site.
        ramp = torch.linspace(0, 1, channels, device=log_sigma.device, dtype=log_sigma.dtype)[:, None]
        cutoff = 10 ** (2.5 * ramp - 1) * (1 + noise)
        basis = denoised.sqrt() * (self.variances / (self.variances + cutoff)) ** ramp
        basis = basis * (basis.square() * shares).sum(-1, keepdim=True).rsqrt()

        learned_in, learned_out, learned_linear = self.filters(self._features(log_sigma)).mT.split(channels, dim=1)
        site_features = torch.stack([log_sigma / 2, torch.tanh(log_sigma - self.variances[0].log() / 2)], dim=-1)
        weight_in, weight_out, slope, amplitude = self.site_weights(site_features).split(
            [channels * units, channels * units, _ZERO_MODE_UNITS, _ZERO_MODE_UNITS], dim=1
        )
        strength = 0.3 * (denoised * shares).sum(-1, keepdim=True) / (1 + noise).sqrt()

        def on_modes(filters: Tensor) -> Tensor:
            # The gradient of each form is deterministic on one kind of device only.
            shell = self.lattice.shell.flatten()
            return filters[..., shell] if filters.is_cuda else filters.index_select(-1, shell)

        return Coefficients(
            self.lattice,
            filter_in=on_modes(basis * (1 + learned_in)),
            filter_out=on_modes(basis * (1 + learned_out) * (signal[..., :1] / signal).sqrt()),
            filter_linear=on_modes(learned_linear * signal.sqrt())[:, 0],
            weight_in=self.weight_in + weight_in.unflatten(1, (units, channels)),
            weight_out=strength * weight_out.unflatten(1, (channels, units)),
            zero_slope=self.zero_slope + 3 * slope,
            zero_amplitude=3 * amplitude,
        )

    def _features(self, log_sigma: Tensor) -> Tensor:
        """What the filters may depend on, (T, K, 5): σ, G, their ratio at two scales, and being the zero mode."""
        log_variance = self.variances.log()
        log_ratio = log_variance - 2 * log_sigma[:, None]
        is_zero_mode = (torch.arange(len(log_variance), device=log_variance.device) == 0).to(log_variance.dtype)
        features = (log_sigma[:, None] / 2, log_variance / 2, (log_ratio / 2).tanh(), (log_ratio / 4).tanh())
        return torch.stack(torch.broadcast_tensors(*features, is_zero_mode), dim=-1)
