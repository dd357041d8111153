"""A theory whose action is a user's function, as a file or a result states it: with no code.

The action is known there by its values at a few fixed fields. A function that has the same values stands in for it.
"""

import math
import weakref
from abc import ABC, abstractmethod
from types import ModuleType
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from scorefield.errors import InputError
from scorefield.specs.base import Spec
from scorefield.theories.base import MAX_DIMENSIONS, Array, Coupling, LatticeTheory, Well

ROUNDING = 1e-10
"""Actions are the same if they differ by less than this share of their size, or this much for each site."""
_Field = Annotated[float, Field(ge=-1e100, le=1e100)]


class Code(ABC):
    """A user's action, on fields (N, *shape) of NumPy or of torch."""

    @abstractmethod
    def action(self, fields: Array) -> Array: ...

    @abstractmethod
    def gradient(self, fields: Array) -> Array: ...

    @abstractmethod
    def probes(self) -> tuple[float, ...]:
        """Its present values at the fixed fields."""


class Survey(Spec):
    """What was found by trying an action out."""

    probes: tuple[float, ...] = Field(max_length=64)
    """Its values at the fixed fields."""
    is_even: bool
    is_homogeneous: bool
    alike_axes: tuple[int, ...] = Field(min_length=1, max_length=MAX_DIMENSIONS)
    """The first longest axis, and those that can change places with it."""
    mirror: _Field
    vacuum: _Field
    variance: float = Field(gt=0)
    """Of one site, in the Gaussian around the vacuum."""
    walls: float = Field(ge=0, le=1e100)
    wells: tuple[tuple[_Field, float, float | None], ...] = Field(max_length=64)
    """The fields of each rival `Well`, with no free energy if it cannot matter."""


_LIVING: "weakref.WeakKeyDictionary[Code, tuple[tuple[int, ...], tuple[float, ...]]]" = weakref.WeakKeyDictionary()
"""The shape and the probes of each action that this process still holds, the oldest first."""


class StatedAction(LatticeTheory):
    """S_g = g·S + (1 − g) Σ_x (φ_x − mirror)²/(2·variance), for the user's S and the `strength` g.

    The theory itself has g = 1. The free energy is integrated from the independent sites at g = 0.
    """

    family: Literal["custom"] = "custom"
    strength: float = Field(default=1, ge=0, le=1)
    survey: Survey
    _code: Code | None = PrivateAttr(None)

    coupling: ClassVar[Coupling] = Coupling("strength", "g")

    def hold(self, code: Code) -> None:
        """Compute with this code, and let it stand in wherever this process reads the same theory."""
        self._code, _LIVING[code] = code, (self.shape, self.survey.probes)

    def action(self, fields: Array, library: ModuleType) -> Array:
        own = self._needed_code.action(fields)
        if self.strength == 1:
            return own
        squares = ((fields - self.mirror) ** 2).reshape(len(fields), -1).sum(1)
        return self.strength * own + (1 - self.strength) * squares / (2 * self.survey.variance)

    def gradient(self, fields: Array, library: ModuleType) -> Array:
        own = self._needed_code.gradient(fields)
        if self.strength == 1:
            return own
        return self.strength * own + (1 - self.strength) * (fields - self.mirror) / self.survey.variance

    @property
    def is_computable(self) -> bool:
        if self._code is None:
            latest_first = reversed(list(_LIVING.items()))
            self._code = next((code for code, known in latest_first if self._has(*known)), None)
        return self._code is not None

    def check_resolvable(self) -> None:
        if not self._has(self.shape, self._needed_code.probes()):
            raise InputError(
                "the action has changed since its CustomTheory was made, perhaps with a variable that it reads: "
                "make a new CustomTheory for each value"
            )

    @property
    def is_resizable(self) -> bool:
        return False

    @property
    def is_symmetric(self) -> bool:
        return self.survey.is_even

    @property
    def is_homogeneous(self) -> bool:
        return self.survey.is_homogeneous

    @property
    def measured_axes(self) -> tuple[int, ...]:
        return self.survey.alike_axes

    @property
    def mirror(self) -> float:
        return self.survey.mirror

    def uncoupled_free_energy(self) -> float:
        return -math.log(2 * math.pi * self.survey.variance) / 2

    def domain_walls(self) -> float:
        return self.survey.walls

    def rival_wells(self) -> tuple[Well, ...]:
        return tuple(
            Well(centre, mass, math.inf if energy is None else energy) for centre, mass, energy in self.survey.wells
        )

    def at_coupling(self, value: float) -> Self:
        StatedAction.model_validate(dict(self) | {"strength": value})
        return self.model_copy(update={"strength": float(value)})

    def matches(self, other: LatticeTheory) -> bool:
        return (
            isinstance(other, StatedAction)
            and self.strength == other.strength
            and self._has(other.shape, other.survey.probes)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LatticeTheory) and self.matches(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.strength))

    def __str__(self) -> str:
        strength = "" if self.strength == 1 else f", g = {self.strength}"
        return f"{'×'.join(map(str, self.shape))}, a custom action{strength}"

    @property
    def _needed_code(self) -> Code:
        if not self.is_computable:
            raise InputError(
                f"no file or job holds the code of a custom action, and no CustomTheory in this process has that of "
                f"{self}: in Python, make it with the same shape and function, and give it as `theory` when loading"
            )
        assert self._code
        return self._code

    def _has(self, shape: tuple[int, ...], probes: tuple[float, ...]) -> bool:
        own, slack = self.survey.probes, ROUNDING * self.volume
        pairs = zip(own, probes, strict=False)
        is_alike = (shape, len(probes)) == (self.shape, len(own))
        return is_alike and all(math.isclose(*pair, rel_tol=ROUNDING, abs_tol=slack) for pair in pairs)

    @model_validator(mode="after")
    def _check_axes(self) -> Self:
        if not set(self.survey.alike_axes) <= set(super().measured_axes):
            raise ValueError("alike_axes must be among the longest axes")
        return self
