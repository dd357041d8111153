"""The Theory interface: all that analysis, files and the service know of a theory.

Importing this must not import NumPy, which `--help` should not wait for. Methods that compute on fields are given
their array library instead, so that one definition serves the samplers (torch) and the readers of files (NumPy).
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from scorefield.errors import InputError
from scorefield.specs.base import NOT_BOOLEAN, Spec

if TYPE_CHECKING:
    from pyerrors import Obs

MAX_DIMENSIONS = 4
MAX_SITES = 2**20
FURTHEST_DISTANCE = 128
"""The two-point function is measured up to this distance."""
LARGEST_DYNAMIC_RANGE = 1e4
"""Largest ratio of the field to its narrowest fluctuation; float32 then still resolves that to three digits."""
_RIVAL_MARGIN, _RIVAL_MARGIN_PER_SITE = 15, 0.02
"""By how much a well's Gaussian free energy may exceed the best one's, and the well still matter: a rare well counts
in the susceptibility, and the Gaussian errs at every site."""

Extent = Annotated[int, Field(ge=2), NOT_BOOLEAN]
FieldName = Literal["phi", "chi", "psi"]
Array = Any
"""An array of NumPy or of torch."""
Columns = Any
"""Measurements by their names, each with a value for every configuration: a structured array or a dict of arrays."""
Expectation = Callable[[Callable[[Columns], Array]], "Obs"]
"""Turns a function of the measurements into its expectation under the theory, with its fluctuations."""
StatedCouplings = Mapping[str, tuple[str, Sequence[float]]]
"""What another program's file says, by the kind of coupling: its name in the file, and its distinct values."""


class Coupling(NamedTuple):
    """A field of a theory, never negative, in which the action is linear."""

    name: str
    symbol: str


class Identity(NamedTuple):
    """A measurement whose mean is exactly 1."""

    formula: str
    jump: float = 0.0
    """How much one rare change of a discrete field moves it. A mean may be off by the few that were never seen."""


IDENTITIES = {"virial": Identity("⟨φ·∇S⟩/V"), "zero_mode_virial": Identity("⟨φ₀ ∂S/∂φ₀⟩")}
"""Those that integration by parts gives for any continuous field, by the names of their measurements."""


class Well(NamedTuple):
    """A local minimum of the free energy in the mean field m, with the closest Gaussian around it."""

    centre: float
    mass: float
    """The Gaussian's curvature at zero momentum."""
    free_energy: float
    """The Gaussian's bound on −ln Z of this well, up to a constant that all wells share; or ∞ if that is hopeless."""

    @property
    def may_matter(self) -> bool:
        return math.isfinite(self.free_energy)


def with_margin(wells: Sequence[Well], volume: int) -> tuple[Well, ...]:
    """The wells, the best first, with an infinite free energy for those that cannot matter."""
    highest = wells[0].free_energy + _RIVAL_MARGIN + _RIVAL_MARGIN_PER_SITE * volume
    return tuple(well if well.free_energy < highest else well._replace(free_energy=math.inf) for well in wells)


