"""The observables, as functions of means. pyerrors carries each mean's fluctuations through them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from scorefield.ensemble import Floats, Records

if TYPE_CHECKING:
    from pyerrors import Obs

Mean = Callable[[Floats], "Obs"]
"""From a value for each configuration to its expectation in the theory."""


def observables(summary: Records, volume: int, mean: Mean) -> dict[str, "Obs"]:
    """Every observable that both samplers give. With m = Σφ/V, symmetry makes ⟨m⟩ = 0 and the susceptibility V⟨m²⟩."""
    magnetization = summary["magnetization"]
    absolute, second, fourth = mean(np.abs(magnetization)), mean(magnetization**2), mean(magnetization**4)
    return {
        "magnetization": mean(magnetization),
        "abs_magnetization": absolute,
        "susceptibility": volume * second,
        "abs_susceptibility": volume * (second - absolute * absolute),
        "binder_cumulant": 1 - fourth / (3 * second * second),
        "action_density": mean(summary["action_density"]),
        "phi_squared": mean(summary["phi_squared"]),
    }
