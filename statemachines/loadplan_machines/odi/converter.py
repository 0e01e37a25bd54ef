"""Writing an ODI load plan as a pipeline. What is not understood is refused, never guessed or dropped."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import yaml

from loadplan_machines.errors import InvalidFile
from loadplan_machines.language.shapes import Report
from loadplan_machines.language.step_compiler import MAX_STEP_DEPTH
from loadplan_machines.language.step_model import MAX_NAME_CHARS, RESTARTS
from loadplan_machines.odi.export import OdiObject, read_export

type Yaml = dict[str, Any]

_OF_NO_USE = ("SnpReferencedObject", "SnpFKXRef", "SnpScenFolder", "DwgExportSummary")
_BOOKKEEPING = {
    "GlobalId",
    "ILoadPlan",
    "FirstDate",
    "FirstUser",
    "LastDate",
    "LastUser",
    "IndChange",
    "IntVersion",
    "ExtVersion",
}
_PLAN_FIELDS = _BOOKKEEPING | {
    *("LoadPlanName", "MaxCecLpr", "CecLprBehavior", "CecLprPollIntv", "IScenFolder", "ITxtDesc"),
    *("IndSessLog", "IndStepLog", "KeepLogHdays", "TaskLogLevel", "SessKeywords"),  # for ODI's own logs
}
_STEP_FIELDS = _BOOKKEEPING | {
    *("ILpStep", "ParILpStep", "StepOrder", "LpStepName", "LpStepType", "IndEnabled", "StepTimeout"),
    *("RestartType", "ExceptBehavior", "ILpStepExcept", "SessKeywords"),
}
_OWN_FIELDS = {
    "SE": set(),
    "PA": {"MaxParError"},
    "RS": {"ScenName", "ScenNo", "ScenVersion", "ContextCode", "StepPriority"},
    "CS": {"VarName"},
    "CW": {"VarName", "VarOp", "VarValue"},
    "CE": {"VarName"},
    "EX": set(),
}
_CHILD_TYPES = {"CS": ("CW", "CE"), "RS": ()}
_ORDINARY_TYPES = ("SE", "PA", "CS", "RS")
_RESTARTS = {
    "serial": {"SF": "from_failure", "SC": "all_children"},
    "parallel": {"PA": "all_children", "PF": "failed_children"},
    "call": {"RN": "new_run", "RS": "failed_step", "RT": "failed_task"},
    "case": {"SF": ""},
}
# Only the signs, which can mean one thing. ODI's own codes for its operators are not known.
_OPERATORS = {"=": "==", "==": "==", "<>": "!=", "!=": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_SCENARIO_VARS = {
    "startscen": {"default": "startscen.sh", "description": "The path of ODI's startscen.sh"},
    "context": {"default": "GLOBAL", "description": "The ODI context that scenarios run in"},
}


def convert(xml: bytes, file_name: str) -> str:
    """A pipeline file for the load plan in an export. Raises InvalidFile with all that stands in the way."""
    report = Report(file_name)
    plans, steps = [], []
    for found in read_export(xml, file_name):
        if found.kind == "SnpLoadPlan":
            plans.append(found)
        elif found.kind == "SnpLpStep":
            steps.append(found)
        elif found.kind not in _OF_NO_USE:
            about = "".join(
                f", {key} {found.fields[key]}" for key in ("VarName", "ILpStep") if key in found.fields
            )
            report.add(
                found.line,
                f"cannot import a {found.kind}{about}: only a load plan and its steps are understood",
            )
    if len(plans) != 1:
        report.add(plans[1].line if plans else 1, f"the export must hold one load plan, but has {len(plans)}")
    documents = _Converter(steps, report).documents(plans[0]) if len(plans) == 1 else []
    if report.mistakes:
        raise InvalidFile(report.mistakes)
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


class _Names:
    """Makes labels into names that are valid, and distinct from one another."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: dict[str, int] = defaultdict(int)

    def take(self, label: str) -> str:
        base = re.sub(r"[/\x00-\x1f]|^@|\{(?=[{%])", "_", label)[: MAX_NAME_CHARS - 10]
        name = base
        while name in self._taken:
            self._counts[base] += 1
            name = f"{base}-{self._counts[base] + 1}"
        self._taken.add(name)
        return name


