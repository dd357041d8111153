"""A periodic lattice and its modes."""

import math
from functools import reduce

import torch
from torch import Tensor

_LARGEST_MERGED_AXES = 64
_LONGEST_MATRIX_AXIS = 128


class Lattice:
    """Sites, modes, and the transform between them, on one device.

    Modes are those of the orthonormal Hartley transform along each axis, with kernel (cos + sin)(2πkx/L)/√L.
    It diagonalises whatever depends on k through p̂² alone, as the Fourier transform does. But it is real and
    its own inverse, so modes have the shape and dtype of fields, and each is one real degree of freedom.

    Attributes:
        axes: The lattice's axes in a batch of fields (..., *shape).
        momentum_squared: p̂² = Σ_μ (2 − 2 cos k_μ) of each mode, (*shape) in float64.
        shell: Number of each mode's shell, (*shape). A shell holds the modes of equal p̂²; shell 0 is the zero mode.
        shell_sizes: Modes in each shell, (shells,).
    """

    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        self.shape = shape
        self.device = device
        self.volume = math.prod(shape)
        self.axes = tuple(range(-len(shape), 0))

        # Shells are found on the CPU, so that they are numbered alike on every device.
        wave_numbers = [torch.fft.fftfreq(extent, dtype=torch.float64).abs() for extent in shape]
        grids = torch.meshgrid(*wave_numbers, indexing="ij")
        momentum_squared = torch.stack([4 * torch.sin(math.pi * grid) ** 2 for grid in grids]).sum(0)
        _, shell, sizes = momentum_squared.log().round(decimals=9).unique(return_inverse=True, return_counts=True)
        self.momentum_squared = momentum_squared.to(device)
        self.shell: Tensor = shell.to(device)
        self.shell_sizes: Tensor = sizes.to(device)
        self._by_shell = shell.flatten().argsort(stable=True).to(device)

        self._factors = {
            dtype: [(size, None if matrix is None else matrix.to(device, dtype)) for size, matrix in _factorise(shape)]
            for dtype in (torch.float32, torch.float64)
        }

    def transform(self, values: Tensor) -> Tensor:
        """Fields to modes, or modes to fields: (..., *shape) → (..., *shape)."""
        result, stride = values, self.volume
        for size, matrix in self._factors[values.dtype]:
            stride //= size
            if matrix is None:
                spectrum = torch.fft.fft(result.reshape(-1, size, stride), dim=1, norm="ortho")
                result = spectrum.real - spectrum.imag
            elif stride == 1:
                result = result.reshape(-1, size) @ matrix
            else:
                result = result.reshape(-1, size, stride)
                result = torch.bmm(matrix.expand(len(result), size, size), result)
        return result.reshape(values.shape)

    def shell_mean(self, values: Tensor) -> Tensor:
        """Average a function of the modes over each shell: (*shape) → (shells,)."""
        # Unlike index_add, a segmented sum is deterministic on CUDA too.
        return torch.segment_reduce(values.flatten()[self._by_shell], "mean", lengths=self.shell_sizes)

    def zero_mode(self, modes: Tensor) -> Tensor:
        """A view of the zero mode, √V times the mean field: (..., *shape) → (...)."""
        for _ in self.shape:
            modes = modes[..., 0]
        return modes

    def spread(self, values: Tensor) -> Tensor:
        """Let one value per field broadcast against fields: (...) → (..., 1, …, 1)."""
        return values[(..., *(None for _ in self.shape))]


def _factorise(shape: tuple[int, ...]) -> list[tuple[int, Tensor | None]]:
    """The transform as a product over groups of axes: each group's size and its matrix, or None for an FFT.

    Short axes are merged, because one product with a 64×64 matrix is faster than two with 8×8.
    """
    groups: list[list[int]] = []
    for extent in reversed(shape):
        if groups and extent * math.prod(groups[0]) <= _LARGEST_MERGED_AXES:
            groups[0].insert(0, extent)
        else:
            groups.insert(0, [extent])
    return [
        (math.prod(group), reduce(torch.kron, map(_hartley, group)) if group[0] <= _LONGEST_MATRIX_AXIS else None)
        for group in groups
    ]


def _hartley(extent: int) -> Tensor:
    index = torch.arange(extent, dtype=torch.float64)
    angle = 2 * math.pi / extent * (torch.outer(index, index) % extent)
    return (angle.cos() + angle.sin()) / math.sqrt(extent)
