"""ALTER TABLE, which each database spells in its own way, as Alembic writes it."""

from typing import Any

import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from loadplan_machines.schema.edits import Edit
from loadplan_server.schema.dialects.base import Dialect, Statements


class _Spelt(sa.types.UserDefinedType[Any]):
    cache_ok = True

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def get_col_spec(self, **options: Any) -> str:
        return self.spelling


class _Collector(list[str]):
    """Stands for the file to which Alembic writes one statement at a time."""

    def write(self, text: str) -> None:
        self.append(text.strip().removesuffix(";"))

    def flush(self) -> None:
        pass


def _quoted(name: str) -> str:
    return sa.quoted_name(name, quote=True)


def alter(dialect: Dialect, edit: Edit) -> Statements:
    written = _Collector()
    options = {
        "as_sql": True,
        "output_buffer": written,
        "mssql_batch_separator": "",
        "oracle_batch_separator": "",
    }
    operations = Operations(MigrationContext(dialect.sqlalchemy, None, options))
    table, old, new = _quoted(edit.table), edit.old, edit.column
    if new is None:
        operations.rename_table(table, _quoted(edit.name))
    elif edit.kind == "drop_column":
        operations.drop_column(table, _quoted(new.name))
    elif old is None:
        type = _Spelt(dialect.spell(new.type))
        operations.add_column(table, sa.Column(_quoted(new.name), type, nullable=new.nullable))
    else:
        changes: dict[str, Any] = {}
        if new.name != old.name:
            changes["new_column_name"] = _quoted(new.name)
        if new.nullable != old.nullable:
            changes["nullable"] = new.nullable
        if new.type != old.type:
            changes |= {
                "type_": _Spelt(dialect.spell(new.type)),
                "postgresql_using": dialect.conversion(old, new),
            }
        existing = _Spelt(dialect.spell(old.type))
        operations.alter_column(
            table, _quoted(old.name), existing_type=existing, existing_nullable=old.nullable, **changes
        )
    return list(written)
