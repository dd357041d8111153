"""What is measured on each configuration, so that analysis never needs the fields.

One definition serves the samplers, on their device, and the readers of files, which do without torch.
"""

import math
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scorefield.ensemble import Records, distances, summary_dtype
from scorefield.physics.vacuum import bare_mass
from scorefield.specs.theory import Theory


def measure(theory: Theory, fields: Any, library: ModuleType = np) -> dict[str, Any]:
    """Measurements of float64 fields (N, *shape), which are arrays of that library: NumPy or torch.

    Integration by parts gives the two virials, φ·∇S/V and φ_0 ∂S/∂φ_0, a mean of exactly 1 in any theory.
    They need no gradient: φ·∇S = 2S + 2λΣφ⁴, and Σ_x ∂S/∂φ_x = K_0 Σφ + 4λΣφ³.
    """
    lambda_, volume = theory.lambda_, theory.volume

    def mean_product(first: Any, second: Any) -> Any:
        return library.linalg.vecdot(first.reshape(-1, volume), second.reshape(-1, volume)) / volume

    squares, magnetization = fields * fields, fields.reshape(-1, volume).mean(1)
    second, third, fourth = mean_product(fields, fields), mean_product(squares, fields), mean_product(squares, squares)
    hopping = sum(mean_product(fields, library.roll(fields, 1, axis)) for axis in range(1, fields.ndim))
    density = (1 - 2 * lambda_) * second + lambda_ * fourth - 2 * theory.kappa * hopping
    power = _power_along_the_longest_axes(theory.shape, fields, library)
    return {
        "magnetization": magnetization,
        "action_density": density,
        "phi_squared": second,
        "hopping": hopping,
        "virial": 2 * (density + lambda_ * fourth),
        "zero_mode_virial": volume * magnetization * (bare_mass(theory) * magnetization + 4 * lambda_ * third),
        "lowest_mode": power[:, 1],
        "two_point": library.fft.irfft(power, max(theory.shape))[:, : distances(theory.shape)],
    }


def summarise(theory: Theory, fields: NDArray[np.float32]) -> Records:
    """The summary of fields (N, *shape) on the host, with log-weights and chain numbers of 0."""
    summary = np.zeros(len(fields), summary_dtype(theory.shape))
    for name, values in measure(theory, fields.astype(np.float64)).items():
        summary[name] = values
    return summary


def _power_along_the_longest_axes(shape: tuple[int, ...], fields: Any, library: ModuleType) -> Any:
    """|Σ_x φ_x e^(2πi n x_μ/L)|²/V for n up to L/2, averaged over the axes μ of the largest extent L."""
    longest = max(shape)
    slices = [
        fields.reshape(len(fields), math.prod(shape[:axis]), longest, -1).sum((1, 3))
        for axis, extent in enumerate(shape)
        if extent == longest
    ]
    modes = library.fft.rfft(library.stack(slices))
    return (modes.real**2 + modes.imag**2).mean(0) / math.prod(shape)