class LatticeTheory(Spec):
    """A real field on a periodic lattice, with the distribution e^(−S)/Z.

    A family subclasses this, with its couplings as fields and a field `family` that holds its name in the registry.
    It must give `coupling`, `action` and `gradient`. All else has a default that is right for any action, and which
    a family may replace to gain speed or checks.
    """

    shape: tuple[Extent, ...] = Field(json_schema_extra={"minItems": 1, "maxItems": MAX_DIMENSIONS})
    """Extents of the lattice: one to four, each from 2, with at most 2²⁰ sites in all."""

    coupling: ClassVar[Coupling]
    """The coupling g along which ensembles are reweighted, and the free energy is integrated from g = 0."""

    @abstractmethod
    def action(self, fields: Array, library: ModuleType) -> Array:
        """The action S of fields (N, *shape), as (N,). `library` is the module of the arrays, `numpy` or `torch`."""

    @abstractmethod
    def gradient(self, fields: Array, library: ModuleType) -> Array:
        """The gradient ∂S/∂φ_x of fields (N, *shape), in the same shape."""

    @property
    def dimensions(self) -> int:
        return len(self.shape)

    @property
    def volume(self) -> int:
        return math.prod(self.shape)

    @property
    def field_shape(self) -> tuple[int, ...]:
        """The shape of one stored configuration."""
        return self.shape

    @property
    def has_vectors(self) -> bool:
        """Whether a configuration has a last axis of components, whose rotations only an external field may break."""
        return False

    @property
    def field_size(self) -> int:
        """How many numbers one configuration has."""
        return math.prod(self.field_shape)

    @property
    def site_size(self) -> int:
        """How many numbers one site has."""
        return self.field_size // self.volume

    @property
    def axes(self) -> tuple[int, ...]:
        """The lattice's axes in fields (..., *field_shape), from the end."""
        return tuple(axis - len(self.field_shape) for axis in range(self.dimensions))

    @property
    def measured_axes(self) -> tuple[int, ...]:
        """The numbers of the lattice's axes along which correlations are measured. They are all alike."""
        return tuple(axis for axis, extent in enumerate(self.shape) if extent == max(self.shape))

    @property
    def distances(self) -> int:
        """How many values the two-point function has, from the distance 0 on."""
        return 1 + min(max(self.shape) // 2, FURTHEST_DISTANCE)

    @property
    def is_constrained(self) -> bool:
        """Whether |φ| = 1 at every site, so that no trajectory can move the field and no flow can end at it."""
        return False

    @property
    def is_discrete(self) -> bool:
        """Whether the field takes the values ±1 alone, so that Z is a sum."""
        return self.is_constrained and not self.has_vectors

    @property
    def is_computable(self) -> bool:
        """Whether this process has the code of the action."""
        return True

    @property
    def is_resizable(self) -> bool:
        """Whether the same couplings make a theory on any other lattice."""
        return True

    # Symmetry

    @property
    def is_homogeneous(self) -> bool:
        """Whether no translation changes S."""
        return True

    @property
    def is_symmetric(self) -> bool:
        """Whether S(−φ) = S(φ) for all fields. Only then may a sampler change the field's sign with no test."""
        return False

    @property
    def mirror(self) -> float:
        """The c whose reflection φ → 2c − φ is nearest to a symmetry. It must not depend on `coupling`."""
        return 0.0

    @property
    def balanced_measurements(self) -> tuple[str, ...]:
        """Those beside `magnetization` whose mean is 0 by symmetry."""
        return ()

    def reflected(self, summary: Columns) -> Columns:
        """What the observables need of each configuration's mirror image, in a theory that is not symmetric."""
        shift = 2 * (self.mirror - summary["magnetization"])
        return {
            "magnetization": summary["magnetization"] + shift,
            "action_density": summary["action_density"] + summary["reflection_cost"],
            "phi_squared": summary["phi_squared"] + 2 * self.mirror * shift,
            "lowest_mode": summary["lowest_mode"],
        }

    # Measurements and observables

    @property
    def measurements(self) -> tuple[str, ...]:
        """The names of the single numbers that `measure` gives, in the order in which they are stored."""
        slopes = (f"{name}_slope" for name in self._of_the_action)
        return ("magnetization", "phi_squared", "lowest_mode", *self._of_the_action, *slopes)

    @property
    def identities(self) -> Mapping[str, Identity]:
        """What the measurements with the names of the `IDENTITIES` are in this theory."""
        return IDENTITIES

    @property
    def constants(self) -> tuple[str, ...]:
        """The measurements that are the same in every configuration, and so are no observables."""
        return ()

    def measure(self, fields: Array, library: ModuleType) -> dict[str, Array]:
        """Measure float64 fields (N, *shape), so that analysis never needs them again.

        Every theory measures `magnetization` m = Σφ/V, `phi_squared` Σφ²/V, `action_density` S/V, the `IDENTITIES`,
        and what `measure_correlations` gives. One that is not symmetric adds `reflection_cost`, [S(2c − φ) − S(φ)]/V.
        """
        flat = fields.reshape(len(fields), -1)

        def of_the_action(theory: LatticeTheory) -> dict[str, Array]:
            action, gradient = theory.action(fields, library), theory.gradient(fields, library).reshape(flat.shape)
            found = {
                "action_density": action / self.volume,
                "virial": (flat * gradient).mean(1),
                "zero_mode_virial": flat.mean(1) * gradient.sum(1),
            }
            if not self.is_symmetric:
                found["reflection_cost"] = (theory.action(2 * self.mirror - fields, library) - action) / self.volume
            return found

        own = of_the_action(self)
        further = of_the_action(self.model_copy(update={self.coupling.name: self.coupling_value + 1}))
        return (
            {"magnetization": flat.mean(1), "phi_squared": (flat * flat).mean(1)}
            | self.measure_correlations(fields, library)
            | own
            | {f"{name}_slope": further[name] - own[name] for name in own}
        )

    def measure_correlations(self, fields: Array, library: ModuleType) -> dict[str, Array]:
        """From P_n = |Σ_x φ_x e^(2πi n x_μ/L)|²/V, averaged over the `measured_axes` μ, whose extent is L.

        `lowest_mode` is P_1, (N,), and `two_point` is the Fourier transform of P, (N, distances).
        """
        longest = max(self.shape)
        slices = [
            fields.reshape(len(fields), math.prod(self.shape[:axis]), longest, -1, self.site_size).sum((1, 3))
            for axis in self.measured_axes
        ]
        modes = library.fft.rfft(library.stack(slices).swapaxes(2, 3))
        power = (modes.real**2 + modes.imag**2).sum(2).mean(0) / self.volume
        return {"lowest_mode": power[:, 1], "two_point": library.fft.irfft(power, longest)[:, : self.distances]}

    def mean_field(self, summary: Columns) -> Array:
        """The m of each configuration or, if that is a vector, its length."""
        return summary["magnetization"]

    def expected_magnetization(self, summary: Columns) -> Array:
        """A number for each configuration whose mean is that of `magnetization`."""
        return summary["magnetization"]

    @property
    def own_observables(self) -> tuple[str, ...]:
        """The names of the observables that it has beside those of every theory."""
        return ()

    def measure_own_observables(self, mean: Expectation) -> dict[str, "Obs"]:
        return {}

    def unseen_error(self, name: str, value: float, summary: Columns, weights: Array) -> float:
        """What rare configurations, of which these have too few, could add to one of the `own_observables`."""
        return 0.0

    def order_parameters(self, mean: Expectation) -> dict[str, "Obs"]:
        """The functions of m that show a transition. The susceptibility is V(⟨m²⟩ − ⟨m⟩²); symmetry sets ⟨m⟩ = 0."""
        absolute = mean(lambda each: abs(self.mean_field(each)))
        second = mean(lambda each: self.mean_field(each) ** 2)
        fourth = mean(lambda each: (self.mean_field(each) ** 2) ** 2)
        variance = second if self.is_symmetric else second - mean(self.expected_magnetization) ** 2
        return {
            "abs_magnetization": absolute,
            "susceptibility": self.volume * variance,
            "abs_susceptibility": self.volume * (second - absolute * absolute),
            "binder_cumulant": 1 - fourth / (3 * second * second),
        }

    def observables(self, mean: Expectation) -> dict[str, "Obs"]:
        """The numbers that every estimate gives. Analysis adds the others."""
        others = [name for name in ("action_density", "phi_squared") if name not in self.constants]
        return {
            "magnetization": mean(self.expected_magnetization),
            **self.order_parameters(mean),
            **{name: mean(itemgetter(name)) for name in others},
        }

    # Other values of the coupling

    @property
    def coupling_value(self) -> float:
        return float(getattr(self, self.coupling.name))

    def at_coupling(self, value: float) -> Self:
        """The same theory at another value of `coupling`. Raises `ValidationError` if there is none."""
        return self.model_validate(dict(self) | {self.coupling.name: value})

    def slopes(self, summary: Columns) -> dict[str, Array]:
        """The derivative in `coupling`, at fixed fields, of each measurement that is linear in it."""
        return {name: summary[f"{name}_slope"] for name in self._of_the_action}

    def uncoupled_free_energy(self) -> float:
        """The exact −ln Z/V where `coupling` is 0, from which thermodynamic integration starts."""
        raise InputError(f"the free energy of {self} is not known at {self.coupling.symbol} = 0: use weighted draws")

    def check_is(self, other: "LatticeTheory | None", name: str) -> None:
        """Refuse the file called `name`, which is of this theory, if another one was asked for."""
        if other is not None and not self.matches(other):
            theirs = "another action" if str(other) == str(self) else other
            raise InputError(f"{name} is of {self}, and was given {theirs}")

    def matches(self, other: "LatticeTheory") -> bool:
        """Whether the two are equal but for the rounding in a conversion of their couplings."""
        return type(other) is type(self) and all(
            math.isclose(ours, theirs, rel_tol=1e-12) if isinstance(ours, float) else ours == theirs
            for (_, ours), (_, theirs) in zip(self, other, strict=True)
        )

    # What a sampler could miss, and what it cannot do

    def check_resolvable(self) -> None:
        """Raise an `InputError` if the fluctuations would be lost in the rounding of float32 fields."""

    def domain_walls(self) -> float:
        """Roughly how many walls between two vacua cut the longest axis, or half turns of an angle lie along it."""
        return 0.0

    def rival_wells(self) -> tuple[Well, ...]:
        """The wells in which a sampler could be caught, the best first, unless reflection leads through them all."""
        return ()

    def wells_that_matter(self) -> list[Well]:
        return [well for well in self.rival_wells() if well.may_matter]

    # Other programs' files

    @property
    def advice_on_imports(self) -> str:
        """What to try when another program's fields fail the identities."""
        return "check the couplings"

    @property
    def own_field(self) -> FieldName:
        """The field that another program's file holds, unless its user says otherwise."""
        return "phi"

    def scale_of(self, name: FieldName) -> float:
        """That field over φ, or 0 if this theory has no such field."""
        return float(name == "phi")

    def check_stated(self, stated: StatedCouplings, name: str) -> None:
        """Raise an `InputError` if the file called `name` states other couplings than these."""

    @property
    def _of_the_action(self) -> tuple[str, ...]:
        return ("action_density", *IDENTITIES) + ("reflection_cost",) * (not self.is_symmetric)

    @field_validator("shape")
    @classmethod
    def _check_size(cls, shape: tuple[int, ...]) -> tuple[int, ...]:
        if not 1 <= len(shape) <= MAX_DIMENSIONS:
            raise ValueError(f"a lattice has 1 to {MAX_DIMENSIONS} dimensions, not {len(shape)}")
        if math.prod(shape) > MAX_SITES:
            raise ValueError(f"the lattice has more than the limit of {MAX_SITES:,} sites")
        return shape

    @model_validator(mode="after")
    def _check_components(self) -> Self:
        if self.field_size > MAX_SITES:
            raise ValueError(f"the lattice's sites times the components are more than the limit of {MAX_SITES:,}")
        return self
