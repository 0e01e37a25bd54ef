"""Compiling the steps of one pipeline, and checking the rules that concern their places in the tree."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from loadplan_machines.errors import InvalidFile, suggestion
from loadplan_machines.language.arguments import Arguments, Surroundings
from loadplan_machines.language.definition import (
    BUILT_IN_KINDS,
    CONTINUE,
    GROUP_KINDS,
    RAISE,
    STOP,
    OnException,
    Retry,
    Step,
)
from loadplan_machines.language.places import Place, Scope, Siblings, jump_problem
from loadplan_machines.language.references import References, Text, VariableReads
from loadplan_machines.language.step_model import KINDS, LOOP_MAX_PARALLEL, RESTARTS, STEP_KEYS, step_keys
from loadplan_machines.language.values import describe, to_text
from loadplan_machines.language.yaml_reader import Map, Sequence

MAX_STEPS = 250_000
MAX_STEP_DEPTH = 64

_ROUTES = {"continue": CONTINUE, "raise": RAISE, "stop": STOP}
_STORED = ("set", "for_each", "sleep", "wait", "call")  # what their templates give goes into the store
_NO_RETRY = Retry()


class StepCompiler:
    def __init__(
        self,
        around: Surroundings,
        handlers: Collection[str],
        pools: Collection[str],
        extra_kinds: Callable[[], Collection[str]],
    ) -> None:
        self._around, self._report = around, around.report
        self._handlers, self._pools, self._extra_kinds = handlers, pools, extra_kinds
        self._count = 0
        self.variables = VariableReads(around.report)
        self.written_anywhere: set[str] = set()
        self.queues: set[str] = set()
        self.called: dict[str, int] = {}  # the line of each name's first call

    def steps(self, holder: Map, key: str, group: str, place: Place) -> tuple[Step, ...]:
        """The steps under a key. `group` is as in Siblings."""
        written = self._written_steps(holder, key, place)
        kinds = [self._kind(raw, line) for raw, line in written]
        names = self._names(written, kinds)
        positions = {name: index for index, name in enumerate(names)}
        steps: list[Step] = []
        branch_of: dict[str, str] = {}  # in a parallel, the branch that writes each variable
        for index, ((raw, line), kind, name) in enumerate(zip(written, kinds, names, strict=True)):
            if not kind:
                self._write_output(raw, place)
                continue
            writes_before = len(place.scope.writes)
            siblings = Siblings(group, positions, index, place.siblings)
            steps.append(
                self._step(raw, kind, name, place._replace(siblings=siblings, depth=place.depth + 1))
            )
            if group == "parallel":
                self._check_branch(name, place.scope.writes[writes_before:], branch_of)
            elif group == "case" and "when" not in raw and index < len(written) - 1:
                self._report.add(line, "each branch of a case but the last needs a `when`")
        return tuple(steps)

    def _written_steps(self, holder: Map, key: str, place: Place) -> list[tuple[Any, int]]:
        value, line = holder[key], holder.lines[key]
        if value is None:
            self._report.add(line, f"'{key}' has no steps; check the indentation")
            return []
        written = (
            list(zip(value, value.lines, strict=True)) if isinstance(value, Sequence) else [(value, line)]
        )
        self._count += len(written)
        if self._count > MAX_STEPS:
            self._report.add(line, f"a pipeline may have at most {MAX_STEPS:,} steps")
            raise InvalidFile(self._report.mistakes)
        if place.depth >= MAX_STEP_DEPTH:
            self._report.add(line, f"steps may nest at most {MAX_STEP_DEPTH} deep")
            raise InvalidFile(self._report.mistakes)
        return written

    def _kind(self, raw: Any, line: int) -> str:
        if not isinstance(raw, Map):
            self._report.add(line, f"expected a step, such as 'shell: echo hello', but got {describe(raw)}")
            return ""
        kinds = [key for key in raw if key in KINDS]
        if not kinds:
            unknown = [key for key in raw if key not in STEP_KEYS]
            known = [*KINDS, *self._extra_kinds()]
            kinds = [key for key in unknown if key in known]
            for key in [] if kinds else unknown:
                hint = suggestion(key.lower(), {*known, *STEP_KEYS} - raw.keys())
                self._report.add(
                    raw.lines[key],
                    f"unknown key '{key}'{hint or '; the kinds of step are ' + ', '.join(known)}",
                )
            if not kinds and not unknown:
                self._report.add(line, f"this step does nothing; give it one of {', '.join(known)}")
        if len(kinds) > 1:
            message = f"a step has one kind, but this has {' and '.join(kinds)}; start each step with '- '"
            self._report.add(raw.lines[kinds[1]], message)
        return kinds[0] if len(kinds) == 1 else ""

    def _names(self, written: list[tuple[Any, int]], kinds: list[str]) -> list[str]:
        names = [to_text(raw["name"]) if isinstance(raw, Map) and "name" in raw else "" for raw, _ in written]
        taken: dict[str, int] = {}
        for name, (raw, _) in zip(names, written, strict=True):
            if name in taken:
                self._report.add(raw.lines["name"], f"the step on line {taken[name]} is also named '{name}'")
            elif name:
                taken[name] = raw.lines["name"]
        counts: Counter[str] = Counter()
        for index, kind in enumerate(kinds):
            while kind and not names[index]:
                counts[kind] += 1
                name = kind if counts[kind] == 1 else f"{kind}-{counts[kind]}"
                names[index] = "" if name in taken else name
        return names

    def _check_branch(self, branch: str, writes: list[tuple[str, int]], branch_of: dict[str, str]) -> None:
        for variable, line in writes:
            other = branch_of.setdefault(variable, branch)
            if other != branch:
                self._report.add(
                    line, f"'{other}' and '{branch}' run in parallel, and both write vars.{variable}"
                )

    def _step(self, raw: Map, kind: str, name: str, place: Place) -> Step:
        keys = self._report.check(step_keys(kind), raw, raw.line)
        references = References(self.variables, place, kind if kind in _STORED else "")
        args = Arguments(kind, raw, keys, self._around, references).compile()
        if kind in GROUP_KINDS:
            fields = self._group_fields(raw, kind, keys, place)
        else:
            fields, reads = self._task_fields(raw, kind, keys), references.reads
            # A task that reads all of `vars` need not name any one of them.
            fields["reads"] = tuple(sorted(each for each in reads if "vars" not in reads or "." not in each))
        if kind == "set" and isinstance(raw["set"], Map):
            for variable, line in raw["set"].lines.items():
                self._write(place.scope, variable, line)
        self._write_output(raw, place)
        if "when" in keys:
            fields["when"] = References(self.variables, place).condition(Text.at(raw, "when", keys["when"]))
        for key in ("on_success", "on_failure"):
            if key in keys:
                fields[key] = self._route(key, keys[key], raw.lines[key], place)
        if not keys.keys().isdisjoint(("exception", "undo", "undo_partial")):
            fields |= self._recovery_fields(raw, keys, place)
        if "timeout" in keys:
            fields["timeout_s"] = keys["timeout"]
        return Step(
            name,
            kind,
            args,
            description=keys.get("description", ""),
            enabled=keys.get("enabled", True),
            output=keys.get("output", ""),
            **fields,
        )

    def _write(self, scope: Scope, variable: str, line: int) -> None:
        scope.write(variable, line)
        self.written_anywhere.add(variable)

    def _write_output(self, raw: Any, place: Place) -> None:
        if isinstance(raw, Map) and "output" in raw:
            self._write(place.scope, to_text(raw["output"]), raw.lines["output"])

    def _group_fields(self, raw: Map, kind: str, keys: dict[str, Any], place: Place) -> dict[str, Any]:
        fields: dict[str, Any] = {key: keys[key] for key in ("max_errors", "max_parallel") if key in keys}
        if kind in RESTARTS:
            fields["restart"] = keys.get("restart", RESTARTS[kind][0])
        if kind in ("serial", "parallel", "case"):
            fields["steps"] = self.steps(raw, kind, kind, place)
        elif kind == "for_each" and "do" in keys:
            scope = Scope(place.scope)
            if "as" in keys:
                self._write(scope, keys["as"], raw.lines["as"])
            fields["steps"] = self.steps(raw, "do", "a loop item", place._replace(scope=scope, has_item=True))
            fields.setdefault("max_parallel", LOOP_MAX_PARALLEL)
        elif kind == "wait" and isinstance(keys.get("wait"), dict):
            fields["max_errors"] = keys["wait"].get("max_errors", 0)
        elif kind == "call" and "{{" not in keys.get("call", "{{"):
            self.called.setdefault(keys["call"], raw.lines["call"])
        return fields

    def _task_fields(self, raw: Map, kind: str, keys: dict[str, Any]) -> dict[str, Any]:
        defaults = self._around.defaults
        pool = keys.get("pool", "")
        if pool and pool not in self._pools:
            self._report.add(raw.lines["pool"], f"`pools` has no '{pool}'{suggestion(pool, self._pools)}")
        queue = "" if kind in BUILT_IN_KINDS else keys.get("queue", defaults.get("queue", ""))
        if "{{" in queue:
            self._report.add(raw.lines.get("queue", raw.line), "a queue is a name, and cannot be a template")
        elif queue:
            self.queues.add(queue)
        return {
            "timeout_s": defaults.get("timeout", 0),
            "retry": _retry(keys.get("retry", defaults.get("retry", 0))),
            "pool": pool,
            "priority": keys.get("priority", 0),
            "queue": queue,
        }

    def _route(self, key: str, written: str | dict[str, str], line: int, place: Place) -> str:
        target = written["goto"] if isinstance(written, dict) else None
        route = target or _ROUTES[str(written)]
        if route == (CONTINUE if key == "on_success" else RAISE) and not target:
            return route
        if place.siblings and place.siblings.group == "parallel":
            self._report.add(line, f"{key}: a direct child of a parallel has no routes; see max_errors")
        elif (target or route == STOP) and (problem := jump_problem(place.siblings, target)):
            self._report.add(line, f"{key}: {problem}")
        return route

    def _recovery_fields(self, raw: Map, keys: dict[str, Any], place: Place) -> dict[str, Any]:
        if place.limited_by:
            for key in keys.keys() & {"exception", "undo", "undo_partial"}:
                self._report.add(raw.lines[key], f"a step inside {place.limited_by} cannot have '{key}'")
            return {}
        fields: dict[str, Any] = {"undo_partial": keys.get("undo_partial", False)}
        if "exception" in keys:
            fields["exception"] = self.on_exception(keys["exception"], raw.lines["exception"])
        if "undo" in keys:
            inside = place._replace(scope=Scope(place.scope), limited_by="an undo")
            fields["undo"] = self.steps(raw, "undo", "an undo", inside)
        elif fields["undo_partial"]:
            self._report.add(raw.lines["undo_partial"], "undo_partial needs an `undo`")
        return fields

    def on_exception(self, written: str | dict[str, str], line: int) -> OnException | None:
        keys = {"run": written} if isinstance(written, str) else written
        if "run" in keys:
            self.check_handler(keys["run"], line)
        result = OnException(keys.get("run", ""), keys.get("then") == "ignore")
        return result if result.run or result.ignore else None

    def check_handler(self, name: str, line: int) -> None:
        if name not in self._handlers:
            hint = "; to forgive a failure, write {then: ignore}" if name == "ignore" else ""
            self._report.add(line, f"`exceptions` has no '{name}'{hint or suggestion(name, self._handlers)}")


def _retry(written: int | dict[str, Any]) -> Retry:
    if isinstance(written, int):
        return Retry(written) if written else _NO_RETRY
    return Retry(
        written.get("times", 1),
        written.get("delay", 0),
        float(written.get("backoff", 1)),
        written.get("interrupted", False),
    )
