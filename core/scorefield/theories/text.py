"""A theory as the options of a command, or the query of a URL."""

import json
import re
from typing import Any

from pydantic import Field, TypeAdapter

from scorefield.errors import InputError
from scorefield.specs.base import Spec
from scorefield.theories.base import FieldName, LatticeTheory
from scorefield.theories.phi4 import Convention, Lambda, MassAndCoupling, Theory
from scorefield.theories.registry import AnyTheory

_SYMBOLS = {"chi": "χ", "psi": "ψ"}


def _as_in_the_theory(name: str, **more: Any) -> Any:
    return Field(None, description=(Theory.model_fields | MassAndCoupling.model_fields)[name].description, **more)


class TheoryText(Spec):
    """The flat spelling of a theory. It may be left out altogether, where a file can say what its theory is."""

    shape: str | None = None
    """Extents of the lattice joined by x, such as 16x16: one to four, each from 2, with at most 2²⁰ sites in all."""
    kappa: float | None = _as_in_the_theory("kappa")
    lambda_: Lambda | None = _as_in_the_theory("lambda_", alias="lambda")
    external_field: float | None = _as_in_the_theory("external_field")
    term: list[str] = Field(default_factory=list)
    """A further term c·φᵖ at each site, as p=c, such as 6=0.02. Give it once for each power."""
    components: int | None = _as_in_the_theory("components")
    mass_squared: float | None = _as_in_the_theory("mass_squared")
    g: float | None = _as_in_the_theory("g")
    convention: Convention | None = _as_in_the_theory("convention")
    theory: str | None = None
    """The whole theory as JSON, as a result gives it, in place of all of the above."""

    def parse(self) -> LatticeTheory | None:
        """The theory, or None if nothing of it is given."""
        given = self.model_dump(include=set(TheoryText.model_fields), exclude_defaults=True)
        if self.theory is not None:
            if len(given) > 1:
                raise InputError("give the theory as JSON or by its couplings, and not both")
            try:
                given = json.loads(self.theory)
            except (ValueError, RecursionError) as error:
                raise InputError(f"theory: this is not JSON: {error}") from error
        elif not given:
            return None
        if self.shape is not None:
            given["shape"] = extents = re.split(r"\s*[xX×,]\s*", self.shape.strip())
            if not all(extent.isdecimal() for extent in extents):
                raise InputError(f"shape: give whole extents joined by x, such as 16x16, and not {self.shape!r}")
        if self.term:
            given["terms"] = parse_terms(given.pop("term"))
        theory: LatticeTheory = TypeAdapter(AnyTheory).validate_python(given)
        return theory

    @property
    def usual_field(self) -> FieldName:
        """Whoever spells the theory by m² and g has fields of χ, or of ψ in Albergo's convention."""
        return "psi" if self.convention else "phi" if self.g is None else "chi"

    def explain(self, theory: LatticeTheory) -> str | None:
        """What a spelling by m² and g has become, for whoever typed it."""
        if (field := self.usual_field) == "phi":
            return None
        more = ", and so are the field and the terms" if self.external_field or self.term else ""
        return f"That is {theory}. Results are of φ{more}, with {_SYMBOLS[field]} = {theory.scale_of(field):.8g} φ."


def parse_terms(texts: list[str]) -> dict[int, str]:
    """The coefficients by their powers, from texts such as `6=0.02`."""
    terms: dict[int, str] = {}
    for text in texts:
        if not (found := re.fullmatch(r"\s*(\d{1,9})\s*=\s*([^\s=]+)\s*", text)):
            raise InputError(f"term: give a power and its coefficient, such as 6=0.02, and not {text!r}")
        if (power := int(found[1])) in terms:
            raise InputError(f"term: the power {power} is given twice")
        terms[power] = found[2]
    return terms
