"""Compiling what is particular to each kind of step into its `args`."""

import posixpath
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from loadplan_machines.errors import Invalid, suggestion
from loadplan_machines.language.dialects import DIALECTS, backend_of
from loadplan_machines.language.references import References, Text
from loadplan_machines.language.shapes import Report
from loadplan_machines.language.step_model import CSV_OPTIONS, FILE_ACTIONS, KINDS, own_keys
from loadplan_machines.language.values import parse_number, plain, to_text
from loadplan_machines.language.yaml_reader import Map, line_of

# These have fields of their own in a Step.
_NOT_ARGUMENTS = frozenset(
    {"serial", "parallel", "case", "do", "restart", "output", "max_errors", "max_parallel"}
)


@dataclass
class Surroundings:
    """What the top of a pipeline's file offers to its steps."""

    report: Report
    # Gives the first of some files that exists; None if none does, or if that is not known yet.
    read_file: Callable[[list[str], int], Text | None]
    workdir: str  # as written
    defaults: dict[str, Any]
    text_variables: Collection[str]
    connections: dict[str, str]
    connection_reads: dict[str, set[str]] = field(default_factory=dict)


class Arguments:
    """The `args` of one step. A kind that needs more than its keys as written has a method of its name."""

    def __init__(
        self, kind: str, raw: Map, keys: dict[str, Any], around: Surroundings, references: References
    ):
        self._kind, self._raw, self._around, self._references = kind, raw, around, references
        self._args = {key: keys[key] for key in own_keys(kind) if key in keys and key not in _NOT_ARGUMENTS}

    def compile(self) -> dict[str, Any]:
        if self._kind not in self._args:  # a plain group, or one whose mistake has been reported
            return {}
        for key in self._args:
            if key not in ("shell", "sql", "sql_file", "copy"):
                self._references.value(self._raw, key)
        if self._kind not in KINDS:
            self._may_use_any_connection()
        elif finish := _FINISHERS.get(self._kind):
            finish(self)
        try:
            return {key: _storable(value) for key, value in plain(self._args).items()}
        except Invalid as error:
            self._add(str(error))
            return {}

    def _add(self, message: str, *path: str) -> None:
        self._around.report.add(line_of(self._raw, (self._kind, *path), self._raw.line), message)

    def _may_use_any_connection(self) -> None:
        self._references.reads.update(*self._around.connection_reads.values())

    def _connection(self, holder: dict[str, Any], key: str, line: int) -> str:
        """Check the connection that a key names, and give its URL as far as that is known."""
        name, known = holder[key], self._around.connections
        if name in known:
            self._references.reads |= self._around.connection_reads.get(name, set())
            return known[name]
        if "{{" in name:
            self._may_use_any_connection()
        elif "://" not in name:
            self._around.report.add(line, f"there is no connection '{name}'{suggestion(name, known)}")
        return str(name)

    def _database(self, holder: dict[str, Any], raw: Map, key: str) -> tuple[str, ...]:
        """Check or fill in the database that a key names, and give the dialects that it may speak."""
        if key not in raw:
            names = [name for name, url in self._around.connections.items() if not url.startswith("smtp")]
            if "connection" in self._around.defaults:
                holder[key] = self._around.defaults["connection"]
                self._references.text(Text(holder[key], raw.line))
            elif len(names) == 1:
                holder[key] = names[0]
            else:
                choice = f"one of {', '.join(names)}" if names else "and declare it under `connections`"
                self._add(f"{self._kind} needs a database: give '{key}', {choice}")
        url = self._connection(holder, key, raw.lines.get(key, raw.line)) if key in holder else ""
        backend = backend_of(url)
        return (backend,) if backend in DIALECTS else DIALECTS

    def shell(self) -> None:
        self._references.text(Text.at(self._raw, "shell", self._args["shell"]), "shell")

    def sql(self) -> None:
        dialects = self._database(self._args, self._raw, "connection")
        self._references.text(Text.at(self._raw, "sql", self._args["sql"]), *dialects)

    def sql_file(self) -> None:
        dialects, path = self._database(self._args, self._raw, "connection"), self._args["sql_file"]
        if "{{" in path:
            self._add("sql_file is read along with the pipeline, so its path cannot have a template")
            return
        paths = dict.fromkeys(
            posixpath.normpath(posixpath.join(start, path)) for start in (self._around.workdir, "")
        )
        if text := self._around.read_file(list(paths), self._raw.lines["sql_file"]):
            self._args["sql"] = text.content
            if not text.content.strip():
                self._add(f"{text.file} is empty")
            self._references.text(text, *dialects)

    def copy(self) -> None:
        copy, raw = self._args["copy"], self._raw["copy"]
        for key in copy:
            if key != "query":
                self._references.value(raw, key)
        self._database(copy, raw, "to")
        if sum(key in copy for key in ("query", "table", "csv")) != 1:
            self._add("copy needs exactly one of 'query', 'table' and 'csv'")
        elif "csv" not in copy:
            dialects = self._database(copy, raw, "from")
            if "query" in copy:
                self._references.text(Text.at(raw, "query", copy["query"]), *dialects)
            for key in copy.keys() & CSV_OPTIONS:
                self._add(f"'{key}' applies only to a copy from 'csv'", key)
        elif "from" in copy:
            self._add("a copy from 'csv' has no 'from'", "from")

    def email(self) -> None:
        email = self._args["email"]
        if "connection" in email:
            self._connection(email, "connection", self._raw["email"].lines["connection"])
        else:
            self._may_use_any_connection()

    def file(self) -> None:
        file = self._args["file"]
        needed = FILE_ACTIONS[file["action"]]
        if file.keys() != {"action", *needed}:
            self._add(f"file: {file['action']} takes {' and '.join(map(repr, needed))}, and no other key")

    def http(self) -> None:
        if {"json", "body"} <= self._args["http"].keys():
            self._add("http sends 'json' or 'body', not both", "body")

    def set(self) -> None:
        values = self._args["set"]
        values.update({name: _spelt(values[name]) for name in values if name in self._around.text_variables})

    def for_each(self) -> None:
        if isinstance(self._args["for_each"], str):
            self._args["for_each"] = self._args["for_each"].strip()

    def call(self) -> None:
        # The child reads each value by its variable's type, which may be text.
        values = {name: _spelt(value) for name, value in self._args.get("with", {}).items()}
        self._args = {
            "mode": "sync",
            **self._args,
            "with": values,
            "keywords": _listed(self._args, "keywords"),
        }
        if self._args["mode"] != "sync" and "output" in self._raw:
            self._around.report.add(self._raw.lines["output"], "only a sync call has an output")

    def wait(self) -> None:
        wait = self._args["wait"] if isinstance(self._args["wait"], dict) else {}
        self._args = {"keywords": _listed(wait, "keywords")} | ({"of": wait["of"]} if "of" in wait else {})

    def approval(self) -> None:
        self._args["approvers"] = _listed(self._args, "approvers")
        if any("{{" in name for name in self._args["approvers"]):
            self._around.report.add(
                self._raw.lines["approvers"], "approvers are names, and cannot be templates"
            )


_FINISHERS: dict[str, Callable[[Arguments], None]] = {
    kind: getattr(Arguments, kind) for kind in KINDS if hasattr(Arguments, kind)
}


def _listed(holder: dict[str, Any], key: str) -> list[str]:
    value = holder.get(key, [])
    return value if isinstance(value, list) else [value]


def _spelt(value: Any) -> Any:
    """A number as text, if being stored as a number would change its spelling."""
    return to_text(value) if isinstance(value, Decimal) and repr(float(value)) != to_text(value) else value


def _storable(value: Any) -> Any:
    """A value as plain JSON. A number that JSON or MessagePack would round becomes a template."""
    if isinstance(value, dict):
        return {key: _storable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_storable(each) for each in value]
    if isinstance(value, Decimal):
        number = parse_number(to_text(value))
        return number if isinstance(number, float) else f"{{{{ '{value:f}' | decimal }}}}"
    return f"{{{{ {value} }}}}" if type(value) is int and not -(2**63) <= value < 2**63 else value
