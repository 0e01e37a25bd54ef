"""A sync between real databases, driven through the Python client and observed through the plain drivers."""

import itertools
import json
import re

import sqlalchemy as sa

from tests.support.databases import query

PIVOT = {
    "table": "Field",
    "into": "Policy",
    "key": "Guid",
    "name": "Name",
    "type": "Code",
    "values": {"01": "Day", "02": "Words", "03": "Count"},
}
POLICIES = (
    'create table "Policy" ("Guid" varchar(36) primary key, "Number" varchar(20) not null)',
    'create table "Field" ("Guid" varchar(36), "Name" varchar(200), "Code" varchar(2),'
    ' "Day" date, "Words" varchar(100), "Count" integer)',
    "insert into \"Policy\" values ('a', 'P-1'), ('b', 'P-2')",
)
_numbers = itertools.count(1)


def sql(url, *statements):
    """Run statements that quote names in the standard way."""
    return query(
        url, *["set sql_mode = 'ANSI_QUOTES,STRICT_ALL_TABLES'"] * url.startswith("mysql"), *statements
    )


def field(guid, name, code, day="null", words="null", count="null"):
    name = name.replace("'", "''")
    return f"insert into \"Field\" values ('{guid}', '{name}', '{code}', {day}, {words}, {count})"


def catalog(url, staging=False):
    """Each table's columns, key and indexes, and each view's columns, as SQLAlchemy sees them."""
    engine = sa.create_engine(url.replace("mysql:", "mysql+pymysql:"), poolclass=sa.NullPool)
    with engine.connect() as connection:
        inspector = sa.inspect(connection)
        found = {
            name: {
                "columns": {
                    column["name"]: (re.sub(" COLLATE.*", "", str(column["type"])), column["nullable"])
                    for column in inspector.get_columns(name)
                },
                "key": inspector.get_pk_constraint(name)["constrained_columns"],
                "indexes": {
                    i["name"]: (i["column_names"], bool(i["unique"])) for i in inspector.get_indexes(name)
                },
            }
            for name in inspector.get_table_names()
        }
        found |= {
            name: [c["name"] for c in inspector.get_columns(name)] for name in inspector.get_view_names()
        }
    return {name: shape for name, shape in found.items() if staging or not name.startswith("stg_")}


class Lab:
    def __init__(self, client, folder, source, target, **keys):
        self.client, self.schema, self.source, self.target = client, client.schema, source, target
        self.name = f"sync{next(_numbers)}"
        self.file = folder / f"{self.name}.yaml"
        self.keys = {"name": self.name, "source": source, "target": target}
        self.edit(**keys)

    def edit(self, **keys):
        self.keys |= keys
        self.file.write_text(json.dumps(self.keys, indent=1))

    def in_source(self, *statements):
        return sql(self.source, *statements)

    def in_target(self, *statements):
        return sql(self.target, *statements)

    def catalog(self, **options):
        return catalog(self.target, **options)

    def columns(self, table):
        return self.catalog()[table]["columns"]

    def remake(self, table, definition):
        """Change a source table in a way that all three databases allow. It loses its rows."""
        self.in_source(f'drop table "{table}"', f'create table "{table}" ({definition})')

    def processed(self, type, status="ChangeLogCompleted"):
        return self.expect(self.schema.process(self.schema.create(self.file, type).id), status)

    def execute(self, run, status="Completed"):
        return self.expect(self.schema.execute(run.id), status)

    def carry(self, type):
        return self.execute(self.processed(type))

    def sync(self):
        """Do all that is due, and check that nothing more is then."""
        runs = [self.expect(run, "Completed") for run in self.schema.sync(self.file)]
        again = [(self.summaries(run), run.error) for run in self.schema.sync(self.file)]
        assert not again, again
        return runs[-1]

    def load(self):
        work = self.schema.load(self.file)
        assert not work.error, work.error
        return work

    def roll_back(self, run):
        return self.execute(self.expect(self.schema.rollback(run.id), "ChangeLogCompleted"))

    def summaries(self, run):
        return [change.summary for change in self.schema.change_log(run.id).changes]

    def applied(self, run):
        return [(change.table, change.applied) for change in self.schema.change_log(run.id).changes]

    def notes(self, run):
        return "\n".join(self.schema.change_log(run.id).notes)

    @staticmethod
    def expect(run, status):
        assert run.status == status, run.error
        return run


class ThreeTables:
    """Three loaded tables whose key the source has widened, and a user's object that can stand in the way."""

    def __init__(self, lab):
        self.lab, self.kind = lab, lab.target.partition(":")[0]
        for name in "abc":
            lab.in_source(f"create table {name} (id integer primary key)", f"insert into {name} values (1)")
        lab.sync()
        lab.load()
        if self.kind == "sqlite":
            lab.in_target(*(f"alter table {name} add column mark integer check (mark = 0)" for name in "abc"))
        self.snapshot = lab.catalog(staging=True)
        self.widen("bigint")

    def widen(self, type):
        for name in "abc":
            self.lab.remake(name, f"id {type} primary key")

    def obstruct(self, name):
        statements = {
            "sqlite": ["pragma ignore_check_constraints = on", f"update {name} set mark = 1"],
            "postgresql": [f"create view obstacle as select id from {name}"],
            "mysql": [f"create table obstacle (id integer, foreign key (id) references {name} (id))"],
        }
        self.lab.in_target(*statements[self.kind])

    def mend(self):
        statements = {
            "sqlite": [f"update {name} set mark = null" for name in "abc"],
            "postgresql": ["drop view obstacle"],
            "mysql": ["drop table obstacle"],
        }
        self.lab.in_target(*statements[self.kind])

    def widened(self):
        return [name for name in "abc" if self.lab.columns(name)["id"][0] == "BIGINT"]
