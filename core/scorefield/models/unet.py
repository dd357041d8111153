"""The paper's score network: a time-conditioned UNet with residual blocks, attention and circular padding.

It takes the place of N in `scorefield.models.spectral`, with G = 1 in every mode. Its input is then the paper's
φ(t) = a·x, and the paper's score is −φ(t) + a·N. Shapes below use T noise levels, B fields at each, and C channels.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from scorefield.lattice import Lattice
from scorefield.specs.records import Architecture

_FREQUENCIES = 8
_EMBEDDING = 64
_COARSEST_SITES = 16


@dataclass(frozen=True)
class ConditionedUNet:
    """N at T noise levels."""

    unet: "UNet"
    embedding: Tensor  # (T, E)
    factor: Tensor | float = 1.0

    def __call__(self, modes: Tensor) -> Tensor:
        """N(z) = ½[U(z) − U(−z)] (Eq. 12): (T, B, *shape) → (T, B, *shape)."""
        fields = self.unet.lattice.transform(modes)
        plus, minus = self.unet.evaluate(torch.cat([fields, -fields], 1), self.embedding).chunk(2, 1)
        return self.factor * self.unet.lattice.transform(plus - minus) / 2

    @torch.enable_grad()
    def with_divergence(self, modes: Tensor) -> tuple[Tensor, Tensor]:
        """N(z), and the exact Σ_k ∂N_k/∂z_k as (T, B) in float64, at the cost of a backward pass for each mode."""
        point = modes.detach().requires_grad_()
        value, divergence = self(point), modes.new_zeros(modes.shape[:2], dtype=torch.float64)
        for mode, total in enumerate(value.flatten(2).sum((0, 1))):
            divergence += torch.autograd.grad(total, point, retain_graph=True)[0].flatten(2)[..., mode]
        return value.detach(), divergence

    def scaled(self, factor: Tensor) -> "ConditionedUNet":
        """factor_k · N_k, for a factor on each shell, (T, K)."""
        return replace(self, factor=self.factor * factor[:, None, self.unet.lattice.shell])


class UNet(nn.Module):
    """One residual block at each resolution on the way down and up, and attention between two at the coarsest."""

    variances: Tensor
    """G of each shell, all 1."""

    def __init__(self, lattice: Lattice, architecture: Architecture, generator: torch.Generator) -> None:
        """Draw initial weights from `generator`, which is on the CPU, and move them to the lattice's device."""
        super().__init__()
        self.lattice, self._noise_range = lattice, (math.log(architecture.sigma_min), math.log(architecture.sigma_max))
        self._strides, dimensions = _strides(lattice.shape), len(lattice.shape)
        widths = [architecture.channels] + [2 * architecture.channels] * len(self._strides)
        with torch.device("meta"):  # so that torch's global generator is left alone
            self.time = nn.Sequential(
                nn.Linear(2 * _FREQUENCIES, _EMBEDDING), nn.SiLU(), nn.Linear(_EMBEDDING, _EMBEDDING), nn.SiLU()
            )
            self.first, self.last = _convolution(dimensions, 2, widths[0]), _convolution(dimensions, widths[0], 1)
            self.encoder, self.decoder = (
                nn.ModuleList(_ResidualBlock(dimensions, width) for width in widths) for _ in range(2)
            )
            self.down, self.up = nn.ModuleList(), nn.ModuleList()
            for (fine, coarse), stride in zip(pairwise(widths), self._strides, strict=True):
                self.down.append(_convolution(dimensions, fine, coarse, stride=stride))
                self.up.append(_convolution(dimensions, coarse, fine, size=1))
            self.attention = _Attention(widths[-1])
        self.to_empty(device="cpu")
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
                bound = 0 if layer in self.last.modules() else 1 / math.sqrt(layer.weight[0].numel())
                for parameter in layer.parameters():
                    nn.init.uniform_(parameter, -bound, bound, generator=generator)
        self.register_buffer("variances", torch.ones(len(lattice.shell_sizes)))
        self.to(lattice.device)

    def forward(self, log_sigma: Tensor) -> ConditionedUNet:
        """N at ln σ (T,), through the time t of Eq. 10, σ = σ_min (σ_max/σ_min)^t."""
        lowest, highest = self._noise_range
        time = (log_sigma - lowest) / (highest - lowest)
        phases = math.pi / 2 * time[:, None] * torch.arange(1, _FREQUENCIES + 1, device=time.device)
        return ConditionedUNet(self, self.time(torch.cat([phases.sin(), phases.cos()], 1)))

    def evaluate(self, fields: Tensor, embedding: Tensor) -> Tensor:
        """U: (T, B, *shape) → (T, B, *shape)."""
        # In strong noise the magnetization is all that is left, and at each site it is only 1/√V of the input.
        zero_mode = fields.mean(self.lattice.axes, keepdim=True) * math.sqrt(self.lattice.volume) / 2
        inputs = torch.stack([fields, zero_mode.expand_as(fields)], 2).flatten(0, 1)
        skips = [self.encoder[0](self.first(inputs), embedding)]
        for down, block in zip(self.down, self.encoder[1:], strict=True):
            skips.append(block(down(skips[-1]), embedding))
        hidden = self.decoder[-1](self.attention(skips.pop()), embedding)
        for up, block, stride in reversed(list(zip(self.up, self.decoder[:-1], self._strides, strict=True))):
            skip = skips.pop()
            hidden = block(skip + _repeat_sites(up(hidden), stride, skip.shape[2:]), embedding)
        result: Tensor = self.last(silu(hidden))
        return result.reshape(fields.shape)


