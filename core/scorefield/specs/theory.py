"""The theory: a lattice and two couplings."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from scorefield.errors import InputError, validating
from scorefield.specs.base import NOT_BOOLEAN, Spec

MAX_DIMENSIONS = 4
MAX_SITES = 2**20

FieldName = Literal["phi", "chi"]
Extent = Annotated[int, Field(ge=2), NOT_BOOLEAN]


class MassAndCoupling(Spec):
    """The other common spelling of the action."""

    mass_squared: Annotated[float, Field(ge=-1e100, le=1e100), NOT_BOOLEAN]
    """The m² of the action ½(∂χ)² + ½m²χ² + (g/4)χ⁴. With g, it stands in for κ and λ; then χ = √(2κ) φ."""
    g: Annotated[float, Field(ge=0, le=1e100), NOT_BOOLEAN]
    """The g of that action."""

    def couplings(self, dimensions: int) -> dict[str, float]:
        """From m² = (1 − 2λ)/κ − 2D and g = λ/κ². Each form of the root is the one that loses no digits."""
        if self.g == 0 and self.mass_squared <= 0:
            raise ValueError("at g = 0 the theory exists only for mass_squared > 0")
        diagonal = self.mass_squared + 2 * dimensions
        root = math.sqrt(diagonal**2 + 8 * self.g)
        kappa = 2 / (diagonal + root) if diagonal > 0 else (root - diagonal) / (4 * self.g)
        return {"kappa": kappa, "lambda": self.g * kappa * kappa}


_OTHER_SPELLING = tuple(MassAndCoupling.model_fields)


def _allow_either_spelling(schema: dict[str, Any]) -> None:
    schema["properties"] |= MassAndCoupling.model_json_schema()["properties"]
    schema |= {"required": ["shape"], "oneOf": [{"required": ["kappa", "lambda"]}, {"required": list(_OTHER_SPELLING)}]}


class Theory(Spec):
    """φ⁴ theory on a periodic lattice: S = Σ_x [−2κ Σ_μ φ_x φ_{x+μ} + (1 − 2λ) φ_x² + λ φ_x⁴]."""

    model_config = ConfigDict(json_schema_extra=_allow_either_spelling)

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

    @classmethod
    def from_mass(cls, shape: tuple[int, ...], mass_squared: float, g: float) -> Self:
        """The theory whose field χ = √(2κ) φ has the action Σ_x [½ Σ_μ (χ_{x+μ} − χ_x)² + ½m²χ² + (g/4)χ⁴]."""
        return cls.model_validate({"shape": shape, "mass_squared": mass_squared, "g": g})

    @model_validator(mode="before")
    @classmethod
    def _convert_other_spelling(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.keys().isdisjoint(_OTHER_SPELLING):
            return given
        if given.keys() & {"kappa", "lambda", "lambda_"}:
            raise ValueError("give kappa and lambda, or mass_squared and g, and no mixture of the two")
        rest = {name: value for name, value in given.items() if name not in _OTHER_SPELLING}
        with validating():
            other = MassAndCoupling.model_validate({name: given[name] for name in given.keys() - rest.keys()})
            dimensions = cls.model_validate(rest | {"kappa": 0, "lambda": 0}).dimensions
        return rest | other.couplings(dimensions)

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


def usual_field(g: float | None) -> FieldName:
    """Whoever spells the theory by m² and g has fields of χ."""
    return "phi" if g is None else "chi"


def parse_theory(
    shape: str | None, kappa: float | None, lambda_: float | None, mass_squared: float | None, g: float | None
) -> Theory:
    """From the options of a command or a URL, where the shape is text such as `16x16`."""
    given: dict[str, Any] = {"kappa": kappa, "lambda": lambda_, "mass_squared": mass_squared, "g": g}
    if shape is not None:
        given["shape"] = extents = re.split(r"\s*[xX×,]\s*", shape.strip())
        if not all(extent.isdecimal() for extent in extents):
            raise InputError(f"shape: give whole extents joined by x, such as 16x16, and not {shape!r}")
    return Theory.model_validate({name: value for name, value in given.items() if value is not None})
