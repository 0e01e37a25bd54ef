"""`copy` of a million rows against a hand-written loop on the driver's bulk call, as whole commands."""

import csv
import os
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

from benchmarks.harness import LOADPLAN, report, run_each, scaled, serving, write_pipeline
from tests.support.databases import PostgresServer, query

ROWS = scaled(1_000_000)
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


def sales() -> Iterator[tuple[int, str, str, str, str]]:
    for n in range(ROWS):
        day = date(2024, 1, 1) + timedelta(n % 1000)
        yield n, f"Customer {n % 5003}", f"{n % 99991:05}", f"{n % 9973}.{n % 100:02}", str(day)


def load_s(target: str, command: Sequence[str | Path]) -> float:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LOADPLAN_")}
    environment["LOADPLAN_HOME"] = str(Path("home").resolve())
    query(target, "drop table if exists sales", TABLE)
    began = time.perf_counter()
    subprocess.run(command, env=environment, capture_output=True, check=True)
    taken_s = time.perf_counter() - began
    assert query(target, "select count(*), sum(id) from sales") == [(ROWS, ROWS * (ROWS - 1) // 2)]
    return taken_s


def compare(title: str, source: dict[str, str], target: str, loop: str) -> None:
    file = write_pipeline("copy", [{"copy": source | {"to": target, "into": "sales"}}])
    commands: list[list[str | Path]] = [[LOADPLAN, "run", file], [sys.executable, "-c", loop, target]]

    def measure(engine: str) -> None:
        rounds = [[load_s(target, command) for command in commands] for _ in range(ROUNDS)]
        ours_s, theirs_s = map(statistics.median, zip(*rounds, strict=True))
        report(
            f"copy of {ROWS:,} rows, {title}, {engine}",
            f"{ours_s:.2f} s, by hand {theirs_s:.2f} s, ratio {ours_s / theirs_s:.2f}",
        )

    measure("no server")
    with serving():
        measure("server running")


def sqlite_to_sqlite() -> None:
    with closing(sqlite3.connect("source.db")) as source, source:
        source.execute(TABLE)
        source.executemany("insert into sales values (?, ?, ?, ?, ?)", sales())
    table = {"from": "sqlite:///source.db", "table": "sales"}
    compare("SQLite to SQLite", table, f"sqlite:///{Path('target.db').resolve()}", SQLITE_LOOP)


def csv_to_postgres() -> None:
    with open("sales.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "customer", "zip", "amount", "day"])
        writer.writerows(sales())
    with PostgresServer(durable=True) as postgres:
        compare("CSV to PostgreSQL", {"csv": "sales.csv"}, postgres.url(), POSTGRES_LOOP)


if __name__ == "__main__":
    run_each(sqlite_to_sqlite, csv_to_postgres)
