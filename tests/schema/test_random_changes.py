"""A source that changes at random is followed, loaded, and rolled back step by step."""

import itertools
import os
import random

import pytest

from tests.support.databases import KINDS

SEEDS = range(int(os.environ.get("SCHEMA_SEEDS", "1")))
ROUNDS = 4
WIDER = {"smallint": "integer", "integer": "bigint", "varchar(5)": "varchar(40)", "varchar(40)": "text"}


class Source:
    """Tables as {name: {column: [type, required, indexed]}}, each with the key `id` and the same two rows."""

    def __init__(self, seed):
        self.random, self.tables, self.renames = random.Random(seed), {}, {}
        self.names = (f"N{number}" for number in itertools.count())

    def change(self):
        """Tables and columns are renamed at most once between two syncs, as `renames` says no more."""
        choose = self.random.choice
        for table, columns in list(self.tables.items()):
            name = next(self.names) if self.random.random() < 0.2 else table
            if name != table:
                self.renames[table], self.tables[name] = name, self.tables.pop(table)
            for column, facts in list(columns.items()):
                match choose(["keep", "drop", "rename", "widen", "relax", "index"]):
                    case "drop":
                        del columns[column]
                    case "rename":
                        self.renames[f"{name}.{column}"] = new = next(self.names)
                        columns[new] = columns.pop(column)
                        facts[0] = WIDER.get(facts[0], facts[0])
                    case "widen":
                        facts[0] = WIDER.get(facts[0], facts[0])
                    case "relax":
                        facts[1] = False
                    case "index":
                        facts[2] = not facts[2]
        self.tables[next(self.names)] = {}
        for columns in self.tables.values():
            for _ in range(2):
                columns[next(self.names)] = [
                    choose(list(WIDER)),
                    choose([True, False]),
                    choose([True, False]),
                ]

    def write(self, lab):
        statements = [
            f'drop table "{name}"'
            for (name,) in lab.in_source("select name from sqlite_master where type = 'table'")
        ]
        for table, columns in self.tables.items():
            parts = "".join(
                f', "{name}" {type}{" not null" * required}' for name, (type, required, _) in columns.items()
            )
            statements.append(f'create table "{table}" (id integer primary key{parts})')
            statements += [
                f'create unique index "by{name}" on "{table}" ("{name}")'
                for name in columns
                if columns[name][2]
            ]
            statements += [
                f'insert into "{table}" values ({", ".join([row] * (len(columns) + 1))})' for row in "12"
            ]
        lab.in_source(*statements)


def shapes(lab):
    """Less what was set aside, and nullability, which a rollback restores only where the rows allow."""
    return {
        name: (
            {n: type for n, (type, _) in table["columns"].items() if "_aside_" not in n},
            table["key"],
            table["indexes"],
        )
        for name, table in lab.catalog().items()
        if "_aside_" not in name
    }


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", KINDS)
def test_random_changes_are_followed_and_then_taken_back(new_lab, target, seed):
    lab, source, history = new_lab("sqlite", target), Source(f"{target} {seed}"), []
    for _ in range(ROUNDS):
        source.change()
        source.write(lab)
        lab.edit(renames=source.renames)
        before = shapes(lab)
        history.append((lab.sync(), before))
        lab.load()
        for table, columns in source.tables.items():
            names = ", ".join(f'"{name}"' for name in ["id", *columns])
            query = f'select {names} from "{table}" order by id'
            assert lab.in_target(query) == lab.in_source(query)
        assert shapes(lab).keys() == source.tables.keys()
    for run, before in reversed(history):
        lab.roll_back(run)
        assert shapes(lab) == before
