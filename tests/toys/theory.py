"""A family of theories in one file: a Gaussian field with a stiffness and a source, whose answers are known."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from scorefield.theories.base import Coupling, LatticeTheory


class Membrane(LatticeTheory):
    """S = Σ_x [½ b (Δφ)² + ½ φ² − j φ], with the rigidity b and the source j."""

    family: Literal["membrane"] = "membrane"
    rigidity: float = Field(ge=0)
    source: float

    coupling: ClassVar = Coupling("rigidity", "b")

    def action(self, fields, library):
        density = self.rigidity * self._laplacian(fields, library) ** 2 / 2 + fields**2 / 2 - self.source * fields
        return density.reshape(len(fields), -1).sum(1)

    def gradient(self, fields, library):
        return self.rigidity * self._laplacian(self._laplacian(fields, library), library) + fields - self.source

    def uncoupled_free_energy(self):
        return -np.log(2 * np.pi) / 2 - self.source**2 / 2

    def exact(self):
        momenta = np.meshgrid(*(2 - 2 * np.cos(2 * np.pi * np.fft.fftfreq(extent)) for extent in self.shape))
        variances = 1 / (1 + self.rigidity * sum(momenta) ** 2)
        return {
            "magnetization": self.source,
            "susceptibility": 1.0,
            "action_density": (1 - self.source**2) / 2,
            "phi_squared": variances.mean() + self.source**2,
            "free_energy_density": self.uncoupled_free_energy() - np.log(variances).mean() / 2,
        }

    def _laplacian(self, fields, library):
        return sum(library.roll(fields, step, axis) - fields for axis in range(1, fields.ndim) for step in (1, -1))
