"""The `sql` and `sql_file` tasks."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from loadplan_machines.errors import Invalid
from loadplan_machines.language.sql import Statement, render_sql
from loadplan_machines.language.values import pack, plain
from loadplan_server.databases import Database, DatabaseError, connect
from loadplan_server.tasks.task import MAX_OUTPUT_BYTES, Task, TaskError, too_large

_FLAGS = re.IGNORECASE | re.DOTALL
_BEGINS = re.compile(
    r"(begin|start\s+transaction)(\s+(deferred|immediate|exclusive))?(\s+(transaction|work))?", _FLAGS
)
_COMMITS = re.compile(r"(commit|end)(\s+(transaction|work))?", _FLAGS)
_CONTROLS_TRANSACTION = re.compile(
    r"(start\s+transaction|commit|end|abort)\b|begin\b(?!\s+not\s+atomic)|rollback\b(?!.*\bto\b)", _FLAGS
)
# SQLite ignores the first of these inside a transaction, and locks a file only if it is attached first.
_PREPARES_SQLITE = re.compile(r"pragma\s+(foreign_keys|journal_mode|synchronous)\b|attach\b", _FLAGS)
_ONLY_READS = re.compile(
    r"(select|values|explain)\b|with\b(?!.*\b(insert|update|delete|replace\s+into)\b)", _FLAGS
)


def run(task: Task) -> Any:
    with connect(task.connection(task.args.get("connection"))) as database, task.on_abort(database.cancel):
        database.on_notice(task.log)
        statements = render_sql(task.args["sql"], database.dialect, task.context)
        if not task.args.get("transaction", True):
            output = _run_all(task, database, statements)
            if database.in_transaction:
                raise TaskError("the script began a transaction and did not commit it, so it was rolled back")
            return output
        before, inside, after = _around_transaction(task, statements)
        _run_all(task, database, before, gives_output=False)
        with database.transaction(writes=not all(_ONLY_READS.match(each.text) for each in inside)):
            output = _run_all(task, database, inside)
            if task.wants_output:
                task.packed(output)  # so that a step whose output is refused has written nothing
        _run_all(task, database, after, gives_output=False)
        return output


def _around_transaction(
    task: Task, statements: list[Statement]
) -> tuple[list[Statement], list[Statement], list[Statement]]:
    """What goes before the step's transaction, inside it and after it."""
    start, stop = 0, len(statements)
    while start < stop - 1 and _PREPARES_SQLITE.match(statements[start].text):
        start += 1
    while start < stop - 1 and statements[stop - 1].text[:6].lower() == "detach":
        stop -= 1
    inside = statements[start:stop]
    # A script that is wrapped in BEGIN and COMMIT asks for just what it gets anyway.
    if inside and _BEGINS.fullmatch(inside[0].text) and _COMMITS.fullmatch(inside[-1].text):
        inside = inside[1:-1]
    for statement in inside:
        if control := _CONTROLS_TRANSACTION.match(statement.text):
            raise TaskError(
                f"{_place(task, statement)}: the step is one transaction, which {control[0].upper()} would "
                "break; take it out, or set `transaction: false`"
            )
    return statements[:start], inside, statements[stop:]


def _run_all(
    task: Task, database: Database, statements: list[Statement], *, gives_output: bool = True
) -> Any:
    reader = partial(_output, task.args.get("format")) if gives_output and task.wants_output else None
    output = None
    for statement in statements:
        task.launch(statement.text)
        try:
            output, changed = database.execute(
                statement.text, statement.params, reader if statement is statements[-1] else None
            )
        except DatabaseError as error:
            raise TaskError(f"{_place(task, statement)}: {error}") from None
        if changed > 0:
            task.log(f"{_place(task, statement)}: {changed:,} row{'s' * (changed > 1)}")
    return output


def _place(task: Task, statement: Statement) -> str:
    file = task.args.get("sql_file")
    return f"{file}:{statement.line}" if file else f"line {statement.line}"


def _output(form: str | None, names: list[str], rows: Iterator[Sequence[Any]]) -> Any:
    if form == "value":
        return _value(names[0], row[0]) if (row := next(rows, None)) else None
    if form == "column":
        return _bounded(_value(names[0], row[0]) for row in rows)
    for name, count in Counter(names).items():
        if count > 1:
            raise TaskError(f"the result has {count} columns named '{name}'; tell them apart with AS")
    return _bounded({name: _value(name, each) for name, each in zip(names, row, strict=True)} for row in rows)


def _bounded(values: Iterable[Any]) -> list[Any]:
    """Gives up as soon as there is too much, since the whole result may not fit in memory."""
    kept, size_bytes = [], 0
    for value in values:
        size_bytes += len(pack(value))
        if size_bytes > MAX_OUTPUT_BYTES:
            raise TaskError(f"{too_large()}; select less, or move the rows with `copy`")
        kept.append(value)
    return kept


def _value(name: str, value: Any) -> Any:
    try:
        return plain(value)
    except Invalid as error:
        raise TaskError(f"column '{name}': {error}") from None
