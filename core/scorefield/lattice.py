"""A periodic lattice and its modes."""

import math
from functools import reduce
from typing import Any

import torch
from torch import Tensor

_LARGEST_MERGED_AXES = 64
_MOST_PRODUCTS_PER_SITE = {"cpu": 128, "cuda": 512}
"""Past this many multiplications, an FFT is faster than matrices."""


class Lattice:
    """Sites, modes, and the transform between them, on one device.

    Modes are those of the orthonormal Hartley transform, with kernel (cos + sin)(kx)/√L along each axis in turn. It
    diagonalises whatever depends on k through p̂² alone, as the Fourier transform does. But it is real and its own
    inverse, so modes have the shape and dtype of fields, and each is one real degree of freedom.

    Attributes:
        shape: That of a field: the `extents`, and then any axis of `components`, which the transform leaves alone.
        volume: The number of sites, V.
        size: The number of values in a field, or of modes.
        axes: A field's axes in a batch (..., *shape).
        momentum_squared: p̂² = Σ_μ (2 − 2 cos k_μ) of each mode, (*shape) in float64.
        shell: Number of each mode's shell, (*shape). A shell holds the modes of equal p̂²; shell 0 is the zero mode.
        shell_sizes: Modes in each shell, (shells,).
    """

    def __init__(
        self, extents: tuple[int, ...], device: torch.device, shell: Tensor | None = None, components: int = 1
    ) -> None:
        """`shell` (V,) may group the momenta in another way, with zero alone in shell 0."""
        self.extents, self.device, self.components = extents, device, components
        self.shape = shape = (*extents, components) if components > 1 else extents
        self.volume, self.size = math.prod(extents), math.prod(shape)
        self.axes = tuple(range(-len(shape), 0))

        # Shells are found on the CPU, so that they are numbered alike on every device.
        wave_numbers = [torch.fft.fftfreq(extent, dtype=torch.float64).abs() for extent in extents]
        grids = torch.meshgrid(*wave_numbers, indexing="ij")
        momentum_squared = torch.stack([4 * torch.sin(math.pi * grid) ** 2 for grid in grids]).sum(0)
        if shell is None:
            shell = momentum_squared.log().round(decimals=9).unique(return_inverse=True)[1]
        momentum_squared, shell = (each.repeat_interleave(components) for each in (momentum_squared, shell))
        self.momentum_squared = momentum_squared.view(shape).to(device)
        self.shell: Tensor = shell.view(shape).to(device)
        self.shell_sizes: Tensor = shell.flatten().bincount().to(device)
        self._by_shell = shell.flatten().argsort(stable=True).to(device)

        groups = _merged_axes(extents)
        small = sum(map(math.prod, groups)) <= _MOST_PRODUCTS_PER_SITE[device.type]
        matrices = [reduce(torch.kron, map(_hartley, group)) for group in groups if small]
        self._matrices = {
            dtype: [each.to(device, dtype) for each in matrices] for dtype in (torch.float32, torch.float64)
        }

    def transform(self, values: Tensor) -> Tensor:
        """Fields to modes, or modes to fields: (..., *shape) → (..., *shape)."""
        if self.components == 1:
            return self._transform(values)
        return self._transform(values.movedim(-1, 0)).movedim(0, -1).contiguous()

    def _transform(self, values: Tensor) -> Tensor:
        if not (matrices := self._matrices[values.dtype]):
            by_fft: Tensor = _HartleyByFft.apply(values, self.axes[-len(self.extents) :])  # type: ignore[no-untyped-call]
            return by_fft
        result, stride = values, self.volume
        for matrix in matrices:
            size, stride = len(matrix), stride // len(matrix)
            if stride == 1:
                result = result.reshape(-1, size) @ matrix
            else:
                result = result.reshape(-1, size, stride)
                result = torch.bmm(matrix.expand(len(result), size, size), result)
        return result.reshape(values.shape)

    def to_columns(self, modes: Tensor) -> Tensor:
        """The scalar fields of modes (..., *shape) as the columns of a (V, N) matrix.

        For work site by site this is faster than `transform`: each axis comes to the front in one plain product.
        """
        if not (matrices := self._matrices[modes.dtype]):
            return self.transform(modes).reshape(-1, self.volume).T
        for matrix in reversed(matrices):
            modes = matrix @ modes.reshape(-1, len(matrix)).T
        return modes.view(self.volume, -1)

    def from_columns(self, columns: Tensor) -> Tensor:
        """The inverse of `to_columns`: (V, N) → (N, *shape)."""
        if not (matrices := self._matrices[columns.dtype]):
            return self.transform(columns.T.reshape(-1, *self.shape))
        for matrix in matrices:
            columns = columns.reshape(len(matrix), -1).T @ matrix
        return columns.view(-1, *self.shape)

    def shell_mean(self, values: Tensor) -> Tensor:
        """Average a function of the modes over each shell: (*shape) → (shells,)."""
        return self.shell_sums(values.flatten()) / self.shell_sizes

    def shell_sums(self, values: Tensor) -> Tensor:
        """Sum over each shell: (..., size) → (..., shells). Unlike index_add, this is deterministic on CUDA too."""
        in_order = values.movedim(-1, 0).index_select(0, self._by_shell)
        return torch.segment_reduce(in_order, "sum", lengths=self.shell_sizes, unsafe=True).movedim(0, -1)

    def zero_mode(self, modes: Tensor) -> Tensor:
        """A view of the first component's zero mode, √V times its mean field: (..., *shape) → (...)."""
        for _ in self.shape:
            modes = modes[..., 0]
        return modes

    def zero_modes(self, modes: Tensor) -> Tensor:
        """A view of those of all components, which are the first of the flattened modes: → (..., components)."""
        return modes[(..., *(0 for _ in self.extents), slice(None) if self.components > 1 else None)]

    def by_site(self, values: Tensor) -> Tensor:
        """(..., *shape) → (..., V, components)."""
        return values.reshape(*values.shape[: self.axes[0]], self.volume, self.components)

    def spread(self, values: Tensor) -> Tensor:
        """Let one value per field broadcast against fields: (...) → (..., 1, …, 1)."""
        return values[(..., *(None for _ in self.shape))]


