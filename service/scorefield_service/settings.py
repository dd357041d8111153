"""Settings of the service, from options or `SCOREFIELD_*` variables."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    HttpUrl,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from scorefield.errors import InputError, describe_invalid
from scorefield.specs.settings import MAX_SAMPLES
from scorefield.theories.base import MAX_SITES


def _whole_size(given: Any) -> Any:
    """pydantic would read only up to a comma, and take 1,000GB for one byte."""
    if not isinstance(given, str):
        return given
    if not re.fullmatch(r"\d+(\.\d+)? ?[a-z]*", given.strip(), re.IGNORECASE):
        raise ValueError("must be a number without commas and a unit, such as 500GB")
    return re.sub(r"i$", "iB", given.strip())  # as Kubernetes writes it


def _expand_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} names no user's home") from None


Size = Annotated[ByteSize, Field(gt=0), BeforeValidator(_whole_size)]


class _Variables(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SCOREFIELD_", env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    data_dir: Annotated[Path, AfterValidator(_expand_home)] = Path("scorefield-data")
    api_token: SecretStr | None = None

    @field_validator("api_token")
    @classmethod
    def _check_token(cls, token: SecretStr | None) -> SecretStr | None:
        """A token that was saved in a file usually ends in a newline, which no header can carry."""
        if token is None:
            return None
        if not (text := token.get_secret_value().strip()) or not (text.isascii() and text.isprintable()):
            raise ValueError("must be one line of ASCII characters")
        return SecretStr(text)

    @classmethod
    def with_options(cls, **options: Any) -> Self:
        """Options that were given win over variables."""
        given = {name: value for name, value in options.items() if value is not None}
        try:
            return cls(**given)
        except ValidationError as error:
            named = (
                cause if (name := str(cause["loc"][0])) in given else {**cause, "loc": [f"SCOREFIELD_{name.upper()}"]}
                for cause in error.errors()
            )
            raise InputError(describe_invalid(named)) from None


class ClientSettings(_Variables):
    """Where a client finds the service, and its token."""

    url: HttpUrl = HttpUrl("http://127.0.0.1:8000")

    @field_validator("url")
    @classmethod
    def _refuse_credentials(cls, url: HttpUrl) -> HttpUrl:
        if url.username or url.password:
            raise ValueError("must hold no user or password: the token goes in SCOREFIELD_API_TOKEN")
        return url


class Settings(_Variables):
    """The API and its workers must agree on the data folder and the database."""

    database_url: SecretStr | None = None
    """By default, SQLite in the data folder."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    device: str | None = None
    """Where workers compute; by default CUDA if there is one."""
    worker_id: str | None = Field(default=None, min_length=1, max_length=253)
    """By default, the host's name and the worker's number on it."""
    worker_timeout: float = Field(default=30, ge=3)
    """Seconds without a heartbeat after which a worker counts as gone."""
    heartbeat_file: Path | None = None
    """A worker touches it every second, for a container's health check."""
    max_crashes: PositiveInt = 10
    keep_checkpoints_days: float = Field(default=7, ge=0, le=36_500)
    """For how long a cancelled or failed job can be resumed without losing work."""

    max_body_size: Size = ByteSize(10**6)
    max_upload_size: Size = ByteSize(100 * 10**9)
    max_job_disk: Size = ByteSize(10**12)
    max_sites: PositiveInt = Field(default=MAX_SITES, le=MAX_SITES)
    max_samples: PositiveInt = Field(default=MAX_SAMPLES, le=MAX_SAMPLES)
    max_queue_length: PositiveInt = 100_000
