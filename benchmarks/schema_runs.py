"""Schema runs beside the plain way to do the same, on a server whose worker is warm.

Run it from the repository's root:
python -m benchmarks.schema_runs [sqlite|postgres|mysql] [--tables N] [--rows N]
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import count, islice
from pathlib import Path
from statistics import median
from typing import Any

import sqlalchemy

from loadplan import Client
from tests.support.databases import MariaDBServer, PostgresServer, connect, query
from tests.support.project import Project

ROUNDS = 3
FIELDS = 20
VALUES = {"1": "whole", "2": "words"}
PARENT = "(id integer primary key, number varchar(20))"
FIELD_COLUMNS = "id integer, name varchar(30), code varchar(2), whole integer, words varchar(50)"


def side_by_side(ours: Callable[[], object], plain: Callable[[], object]) -> str:
    def seconds(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    pairs = [(seconds(ours), seconds(plain)) for _ in range(ROUNDS + 1)][1:]
    ours_s, plain_s = (median(times) for times in zip(*pairs, strict=True))
    return f"{ours_s:.2f} s beside {plain_s:.2f} s ({ours_s / plain_s:.2f}x)"


def write_sync(folder: Path, name: str, source: str, target: str, **keys: object) -> Path:
    file = folder / f"{name}.yaml"
    file.write_text(json.dumps({"name": name, "source": source, "target": target, **keys}))
    return file


def check(result: Any) -> Any:
    if result.error:
        sys.exit(result.error)
    return result


def processing(client: Client, folder: Path, source: str, target: str, tables: int) -> str:
    columns = ", ".join(f"n{n} integer, t{n} varchar(30), d{n} date" for n in range(3))
    statements = (
        f"create table t{{0}} (id integer primary key, {columns})",
        "create index i{0} on t{0} (t0)",
    )
    query(source, "begin", *(each.format(n) for n in range(tables) for each in statements), "commit")
    file = write_sync(folder, "tables", source, target)

    def reflect() -> None:
        for url in source, target:
            engine = sqlalchemy.create_engine(url.replace("mysql:", "mysql+pymysql:"))
            sqlalchemy.MetaData().reflect(engine)
            engine.dispose()

    def process(id: str) -> None:
        check(client.schema.process(id))

    figures = []
    for type in "install", "initial", "subsequent":
        id = client.schema.create(file, type).id
        if type == "install":
            process(id)
        else:
            figures.append(f"{type} {side_by_side(partial(process, id), reflect)}")
        check(client.schema.execute(id))
    return f"processing {tables} tables, beside reflecting both databases: {'; '.join(figures)}"


def write_rows(url: str, table: str, rows: Iterator[Any], width: int) -> None:
    """By the driver's own fastest path."""
    with closing(connect(url)) as connection:
        cursor = connection.cursor()
        cursor.execute("begin")
        if url.startswith("postgresql"):
            with cursor.copy(f"copy {table} from stdin") as copy:
                for row in rows:
                    copy.write_row(row)
        else:
            marks = ", ".join(["?" if url.startswith("sqlite") else "%s"] * width)
            while batch := list(islice(rows, 10_000)):
                cursor.executemany(f"insert into {table} values ({marks})", batch)
        cursor.execute("commit")


def loading(client: Client, folder: Path, source: str, target: str, rows: int) -> str:
    keys = rows // FIELDS
    query(
        source,
        f"create table policy {PARENT}",
        f"create table field ({FIELD_COLUMNS}, primary key (id, name))",
    )
    write_rows(source, "policy", ((key, f"P-{key}") for key in range(keys)), 2)
    fields = (
        (key, f"f{n:02}", "1", key, None) if n % 2 else (key, f"f{n:02}", "2", None, f"text {key}")
        for key in range(keys)
        for n in range(FIELDS)
    )
    write_rows(source, "field", fields, 5)
    pivot = {
        "table": "field",
        "into": "policy",
        "key": "id",
        "name": "name",
        "type": "code",
        "values": VALUES,
    }
    file = write_sync(folder, "pivot", source, target, pivot=[pivot])
    check(client.schema.sync(file)[-1])

    types = ", ".join(f"f{n:02} {'integer' if n % 2 else 'varchar(50)'}" for n in range(FIELDS))
    cases = ", ".join(
        f"max(case when name = 'f{n:02}' then {'whole' if n % 2 else 'words'} end) as f{n}"
        for n in range(FIELDS)
    )
    query(
        target,
        f"create table copy_policy {PARENT}",
        f"create table copy_field ({FIELD_COLUMNS})",
        f"create table by_hand (id integer primary key, number varchar(20), {types})",
    )

    def by_hand() -> None:
        for table, width in ("policy", 2), ("field", 5):
            query(target, f"{'delete from' if target.startswith('sqlite') else 'truncate'} copy_{table}")
            with closing(connect(source)) as connection:
                cursor = connection.cursor()
                cursor.execute(f"select * from {table}")
                write_rows(target, f"copy_{table}", iter(cursor), width)
        grouped = f"select id, {cases} from copy_field group by id"
        pivoted = f"select * from copy_policy left join ({grouped}) f using (id)"
        query(
            target,
            "begin",
            "delete from by_hand",
            f"insert into by_hand {pivoted}",
            "commit",
        )

    figure = side_by_side(lambda: check(client.schema.load(file)), by_hand)
    if query(target, "select * from policy order by id") != query(
        target, "select * from by_hand order by id"
    ):
        sys.exit("the two pivots differ")
    return f"loading {rows:,} name/value rows, beside a copy and INSERT ... SELECT: {figure}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", nargs="?", default="sqlite", choices=["sqlite", "postgres", "mysql"])
    parser.add_argument("--tables", type=int, default=500)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        project = stack.enter_context(closing(Project(folder)))
        project.serve()
        client = stack.enter_context(project.client())
        if options.kind == "sqlite":
            urls = (f"sqlite:///{folder}/{number}.db" for number in count())
        else:
            server = stack.enter_context(
                PostgresServer(durable=True) if options.kind == "postgres" else MariaDBServer()
            )
            urls = (server.create_database() for _ in count())
        for measure, size in (processing, options.tables), (loading, options.rows):
            if size:
                print(f"{options.kind}: {measure(client, folder, next(urls), next(urls), size)}", flush=True)


if __name__ == "__main__":
    main()