class _HartleyByFft(torch.autograd.Function):
    """The transform is its own transpose, which is faster than autograd's way back."""

    @staticmethod
    def forward(context: Any, values: Tensor, axes: tuple[int, ...]) -> Tensor:
        """Along one axis it is ((1 + i) F_k + (1 − i) F_−k)/2. Along the last, F_−k is the conjugate of F_k."""
        context.axes, half = axes, torch.fft.rfftn(values, dim=axes, norm="ortho")
        for axis in axes[:-1]:
            opposite = -torch.arange(values.shape[axis], device=values.device) % values.shape[axis]
            half = half.index_select(axis, opposite).mul_(0.5 - 0.5j).add_(half, alpha=0.5 + 0.5j)
        inner = half[..., 1 : (values.shape[-1] + 1) // 2]
        return torch.cat([half.real - half.imag, (inner.real + inner.imag).flip(-1)], -1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _HartleyByFft.apply(gradients[0], context.axes), None  # type: ignore[no-untyped-call]


def _merged_axes(shape: tuple[int, ...]) -> list[list[int]]:
    """Short axes go together, because one product with a 64×64 matrix is faster than two with 8×8."""
    groups: list[list[int]] = []
    for extent in reversed(shape):
        if groups and extent * math.prod(groups[0]) <= _LARGEST_MERGED_AXES:
            groups[0].insert(0, extent)
        else:
            groups.insert(0, [extent])
    return groups


def _hartley(extent: int) -> Tensor:
    index = torch.arange(extent, dtype=torch.float64)
    angle = 2 * math.pi / extent * (torch.outer(index, index) % extent)
    return (angle.cos() + angle.sin()) / math.sqrt(extent)
