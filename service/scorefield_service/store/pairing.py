"""Which database a data folder belongs to. With any other, a process would work where no one looks.

A folder either holds its own database, or an id that is also stored in a database elsewhere.
"""

from pathlib import Path

import sqlalchemy as sa

from scorefield.errors import InputError
from scorefield_service.store.rows import new_id
from scorefield_service.store.tables import DATA_FOLDER, ENSEMBLES, JOBS, MODELS

OWN_DATABASE = "scorefield.sqlite"
_MARKER = "data-folder-id"


class Pairing:
    """A data folder, and the database that it is about to be used with. The checks change neither."""

    def __init__(self, folder: Path, url: sa.URL) -> None:
        self._folder, self._marker = folder, folder / _MARKER
        self._file = Path(str(url.database)).resolve() if url.get_backend_name() == "sqlite" else None
        self._is_own = self._file == (folder / OWN_DATABASE).resolve()

    def check_folder(self) -> None:
        """Refuse what can be told without connecting, which would create an SQLite file."""
        if self._marker.exists():
            if self._file and not self._file.exists():
                raise self._belongs_elsewhere()
        elif not self._is_own and (self._folder / OWN_DATABASE).exists():
            raise InputError(
                f"{self._folder} has its own database, {OWN_DATABASE}, but SCOREFIELD_DATABASE_URL names another: "
                "unset that variable, or give the other database a data folder of its own"
            )

    def check(self, connection: sa.Connection) -> None:
        """Refuse a database that is not this folder's. It may be empty."""
        tables = sa.inspect(connection).get_table_names()
        if self._is_own and JOBS.name in tables:
            return  # whatever id the folder holds: release 0.1.0 let a second database leave one
        expected = connection.scalar(sa.select(DATA_FOLDER.c.id)) if DATA_FOLDER.name in tables else None
        found = self._marker.read_text(encoding="ascii").strip() if self._marker.exists() else None
        if expected is None and found is not None:
            raise self._belongs_elsewhere()
        if found != expected:
            raise InputError(
                f"{self._folder} is not the data folder of this database, whose file {_MARKER} holds {expected}: "
                "give every API process and worker the same shared volume"
            )
        if expected is None and JOBS.name in tables and self._lacks_the_files(connection):
            raise InputError(
                f"{self._folder} has none of the models and ensembles that this database lists: "
                "give the data folder that it has been used with"
            )

    def record(self, connection: sa.Connection) -> None:
        """Bind the two together, if they have passed `check` in this transaction and are not yet bound."""
        if not self._is_own and not self._marker.exists():
            connection.execute(DATA_FOLDER.insert().values(id=(identity := new_id())))
            self._marker.write_text(identity, encoding="ascii")

    def _lacks_the_files(self, connection: sa.Connection) -> bool:
        """The own database of another folder holds no id, so only its entries tell."""
        listed = [
            self._folder / table.name / entry_id
            for table in (MODELS, ENSEMBLES)
            for entry_id in connection.scalars(sa.select(table.c.id).where(table.c.ready))
        ]
        return bool(listed) and not any(path.exists() for path in listed)

    def _belongs_elsewhere(self) -> InputError:
        return InputError(
            f"{self._folder} belongs to another database: set SCOREFIELD_DATABASE_URL as for the service's other "
            f"processes, or delete {_MARKER} there to start an empty catalogue"
        )
