"""Failures that users are meant to read: each message names its cause."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError


class ScorefieldError(Exception):
    """Base of the errors that scorefield raises on purpose."""


class InputError(ScorefieldError, ValueError):
    """A setting, a file or a device cannot be used as given."""


class NumericalError(ScorefieldError, ArithmeticError):
    """A computation left the range of floating-point numbers."""


def describe_invalid(errors: Iterable[Mapping[str, Any]]) -> str:
    """Put pydantic's validation errors on one line, as `field: cause; field: cause`."""
    causes = []
    for error in errors:
        field = ".".join(str(part) for part in error["loc"])
        cause = "unknown field" if error["type"] == "extra_forbidden" else error["msg"].removeprefix("Value error, ")
        causes.append(f"{field}: {cause}" if field else cause)
    return "; ".join(causes)


def describe_out_of_memory(error: Exception) -> str | None:
    """The cause in a user's words, if memory has run out. torch says so by a RuntimeError, on any device."""
    signs = "can't allocate memory|out of memory|CU[A-Z_]+_ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY"
    from_torch = isinstance(error, RuntimeError) and re.search(signs, str(error))
    if not (from_torch or isinstance(error, MemoryError)):
        return None
    return f"out of memory: use a smaller lattice or fewer chains ({str(error) or 'no detail'})"


@contextmanager
def validating(context: str = "") -> Iterator[None]:
    """Turn a model's refusal into an `InputError`, which is also the `ValueError` that a validator may raise."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{context}: ".lstrip(": ") + describe_invalid(error.errors())) from error
