"""What differs at λ = ∞, where every site is held at φ = ±1: the potential, and the identities."""

import math
from dataclasses import dataclass
from types import ModuleType

from scorefield.theories.base import Array, Identity, Well


@dataclass(frozen=True)
class SpinPotential:
    """What is known of the spins before any sampling. All that is left of a site's potential is −hφ."""

    shape: tuple[int, ...]
    kappa: float
    external_field: float

    mirror = 0.0
    rival_wells = tuple[Well, ...]()

    def reflection_cost(self, mirror: float) -> dict[int, float]:
        """What turning a spin φ over adds to its potential, by the powers of φ. Only 0 is a mirror of ±1."""
        return self.own_reflection_cost

    @property
    def own_reflection_cost(self) -> dict[int, float]:
        return {1: 2 * self.external_field} if self.external_field else {}

    @property
    def domain_walls(self) -> float:
        """Roughly how many walls cut the longest axis L, counting flat ones only, which cost 4κ for each link.

        In a field each wall also pays for turning an eighth of the lattice over, and has less room. Where a wall is
        as likely as not at every step, there are no vacua for it to part.
        """
        volume, longest = math.prod(self.shape), max(self.shape)
        density, tilt = math.exp(-4 * self.kappa * volume / longest), abs(self.external_field) * volume / 4
        return longest * density * math.exp(-tilt) / math.sqrt(1 + 2 * tilt) if density < 0.5 else 0.0

    @property
    def hopping_variance(self) -> float:
        """Roughly the variance of Σ φ_x φ_{x+μ} over V at the transition, which limits reweighting in κ."""
        return 8 * (len(self.shape) - 1) ** 2

    def is_resolvable(self) -> bool:
        return True

    def site_free_energy(self) -> float:
        """−ln(2 cosh h)."""
        size = abs(self.external_field)
        return -size - math.log1p(math.exp(-2 * size))


def callen_residuals(
    spins: Array, neighbours: Array, kappa: float, external_field: float, library: ModuleType
) -> Array:
    """φ_x − tanh H_x, where H_x = 2κ n_x + h, and n_x is the sum of the site's `neighbours`.

    Given all the others, a spin has the mean tanh H_x. So the residual times anything that does not depend on φ_x has
    the mean 0, which is Callen's identity.
    """
    return spins - library.tanh(2 * kappa * neighbours + external_field)


def callen_identities(shape: tuple[int, ...]) -> dict[str, Identity]:
    """The identities that `measure_callen` measures, with what one spin against its neighbours takes from each."""
    return {
        "virial": Identity("Callen's 1 + ⟨n_x (φ_x − tanh H_x)⟩", jump=4 * len(shape) / math.prod(shape)),
        "zero_mode_virial": Identity("Callen's 1 + ⟨Σ_x m_x (φ_x − tanh H_x)⟩", jump=2),
    }


def measure_callen(
    spins: Array, neighbours: Array, kappa: float, external_field: float, library: ModuleType
) -> dict[str, Array]:
    """Two measurements of spins (N, *shape) whose means are exactly 1, from the sum n_x of each one's `neighbours`.

    They weigh the `callen_residuals` by n_x, and by m_x = m − φ_x/V, the magnetization of the other sites.
    """
    spins, neighbours = (each.reshape(-1, math.prod(spins.shape[1:])) for each in (spins, neighbours))
    residuals = callen_residuals(spins, neighbours, kappa, external_field, library)
    return {
        "virial": 1 + (neighbours * residuals).mean(1),
        "zero_mode_virial": 1 + spins.mean(1) * residuals.sum(1) - (spins * residuals).mean(1),
    }
