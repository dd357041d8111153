"""The family φ⁴: a hopping term and a polynomial on each site. It holds the Ising and the O(N) models."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PlainSerializer,
    PrivateAttr,
    WithJsonSchema,
    model_validator,
)

from scorefield.errors import InputError, validating
from scorefield.specs.base import NOT_BOOLEAN, Spec
from scorefield.theories import vectors
from scorefield.theories.base import (
    Array,
    Columns,
    Coupling,
    Expectation,
    FieldName,
    Identity,
    LatticeTheory,
    StatedCouplings,
    Well,
)
from scorefield.theories.polynomials import polynomial
from scorefield.theories.spins import SpinPotential, callen_identities, callen_residuals, measure_residuals
from scorefield.theories.stated import check_stated

if TYPE_CHECKING:
    from pyerrors import Obs

    from scorefield.theories.potential import Potential

HIGHEST_POWER, MOST_COMPONENTS = 12, 8
_LARGEST_KAPPA_OF_SPINS = 1e6

Convention = Literal["albergo"]
_Coefficient = Annotated[float, Field(ge=-1e12, le=1e12), NOT_BOOLEAN]


def _in_order(terms: dict[int, float]) -> dict[int, float]:
    if strange := [power for power in terms if not 1 <= power <= HIGHEST_POWER]:
        raise ValueError(f"a term's power is 1 to {HIGHEST_POWER}, and not {strange[0]}")
    return {power: terms[power] for power in sorted(terms) if terms[power]}


def _is_absent(value: object) -> bool:
    return not value


def _name_the_powers(schema: dict[str, Any]) -> None:
    schema["propertyNames"] = {"enum": [str(power + 1) for power in range(HIGHEST_POWER)]}


def _check_lambda(value: float) -> float:
    if not value >= 0:
        raise ValueError(f"must be at least 0, or inf for the Ising model, and not {value}")
    return value


def lambda_as_json(value: float) -> float | str:
    """JSON has no number for infinity."""
    return "inf" if value == math.inf else value


Lambda = Annotated[
    float,
    Field(
        allow_inf_nan=True,
        description="The quartic coupling λ, or `inf` for spins, with |φ| = 1: Ising, XY or Heisenberg.",
    ),
    AfterValidator(_check_lambda),
    NOT_BOOLEAN,
    PlainSerializer(lambda_as_json),
    WithJsonSchema({"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "const": "inf"}]}),
]
ExternalField = Annotated[
    _Coefficient, Field(exclude_if=_is_absent, description="The external field h, which adds −hφ at each site.")
]
Terms = Annotated[
    dict[int, _Coefficient],
    AfterValidator(_in_order),
    Field(
        exclude_if=_is_absent,
        description=f"Further terms c·φᵖ at each site: the coefficient c for each power p from 1 to {HIGHEST_POWER}.",
        json_schema_extra=_name_the_powers,
    ),
]
Components = Annotated[
    int,
    Field(
        ge=1,
        le=MOST_COMPONENTS,
        exclude_if=lambda count: count == 1,
        description="The N of an O(N) model: the number of components that φ has at each site.",
    ),
    NOT_BOOLEAN,
]


class MassAndCoupling(Spec):
    """The other common spellings of the action. They give the same κ and λ, and differ in the field's scale."""

    mass_squared: Annotated[float, Field(ge=-1e100, le=1e100), NOT_BOOLEAN]
    """The m² of the action ½(∂χ)² + ½m²χ² + (g/4)χ⁴. With g, it stands in for κ and λ; then χ = √(2κ) φ."""
    g: Annotated[float, Field(ge=0, le=1e100), NOT_BOOLEAN]
    """The g of that action."""
    convention: Convention | None = None
    """With `albergo`, m² and g are those of (∇ψ)² + m²ψ² + gψ⁴, which has no ½ and no ¼; then ψ = √κ φ."""

    def couplings(self, dimensions: int) -> dict[str, float]:
        """Solve m² = (1 − 2λ)/κ − 2D and g = λ/κ², by the form of the root that loses no digits."""
        diagonal = self.mass_squared + 2 * dimensions
        if self.g == 0 and diagonal <= 0:
            raise ValueError("at g = 0 the theory exists only for mass_squared > 0, or with further terms for > −2D")
        root = math.sqrt(diagonal**2 + 8 * self.g)
        kappa = 2 / (diagonal + root) if diagonal > 0 else (root - diagonal) / (4 * self.g)
        return {"kappa": kappa, "lambda": self.g * kappa * kappa if diagonal else 0.5}


