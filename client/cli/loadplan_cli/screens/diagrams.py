"""A pipeline's structure, as a text tree and as a Mermaid flowchart."""

import re
from collections import ChainMap
from collections.abc import Iterator
from itertools import count, pairwise

from loadplan_cli.output import Line, Span, one_line
from loadplan_machines.language.definition import CONTINUE, RAISE, STOP, Pipeline, Step
from loadplan_machines.language.outline import OutlineRow, outline

# The nodes that a route may lead to, by step name, nearest first.
Targets = ChainMap[str, str]


def text_tree(pipelines: list[Pipeline]) -> Iterator[Line]:
    for pipeline in pipelines:
        yield [Span(pipeline.name, "bold")]
        rows = list(outline(pipeline))
        for row, branches in zip(rows, _branches(rows), strict=True):
            names_kind = any(setting.startswith(f"{row.kind}: ") for setting in row.settings)
            facts = "; ".join(row.settings if names_kind else [row.kind, *row.settings])
            yield [Span(branches, "dim"), one_line(_name(row)), Span(f"  {one_line(facts, 400)}", "dim")]


def _name(row: OutlineRow) -> str:
    """The last name, after the holder's if the step hangs directly in one."""
    names = row.path.split("/")
    return "/".join(names[-2:]) if len(names) > 1 and names[-2].startswith("@") else names[-1]


def _branches(rows: list[OutlineRow]) -> list[str]:
    """Drawn from the bottom up, since a line goes on only if a later sibling needs it."""
    drawn = []
    has_later: list[bool] = []
    for row in reversed(rows):
        has_later = (has_later + [False] * (row.depth + 1))[: row.depth + 1]
        stems = "".join("│  " if goes_on else "   " for goes_on in has_later[:-1])
        drawn.append(stems + ("├─ " if has_later[-1] else "└─ "))
        has_later[-1] = True
    return drawn[::-1]


def mermaid(pipelines: list[Pipeline]) -> list[str]:
    chart = _Flowchart()
    for pipeline in pipelines:
        chart.add_pipeline(pipeline)
    return chart.lines


class _Flowchart:
    """Groups are boxes. Solid arrows give the order, and dotted ones the routes, handlers and undo steps."""

    def __init__(self) -> None:
        self.lines = ["flowchart TD"]
        self._ids = (f"n{number}" for number in count())
        self._handlers: dict[str, str] = {}
        self._end = ""
        self._links: list[str] = []

    def add_pipeline(self, pipeline: Pipeline) -> None:
        self._handlers = {name: next(self._ids) for name in pipeline.exceptions}
        root, self._end = next(self._ids), next(self._ids)
        self._group(root, pipeline.name, pipeline.root.steps, Targets(), 1)
        self.lines.append(f'  {self._end}(["end"])')
        order = [root, self._end]
        if pipeline.final_steps:
            order.append(next(self._ids))
            self._group(order[-1], "finally", pipeline.final_steps, Targets(), 1)
        self._links += [f"{before} --> {after}" for before, after in pairwise(order)]
        for name, steps in pipeline.exceptions.items():
            self._group(self._handlers[name], f"handler {name}", steps, Targets(), 1)
        self._side_links(root, pipeline.root, Targets())
        # Outside every box: Mermaid moves a node into the box whose text first mentions it.
        self.lines += [f"  {link}" for link in self._links]
        self._links.clear()

    def _group(
        self,
        node: str,
        title: str,
        steps: tuple[Step, ...],
        around: Targets,
        depth: int,
        kind: str = "serial",
    ) -> None:
        nodes = {step.name: next(self._ids) for step in steps}
        self.lines.append(f'{"  " * depth}subgraph {node} ["{_escaped(title)}"]')
        # A route leads to the nearest later step of its name, so each step leaves the targets as it is drawn.
        later = dict(nodes) if kind != "case" else {}
        for step in steps:
            later.pop(step.name, None)
            self._step(nodes[step.name], step, around.new_child(later), depth + 1)
        self.lines.append(f"{'  ' * depth}end")
        if kind not in ("parallel", "case"):
            self._links += [f"{before} --> {after}" for before, after in pairwise(nodes.values())]

    def _step(self, node: str, step: Step, targets: Targets, depth: int) -> None:
        title = f"{step.name} ({step.kind})" if step.name != step.kind else step.name
        title += f" when {step.when}" if step.when else ""
        if step.steps:
            self._group(node, title, step.steps, targets, depth, step.kind)
        else:
            self.lines.append(f'{"  " * depth}{node}["{_escaped(title)}"]')
        if step.undo:
            undo = next(self._ids)
            self._group(undo, f"undo {step.name}", step.undo, Targets(), depth)
            self._links.append(f"{node} -. undo .-> {undo}")
        self._side_links(node, step, targets)

    def _side_links(self, node: str, step: Step, targets: Targets) -> None:
        if step.exception and step.exception.run:
            self._links.append(f"{node} -. exception .-> {self._handlers[step.exception.run]}")
        for outcome, route in (("success", step.on_success), ("failure", step.on_failure)):
            if route not in (CONTINUE, RAISE):
                self._links.append(
                    f"{node} -. on {outcome} .-> {self._end if route == STOP else targets[route]}"
                )


def _escaped(text: str) -> str:
    """Mermaid reads `#NUMBER;` as a character, and most punctuation as syntax or HTML."""
    return re.sub(r"[^\w ().,-]", lambda found: f"#{ord(found[0])};", one_line(text))
