"""The one database, which holds both the catalogue and DBOS's queue."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from dbos import DBOS
from filelock import FileLock
from pydantic_core import to_json

from scorefield.errors import InputError
from scorefield_service.settings import Settings


def database_url(settings: Settings) -> str:
    embedded = sa.URL.create("sqlite", database=str(settings.data_dir.resolve() / "scorefield.sqlite"))
    return settings.database_url or embedded.render_as_string()


def open_database(settings: Settings) -> sa.Engine:
    """Create the data folder and the database if need be, and migrate it to this release."""
    try:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        with FileLock(settings.data_dir / "migration.lock"):
            engine = _create_engine(database_url(settings))
            _migrate(engine)
            DBOS.migrate(database_url(settings))
    except OSError as error:
        raise InputError(f"cannot use {settings.data_dir} as the data folder: {error.strerror}") from error
    except sa.exc.SQLAlchemyError as error:
        raise InputError(f"cannot open the database: {getattr(error, 'orig', error)}") from error
    except CommandError as error:
        raise InputError(f"the catalogue is from a later release: upgrade scorefield ({error})") from error
    return engine


def _create_engine(url: str) -> sa.Engine:
    sqlite = sa.make_url(url).get_backend_name() == "sqlite"
    engine = sa.create_engine(
        url, connect_args={"timeout": 30} if sqlite else {}, json_serializer=lambda value: to_json(value).decode()
    )
    if sqlite:
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # so that readers and the writer never block
    return engine


def _migrate(engine: sa.Engine) -> None:
    with engine.begin() as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # or the driver would commit each table on its own
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        command.upgrade(config, "head")
