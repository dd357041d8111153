"""The families of theories, by the name that a theory's JSON gives as its `family`. Without one, it is φ⁴."""

from typing import Annotated, Any

from pydantic import GetPydanticSchema, SerializeAsAny, ValidatorFunctionWrapHandler, WrapValidator

from scorefield.theories.base import LatticeTheory
from scorefield.theories.custom import StatedAction
from scorefield.theories.phi4 import Theory

FAMILIES: dict[str, type[LatticeTheory]] = {"custom": StatedAction}
"""Every family but φ⁴."""


def _of_its_family(given: Any, as_phi4: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(given, LatticeTheory):
        return given
    if not isinstance(given, dict) or "family" not in given:
        return as_phi4(given)
    if (family := FAMILIES.get(str(given["family"]))) is None:
        raise ValueError(f"there is no family of theories called {given['family']!r}: leave it out for φ⁴")
    return family.model_validate(given)


AnyTheory = Annotated[
    LatticeTheory,
    GetPydanticSchema(lambda _, schema_of: schema_of(Theory)),
    WrapValidator(_of_its_family),
    SerializeAsAny(),
]
"""The type of a field that holds a theory. Its JSON schema is that of φ⁴."""
