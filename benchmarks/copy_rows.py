"""`copy` of a million rows against a hand-written loop on the driver's bulk call, each as a whole command.

Run it from the repository's root: python -m benchmarks.copy_rows
SCALE in the environment multiplies the number of rows.
"""

import csv
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

from tests.support.databases import PostgresServer, query
from tests.support.project import Project

ROWS = int(1_000_000 * float(os.environ.get("SCALE", "1")))
ROUNDS = 3
TABLE = "create table sales (id bigint, customer text, zip text, amount numeric(12,2), day date)"

SQLITE_LOOP = """
import sqlite3, sys
rows = sqlite3.connect("source.db").execute("select * from sales")
with sqlite3.connect(sys.argv[1].removeprefix("sqlite:///")) as target:
    target.executemany("insert into sales values (?, ?, ?, ?, ?)", rows)
"""
POSTGRES_LOOP = """
import csv, psycopg, sys
with open("sales.csv", newline="") as file, psycopg.connect(sys.argv[1]) as target:
    rows = csv.reader(file)
    next(rows)
    with target.cursor().copy("copy sales from stdin") as copy:
        for row in rows:
            copy.write_row(row)
"""


def sales():
    for n in range(ROWS):
        day = date(2024, 1, 1) + timedelta(n % 1000)
        yield n, f"Customer {n % 5003}", f"{n % 99991:05}", f"{n % 9973}.{n % 100:02}", str(day)


def write_sources(folder):
    with closing(sqlite3.connect(folder / "source.db")) as source, source:
        source.execute(TABLE)
        source.executemany("insert into sales values (?, ?, ?, ?, ?)", sales())
    with (folder / "sales.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "customer", "zip", "amount", "day"])
        writer.writerows(sales())


def seconds(target, work):
    query(target, "drop table if exists sales", TABLE)
    began = time.perf_counter()
    work()
    taken = time.perf_counter() - began
    assert query(target, "select count(*), sum(id) from sales") == [(ROWS, ROWS * (ROWS - 1) // 2)]
    return taken


def compare(project, title, source, target, loop):
    project.write("copy.yaml", f"name: copy\nsteps: [{{copy: {{{source}, to: '{target}', into: sales}}}}]")
    ways = (
        lambda: project.cli("run", "copy.yaml"),
        lambda: subprocess.run([sys.executable, "-c", loop, target], cwd=project.folder, check=True),
    )
    rounds = [[seconds(target, way) for way in ways] for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"copy of {ROWS:,} rows, {title}: {ours:.2f} s, by hand {theirs:.2f} s, ratio {ours / theirs:.2f}")


def main():
    with tempfile.TemporaryDirectory() as name, PostgresServer(durable=True) as postgres:
        folder = Path(name)
        write_sources(folder)
        with closing(Project(folder)) as project:
            for engine in ("no server", "server running"):
                if engine == "server running":
                    project.serve()
                table = "from: 'sqlite:///source.db', table: sales"
                compare(
                    project,
                    f"SQLite to SQLite, {engine}",
                    table,
                    f"sqlite:///{folder}/target.db",
                    SQLITE_LOOP,
                )
                compare(
                    project, f"CSV to PostgreSQL, {engine}", "csv: sales.csv", postgres.url(), POSTGRES_LOOP
                )


if __name__ == "__main__":
    main()
