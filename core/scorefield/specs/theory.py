"""The theory: a lattice and two couplings."""

import math
import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, ModelWrapValidatorHandler, PrivateAttr, field_validator, model_validator

from scorefield.errors import InputError, validating
from scorefield.specs.base import NOT_BOOLEAN, Spec

MAX_DIMENSIONS = 4
MAX_SITES = 2**20

Convention = Literal["albergo"]
FieldName = Literal["phi", "chi", "psi"]
FIELD_SYMBOLS: dict[FieldName, str] = {"phi": "φ", "chi": "χ", "psi": "ψ"}
Extent = Annotated[int, Field(ge=2), NOT_BOOLEAN]


class MassAndCoupling(Spec):
    """The other common spellings of the action. They give the same κ and λ, and differ in the field's scale."""

    mass_squared: Annotated[float, Field(ge=-1e100, le=1e100), NOT_BOOLEAN]
    """The m² of the action ½(∂χ)² + ½m²χ² + (g/4)χ⁴. With g, it stands in for κ and λ; then χ = √(2κ) φ."""
    g: Annotated[float, Field(ge=0, le=1e100), NOT_BOOLEAN]
    """The g of that action."""
    convention: Convention | None = None
    """With `albergo`, m² and g are those of (∇ψ)² + m²ψ² + gψ⁴, which has no ½ and no ¼; then ψ = √κ φ."""

    def couplings(self, dimensions: int) -> dict[str, float]:
        """From m² = (1 − 2λ)/κ − 2D and g = λ/κ². Each form of the root is the one that loses no digits."""
        if self.g == 0 and self.mass_squared <= 0:
            raise ValueError("at g = 0 the theory exists only for mass_squared > 0")
        diagonal = self.mass_squared + 2 * dimensions
        root = math.sqrt(diagonal**2 + 8 * self.g)
        kappa = 2 / (diagonal + root) if diagonal > 0 else (root - diagonal) / (4 * self.g)
        return {"kappa": kappa, "lambda": self.g * kappa * kappa if diagonal else 0.5}


_OTHER_SPELLING = {"mass_squared", "g"}


@dataclass(frozen=True)
class _Spelling:
    """How a theory was given. Two theories that differ only in this are equal, and it is never stored."""

    convention: Convention | None = field(default=None, compare=False)


def _allow_either_spelling(schema: dict[str, Any]) -> None:
    schema["properties"] |= MassAndCoupling.model_json_schema()["properties"]
    schema |= {"required": ["shape"], "oneOf": [{"required": ["kappa", "lambda"]}, {"required": ["mass_squared", "g"]}]}


class Theory(Spec):
    """φ⁴ theory on a periodic lattice: S = Σ_x [−2κ Σ_μ φ_x φ_{x+μ} + (1 − 2λ) φ_x² + λ φ_x⁴]."""

    model_config = ConfigDict(json_schema_extra=_allow_either_spelling)

    shape: tuple[Extent, ...] = Field(json_schema_extra={"minItems": 1, "maxItems": MAX_DIMENSIONS})
    """Extents of the lattice: one to four, each from 2, with at most 2²⁰ sites in all."""
    kappa: Annotated[float, Field(ge=0), NOT_BOOLEAN]
    """The hopping parameter κ."""
    lambda_: Annotated[float, Field(ge=0, validation_alias="lambda", serialization_alias="lambda"), NOT_BOOLEAN]
    """The quartic coupling λ."""
    _spelling: _Spelling = PrivateAttr(_Spelling())

    @property
    def dimensions(self) -> int:
        return len(self.shape)

    @property
    def volume(self) -> int:
        return math.prod(self.shape)

    @property
    def own_field(self) -> FieldName:
        """What another program's file holds unless it is said otherwise: ψ in Albergo's convention, or else φ."""
        return "psi" if self._spelling.convention else "phi"

    def scale_of(self, name: FieldName) -> float:
        """That field over φ."""
        return math.sqrt({"phi": 1, "chi": 2 * self.kappa, "psi": self.kappa}[name])

    def matches(self, other: "Theory") -> bool:
        """Whether the two are equal but for the rounding in a conversion of their couplings."""
        couplings = {"kappa": self.kappa, "lambda_": self.lambda_}
        close = all(math.isclose(value, getattr(other, name), rel_tol=1e-12) for name, value in couplings.items())
        return close and other.model_copy(update=couplings) == self

    @classmethod
    def from_mass(
        cls, shape: tuple[int, ...], mass_squared: float, g: float, convention: Convention | None = None
    ) -> Self:
        """The theory whose field χ = √(2κ) φ has the action Σ_x [½ Σ_μ (χ_{x+μ} − χ_x)² + ½m²χ² + (g/4)χ⁴].

        In the convention `albergo`, its field ψ = √κ φ has the action Σ_x [Σ_μ (ψ_{x+μ} − ψ_x)² + m²ψ² + gψ⁴].
        """
        return cls.model_validate({"shape": shape, "mass_squared": mass_squared, "g": g, "convention": convention})

    @model_validator(mode="wrap")
    @classmethod
    def _convert_other_spelling(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, dict) or given.keys().isdisjoint(MassAndCoupling.model_fields):
            return validate(given)
        rest = {name: value for name, value in given.items() if name not in MassAndCoupling.model_fields}
        if given.keys() & {"kappa", "lambda", "lambda_"}:
            if given.keys() & _OTHER_SPELLING:
                raise ValueError("give kappa and lambda, or mass_squared and g, and no mixture of the two")
            if given["convention"] is not None:
                raise ValueError("a convention says what mass_squared and g mean: leave it out with kappa and lambda")
            return validate(rest)
        with validating():
            other = MassAndCoupling.model_validate({name: given[name] for name in given.keys() - rest.keys()})
            dimensions = cls.model_validate(rest | {"kappa": 0, "lambda": 0}).dimensions
        theory = validate(rest | other.couplings(dimensions))
        theory._spelling = _Spelling(other.convention)
        return theory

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


def usual_field(g: float | None, convention: Convention | None) -> FieldName:
    """Whoever spells the theory by m² and g has fields of χ, or of ψ in Albergo's convention."""
    return "psi" if convention else "phi" if g is None else "chi"


def parse_theory(
    shape: str | None,
    kappa: float | None,
    lambda_: float | None,
    mass_squared: float | None,
    g: float | None,
    convention: Convention | None,
) -> Theory:
    """From the options of a command or a URL, where the shape is text such as `16x16`."""
    given: dict[str, Any] = {"kappa": kappa, "lambda": lambda_}
    given |= {"mass_squared": mass_squared, "g": g, "convention": convention}
    if shape is not None:
        given["shape"] = extents = re.split(r"\s*[xX×,]\s*", shape.strip())
        if not all(extent.isdecimal() for extent in extents):
            raise InputError(f"shape: give whole extents joined by x, such as 16x16, and not {shape!r}")
    return Theory.model_validate({name: value for name, value in given.items() if value is not None})
