"""What the potential of a φ⁴ theory says before any sampling: its minima, its wells, and the walls between them.

With U the potential of one site, S = κ Σ_{x,μ} (φ_{x+μ} − φ_x)² + Σ_x W(φ_x), where W(φ) = U(φ) − 2κDφ².
These estimates steer samplers and checks. No sampler's exactness rests on them.
"""

import math
from functools import cached_property, lru_cache, reduce

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.hermite_e import hermegauss
from numpy.typing import NDArray

from scorefield.theories.base import LARGEST_DYNAMIC_RANGE, Well, with_margin

GAUSSIAN_RULE = hermegauss(7)
"""Gauss and Hermite's rule, which averages a polynomial of up to degree 13 over a Gaussian exactly."""
_NEGLIGIBLE = 1e-30
"""Leading terms below this share of the largest would only spoil the search for roots."""
_MOST_STRAYS = 0.1
"""A minimum is no well of the lattice if each site, with all its neighbours there, is elsewhere this often."""


class Potential:
    """The potentials U and W of one theory, as `site` and `uniform`."""

    def __init__(self, shape: tuple[int, ...], kappa: float, site_terms: tuple[tuple[int, float], ...]) -> None:
        self._shape, self._volume, self._kappa = shape, math.prod(shape), kappa
        self.site = as_polynomial(dict(site_terms))
        self.uniform = self.site - Polynomial([0, 0, 2 * kappa * len(shape)])
        self._is_even = not self.site.coef[1::2].any()

    @cached_property
    def minima(self) -> list[float]:
        """The local minima of W, the lowest first."""
        return sorted(minima_of(self.uniform), key=self.uniform)

    @cached_property
    def mirror(self) -> float:
        """The middle one of the points where U‴ = 0. Around it, a quartic is even but for a linear term."""
        points = _real_roots(self.site.deriv(3)) if self.site.coef[3::2].any() else []
        return points[len(points) // 2] if points else 0.0

    def reflection_cost(self, mirror: float) -> dict[int, float]:
        """W(c − χ) − W(c + χ) for the mirror c, as its coefficients by the powers of χ."""
        around = map(float, self.uniform(Polynomial([mirror, 1])).coef.real)
        return {power: -2 * each for power, each in enumerate(around) if power % 2 and each}

    @cached_property
    def own_reflection_cost(self) -> dict[int, float]:
        """The same at the theory's own mirror."""
        return self.reflection_cost(self.mirror)

    @cached_property
    def gaussian(self) -> tuple[float, float]:
        """The mass M and the mean field v of a Gaussian around the mirror that spans all vacua.

        Its modes have the variances G_k = 1/(M + 2κp̂²_k), and the zero mode has Vv² more. M solves the gap equation
        M = ⟨W″⟩, and v = |⟨W′⟩|/M, so a symmetric theory has v = 0. But v reaches at least to any rival well.
        """
        from scipy.optimize import brentq

        slope, shift = self.uniform.deriv(), self.minima[0] - self.mirror
        field = 0.0 if self._is_even else abs(_average(slope, self.mirror, shift**2))

        def gap(log_mass: float) -> float:
            mass = math.exp(log_mass)
            return mass - self._mean_curvature(min(self._site_variance(mass) + (field / mass) ** 2, 1e40))

        mass = math.exp(brentq(gap, -100, 100, xtol=1e-14))
        return mass, max(
            [field / mass, *(abs(well.centre - self.mirror) for well in self.rival_wells if well.may_matter)]
        )

    @cached_property
    def vacuum(self) -> float:
        """The mean field at which chains start."""
        if self._has_one_vacuum:
            return abs(self.minima[0]) if self._is_even else self.minima[0]
        return self._wells[0].centre

    @cached_property
    def rival_wells(self) -> tuple[Well, ...]:
        """The wells, the best first, if there are several that are not mirror images."""
        if self._has_one_vacuum or len(wells := list(filter(self._holds_its_sites, self._wells))) < 2:
            return ()
        return with_margin(wells, self._volume)

    @cached_property
    def domain_walls(self) -> float:
        """Roughly how many walls between the two vacua c ± v cut the longest axis L: 2L·exp(−σV/L).

        The tension σ is (8/3)√(κλ) v³ for a smooth wall and 4κv² for one a single link thick. Here λv⁴ is the barrier
        between the vacua, and v² is the classical one less three times the variance of the fluctuations about it.
        The factor 2 stands for the wall's own fluctuations, and fits the one-dimensional transfer matrix where walls
        are rare. Where one vacuum is lower, each wall also pays for turning an eighth of the lattice to the other.
        """
        around = self.uniform(Polynomial([self.mirror, 1]))
        even = Polynomial(around.coef * (np.arange(len(around.coef)) % 2 == 0))
        size = max(minima_of(even))
        if size**4 <= 0 or (barrier := even(0) - even(size)) <= 0 or (curvature := even.deriv(2)(size)) <= 0:
            return 0.0
        squared, longest = max(0.0, size**2 - 3 * self._site_variance(curvature)), max(self._shape)
        tension = min(8 / 3 * math.sqrt(self._kappa * barrier / size**4 * squared**3), 4 * self._kappa * squared)
        return 2 * longest * math.exp(-(tension / longest + abs(around(size) - around(-size)) / 8) * self._volume)

    @property
    def hopping_variance(self) -> float:
        """Roughly the variance of Σ φ_x φ_{x+μ} over V, which limits reweighting in κ.

        A shift of the mean field v gives (2Dv)²/W″. Where the curvature W″ vanishes, fluctuations keep it from doing
        so, and the zero mode is spread over about the site's own width.
        """
        vacuum, dimensions = self.minima[0], len(self._shape)
        curvature = max(self.uniform.deriv(2)(vacuum), self.gaussian[0])
        return float((2 * dimensions) ** 2 * (vacuum**2 + self._site_variance(curvature)) / curvature)

    def is_resolvable(self) -> bool:
        """Whether float32 resolves the narrowest fluctuation, at the largest field that it or its image reaches."""
        with np.errstate(all="ignore"):
            if not (np.isfinite(self.uniform.deriv().coef).all() and self.minima):
                return False
            around = self.uniform(Polynomial([self.minima[0], 1])).coef
            powers, sizes = np.arange(2, len(around)), np.abs(around[2:])
            stiffness = 8 * len(self._shape) * self._kappa + 2 * np.max(sizes ** (2 / powers), initial=0)
            hold = np.sum((2 * sizes * self._volume) ** (1 / powers))
            largest = max(abs(self.minima[0]), abs(2 * self.mirror - self.minima[0]))
            return bool((largest + 1 / hold) * np.sqrt(stiffness) < LARGEST_DYNAMIC_RANGE)

    def site_free_energy(self) -> float:
        """−ln ∫ exp(−U(φ)) dφ. The trapezoidal rule converges exponentially on it."""
        values, step = np.linspace(*self._site_range(50), 2**20, retstep=True)
        lowest = (energies := self.site(values)).min()
        return float(lowest - np.log(step * np.exp(lowest - energies).sum()))

    def _site_range(self, height: float) -> tuple[float, float]:
        """Beyond these two values of φ, U is that far above its least."""
        minima = minima_of(self.site)
        lowest, reach = min(map(self.site, minima)), 2.0**-10
        while min(self.site(minima[0] - reach), self.site(minima[-1] + reach)) < lowest + height:
            reach *= 2
        return minima[0] - reach, minima[-1] + reach

    def _mean_curvature(self, variance: float) -> float:
        """⟨W″⟩ over a Gaussian around the mirror."""
        return _average(self.uniform.deriv(2), self.mirror, variance)

    @property
    def _candidates(self) -> list[float]:
        """Where the search for wells sets out."""
        return self.minima

    @property
    def _has_one_vacuum(self) -> bool:
        """Whether the minima are one, or two that the reflection takes into each other."""
        return len(self.minima) <= (2 if self._is_even or self.uniform.degree() <= 4 else 1)

    @cached_property
    def _wells(self) -> list[Well]:
        """The best Gaussian around each minimum, the lowest first. Fluctuations may lead several to the same one."""
        wells: list[Well] = []
        for well in sorted(map(self._well_near, self._candidates), key=lambda each: each.free_energy):
            if all(abs(well.centre - other.centre) > 0.1 * self._site_variance(well.mass) ** 0.5 for other in wells):
                wells.append(well)
        return wells

    def _well_near(self, minimum: float) -> Well:
        """Descend the variational free energy, ⟨W⟩ + ½ mean_k (2κp̂²_k G_k − ln G_k) for each site, in v and ln M."""
        from scipy.optimize import minimize

        def density(point: NDArray[np.float64]) -> float:
            variance, of_modes = self._gaussian_terms(math.exp(point[1]))
            return _average(self.uniform, point[0], variance) + of_modes

        mass = max(self.uniform.deriv(2)(minimum), 1e-8)
        width = min(1.0, math.sqrt(self._site_variance(mass)))
        simplex = np.array([minimum, math.log(mass)]) + 0.1 * np.array([[0, 0], [width, 0], [0, 1]])
        found = minimize(density, simplex[0], method="Nelder-Mead", options={"initial_simplex": simplex})
        return Well(float(found.x[0]), math.exp(found.x[1]), self._volume * float(found.fun))

    def _gaussian_terms(self, mass: float) -> tuple[float, float]:
        """The variance of a site, and the modes' part of the variational free energy."""
        kinetic, shares = self._spectrum
        variances = 1 / (mass + kinetic)
        return float(shares @ variances), float(shares @ (kinetic * variances - np.log(variances)) / 2)

    def _holds_its_sites(self, well: Well) -> bool:
        centres = np.array([each.centre for each in self._wells])
        values = np.linspace(centres.min() - np.ptp(centres) - 1, centres.max() + np.ptp(centres) + 1, 2**16)
        energies = self.uniform(values) + 2 * self._kappa * len(self._shape) * (values - well.centre) ** 2
        strays = centres[np.abs(values[:, None] - centres).argmin(1)] != well.centre
        return bool(np.average(strays, weights=np.exp(energies.min() - energies)) < _MOST_STRAYS)

    @cached_property
    def _spectrum(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The distinct values of 2κp̂², and the share of the modes that has each."""
        axes = [4 * np.sin(np.pi * np.abs(np.fft.fftfreq(extent))) ** 2 for extent in self._shape]
        values, counts = np.unique(reduce(np.add.outer, axes), return_counts=True)
        return 2 * self._kappa * values, counts / self._volume

    def _site_variance(self, mass: float) -> float:
        kinetic, shares = self._spectrum
        return float(shares @ (1 / (mass + kinetic)))


potential_of = lru_cache(64)(Potential)


def as_polynomial(terms: dict[int, float]) -> Polynomial:
    """The polynomial with these coefficients, by their powers."""
    return Polynomial([terms.get(power, 0.0) for power in range(max(terms, default=0) + 1)])


def minima_of(polynomial: Polynomial) -> list[float]:
    """The local minima from left to right, or none if the polynomial has no lower bound within the range of floats."""
    slope = without_negligible_terms(polynomial.deriv())
    return sorted(set(_real_roots(slope)[::2])) if slope.degree() % 2 and slope.coef[-1] > 0 else []


def _real_roots(polynomial: Polynomial) -> list[float]:
    return sorted(float(root.real) for root in without_negligible_terms(polynomial).roots() if not root.imag)


def without_negligible_terms(polynomial: Polynomial) -> Polynomial:
    return polynomial.trim(_NEGLIGIBLE * np.abs(polynomial.coef).max())


def _average(polynomial: Polynomial, mean: float, variance: float) -> float:
    nodes, weights = GAUSSIAN_RULE
    return float(np.average(polynomial(mean + math.sqrt(variance) * nodes), weights=weights))