class _CircularPadding(nn.Module):
    """One site on each side. Forwards and backwards, this takes half the time of torch's own."""

    def forward(self, hidden: Tensor) -> Tensor:
        for axis in range(2, hidden.ndim):
            hidden = torch.cat([hidden.narrow(axis, -1, 1), hidden, hidden.narrow(axis, 0, 1)], axis)
        return hidden


class _ResidualBlock(nn.Module):
    """Two convolutions, between which the time sets each channel's scale and shift."""

    def __init__(self, dimensions: int, width: int) -> None:
        super().__init__()
        self.inner, self.outer = _convolution(dimensions, width, width), _convolution(dimensions, width, width)
        self.conditioning = nn.Linear(_EMBEDDING, 2 * width)

    def forward(self, hidden: Tensor, embedding: Tensor) -> Tensor:
        """(T·B, C, *shape) → (T·B, C, *shape)."""
        inner = self.inner(silu(hidden)).unflatten(0, (len(embedding), -1))
        scale, shift = self.conditioning(embedding).view(len(embedding), 1, -1, *[1] * (hidden.ndim - 2)).chunk(2, 2)
        change: Tensor = self.outer(silu(torch.addcmul(shift, inner, 1 + scale)).flatten(0, 1))
        return hidden + change


class _Attention(nn.Module):
    """One head over all sites, with a residual connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.inward, self.outward = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, hidden: Tensor) -> Tensor:
        query, key, value = self.inward(hidden.flatten(2).mT).chunk(3, -1)
        mixed: Tensor = self.outward((query @ key.mT / math.sqrt(query.shape[-1])).softmax(-1) @ value)
        return hidden + mixed.mT.reshape(hidden.shape)


def _convolution(dimensions: int, inputs: int, outputs: int, size: int = 3, stride: Any = 1) -> nn.Module:
    layer = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[dimensions - 1](inputs, outputs, size, stride)
    return nn.Sequential(_CircularPadding(), layer) if size > 1 else layer


def _strides(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Halve every axis of four or more sites: once, and then until few enough are left for attention."""
    strides: list[tuple[int, ...]] = []
    while max(shape) >= 4 and (not strides or math.prod(shape) > _COARSEST_SITES):
        strides.append(tuple(2 if extent >= 4 else 1 for extent in shape))
        shape = tuple(math.ceil(extent / step) for extent, step in zip(shape, strides[-1], strict=True))
    return strides


def _repeat_sites(coarse: Tensor, stride: tuple[int, ...], shape: torch.Size) -> Tensor:
    for axis, (step, extent) in enumerate(zip(stride, shape, strict=True), start=2):
        coarse = torch.stack([coarse] * step, axis + 1).flatten(axis, axis + 1).narrow(axis, 0, extent)
    return coarse
