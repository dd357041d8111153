"""What the potential of an O(N) model says before any sampling. A well's centre is a value of |m|."""

import math
from functools import cached_property, lru_cache

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray
from scipy.special import logsumexp, roots_genlaguerre

from scorefield.theories.base import Well
from scorefield.theories.potential import GAUSSIAN_RULE, Potential, minima_of
from scorefield.theories.spins import windings
from scorefield.theories.vectors import log_mean_exp, log_sphere_area


class RadialPotential(Potential):
    """`site` and `uniform` are the potentials along the external field."""

    def __init__(
        self, shape: tuple[int, ...], kappa: float, site_terms: tuple[tuple[int, float], ...], components: int
    ) -> None:
        super().__init__(shape, kappa, site_terms)
        self._components, self._field = components, abs(dict(site_terms).get(1, 0))
        self._of_square = Polynomial(self.uniform.coef[::2])
        """W without the field, as a polynomial in |φ|²."""
        self._radii = [each for each in minima_of(self._of_square(Polynomial([0, 0, 1]))) if each >= 0]

    @cached_property
    def domain_walls(self) -> float:
        """Only the angle of two components can wind around the lattice."""
        if self._components > 2 or not (radius := self._radii[-1]):
            return 0.0
        curvature = max(self.uniform.deriv(2)(radius), 1e-8)
        squared = max(0.0, radius**2 - 3 * self._site_variance(curvature))
        return windings(self._shape, 2 * self._kappa * squared, self._field * math.sqrt(squared))

    def site_free_energy(self) -> float:
        """−ln ∫ exp(−U(φ)) dφ, by the midpoint rule in |φ|."""
        lowest, highest = self._site_range(80)
        step = max(-lowest, highest) / 2**20
        radii, count = step * (np.arange(2**20) + 0.5), self._components
        exponents = (count - 1) * np.log(radii) - Polynomial(self.site.coef[::2])(radii**2)
        exponents += log_mean_exp(self._field * radii, count) if self._field else 0
        return -float(logsumexp(exponents)) - math.log(step) - log_sphere_area(count)

    @property
    def _has_one_vacuum(self) -> bool:
        return len(self._radii) == 1

    @property
    def _candidates(self) -> list[float]:
        return self._radii

    def _mean_curvature(self, variance: float) -> float:
        """⟨∇²W⟩/N, where ⟨|φ|^(2j)⟩ is N (N + 2) … (N + 2j − 2) times the j-th power of the variance."""
        count = self._components
        moments = np.cumprod([1, *((count + 2 * power) * variance for power in range(1, self._of_square.degree()))])
        return 2 * float(np.dot(self._of_square.deriv().coef, moments))

    def _well_near(self, minimum: float) -> Well:
        """As for one component, with a second mass for the directions across the mean field."""
        from scipy.optimize import minimize

        (nodes, weights), across = GAUSSIAN_RULE, self._components - 1
        halved_squares, their_weights = roots_genlaguerre(4, across / 2 - 1)

        def density(point: NDArray[np.float64]) -> float:
            (along, own), (other, others) = (self._gaussian_terms(math.exp(each)) for each in point[1:])
            squares = np.add.outer((point[0] + math.sqrt(along) * nodes) ** 2, 2 * other * halved_squares)
            potential = float(np.average(self._of_square(squares), weights=np.outer(weights, their_weights)))
            return potential - self._field * abs(float(point[0])) + own + across * others

        mass = max(self.uniform.deriv(2)(minimum), 1e-8)
        steps = np.diag([min(1.0, math.sqrt(self._site_variance(mass))), 1, 1])
        simplex = np.array([minimum, math.log(mass), math.log(mass)]) + 0.1 * np.vstack([np.zeros(3), steps])
        found = minimize(density, simplex[0], method="Nelder-Mead", options={"initial_simplex": simplex})
        return Well(abs(float(found.x[0])), math.exp(found.x[1]), self._volume * float(found.fun))


radial_potential_of = lru_cache(64)(RadialPotential)
