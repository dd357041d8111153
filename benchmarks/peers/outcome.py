"""What each contestant reports."""

import math
from dataclasses import dataclass

import numpy as np

from benchmarks.reference import REFERENCE
from scorefield import Measured, Theory
from scorefield.analysis.estimates import z_score


@dataclass
class Outcome:
    """Preparing is training, or tuning and warm-up. Sampling includes neither that nor compiling."""

    settings: str
    compile_seconds: float
    prepare_seconds: float
    sample_seconds: float
    samples: int
    effective_samples: float
    worst_z: float

    @property
    def rate(self) -> float:
        return self.effective_samples / self.sample_seconds


def critical(extent: int) -> Theory:
    return Theory(shape=(extent, extent), kappa=0.2705, lambda_=0.022)


def worst_z(theory: Theory, found: dict[str, Measured]) -> float:
    return max(abs(z_score(value, REFERENCE[theory].observables[name])) for name, value in found.items())


def reweighted(values: np.ndarray, weights: np.ndarray) -> Measured:
    mean = np.average(values, weights=weights)
    return Measured(value=mean, error=math.sqrt(np.square(weights * (values - mean)).sum()) / weights.sum())
