"""The spectral score network, which learns only what the best Gaussian misses and has a closed-form divergence.

With x = φ + σε and the whitened modes z = x/√(G + σ²), `scorefield.parts.preconditioning` makes a score of N(z, σ).
`scorefield.kernels.coefficients` has the form of N, and the letters in the shapes below.
"""

import math

import torch
from torch import Tensor, nn

from scorefield.kernels.coefficients import Coefficients
from scorefield.lattice import Lattice
from scorefield.parts.learning import perceptron
from scorefield.specs.records import Architecture

_ZERO_MODE_UNITS = 16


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
        shares = self.lattice.shell_sizes / self.lattice.size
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
        of_zero_mode = slice(
            _ZERO_MODE_UNITS if self.lattice.components == 1 else 0
        )  # they would not turn with vectors
        return Coefficients(
            self.lattice,
            filter_in=basis * (1 + learned_in),
            filter_out=basis * (1 + learned_out) * (signal[..., :1] / signal).sqrt(),
            filter_linear=(learned_linear * signal.sqrt())[:, 0],
            weight_in=self.weight_in + weight_in.unflatten(1, (units, channels)),
            weight_out=strength * weight_out.unflatten(1, (channels, units)).mT,
            zero_slope=(self.zero_slope + 3 * slope)[:, of_zero_mode],
            zero_amplitude=3 * amplitude[:, of_zero_mode],
        )

    def _features(self, log_sigma: Tensor) -> Tensor:
        """What the filters may depend on, (T, K, 5): σ, G, their ratio at two scales, and being the zero mode."""
        log_variance = self.variances.log()
        log_ratio = log_variance - 2 * log_sigma[:, None]
        is_zero_mode = (torch.arange(len(log_variance), device=log_variance.device) == 0).to(log_variance.dtype)
        features = (log_sigma[:, None] / 2, log_variance / 2, (log_ratio / 2).tanh(), (log_ratio / 4).tanh())
        return torch.stack(torch.broadcast_tensors(*features, is_zero_mode), dim=-1)