@dataclass(frozen=True)
class _Spelling:
    """How a theory was given. Two theories that differ only in this are equal, and it is never stored."""

    convention: Convention | None = field(default=None, compare=False)


def _allow_either_spelling(schema: dict[str, Any]) -> None:
    schema["properties"] |= MassAndCoupling.model_json_schema()["properties"]
    schema |= {"required": ["shape"], "oneOf": [{"required": ["kappa", "lambda"]}, {"required": ["mass_squared", "g"]}]}


class Theory(LatticeTheory):
    """φ⁴ theory on a periodic lattice: S = Σ_x [−2κ Σ_μ φ_x φ_{x+μ} + (1 − 2λ) φ_x² + λ φ_x⁴ + Σ_p c_p φ_x^p − h φ_x].

    At λ = ∞ it is the Ising model with β = 2κ: φ = ±1, S keeps only the terms in κ and h, and Z is a sum.

    With N `components` it is an O(N) model. Products are then scalar products, φᵖ is |φ|ᵖ for an even p, and h points
    along the first component. At λ = ∞, Z integrates each site over the surface of the unit sphere.

    Args:
        shape: The extents of the lattice.
        kappa: The hopping parameter κ.
        lambda_: The quartic coupling λ, which may be `math.inf`.
        external_field: The field h; 0 by default.
        terms: The coefficients c_p by their powers p; none by default.
        components: N, from 1 to 8. Above 1, a field has the shape (*shape, N).

    Raises:
        pydantic.ValidationError: If a value is out of range, or the action has no lower bound.

    Example:
        >>> print(scorefield.Theory(shape=(8, 8), kappa=0.3, lambda_=0.05, external_field=0.01, terms={6: 0.02}))
        8×8, κ = 0.3, λ = 0.05, h = 0.01, c₆ = 0.02
    """

    model_config = ConfigDict(json_schema_extra=_allow_either_spelling)

    kappa: Annotated[float, Field(ge=0), NOT_BOOLEAN]
    """The hopping parameter κ."""
    lambda_: Annotated[Lambda, Field(validation_alias="lambda", serialization_alias="lambda")]
    external_field: ExternalField = 0.0
    terms: Terms = Field(default_factory=dict)
    components: Components = 1
    _spelling: _Spelling = PrivateAttr(_Spelling())

    coupling: ClassVar[Coupling] = Coupling("kappa", "κ")

    @classmethod
    def from_mass(
        cls, shape: tuple[int, ...], mass_squared: float, g: float, convention: Convention | None = None, **more: Any
    ) -> Self:
        """The theory whose field χ = √(2κ) φ has the action Σ_x [½ Σ_μ (χ_{x+μ} − χ_x)² + ½m²χ² + (g/4)χ⁴].

        In the convention `albergo`, its field ψ = √κ φ has the action Σ_x [Σ_μ (ψ_{x+μ} − ψ_x)² + m²ψ² + gψ⁴].
        `more` takes `components`, and `external_field` and `terms`, which multiply powers of φ in any spelling.

        Example:
            >>> print(scorefield.Theory.from_mass((4, 4), mass_squared=-1, g=2))
            4×4, κ = 0.25, λ = 0.125
        """
        spelled = {"shape": shape, "mass_squared": mass_squared, "g": g, "convention": convention}
        return cls.model_validate(spelled | more)

    @property
    def field_shape(self) -> tuple[int, ...]:
        return (*self.shape, self.components) if self.has_vectors else self.shape

    @property
    def has_vectors(self) -> bool:
        return self.components > 1

    @property
    def is_constrained(self) -> bool:
        return self.lambda_ == math.inf

    @property
    def site_terms(self) -> dict[int, float]:
        """The coefficients of the whole potential U(φ) of one site, by their powers. None of them is 0.

        At λ = ∞ only the field's term is left, if there is one.
        """
        return _site_terms(self.lambda_, self.external_field, tuple(self.terms.items()))

    @property
    def potential(self) -> "Potential | SpinPotential":
        """What the potential says before any sampling, such as its mirror, its wells and the walls between them."""
        if self.is_constrained:
            return SpinPotential(self.shape, self.kappa, self.external_field, self.components)
        # These import NumPy.
        if self.has_vectors:
            from scorefield.theories.radial import radial_potential_of

            return radial_potential_of(self.shape, self.kappa, tuple(self.site_terms.items()), self.components)
        from scorefield.theories.potential import potential_of

        return potential_of(self.shape, self.kappa, tuple(self.site_terms.items()))

    def action(self, fields: Array, library: ModuleType) -> Array:
        if self.has_vectors:
            return vectors.action(self, fields, library)
        hopping = sum(library.roll(fields, 1, axis) for axis in self.axes)
        density = fields * (polynomial(self.site_terms, fields, lowered_by=1) - 2 * self.kappa * hopping)
        return density.sum(self.axes)

    def gradient(self, fields: Array, library: ModuleType) -> Array:
        if self.has_vectors:
            return vectors.gradient(self, fields, library)
        slopes = {power: power * coefficient for power, coefficient in self.site_terms.items()}
        return polynomial(slopes, fields, lowered_by=1) - 2 * self.kappa * self.neighbours(fields, library)

    def neighbours(self, fields: Array, library: ModuleType) -> Array:
        """The sum of φ over each site's 2D neighbours. Along an extent of 2, the one neighbour counts twice."""
        return sum(library.roll(fields, step, axis) for axis in self.axes for step in (1, -1))

    @property
    def is_symmetric(self) -> bool:
        return not any(power % 2 for power in self.site_terms)

    @property
    def mirror(self) -> float:
        return 0.0 if self.is_symmetric else self.potential.mirror

    def residuals(self, spins: Array, neighbours: Array, library: ModuleType) -> Array:
        """At λ = ∞, a vector at each site whose mean is 0 whatever all other spins are."""
        if self.has_vectors:
            return vectors.sphere_residuals(self, spins, neighbours)
        return callen_residuals(spins, neighbours, self.kappa, self.external_field, library)

    def reflected(self, summary: Columns) -> Columns:
        return super().reflected(summary) | {name: summary[name] for name in ["abs_magnetization"] * self.has_vectors}

    @property
    def balanced_measurements(self) -> tuple[str, ...]:
        return ("transverse_magnetization",) * self.has_vectors

    def mean_field(self, summary: Columns) -> Array:
        return summary["abs_magnetization" if self.has_vectors else "magnetization"]

    def expected_magnetization(self, summary: Columns) -> Array:
        """Of vectors in a field, m¹ is averaged over all rotations of its configuration, by their e^(−S)."""
        if not (self.has_vectors and self.external_field):
            return super().expected_magnetization(summary)
        size, field = self.mean_field(summary), self.external_field
        return math.copysign(1, field) * size * vectors.mean_cosine(abs(field) * self.volume * size, self.components)

    @property
    def measurements(self) -> tuple[str, ...]:
        usual = ("magnetization", "action_density", "phi_squared", "hopping", "virial", "zero_mode_virial")
        of_vectors = (
            "abs_magnetization",
            *self.balanced_measurements,
            *vectors.TWIST_MEASUREMENTS * self.is_symmetric,
        ) * self.has_vectors
        return (*usual, "lowest_mode", *["reflection_cost"] * (not self.is_symmetric), *of_vectors)

    @property
    def identities(self) -> Mapping[str, Identity]:
        if self.is_constrained:
            return vectors.SPHERE_IDENTITIES if self.has_vectors else callen_identities(self.shape)
        return super().identities

    @property
    def constants(self) -> tuple[str, ...]:
        if not self.is_constrained:
            return ()
        return ("phi_squared",) if self.kappa or self.external_field else ("action_density", "phi_squared")

    @property
    def own_observables(self) -> tuple[str, ...]:
        return ("helicity_modulus",) if self.has_vectors and self.is_symmetric and self.kappa else ()

    def measure_own_observables(self, mean: Expectation) -> dict[str, "Obs"]:
        """The helicity modulus is ∂²f/∂θ², for a twist θ on each link along a longest axis, in any plane of φ."""
        hopping, current = vectors.TWIST_MEASUREMENTS
        beta = 2 * self.kappa
        return {name: beta * mean(lambda each: each[hopping] - beta * each[current]) for name in self.own_observables}

    def unseen_error(self, name: str, value: float, summary: Columns, weights: Array) -> float:
        return vectors.unseen_windings(self, value, summary["twist_current_squared"], weights)

    def measure(self, fields: Array, library: ModuleType) -> dict[str, Array]:
        found = vectors.measure(self, fields, library) if self.has_vectors else self._measure_scalars(fields, library)
        if self.is_constrained:
            neighbours, by_site = self.neighbours(fields, library), (-1, self.volume, self.components)
            residuals = self.residuals(fields, neighbours, library)
            found |= measure_residuals(*(each.reshape(by_site) for each in (fields, neighbours, residuals)))
        return found | self.measure_correlations(fields, library)

    def _measure_scalars(self, fields: Array, library: ModuleType) -> dict[str, Array]:
        """Everything follows from the means of the powers of φ and from `hopping`, Σ_{x,μ} φ_x φ_{x+μ}/V."""
        terms, volume = self.site_terms, self.volume

        def mean_product(first: Array, second: Array) -> Array:
            return library.linalg.vecdot(first.reshape(-1, volume), second.reshape(-1, volume)) / volume

        highest, powers = max([2, *terms]), [1, fields]
        while len(powers) <= highest / 2:
            powers.append(powers[-1] * fields)
        means = [1, magnetization := fields.reshape(-1, volume).mean(1)]
        means += [mean_product(powers[power // 2], powers[(power + 1) // 2]) for power in range(2, highest + 1)]
        hopping = sum(mean_product(fields, library.roll(fields, 1, axis)) for axis in range(1, fields.ndim))
        force = sum(power * each * means[power - 1] for power, each in terms.items())
        found = {
            "magnetization": magnetization,
            "action_density": sum(each * means[power] for power, each in terms.items()) - 2 * self.kappa * hopping,
            "phi_squared": means[2],
            "hopping": hopping,
            "virial": sum(power * each * means[power] for power, each in terms.items()) - 4 * self.kappa * hopping,
            "zero_mode_virial": volume * magnetization * (force - 4 * self.kappa * self.dimensions * magnetization),
        }
        if not self.is_symmetric:
            costs = polynomial({1: 0.0} | self.potential.own_reflection_cost, fields - self.mirror)
            found["reflection_cost"] = costs.reshape(-1, volume).mean(1)
        return found

    def slopes(self, summary: Columns) -> dict[str, Array]:
        magnetization, mirror = self.mean_field(summary), self.mirror
        found = {"action_density": -2 * summary["hopping"]}
        if (
            not self.is_constrained
        ):  # Callen's identities are not linear in κ, and those of spins are checked before any reweighting
            found["virial"] = -4 * summary["hopping"] / self.components
            found["zero_mode_virial"] = -4 * self.dimensions * self.volume * magnetization**2 / self.components
        if not self.is_symmetric:
            found["reflection_cost"] = 8 * self.dimensions * mirror * (magnetization - mirror)
        return found

    def uncoupled_free_energy(self) -> float:
        return self.potential.site_free_energy()

    def check_resolvable(self) -> None:
        if not self.potential.is_resolvable():
            raise InputError(
                f"at {self} the field, or its mirror image, is over 10,000 times its own fluctuations, "
                "which configurations stored in single precision cannot resolve"
            )

    def domain_walls(self) -> float:
        return self.potential.domain_walls

    def rival_wells(self) -> tuple[Well, ...]:
        return self.potential.rival_wells

    @property
    def advice_on_imports(self) -> str:
        if self.is_constrained:
            return "check κ, which is half of J/T, and the external field h, which has the factor 1/T in it too"
        return (
            "check κ, λ and any external field or terms, or give mass_squared and g for fields χ of ½(∂χ)² + ½m²χ² + "
            "(g/4)χ⁴, and also the convention albergo for fields ψ of (∇ψ)² + m²ψ² + gψ⁴"
        )

    @property
    def own_field(self) -> FieldName:
        return "psi" if self._spelling.convention else "phi"

    def scale_of(self, name: FieldName) -> float:
        return math.sqrt({"phi": 1, "chi": 2 * self.kappa, "psi": self.kappa}[name])

    def check_stated(self, stated: StatedCouplings, name: str) -> None:
        check_stated(stated, name, self.dimensions, self.kappa, self.lambda_, self.external_field)

    @model_validator(mode="wrap")
    @classmethod
    def _convert_other_spelling(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, dict) or given.keys().isdisjoint(MassAndCoupling.model_fields):
            return validate(given)
        rest = {name: value for name, value in given.items() if name not in MassAndCoupling.model_fields}
        if given.keys() & {"kappa", "lambda", "lambda_"}:
            if given.keys() & {"mass_squared", "g"}:
                raise ValueError("give kappa and lambda, or mass_squared and g, and no mixture of the two")
            if given["convention"] is not None:
                raise ValueError("a convention says what mass_squared and g mean: leave it out with kappa and lambda")
            return validate(rest)
        with validating():
            other = MassAndCoupling.model_validate({name: given[name] for name in given.keys() - rest.keys()})
            dimensions = cls.model_validate(rest | {"kappa": 0, "lambda": 0, "terms": {}}).dimensions
        if other.g == 0 and other.mass_squared <= 0 and not rest.get("terms"):
            raise ValueError("at g = 0 the theory exists only for mass_squared > 0")
        theory = validate(rest | other.couplings(dimensions))
        theory._spelling = _Spelling(other.convention)
        return theory

    @model_validator(mode="after")
    def _check_exists(self) -> Self:
        terms = self.site_terms
        if self.has_vectors and (odd := [power for power in self.terms if power % 2]):
            raise ValueError(f"with several components φᵖ means |φ|ᵖ for an even p, and no term has the power {odd[0]}")
        if self.is_constrained:
            if self.terms:
                raise ValueError(
                    "at lambda = inf, where |φ| = 1, there are no further terms: an even power is a constant, and an "
                    "odd one belongs in external_field"
                )
            if self.kappa > _LARGEST_KAPPA_OF_SPINS:
                raise ValueError(f"at lambda = inf, kappa is at most {_LARGEST_KAPPA_OF_SPINS:g}")
        elif (highest := max(terms, default=2)) > 2:
            if highest % 2 or terms[highest] < 0:
                raise ValueError(
                    f"the potential is not bounded below, as its highest term is {terms[highest]:g} φ^{highest}: "
                    "that power must be even, and its coefficient positive"
                )
        elif 2 * self.dimensions * self.kappa >= (square := terms.get(2, 0)):
            if self.terms:
                raise ValueError(
                    f"the action is not bounded below: with no higher power, φ² needs a coefficient above 2D·kappa = "
                    f"{2 * self.dimensions * self.kappa:.6g}, and has {square:.6g}"
                )
            raise ValueError(
                f"at lambda = 0 the theory exists only for kappa < 1/(2D) = {1 / (2 * self.dimensions):.6g}, "
                f"and kappa is {self.kappa}"
            )
        return self

    def __hash__(self) -> int:
        return hash((self.field_shape, self.kappa, self.is_constrained, *self.site_terms.items()))

    def __str__(self) -> str:
        couplings = describe_potential(self.lambda_, self.external_field, self.terms, self.components)
        return f"{'×'.join(map(str, self.shape))}, κ = {self.kappa}, {couplings}"


@lru_cache(64)
def _site_terms(lambda_: float, external_field: float, terms: tuple[tuple[int, float], ...]) -> dict[int, float]:
    """The terms are cached, as samplers ask whether a theory is symmetric at every step."""
    totals = {1: -external_field} | ({} if lambda_ == math.inf else {2: 1 - 2 * lambda_, 4: lambda_})
    for power, coefficient in terms:
        totals[power] = totals.get(power, 0) + coefficient
    return {power: totals[power] for power in sorted(totals) if totals[power]}


def describe_potential(lambda_: float, external_field: float, terms: dict[int, float], components: int) -> str:
    """The couplings of one site as tables show them, such as `λ = 0.05, h = 0.01, c₆ = 0.02`."""
    subscripts = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
    further = {"h": external_field} | {f"c{power}".translate(subscripts): each for power, each in terms.items()}
    further["N"] = components if components > 1 else 0
    quartic = "λ = ∞" if lambda_ == math.inf else f"λ = {lambda_}"
    return ", ".join([quartic, *(f"{symbol} = {value}" for symbol, value in further.items() if value)])
