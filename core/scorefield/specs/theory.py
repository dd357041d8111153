"""The theory: a lattice and two couplings."""

import math
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from scorefield.specs.base import NOT_BOOLEAN, Spec

MAX_DIMENSIONS = 4
MAX_SITES = 2**20

Extent = Annotated[int, Field(ge=2), NOT_BOOLEAN]


class Theory(Spec):
    """φ⁴ theory on a periodic lattice: S = Σ_x [−2κ Σ_μ φ_x φ_{x+μ} + (1 − 2λ) φ_x² + λ φ_x⁴]."""

    shape: tuple[Extent, ...] = Field(json_schema_extra={"minItems": 1, "maxItems": MAX_DIMENSIONS})
    """Extents of the lattice: one to four, each from 2, with at most 2²⁰ sites in all."""
    kappa: Annotated[float, Field(ge=0), NOT_BOOLEAN]
    """The hopping parameter κ."""
    lambda_: Annotated[float, Field(ge=0, validation_alias="lambda", serialization_alias="lambda"), NOT_BOOLEAN]
    """The quartic coupling λ."""

    @property
    def dimensions(self) -> int:
        return len(self.shape)

    @property
    def volume(self) -> int:
        return math.prod(self.shape)

    @field_validator("shape")
    @classmethod
    def _check_size(cls, shape: tuple[int, ...]) -> tuple[int, ...]:
        if not 1 <= len(shape) <= MAX_DIMENSIONS:
            raise ValueError(f"a lattice has 1 to {MAX_DIMENSIONS} dimensions, not {len(shape)}")
        if math.prod(shape) > MAX_SITES:
            raise ValueError(f"the lattice has more than the limit of {MAX_SITES:,} sites")
        return shape

    @model_validator(mode="after")
    def _check_normalisable(self) -> Self:
        if self.lambda_ == 0 and 2 * self.dimensions * self.kappa >= 1:
            raise ValueError(
                f"at lambda = 0 the theory exists only for kappa < 1/(2D) = {1 / (2 * self.dimensions):.6g}, "
                f"and kappa is {self.kappa}"
            )
        return self

    def __str__(self) -> str:
        return f"{'×'.join(map(str, self.shape))}, κ = {self.kappa}, λ = {self.lambda_}"
