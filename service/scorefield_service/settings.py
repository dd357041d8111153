"""Settings of the service, from options or `SCOREFIELD_*` variables."""

from pathlib import Path
from typing import Any, Self

from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    """The API and its workers must agree on the data folder and the database."""

    model_config = SettingsConfigDict(env_prefix="SCOREFIELD_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("scorefield-data")
    database_url: str | None = None
    """By default, SQLite in the data folder."""
    device: str | None = None
    """Where workers compute; by default CUDA if there is one."""

    @classmethod
    def with_options(cls, **options: Any) -> Self:
        """Options that were given win over variables."""
        return cls(**{name: value for name, value in options.items() if value is not None})
