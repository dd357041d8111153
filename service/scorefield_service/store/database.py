"""The one database, which holds both the catalogue and DBOS's queue."""

import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.util import CommandError
from dbos import DBOS
from filelock import FileLock
from pydantic_core import to_json

from scorefield.errors import InputError, ScorefieldError
from scorefield_service.settings import Settings
from scorefield_service.store.pairing import OWN_DATABASE, Pairing

OUTAGE = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError, sa.exc.TimeoutError)
"""What a database raises that is down, full, locked, read-only, or has ended the session."""

_PATIENCE_SECONDS = 10
_ADVISORY_LOCK = int.from_bytes(b"scorefld")
_UNRELEASED_REVISIONS = ("1", "2")


class UnreachableError(ScorefieldError):
    """The database could not be opened."""


def describe_outage(error: Exception) -> str:
    """The driver's own words, without the statement and its values."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


class Database:
    """Created if need be, and migrated to this release."""

    def __init__(self, settings: Settings) -> None:
        self._turnstile = threading.Lock()
        url = _url(settings)
        try:
            _create_folder(settings)
            pairing = Pairing(settings.data_dir, url)
            pairing.check_folder()
            if url.get_backend_name() == "sqlite":
                with FileLock(settings.data_dir / "migration.lock"):  # SQLite does not wait to change its journal
                    self.engine = _sqlite_engine(url)
            else:
                self.engine = _postgresql_engine(url)
            with self.exclusive() as connection:
                _check_revision(connection)
                pairing.check(connection)
            DBOS.migrate(url.render_as_string(hide_password=False))
            with self.exclusive() as connection:
                pairing.check(connection)  # again, since another process may have come between
                _migrate(connection)
                pairing.record(connection)
        except OSError as error:
            raise InputError(f"cannot use {settings.data_dir} as the data folder: {error.strerror}") from error
        except sa.exc.SQLAlchemyError as error:
            raise UnreachableError(f"cannot open the database: {describe_outage(error)}") from error
        except CommandError as error:
            raise InputError(f"the catalogue is from a later release: upgrade scorefield ({error})") from error

    def check(self) -> None:
        with self.engine.connect() as connection:
            connection.execute(sa.select(1))

    @contextmanager
    def exclusive(self) -> Iterator[sa.Connection]:
        """A transaction that overlaps no other such one in any process, for checks that must hold until it commits.

        Threads wait their turn before they take a connection, so the block may read through other connections.
        """
        with self._turnstile, self.engine.begin() as connection:
            if self.engine.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
            yield connection


def _create_folder(settings: Settings) -> None:
    """A new data folder is private, unless it is for a group that shares a database and has set `umask 002`."""
    folder = settings.data_dir
    if not folder.is_dir():
        folder.mkdir(0o770 if settings.database_url else 0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & stat.S_IRWXG not in (0, stat.S_IRWXG):
            folder.chmod(0o700)


def _url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.data_dir.resolve() / OWN_DATABASE))
    refusal = "SCOREFIELD_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE"
    try:
        url = sa.make_url(settings.database_url.get_secret_value().strip())
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(refusal) from None
    if "@" in (url.host or ""):  # the driver's message would show the end of the password
        raise InputError(f"{refusal}, with %40 for each @ in the password")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise InputError(refusal)
    return url


def _engine(url: sa.URL, **options: Any) -> sa.Engine:
    return sa.create_engine(
        url, pool_timeout=_PATIENCE_SECONDS, json_serializer=lambda value: to_json(value).decode(), **options
    )


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    engine = _engine(url, connect_args={"timeout": _PATIENCE_SECONDS})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA foreign_keys=ON")  # DBOS deletes by cascade

    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # so that readers and the writer never block
    return engine


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    # Without these, a server that has vanished from the network is waited for until TCP gives up, for many minutes.
    timeouts = {"connect_timeout": 5, "keepalives_idle": 5, "tcp_user_timeout": 1000 * _PATIENCE_SECONDS}
    engine = _engine(url, connect_args=timeouts | dict(url.query), pool_pre_ping=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        """A process that freezes within a transaction must not keep its locks."""
        connection.execute(f"SET idle_in_transaction_session_timeout = '{_PATIENCE_SECONDS}s'")
        connection.commit()

    return engine


def _check_revision(connection: sa.Connection) -> None:
    """Refuse a catalogue that is too old to migrate. Alembic would take its revision for one of a later release."""
    if (revision := MigrationContext.configure(connection).get_current_revision()) in _UNRELEASED_REVISIONS:
        raise InputError(
            f"the catalogue has revision {revision}, from before the first release: "
            "open it once with scorefield 0.1.0, which migrates it, or start with a new data folder and database"
        )


def _migrate(connection: sa.Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, "head")
