"""The free energy from HMC at the nodes of a quadrature in g, with an error for both the statistics and the rule."""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel

from scorefield.analysis.averages import Averages
from scorefield.analysis.checks import is_frozen
from scorefield.analysis.estimates import estimate
from scorefield.ensemble import Ensemble, Floats
from scorefield.specs.results import Estimate, Measured
from scorefield.specs.settings import FreeEnergySettings

# Kronrod's seven-point extension, exact to degree 9, of Lobatto's four-point rule on [−1, 1], exact to degree 5.
# The ends are nodes, so that no transition can hide between the last node and the g that was asked for.
NODES = np.array([-1, -math.sqrt(2 / 3), -math.sqrt(1 / 5), 0, math.sqrt(1 / 5), math.sqrt(2 / 3), 1])
KRONROD = np.array([77, 432, 625, 672, 625, 432, 77]) / 1470
LOBATTO = np.array([1, 0, 5, 0, 5, 0, 1]) / 6
_ODD = np.linalg.svd(np.vander(NODES, 7, increasing=True).T[[0, 1, 2, 3, 4, 6]])[2][-1]
_NULL_RULES = (KRONROD - LOBATTO, _ODD * np.linalg.norm(KRONROD - LOBATTO))
"""Both give 0 for a polynomial of degree 4. Either alone can vanish by chance on a rougher curve."""
_WORST_CORNER = 1.2
"""Kronrod's error on a line with a corner is up to 1.17 times the null rules, and on a smooth curve far less."""
_ROUNDING = 1e-7
_UNSEEN_TURNS = 2
_NO_VARIATE = 1e-12
"""A control variate that varies less than this is nothing but rounding."""


class Node(BaseModel):
    """df/dg at one g."""

    slope: Measured
    samples: int
    effective_samples: float
    problems: list[str]


class Panel(BaseModel):
    """One stretch of g, and the nodes that have been measured in it."""

    low: float
    high: float
    samples: int
    nodes: list[Node] = []

    @property
    def complete(self) -> bool:
        return len(self.nodes) == len(NODES)

    @property
    def next_coupling(self) -> float:
        return self.low + (self.high - self.low) * float(1 + NODES[len(self.nodes)]) / 2

    @property
    def problems(self) -> list[str]:
        return [problem for node in self.nodes for problem in node.problems]

    @property
    def integral(self) -> Measured:
        """The integral over this panel, with its statistical error."""
        return self._weighted(KRONROD)

    @property
    def quadrature_error(self) -> float:
        """The size of the null rules, less what noise explains, scaled to bound the error at a sharp transition."""
        nulls = [self._weighted(rule) for rule in _NULL_RULES]
        return _WORST_CORNER * math.sqrt(max(0.0, sum(null.value**2 - null.error**2 for null in nulls) / len(nulls)))

    @property
    def error(self) -> float:
        return math.hypot(self.integral.error, self.quadrature_error)

    @property
    def is_too_coarse(self) -> bool:
        return self.quadrature_error > 2 * self.integral.error

    def again(self, samples: int) -> Self:
        return type(self)(low=self.low, high=self.high, samples=samples)

    def halves(self) -> list[Self]:
        middle = (self.low + self.high) / 2
        ends = ((self.low, middle), (middle, self.high))
        return [type(self)(low=low, high=high, samples=self.samples) for low, high in ends]

    def _weighted(self, weights: Floats) -> Measured:
        values, errors = np.array([(node.slope.value, node.slope.error) for node in self.nodes]).T
        weights = weights * (self.high - self.low) / 2
        return Measured(value=weights @ values, error=float(np.linalg.norm(weights * errors)))


def measure_node(ensemble: Ensemble, variates: Floats) -> Node:
    """The mean of ∂S/∂g over V, less its regression on the `variates` (N, C), whose means are 0.

    Each half of the chains takes its coefficients from the other half, so that the fit biases nothing.

    A spin that turns changes up to 4/V of the slope, and the error allows for a few kinds of turn that never came.
    Spins that are nearly always in perfect order need no further check, since some of their chains began in disorder.
    """
    mean, theory, chain = Averages.of(ensemble), ensemble.header.theory, ensemble.summary["chain"]
    of_columns = theory.slopes(ensemble.summary)
    raw = of_columns["action_density"] + mean.image_shares * of_columns.get("reflection_cost", 0)
    unseen = _UNSEEN_TURNS * 4 * np.abs(raw).max() / theory.volume / len(raw) if theory.is_discrete else 0
    if is_frozen(mean, len(raw) / 2):
        error = math.hypot(mean.measured(mean(raw)).error, unseen)
        return Node(
            slope=Measured(value=raw.mean(), error=error), samples=len(raw), effective_samples=len(raw), problems=[]
        )
    slopes, variates = raw.copy(), variates[:, variates.std(0) > _NO_VARIATE]
    variates /= variates.std(0)
    for half in (chain % 2 == 0, chain % 2 == 1):
        coefficients = np.linalg.lstsq(variates[~half] - variates[~half].mean(0), raw[~half], rcond=1e-8)[0]
        slopes[half] -= variates[half] @ coefficients
    checked, slope = estimate(ensemble, with_curves=False), mean.measured(mean(slopes))
    return Node(
        slope=Measured(value=slope.value, error=math.hypot(slope.error, unseen)),
        samples=checked.samples,
        effective_samples=checked.effective_samples,
        problems=[
            f"At {theory.coupling.symbol} = {theory.coupling_value:.6g}: {problem}" for problem in checked.problems
        ],
    )


def total_error(panels: list[Panel]) -> float:
    return math.hypot(_ROUNDING, *(panel.error for panel in panels))


def integration_estimate(settings: FreeEnergySettings, start: float, panels: list[Panel], seconds: float) -> Estimate:
    """The result of an integration whose free energy density at g = 0 is `start`."""
    value = start + sum(panel.integral.value for panel in panels)
    numbers = {"free_energy_density": Measured(value=value, error=total_error(panels))}
    problems = [problem for panel in panels for problem in panel.problems]
    samples = sum(node.samples for panel in panels for node in panel.nodes)
    effective = sum(node.effective_samples for panel in panels for node in panel.nodes)
    return Estimate(
        theory=settings.theory,
        method="integration",
        seed=settings.seed,
        samples=samples,
        effective_samples=round(effective),
        ess=effective / samples if samples else 1,
        reliable=not problems,
        problems=problems,
        diagnostics={
            "nodes": len(NODES) * len(panels),
            "statistical_error": math.hypot(*(panel.integral.error for panel in panels)),
            "quadrature_error": math.hypot(*(panel.quadrature_error for panel in panels)),
            "error_reached": total_error(panels) <= settings.error,
            "seconds": seconds,
        },
        observables={} if problems else numbers,
        unchecked=numbers if problems else {},
    )
