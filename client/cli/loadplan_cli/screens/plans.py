"""What a restart or a rollback will do."""

from collections import Counter

from loadplan.results import PlannedRun, PlannedStep, PlannedUndo
from loadplan_cli.output import Line, Span, one_line
from loadplan_cli.screens.words import counted

MAX_LISTED = 20
MAX_PATH_WIDTH = 44

_ACTION_STYLES = {"run": "cyan", "undo": "cyan", "skip": "yellow", "keep": "dim", "none": "dim"}


def restart_preview(run: PlannedRun[PlannedStep]) -> list[Line]:
    actions = Counter(step.action for step in run.plan)
    totals = ", ".join(f"{action} {actions[action]:,}" for action in ("run", "keep", "skip"))
    rows = [(step.action, step.path, step.reason) for step in run.plan]
    return [[f"A restart of {run.id} would: {totals}"], *_table(rows)]


def restart_warnings(run: PlannedRun[PlannedStep]) -> list[Line]:
    repeated = [step.path for step in run.plan if step.repeats]
    notices: list[Line] = [[Span("note: ", "yellow"), notice] for notice in run.notices]
    return [*notices, *_listing("that had succeeded will run again", repeated)]


def rollback_preview(run: PlannedRun[PlannedUndo]) -> list[Line]:
    reasons = {"skip": "its undo is passed over", "none": "it ran, and has no undo"}
    rows = [
        (undo.action, undo.path, reasons.get(undo.action, f"from attempt {undo.attempt}"))
        for undo in run.plan
    ]
    undone = sum(undo.action == "undo" for undo in run.plan)
    return [[f"A rollback of {run.id} would undo {counted(undone, 'step')}, in this order"], *_table(rows)]


def rollback_warnings(run: PlannedRun[PlannedUndo]) -> list[Line]:
    return [
        *_listing("passed over, and not undone", [undo.path for undo in run.plan if undo.action == "skip"]),
        *_listing(
            "ran with no undo; that work stays", [undo.path for undo in run.plan if undo.action == "none"]
        ),
    ]


def _table(rows: list[tuple[str, str, str]]) -> list[Line]:
    width = min(MAX_PATH_WIDTH, max((len(path) for _, path, _ in rows), default=0))
    return [
        [Span(f"  {action:<6}", _ACTION_STYLES[action]), path.ljust(width), Span(f"  {reason}", "dim")]
        for action, path, reason in rows
    ]


def _listing(predicate: str, paths: list[str]) -> list[Line]:
    if not paths:
        return []
    lines: list[Line] = [[Span(f"{counted(len(paths), 'step')} {predicate}:", "yellow")]]
    lines += [[f"  {one_line(path)}"] for path in paths[:MAX_LISTED]]
    if len(paths) > MAX_LISTED:
        lines.append([f"  and {len(paths) - MAX_LISTED:,} more"])
    return lines
