"""A pipeline's steps as rows, for showing its structure before any run."""

from collections.abc import Iterator
from typing import NamedTuple

from loadplan_machines.language.definition import CONTINUE, RAISE, OnException, Pipeline, Step
from loadplan_machines.language.durations import format_duration
from loadplan_machines.language.masking import mask_urls
from loadplan_machines.language.step_model import LOOP_MAX_PARALLEL, RESTARTS
from loadplan_machines.language.values import to_text


class OutlineRow(NamedTuple):
    path: str
    kind: str
    depth: int
    description: str
    settings: list[str]  # those that differ from the defaults, such as "retry: 2"


_LONGEST_SETTING = 200
_SHOWN_ARGUMENTS = ("for_each", "as", "call", "version", "keywords", "of", "approvers", "sql_file", "python")


def outline(pipeline: Pipeline) -> Iterator[OutlineRow]:
    """The steps in tree order; then each handler's, under @exception/NAME; then those of `finally`."""
    yield from _rows(pipeline.root.steps, "", 0)
    for name, steps in pipeline.exceptions.items():
        yield OutlineRow(f"@exception/{name}", "serial", 0, "", [])
        yield from _rows(steps, f"@exception/{name}/", 1)
    yield from _rows(pipeline.final_steps, "@finally/", 0)


def _rows(steps: tuple[Step, ...], prefix: str, depth: int) -> Iterator[OutlineRow]:
    for step in steps:
        path = prefix + step.name
        yield OutlineRow(path, step.kind, depth, mask_urls(step.description), _settings(step))
        yield from _rows(step.steps, f"{path}/*/" if step.kind == "for_each" else f"{path}/", depth + 1)
        yield from _rows(step.undo, f"{path}/@undo/", depth + 1)


def _settings(step: Step) -> list[str]:
    handling = step.exception or OnException()
    retry = step.retry
    delay = f", after {format_duration(retry.delay_s)}" if retry.delay_s else ""
    is_usual_limit = (step.kind, step.max_parallel) == ("for_each", LOOP_MAX_PARALLEL)
    settings = {
        **{key: step.args.get(key) for key in _SHOWN_ARGUMENTS},
        "mode": step.args.get("mode") != "sync" and step.args.get("mode"),
        "enabled": not step.enabled and "false",
        "when": step.when,
        "timeout": step.timeout_s and format_duration(step.timeout_s),
        "retry": retry.times and f"{retry.times}{delay}",
        "restart": step.restart and step.restart != RESTARTS[step.kind][0] and step.restart,
        "max_errors": step.max_errors,
        "max_parallel": not is_usual_limit and step.max_parallel,
        "exception": ", then ".join(filter(None, (handling.run, "ignore" * handling.ignore))),
        "on_success": step.on_success != CONTINUE and _route(step.on_success),
        "on_failure": step.on_failure != RAISE and _route(step.on_failure),
        "undo_partial": step.undo_partial,
        "output": step.output,
        "pool": step.pool,
        "priority": step.priority,
        "queue": step.queue,
    }
    return [_shortened(mask_urls(f"{key}: {to_text(value)}")) for key, value in settings.items() if value]


def _route(route: str) -> str:
    return route[1:] if route.startswith("@") else f"goto {route}"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SETTING else text[: _LONGEST_SETTING - 1] + "…"
