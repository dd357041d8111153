"""What differs at λ = ∞, where every site is held at |φ| = 1: the potential, and the identities."""

import math
from dataclasses import dataclass
from types import ModuleType

from scorefield.theories.base import Array, Identity, Well
from scorefield.theories.vectors import log_mean_exp, log_sphere_area


@dataclass(frozen=True)
class SpinPotential:
    """What is known of the spins before any sampling. All that is left of a site's potential is −hφ."""

    shape: tuple[int, ...]
    kappa: float
    external_field: float
    components: int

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
        if self.components > 1:
            return windings(self.shape, 2 * self.kappa, abs(self.external_field)) if self.components == 2 else 0.0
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
        """−ln of the integral of e^(hφ¹) over the sphere, which for ±1 is 2 cosh h."""
        return -log_sphere_area(self.components) - float(log_mean_exp(abs(self.external_field), self.components))


def windings(shape: tuple[int, ...], coupling: float, field: float) -> float:
    """For angles with S = −Σ [coupling·cos(θ_x − θ_y) + field·cos θ_x], the walls that are as likely as a full turn.

    A turn along the longest axis takes |m| away, as a pair of walls does. It costs 2π²ρV/L², or in a field that of a
    kink, for the stiffness ρ that spin waves leave.
    """
    stiffness, longest = max(0, coupling - 1 / (2 * len(shape))), max(shape)
    cost = max(2 * math.pi**2 * stiffness / longest, 8 * math.sqrt(stiffness * field)) * math.prod(shape) / longest
    return math.sqrt(8 * math.exp(-cost)) if stiffness else 0.0


def callen_residuals(
    spins: Array, neighbours: Array, kappa: float, external_field: float, library: ModuleType
) -> Array:
    """φ_x − tanh H_x, where H_x = 2κ n_x + h, and n_x is the sum of the site's `neighbours`.

    Given all the others, a spin has the mean tanh H_x. So the residual times anything that does not depend on φ_x has
    the mean 0, which is Callen's identity.
    """
    return spins - library.tanh(2 * kappa * neighbours + external_field)


def callen_identities(shape: tuple[int, ...]) -> dict[str, Identity]:
    """The identities that `measure_residuals` measures, with what one spin against its neighbours takes from each."""
    return {
        "virial": Identity("Callen's 1 + ⟨n_x (φ_x − tanh H_x)⟩", jump=4 * len(shape) / math.prod(shape)),
        "zero_mode_virial": Identity("Callen's 1 + ⟨Σ_x m_x (φ_x − tanh H_x)⟩", jump=2),
    }


def measure_residuals(spins: Array, neighbours: Array, residuals: Array) -> dict[str, Array]:
    """Two measurements whose means are exactly 1. Each argument is (n, V, components).

    They weigh the residuals by the sum n_x of the neighbours, and by m_x = m − φ_x/V, the other sites' magnetization.
    """
    return {
        "virial": 1 + (neighbours * residuals).mean((1, 2)),
        "zero_mode_virial": 1 + (spins.mean(1) * residuals.sum(1) - (spins * residuals).mean(1)).mean(1),
    }
