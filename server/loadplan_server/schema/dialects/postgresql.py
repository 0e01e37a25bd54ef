"""PostgreSQL. The sync works in the connection's current schema."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from loadplan_machines.schema.catalog import Catalog, Column
from loadplan_machines.schema.edits import Edit
from loadplan_machines.schema.names import Traits
from loadplan_machines.schema.types import INTEGER_BITS, TEXT, TEXT_KINDS, ColumnType
from loadplan_server.databases import Database
from loadplan_server.schema.dialects.base import Dialect, Reference, Statements, grouped_references

_HERE = "relnamespace = (select oid from pg_namespace where nspname = current_schema())"
_NUMBERS = {*INTEGER_BITS, "decimal", "float"}
_MOMENTS = {"date", "timestamp", "timestamptz"}
_GRANTS = """
    select privilege_type, case grantee when 0 then 'PUBLIC' else grantee::regrole::text end, is_grantable
    from pg_class, aclexplode(relacl) where pg_class.oid = to_regclass(%s) and grantee <> relowner"""
_REFERENCES = f"""
    select relname, conrelid::regclass::text, k.oid, child.attname, parent.attname
    from pg_constraint k join pg_class on pg_class.oid = confrelid
    cross join unnest(conkey, confkey) with ordinality pair (child, parent, position)
    join pg_attribute child on (child.attrelid, child.attnum) = (conrelid, pair.child)
    join pg_attribute parent on (parent.attrelid, parent.attnum) = (confrelid, pair.parent)
    where contype = 'f' and {_HERE} order by position"""


class Postgresql(Dialect):
    spellings: ClassVar = {
        "boolean": "BOOLEAN",
        "smallint": "SMALLINT",
        "integer": "INTEGER",
        "bigint": "BIGINT",
        "decimal": "NUMERIC",
        "float": "DOUBLE PRECISION",
        "char": "CHAR",
        "varchar": "VARCHAR",
        "text": "TEXT",
        "binary": "BYTEA",
        "date": "DATE",
        "time": "TIME",
        "timestamp": "TIMESTAMP",
        "timestamptz": "TIMESTAMPTZ",
        "uuid": "UUID",
    }
    prelude: ClassVar = ["SET TIME ZONE 'UTC'"]  # which is the zone of a timestamp that has lost its own
    begin_snapshot: ClassVar = [
        "set transaction isolation level repeatable read, read only",
        "set local datestyle = iso; set local extra_float_digits = 3; set local cursor_tuple_fraction = 1",
    ]
    text_type = "TEXT"
    trigger_query = f"""
        select tgname, relname from pg_trigger join pg_class c on c.oid = tgrelid
        where not tgisinternal and {_HERE}"""
    # What a view depends on is recorded, so its text, which needs a lock on its tables, is not asked for.
    view_query = f"""
        select v.relname, (
            select 'from ' || quote_ident(min(t.relname::text)) from pg_rewrite r
            join pg_depend d on d.classid = 'pg_rewrite'::regclass and d.objid = r.oid
            join pg_class t on d.refclassid = 'pg_class'::regclass and t.oid = d.refobjid and t.oid <> v.oid
            where r.ev_class = v.oid and v.relkind = 'v' having count(distinct t.oid) = 1)
        from pg_class v where v.relkind in ('v', 'm', 'f', 'S') and v.{_HERE}"""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._grants: dict[str, Statements] = {}
        self._key_names: dict[str, str] = {}

    @cached_property
    def traits(self) -> Traits:
        system = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
        return Traits(self.name, 63, 1600, tells_case=True, transactional_ddl=True, system_columns=system)

    def literal(self, text: str) -> str:
        return "E" + super().literal(text.replace("\\", "\\\\")) if "\\" in text else super().literal(text)

    def exact(self, expression: str, type: ColumnType) -> str:
        # Some native types have no equality at all.
        return f"CAST({expression} AS TEXT)" if type.kind in ("native", *TEXT_KINDS) else expression

    def largest(self, expression: str, type: ColumnType) -> str:
        if type.kind in ("boolean", "binary", "uuid", "native"):  # these have no MAX
            return f"CAST(MAX(CAST({expression} AS TEXT)) AS {self.spell(type)})"
        return super().largest(expression, type)

    def statements(self, database: Database, edit: Edit, catalog: Catalog) -> Statements:
        if edit.kind in ("drop_key", "rename_table") and not self._key_names:
            keys = "select relname, conname from pg_constraint join pg_class c on c.oid = conrelid"
            self._key_names = {
                row[0]: row[1] for row in database.fetch(f"{keys} where contype = 'p' and {_HERE}")
            }
        if edit.kind == "rename_table" and edit.table in self._key_names:
            self._key_names[edit.name] = self._key_names[edit.table]
        if edit.kind == "drop_key":
            name = self._key_names.get(edit.table, f"{edit.table}_pkey")
            return [f"ALTER TABLE {self.quote(edit.table)} DROP CONSTRAINT {self.quote(name)}"]
        if edit.kind == "drop_alias":  # whoever could read the view can read it when it is made again
            self._grants[edit.name] = [
                f"GRANT {right} ON {self.quote(edit.name)} TO {role}{' WITH GRANT OPTION' * passes_on}"
                for right, role, passes_on in database.fetch(_GRANTS, [self.quote(edit.name)])
            ]
        grants = self._grants.get(edit.name, []) if edit.kind == "create_alias" else []
        return super().statements(database, edit, catalog) + grants

    def conversion(self, old: Column, new: Column) -> str | None:
        kinds, column = {old.type.kind, new.type.kind}, self.quote(old.name)
        # Left to itself the server refuses a text that is too long, where a cast would cut it.
        if new.type.kind in TEXT_KINDS or kinds <= _NUMBERS or kinds <= _MOMENTS:
            return None
        between = "INTEGER" if "boolean" in kinds and kinds & _NUMBERS else "TEXT"
        return f"CAST(CAST({column} AS {between}) AS {self.spell(new.type)})"

    def clear(self, table: str) -> str:
        return f"TRUNCATE {table}"

    def analyse(self, table: str) -> Statements:
        return [f"ANALYZE {table}"]

    def drop_temporary(self, table: str) -> str:
        return f"DROP TABLE IF EXISTS pg_temp.{table}"

    def lock(self, database: Database, name: str) -> None:
        database.execute("select pg_advisory_lock(hashtext(%s))", [f"loadplan sync {name}"])

    def table_names(self, database: Database, inspector: sa.Inspector) -> list[str]:
        # A partition's rows are read through its parent.
        tables = (
            f"select relname from pg_class where relkind in ('r', 'p') and not relispartition and {_HERE}"
        )
        return [row[0] for row in database.fetch(tables)]

    def views_of(self, database: Database, table: str) -> set[str]:
        uses = "select view_name from information_schema.view_table_usage"
        found = database.fetch(f"{uses} where table_schema = current_schema() and table_name = %s", [table])
        return {name for (name,) in found}

    def portable(self, type: sa.types.TypeEngine[Any]) -> ColumnType:
        if isinstance(type, postgresql.DOMAIN):
            return self.portable(type.data_type)
        # The target may lack an extension, or a type that the source's owner defined.
        element = type.item_type if isinstance(type, sa.ARRAY) else type
        if isinstance(element, sa.Enum | postgresql.DOMAIN | postgresql.HSTORE | postgresql.CITEXT):
            return TEXT
        if isinstance(element, sa.types.NullType):
            return ColumnType("native")
        if isinstance(type, sa.Time) and type.timezone:
            return ColumnType("native", native="TIMETZ")
        return super().portable(type)

    def references(self, database: Database, inspector: sa.Inspector) -> Iterator[tuple[str, Reference]]:
        return grouped_references(database.fetch(_REFERENCES))


DIALECT = Postgresql
