"""What the formats share: a name, a version, and one way of saying that a file cannot be read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError

from scorefield.errors import InputError, describe_invalid
from scorefield.version import __version__

_DAMAGE = (KeyError, OSError, RuntimeError, SafetensorError, TypeError, ValueError)
"""What h5py, safetensors and json raise on bytes that they cannot make sense of."""


class DamageError(Exception):
    """What is wrong with a file, from code that does not know its name. `Format.reading` adds that."""


@dataclass(frozen=True)
class Format:
    """One kind of file, with the version that this release writes and the oldest that it reads."""

    kind: str
    version: int
    oldest: int

    @property
    def stamp(self) -> dict[str, str | int]:
        """The metadata that marks a file as ours."""
        return {"format": f"scorefield-{self.kind}", "format_version": self.version, "scorefield_version": __version__}

    def check(self, metadata: Mapping[str, Any], name: str) -> None:
        """Refuse someone else's file, and ours in a version that cannot be read."""
        if str(metadata.get("format")) != self.stamp["format"]:
            raise InputError(f"{name} is not a scorefield {self.kind}")
        if (version := int(metadata["format_version"])) > self.version:
            raise InputError(
                f"{name} has {self.kind} format version {version}, and scorefield {__version__} reads up to "
                f"version {self.version}: upgrade scorefield"
            )
        if version < self.oldest:
            raise InputError(f"{name} has {self.kind} format version {version}, which is from before the first release")

    @contextmanager
    def reading(self, path: Path, name: str) -> Iterator[None]:
        """Turn whatever goes wrong in reading `path` into an `InputError` that calls it `name`."""
        try:
            path.open("rb").close()
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}") from error
        try:
            yield
        except InputError:
            raise
        except DamageError as error:
            raise InputError(f"{name} is damaged: {error}") from error
        except ValidationError as error:
            raise InputError(f"{name} has damaged metadata: {describe_invalid(error.errors())}") from error
        except _DAMAGE as error:
            raise InputError(f"{name} is damaged, or is not a scorefield {self.kind}: {error}") from error
