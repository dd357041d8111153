"""Rows of one table by id."""

import uuid
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from scorefield_service.errors import NotFoundError


def new_id() -> str:
    return str(uuid.uuid4())


@dataclass(frozen=True)
class Rows:
    """JSON columns take pydantic models as they are."""

    engine: sa.Engine
    table: sa.Table
    noun: str

    def insert(self, connection: sa.Connection, **values: Any) -> None:
        """Add a row within the caller's transaction."""
        connection.execute(self.table.insert().values(values))

    def where(self, condition: sa.ColumnElement[bool]) -> list[sa.RowMapping]:
        with self.engine.connect() as connection:
            return list(connection.execute(self.table.select().where(condition)).mappings())

    def get(self, row_id: str) -> sa.RowMapping:
        if not (rows := self.where(self.table.c.id == row_id)):
            raise NotFoundError(f"there is no {self.noun} with the id {row_id!r}")
        return rows[0]

    def page(self, offset: int, limit: int) -> tuple[list[sa.RowMapping], int]:
        """Rows from the newest on, and how many there are in all."""
        newest_first = self.table.select().order_by(self.table.c.created_at.desc(), self.table.c.id)
        with self.engine.connect() as connection:
            rows = list(connection.execute(newest_first.offset(offset).limit(limit)).mappings())
            return rows, connection.execute(sa.select(sa.func.count()).select_from(self.table)).scalar_one()

    def update(self, row_id: str, **values: Any) -> None:
        with self.engine.begin() as connection:
            connection.execute(self.table.update().where(self.table.c.id == row_id).values(values))

    def delete(self, row_id: str) -> None:
        with self.engine.begin() as connection:
            connection.execute(self.table.delete().where(self.table.c.id == row_id))
