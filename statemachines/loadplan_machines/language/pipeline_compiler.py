"""Compiling one YAML document into a pipeline."""

import posixpath
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

lazy from cronsim import CronSim, CronSimError

from loadplan_machines.errors import Invalid, suggestion
from loadplan_machines.language.arguments import Surroundings
from loadplan_machines.language.definition import Late, Pipeline, Schedule, Step, Variable
from loadplan_machines.language.pipeline_model import PIPELINE
from loadplan_machines.language.places import Place, Scope
from loadplan_machines.language.references import References, Text
from loadplan_machines.language.shapes import Report
from loadplan_machines.language.step_compiler import StepCompiler
from loadplan_machines.language.step_model import RESTARTS
from loadplan_machines.language.values import TYPES, plain, read_as, to_json, to_text
from loadplan_machines.language.yaml_reader import Map, Sequence, line_of
lazy from loadplan_machines.language.dates import time_zone

_TYPE_OF_DEFAULT = {
    str: "string",
    int: "integer",
    Decimal: "number",
    bool: "boolean",
    Sequence: "list",
    Map: "map",
}
_CRON_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# An empty section, as is left when all its entries are commented out, is as good as none.
_SECTIONS = ("vars", "connections", "exceptions", "defaults", "pools")


class PipelineCompiler:
    """What it gives is whole only if it has added nothing to the report."""

    def __init__(
        self,
        raw: Map,
        report: Report,
        read_file: Callable[[list[str], int], Text | None],
        extra_kinds: Callable[[], Collection[str]],
    ) -> None:
        for key in _SECTIONS:
            if key in raw and raw[key] is None:
                del raw[key]
        self._raw, self._report = raw, report
        self._keys = report.check(PIPELINE, raw, raw.line)
        self._vars = {name: self._variable(name, written) for name, written in self._section("vars").items()}
        self._around = Surroundings(
            report,
            read_file,
            workdir=self._keys.get("workdir", ""),
            defaults=self._keys.get("defaults", {}),
            text_variables={name for name, variable in self._vars.items() if variable.type == "string"},
            connections={name: to_text(url).strip() for name, url in self._section("connections").items()},
        )
        self.steps = StepCompiler(
            self._around, self._section("exceptions"), self._section("pools"), extra_kinds
        )

    def _section(self, key: str) -> Map:
        """A section as written, so that a mistake in one entry does not make the others unknown."""
        section = self._raw.get(key)
        return section if isinstance(section, Map) else Map()

    def _add(self, message: str, *path: str) -> None:
        self._report.add(line_of(self._raw, path, self._raw.line), message)

    def compile(self, folder: str) -> Pipeline:
        keys, scope = self._keys, Scope()
        self._check_settings()
        self._check_connections(Place(scope, has_item=True, has_error=True, sees_all=True))
        root = self._root(Place(scope))
        in_handler = Place(scope, has_item=True, has_error=True, sees_all=True, limited_by="a handler")
        handlers = self._section("exceptions")
        exceptions = {name: self.steps.steps(handlers, name, "a handler", in_handler) for name in handlers}
        in_finally = Place(scope, has_error=True, limited_by="finally")
        final_steps = (
            self.steps.steps(self._raw, "finally", "finally", in_finally) if "finally" in keys else ()
        )
        self.steps.variables.check(self._vars, self.steps.written_anywhere)
        return Pipeline(
            name=keys.get("name", ""),
            root=root,
            workdir=posixpath.normpath(posixpath.join(folder, self._around.workdir)),
            description=keys.get("description", ""),
            label=keys.get("label", ""),
            vars=self._vars,
            written=tuple(sorted(scope.names)),
            connections=self._around.connections,
            exceptions=exceptions,
            final_steps=final_steps,
            pools=keys.get("pools", {}),
            queues=tuple(sorted(self.steps.queues)),
            schedule=self._schedule(keys["schedule"]) if "schedule" in keys else None,
            max_active_runs=keys.get("max_active_runs", int("schedule" in keys)),
            overlap=keys.get("overlap", "queue"),
            rollback_on_failure="rollback" in keys,
            late=Late(keys["late"]["after"], keys["late"]["run"]) if "late" in keys else None,
        )

    def _root(self, place: Place) -> Step:
        keys = self._keys
        if keys.get("steps") == []:
            self._add("a pipeline needs at least one step", "steps")
        return Step(
            "",
            "serial",
            steps=self.steps.steps(self._raw, "steps", "serial", place) if "steps" in keys else (),
            timeout_s=keys.get("timeout", 0),
            exception=self.steps.on_exception(keys.get("exception", {}), self._raw.lines.get("exception", 0)),
            restart=keys.get("restart", RESTARTS["serial"][0]),
        )

    def _check_settings(self) -> None:
        keys = self._keys
        for key in ("name", "label", "workdir"):
            if "{{" in keys.get(key, ""):
                self._add(f"'{key}' cannot have a template", key)
        if keys.get("label", "").isdecimal() and not keys["label"].startswith("0"):
            self._add(f"this label would be taken for a version's number; write v{keys['label']}", "label")
        if "late" in keys:
            self.steps.check_handler(keys["late"]["run"], self._raw["late"].lines["run"])
            if not keys["late"]["after"]:
                self._add("late.after must be more than 0", "late", "after")

    def _check_connections(self, anywhere: Place) -> None:
        connections = self._around.connections
        for name, url in connections.items():
            references = References(self.steps.variables, anywhere)
            references.value(self._section("connections"), name)
            self._around.connection_reads[name] = references.reads
            if "://" not in url and "{{" not in url:
                self._add(
                    f"connection '{name}' must be a URL, such as sqlite:///data.db", "connections", name
                )
        default = self._around.defaults.get("connection")
        if default and default not in connections and "://" not in default and "{{" not in default:
            message = f"there is no connection '{default}'{suggestion(default, connections)}"
            self._add(message, "defaults", "connection")
            connections[default] = ""  # spares each step that uses it the same mistake

    def _variable(self, name: str, written: Any) -> Variable:
        keys = written if isinstance(written, Map) else {"default": written}
        default = keys.get("default")
        type_name = to_text(keys.get("type", _TYPE_OF_DEFAULT.get(type(default))))
        if type_name not in TYPES:
            if "type" not in keys:
                hint = "; write a map as {type: map, default: {…}}" if isinstance(written, Map) else ""
                self._add(
                    f"variable '{name}' needs a default, or a type as in {{type: string}}{hint}", "vars", name
                )
            return Variable("")
        default_json = self._json(type_name, default, "vars", name, "default") if "default" in keys else None
        return Variable(type_name, default_json, to_text(keys.get("description") or ""))

    def _json(self, type_name: str, value: Any, *path: str) -> str:
        try:
            return to_json(read_as(type_name, plain(value)))
        except Invalid as error:
            hint = "; templates are not filled in here" if isinstance(value, str) and "{{" in value else ""
            self._add(f"{'.'.join(path)}: {error}{hint}", *path)
            return "null"

    def _schedule(self, keys: dict[str, Any]) -> Schedule:
        cron = " ".join(_CRON_WORDS.get(keys["cron"].strip().lower(), keys["cron"]).split())
        timezone = keys.get("timezone", "UTC")
        try:
            if next(CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC)), None) is None:
                raise CronSimError("it never fires")
        except (CronSimError, ValueError) as error:
            hint = "it is minute, hour, day, month and weekday, or a word such as @daily"
            self._add(f"'{cron}' is not a cron expression ({str(error).lower()}); {hint}", "schedule", "cron")
        try:
            time_zone(timezone)
        except Invalid as error:
            self._add(str(error), "schedule", "timezone")
        return Schedule(
            cron, timezone, keys.get("catch_up", "latest"), self._schedule_vars(keys.get("vars", {}))
        )

    def _schedule_vars(self, given: dict[str, Any]) -> dict[str, str]:
        for name, variable in self._vars.items():
            if variable.type and variable.default_json is None and name not in given:
                self._add(f"a scheduled run needs vars.{name}: give it a default, or set it here", "schedule")
        values = {}
        for name, value in given.items():
            path = ("schedule", "vars", name)
            if name not in self._vars:
                self._add(f"there is no variable '{name}'{suggestion(name, self._vars)}", *path)
            elif isinstance(value, str) and "{{" in value:
                self._add(
                    "a schedule's variables are not rendered; read run.scheduled_at in a `set` step", *path
                )
            elif self._vars[name].type:
                values[name] = self._json(self._vars[name].type, value, *path)
        return values
