"""The `copy` task: rows from a query, a table or a CSV file into a table, in one transaction."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Protocol

from loadplan_machines.errors import Refusal, suggestion
from loadplan_machines.language.sql import Statement, render_sql
from loadplan_machines.language.values import read_as, to_text
from loadplan_server.csv_files.file import CsvOptions
from loadplan_server.csv_files.source import CsvSource
from loadplan_server.databases import Cancelled, Column, Database, DatabaseError, RowRejected, connect
from loadplan_server.databases.columns import Batches, loosely
from loadplan_server.databases.source import QuerySource
from loadplan_server.tasks.task import Task, TaskError

MODES = ("append", "replace")


class Source(Protocol):
    native: bool  # whether it is a database of the target's kind

    def new_columns(self) -> list[Column]:
        """The columns for a table that has to be made."""

    def names(self, target: list[Column]) -> list[str]:
        """The names of its own columns. The source is read from no earlier than this, or `new_columns`."""

    def batches(self, columns: list[Column]) -> Batches:
        """Its rows, given the column that each of its own goes to."""

    def place(self, rejection: RowRejected) -> str: ...


def run(task: Task) -> int:
    given = task.args["copy"]
    into, mode = task.render_text(given["into"]), task.render_text(given.get("mode", "append"))
    if mode not in MODES:
        raise TaskError(f"mode is append or replace, not '{mode}'")
    copy = _copy_file if "csv" in given else _copy_query
    count = copy(task, given, into, mode)
    task.log(f"copied {count:,} row{'s' * (count != 1)} into {into}")
    return count


def _copy_query(task: Task, given: dict[str, Any], into: str, mode: str) -> int:
    with ExitStack() as stack:
        origin = _open(task, stack, given.get("from"), must_exist=True)
        statement = _query(task, given, origin)
        target = _open(task, stack, given.get("to"))
        task.launch(statement.text)
        source = stack.enter_context(QuerySource(origin, statement.text, statement.params, target))
        return _load(task, source, target, into, mode)


def _copy_file(task: Task, given: dict[str, Any], into: str, mode: str) -> int:
    options = {name: task.render(given[name]) for name in CsvOptions._fields if name in given}
    for name, value in options.items():
        options[name] = read_as("integer", value) if name == "header_line" else to_text(value)
    with ExitStack() as stack:
        source = CsvSource(task.render_text(given["csv"]), CsvOptions(**options), task.log)
        target = _open(task, stack, given.get("to"))
        source.file.between_batches = target.check_cancelled
        source.takes_text = target.takes_text
        task.launch()
        try:
            return _load(task, source, target, into, mode)
        except (Refusal, TaskError) as error:
            # A new table's types come from the first rows. Only if later ones misfit is the file read twice.
            if isinstance(error, Cancelled) or not source.widen_sample():
                raise
        return _load(task, source, target, into, mode)


def _open(task: Task, stack: ExitStack, name: str | None, *, must_exist: bool = False) -> Database:
    database = stack.enter_context(connect(task.connection(name), must_exist=must_exist))
    stack.enter_context(task.on_abort(database.cancel))
    return database


def _query(task: Task, given: dict[str, Any], origin: Database) -> Statement:
    if "table" in given:
        written = task.render_text(given["table"])
        table = origin.find_table(written)
        if not table:
            raise TaskError(f"the source has no table '{written}'")
        return Statement(f"select * from {table}", None, 1)
    statements = render_sql(given["query"], origin.dialect, task.context)
    if len(statements) != 1:
        raise TaskError(f"query takes one statement, and this has {len(statements)}")
    return statements[0]


def _load(task: Task, source: Source, target: Database, into: str, mode: str) -> int:
    made: list[Column] = []

    def new_columns() -> list[Column]:
        made.extend(source.new_columns())
        _check_distinct([each.name for each in made], [each.name.lower() for each in made])
        return made

    try:
        with target.filling(into, new_columns) as table:
            present = target.columns(table)
            names = source.names(present)
            # A database may shorten a long name, so the columns that were just made are taken by position.
            columns = present if made else [_column_for(name, present, into) for name in names]
            _check_distinct(names, [each.name for each in columns])
            if mode == "replace":
                target.empty(table)
            batches = source.batches(columns)
            count = target.write(table, [each.name for each in columns], batches, native=source.native)
    except RowRejected as rejection:
        raise TaskError(f"{source.place(rejection)}: {rejection}") from None
    except Cancelled:
        raise
    except DatabaseError as error:
        raise TaskError(f"copying into {into}: {error}") from None
    if made:
        task.log(f"made the table {into} ({', '.join(f'{each.name} {each.kind}' for each in made)})")
    return count


def _column_for(name: str, present: list[Column], into: str) -> Column:
    for spelling in (str, str.casefold, loosely):
        found = [each for each in present if spelling(each.name) == spelling(name)]
        if len(found) == 1:
            return found[0]
        if found:
            raise TaskError(
                f"the column '{name}' could be {' or '.join(each.name for each in found)} of {into}"
            )
    names = [each.name for each in present]
    hint = suggestion(name, names) or f"; it has {', '.join(names)}"
    raise TaskError(f"the table {into} has no column '{name}'{hint}")


def _check_distinct(names: Sequence[str], keys: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name, key in zip(names, keys, strict=True):
        if key in seen:
            raise TaskError(f"the source's columns '{seen[key]}' and '{name}' would go to the same column")
        seen[key] = name