class _Converter:
    def __init__(self, steps: list[OdiObject], report: Report) -> None:
        self._report = report
        self._unvisited = dict.fromkeys(steps)
        self._children: dict[str | None, list[OdiObject]] = defaultdict(list)
        self._handlers: dict[str, str] = {}  # names, by id
        self._variables: dict[str, str] = {}  # our names, by ODI's
        self._scenarios: dict[tuple[str, str, int], Yaml] = {}
        self._pipeline_names = _Names()
        ids = set()
        for step in steps:
            if self._text(step, "ILpStep") in ids:
                self._refuse(step, "ILpStep", "is also the id of another step")
            ids.add(step.fields.get("ILpStep"))
            self._children[step.fields.get("ParILpStep")].append(step)

    def _refuse(self, holder: OdiObject, field: str, why: str) -> None:
        fields = holder.fields
        who = f"step '{fields.get('LpStepName', '')}' ({fields.get('ILpStep')})"
        who = "the load plan" if holder.kind == "SnpLoadPlan" else who
        value = f" '{fields[field]}'" if field in fields else ""
        self._report.add(holder.lines.get(field, holder.line), f"{who}: {field}{value} {why}")

    def _text(self, holder: OdiObject, field: str) -> str:
        if field not in holder.fields:
            self._refuse(holder, field, "has no value")
        return holder.fields.get(field, "")

    def _number(self, holder: OdiObject, field: str, most: int = 10**9) -> int:
        text = holder.fields.get(field, "0")
        if re.fullmatch("[0-9]{1,10}", text) and int(text) <= most:
            return int(text)
        self._refuse(holder, field, f"is not a number from 0 to {most:,}")
        return 0

    def _code(self, holder: OdiObject, field: str, meanings: Mapping[str, Any]) -> Any:
        """What a field's code means; None if it has none."""
        code = holder.fields.get(field)
        if code is not None and code not in meanings:
            self._refuse(holder, field, f"is not understood here; the known values are {', '.join(meanings)}")
        return meanings.get(code or "")

    def _refuse_other_fields(self, holder: OdiObject, known: set[str]) -> None:
        for field, value in holder.fields.items():
            if field not in known and (field, value) not in (("StepPriority", "0"), ("MaxParError", "0")):
                self._refuse(holder, field, "has no counterpart here; clear it in ODI, and export again")

    def documents(self, plan: OdiObject) -> list[Yaml]:
        self._refuse_other_fields(plan, _PLAN_FIELDS)
        pipeline: Yaml = {"name": self._pipeline_names.take(self._text(plan, "LoadPlanName"))}
        if limit := self._number(plan, "MaxCecLpr"):
            overlap = self._code(plan, "CecLprBehavior", {"E": "reject", "W": "queue"})
            pipeline |= {"max_active_runs": limit, "overlap": overlap or "queue"}
        handlers = [step for step in self._children[None] if step.fields.get("LpStepType") == "EX"]
        roots = [step for step in self._children[None] if step.fields.get("LpStepType") != "EX"]
        if len(roots) != 1:
            self._report.add(plan.line, f"a load plan has one root step, but this has {len(roots)}")
            return []
        names = _Names()
        self._handlers = {step.fields.get("ILpStep", ""): names.take(_label(step)) for step in handlers}
        exceptions = {
            name: _unwrapped(self._step(step, name, ("EX",), 1, in_handler=True))
            for step, name in zip(handlers, self._handlers.values(), strict=False)
        }
        root = self._step(roots[0], _Names().take(_label(roots[0])), _ORDINARY_TYPES, 1, in_handler=False)
        for step in self._unvisited:
            self._refuse(step, "ParILpStep", "does not lead to a root step")
        pipeline["vars"] = _SCENARIO_VARS | {
            name: {"type": "string", "description": f"ODI's variable {odi_name}"}
            for odi_name, name in self._variables.items()
        }
        if exceptions:
            pipeline["exceptions"] = exceptions
        return [pipeline | _as_root(root), *self._scenarios.values()]

    def _step(
        self, step: OdiObject, name: str, allowed: tuple[str, ...], depth: int, *, in_handler: bool
    ) -> Yaml:
        del self._unvisited[step]
        step_type = step.fields.get("LpStepType", "")
        if step_type not in allowed:
            self._refuse(
                step, "LpStepType", f"is not understood here; it may be {', '.join(allowed) or 'no step'}"
            )
        self._refuse_other_fields(step, _STEP_FIELDS | _OWN_FIELDS.get(step_type, set(step.fields)))
        kind = {"PA": "parallel", "CS": "case", "RS": "call"}.get(step_type, "serial")
        result: Yaml = {"name": name}
        if self._code(step, "IndEnabled", {"1": True, "0": False}) is False:
            result["enabled"] = False
        restart = self._code(step, "RestartType", _RESTARTS[kind]) if step_type in _OWN_FIELDS else None
        settings = {
            "restart": restart and restart != RESTARTS[kind][0] and restart,
            "timeout": self._number(step, "StepTimeout"),
            "max_errors": kind == "parallel" and self._number(step, "MaxParError"),
            "exception": self._exception(step, in_handler=in_handler),
        }
        result |= {key: value for key, value in settings.items() if value}
        inside = self._steps_inside(
            step, _CHILD_TYPES.get(step_type, _ORDINARY_TYPES), depth, in_handler=in_handler
        )
        return result | (self._call(step) if kind == "call" else {kind: inside})

    def _steps_inside(
        self, parent: OdiObject, allowed: tuple[str, ...], depth: int, *, in_handler: bool
    ) -> list[Yaml]:
        children = self._children.pop(parent.fields.get("ILpStep", ""), [])
        if children and depth >= MAX_STEP_DEPTH:
            self._refuse(parent, "ILpStep", f"has steps that nest more than {MAX_STEP_DEPTH} deep")
            raise InvalidFile(self._report.mistakes)
        by_order: dict[tuple[bool, int], OdiObject] = {}
        for child in children:
            is_else = child.fields.get("LpStepType") == "CE"
            order = is_else, 0 if is_else else self._number(child, "StepOrder")
            if by_order.setdefault(order, child) is not child and parent.fields.get("LpStepType") != "PA":
                self._refuse(child, "LpStepType" if is_else else "StepOrder", "is also that of a sibling")
        children.sort(
            key=lambda child: (child.fields.get("LpStepType") == "CE", self._number(child, "StepOrder"))
        )
        names, steps = _Names(), []
        for child in children:
            step = self._step(child, names.take(_label(child)), allowed, depth + 1, in_handler=in_handler)
            if child.fields.get("LpStepType") == "CW" and "CW" in allowed:
                step = {"name": step["name"], "when": self._condition(parent, child)} | step
            steps.append(step)
        return steps

    def _exception(self, step: OdiObject, *, in_handler: bool) -> Yaml | str | None:
        ignores = self._code(step, "ExceptBehavior", {"R": False, "I": True})
        handler = self._handlers.get(step.fields.get("ILpStepExcept", ""))
        if "ILpStepExcept" in step.fields and handler is None:
            self._refuse(step, "ILpStepExcept", "is not the id of an exception step")
        elif in_handler and (ignores or handler):
            why = "cannot be kept: a step inside a handler has no exception handling of its own"
            self._refuse(step, "ILpStepExcept" if handler else "ExceptBehavior", why)
        return ({"run": handler} if handler else {}) | {"then": "ignore"} if ignores else handler

    def _condition(self, case: OdiObject, when: OdiObject) -> str:
        odi_name = self._text(case, "VarName")
        if when.fields.get("VarName", odi_name) != odi_name:
            self._refuse(when, "VarName", "is not the variable of its case")
        if odi_name not in self._variables:
            name = re.sub(r"[^0-9A-Za-z_]|^(?=[0-9])", "_", odi_name)
            while name in _SCENARIO_VARS or name in self._variables.values():
                name += "_"
            self._variables[odi_name] = name
        self._text(when, "VarOp")
        operator, value = self._code(when, "VarOp", _OPERATORS), self._text(when, "VarValue")
        if not re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,9})?", value):
            value = repr(value).replace("{", r"\x7b")
        return f"vars.{self._variables[odi_name]} {operator} {value}"

    def _call(self, step: OdiObject) -> Yaml:
        key = (
            self._text(step, "ScenName"),
            self._text(step, "ScenVersion"),
            self._number(step, "StepPriority", 100),
        )
        if key not in self._scenarios:
            self._scenarios[key] = self._scenario(*key)
        context = _literal(step.fields.get("ContextCode", "")) or "{{ vars.context }}"
        call = {
            "call": self._scenarios[key]["name"],
            "with": {"startscen": "{{ vars.startscen }}", "context": context},
        }
        keywords = [
            _literal(word.strip()) for word in step.fields.get("SessKeywords", "").split(",") if word.strip()
        ]
        return call | ({"keywords": keywords} if keywords else {})

    def _scenario(self, name: str, version: str, priority: int) -> Yaml:
        arguments = _literal(shlex.join([name, version]))
        script = f'PATH="$PATH:$PWD" {{{{ vars.startscen }}}} {arguments} {{{{ vars.context }}}}'
        return {
            "name": self._pipeline_names.take(f"{name}-{'newest' if version == '-1' else version}"),
            "vars": {variable: {"type": "string"} for variable in _SCENARIO_VARS},
            "steps": [{"name": "startscen", "shell": script} | ({"priority": priority} if priority else {})],
        }


def _label(step: OdiObject) -> str:
    return step.fields.get("LpStepName") or step.fields.get("ScenName") or "step"


def _literal(text: str) -> str:
    """Text that no template is read in."""
    return re.sub(
        r"\{[{%]+", lambda run: "".join("{{ '{' }}" if char == "{" else char for char in run[0]), text
    )


def _unwrapped(handler: Yaml) -> list[Yaml]:
    """A handler's steps, inside a serial of their own only if it has settings."""
    return list(handler["serial"]) if handler.keys() == {"name", "serial"} else [handler]


def _as_root(root: Yaml) -> Yaml:
    """The root step as the pipeline's own keys, unless it does what a pipeline's root cannot."""
    if not root.get("serial") or "enabled" in root or isinstance(root.get("exception"), dict):
        return {"steps": [root]}
    return {key: root[key] for key in ("restart", "timeout", "exception") if key in root} | {
        "steps": root["serial"]
    }
