"""Finding the step that an operator means: a path, a unique tail of one, or CALL/STEP."""

from collections.abc import Iterable, Iterator

from loadplan_machines.core.listing import Walk
from loadplan_machines.core.tree import Node, Run, join
from loadplan_machines.errors import NotFound, WrongState, suggestion
from loadplan_machines.language.definition import Pipeline, Step

MAX_SUGGESTED_AMONG = 2000


def callee(run: Run, call: Step) -> Pipeline | None:
    """What a call would start now, where that can be told without rendering it."""
    try:
        name, catalog = call.args["call"], run.core.catalog
        return catalog.definition(name, catalog.number_for(name, call.args.get("version"), run.bundle))
    except NotFound:
        return None


def _beyond(run: Run, call: Step, node: Node | None) -> Run | None:
    """A call's child run or, before it has one, a stand-in with every step pending."""
    if node and node.child_run:
        return run.core.run(node.child_run)
    definition = callee(run, call)
    return Run("", definition.name, 0, bundle=run.bundle).place(run.core, definition) if definition else None


def _within_its_loops(node: Node) -> bool:
    return all(
        step.index < step.parent.child_count
        for step in (node, *node.ancestors())
        if step.parent and step.parent.fixed
    )


def _exists(run: Run, path: str) -> bool:
    node, rest = run.descend(path)
    if not _within_its_loops(node):
        return False
    if not rest:
        return node.index >= 0
    if node.spec.kind != "call":
        return False
    child = _beyond(run, node.spec, node)
    return (
        _exists(child, rest) if child else "{{" in f"{node.spec.args['call']}{node.spec.args.get('version')}"
    )


def _paths_in_children(run: Run, callers: frozenset[str] = frozenset()) -> Iterator[str]:
    for place in Walk(run):
        child = _beyond(run, place.spec, place.node) if place.spec.kind == "call" else None
        if child and (child.id or child.pipeline not in callers):
            yield from (join(place.path, inner.path) for inner in Walk(child))
            deeper = _paths_in_children(child, callers | {child.pipeline})
            yield from (join(place.path, path) for path in deeper)


def unique_tail(text: str, paths: Iterable[str]) -> str | None:
    matches = list(dict.fromkeys(path for path in paths if f"/{path}".endswith(f"/{text}")))
    if text in matches:
        return text
    if len(matches) > 1:
        shown = ", ".join(matches[:5]) + (", …" if len(matches) > 5 else "")
        raise WrongState(f"'{text}' names {len(matches):,} steps; give more of the path: {shown}")
    return matches[0] if matches else None


def resolve(run: Run, text: str) -> str:
    """The step's whole path."""
    if _exists(run, text):
        return text
    paths = [place.path for place in Walk(run)]
    if path := unique_tail(text, paths) or unique_tail(text, _paths_in_children(run)):
        return path
    near = paths[:MAX_SUGGESTED_AMONG]
    hint = suggestion(text, [*near, *(path.rpartition("/")[2] for path in near)])
    raise NotFound(f"run {run.id} has no step '{text}'{hint}")


def approvals_in(
    run: Run, spec: Step, path: str, callers: frozenset[str] = frozenset()
) -> Iterator[tuple[str, Step]]:
    """The approvals in a step and in what it calls, by path. A loop's items are not counted out."""
    if spec.kind == "approval":
        yield path, spec
    for child in spec.steps:
        if child.enabled:
            yield from approvals_in(run, child, join(path, child.name), callers)
    if spec.kind == "call" and (definition := callee(run, spec)) and definition.name not in callers:
        yield from approvals_in(run, definition.root, path, callers | {definition.name})


def follow(run: Run, path: str) -> Node | None:
    """The step at a whole path, in this run or in a child that exists."""
    node, rest = run.descend(path)
    if not rest:
        return node
    return follow(run.core.run(node.child_run), rest) if node.child_run else None


def spec_at(run: Run, path: str) -> Step | None:
    node, rest = run.descend(path)
    if not rest:
        return node.spec
    child = _beyond(run, node.spec, node) if node.spec.kind == "call" else None
    return spec_at(child, rest) if child else None
