"""What all specifications share."""

from typing import Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict

Part = TypeVar("Part", bound=BaseModel)


class Spec(BaseModel):
    """An immutable record that refuses unknown fields, NaN and infinity."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )

    def part(self, kind: type[Part], /, **changes: Any) -> Part:
        """A spec of another kind, with the fields that the two share and any `changes`."""
        return kind(**{name: value for name, value in self if name in kind.model_fields} | changes)


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


NOT_BOOLEAN = BeforeValidator(_refuse_boolean)
"""Marks a number that pydantic must not read from a boolean. It goes after the number's bounds."""
