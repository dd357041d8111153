"""Rows of one table by id."""

import uuid
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from scorefield_service.errors import NotFoundError

Condition = sa.ColumnElement[bool]


def new_id() -> str:
    return str(uuid.uuid4())


@dataclass(frozen=True)
class Rows:
    """Writes join the caller's transaction. JSON columns take pydantic models as they are."""

    engine: sa.Engine
    table: sa.Table
    noun: str

    def where(self, *conditions: Condition, limit: int | None = None) -> list[sa.RowMapping]:
        with self.engine.connect() as connection:
            return list(connection.execute(self.table.select().where(*conditions).limit(limit)).mappings())

    def get(self, row_id: str) -> sa.RowMapping:
        # PostgreSQL refuses even to compare with text that holds a NUL.
        if not row_id.isprintable() or not (rows := self.where(self.table.c.id == row_id)):
            raise NotFoundError(f"there is no {self.noun} with the id {row_id!r}")
        return rows[0]

    def page(self, offset: int, limit: int, *conditions: Condition) -> tuple[list[sa.RowMapping], int]:
        """Rows from the newest on, and how many there are in all."""
        newest_first = self.table.select().where(*conditions).order_by(self.table.c.created_at.desc(), self.table.c.id)
        count = sa.select(sa.func.count()).select_from(self.table).where(*conditions)
        with self.engine.connect() as connection:
            rows = list(connection.execute(newest_first.offset(offset).limit(limit)).mappings())
            return rows, connection.execute(count).scalar_one()

    def insert(self, connection: sa.Connection, **values: Any) -> None:
        connection.execute(self.table.insert().values(values))

    def update(
        self, connection: sa.Connection, row_id: str, *conditions: Condition, **values: Any
    ) -> sa.RowMapping | None:
        """Change a row if it meets the conditions, and give it as it now is."""
        change = self.table.update().where(self.table.c.id == row_id, *conditions).values(values)
        return connection.execute(change.returning(self.table)).mappings().one_or_none()

    def delete(self, connection: sa.Connection, row_id: str, *conditions: Condition) -> None:
        connection.execute(self.table.delete().where(self.table.c.id == row_id, *conditions))
