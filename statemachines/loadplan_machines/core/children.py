"""`call` and `wait`."""

from collections.abc import Iterable
from typing import Any

from loadplan_machines.core import marks, restart, runs, scopes, steering, steps
from loadplan_machines.core.journal import move_run, save
from loadplan_machines.core.records import Failure
from loadplan_machines.core.tree import Node, Run
from loadplan_machines.errors import Invalid, NotFound, Refusal
from loadplan_machines.language.templates import render, render_text
from loadplan_machines.language.values import to_text
from loadplan_machines.tables.run import LIVE

MAX_CALL_DEPTH = 32


def _keywords(node: Node, context: dict[str, Any]) -> tuple[str, ...]:
    keywords = render(node.spec.args.get("keywords") or [], context)
    return tuple(map(to_text, keywords if isinstance(keywords, list) else [keywords]))


def _refuse_deadlock(caller: Run, child: Run) -> None:
    limit, above = caller.core.catalog.definition(child.pipeline, child.version).max_active_runs, 0
    run: Run | None = caller
    while limit and run and not child.detached:
        above += run.pipeline == child.pipeline
        if above >= limit:
            raise Invalid(
                f"the call would wait for ever: its own callers fill max_active_runs of '{run.pipeline}'"
            )
        run = None if run.detached else run.core.live.get(run.parent_run)


def _arguments(call: Node, context: dict[str, Any], *, is_kept: bool) -> dict[str, Any]:
    """A kept call passes what it passed before, as the steps that wrote that may have started afresh."""
    run, arguments = call.run, call.spec.args.get("with") or {}
    is_asked_anew = (call.child_restart and call.child_restart.latest) or any(
        given.seq > call.called_seq for given in run.given
    )
    if arguments and is_kept and not is_asked_anew:
        first = run.core.run(call.child_run).given[:1]
        before = first[0].values.value if first else {}
        if before.keys() >= arguments.keys():
            return {name: before[name] for name in arguments}
    return dict(render(arguments, context))


def _start_child(call: Node, as_of_seq: int = 0) -> None:
    run, args, core = call.run, call.spec.args, call.run.core
    if run.depth >= MAX_CALL_DEPTH:
        raise Invalid(f"calls nest more than {MAX_CALL_DEPTH} deep")
    context = scopes.context(call, as_of_seq)
    name, keywords = render_text(args["call"], context), _keywords(call, context)
    try:
        version = core.catalog.number_for(name, render(args.get("version"), context), run.bundle)
    except NotFound as error:
        if name == args["call"] or name in core.catalog.applied or name in run.bundle:
            raise
        raise NotFound(f"a computed name finds no file, and {error}") from None
    child = Run(
        core.new_id(),
        name,
        version,
        actor=run.actor,
        scheduled_at=run.scheduled_at,
        file=run.file if name in run.bundle else "",
        bundle=run.bundle,
        parent_run=run.id,
        parent_step=call.path,
        detached=args["mode"] == "detached",
        root_number=run.root_number or run.number,
        depth=run.depth + 1,
    )
    _refuse_deadlock(run, child)
    runs.create(core, child, _arguments(call, context, is_kept=bool(as_of_seq)))
    child.surroundings = run.surroundings
    marks.inherit(child, call)
    run.unsettled.pop(call.child_run, None)
    call.child_run, call.keywords, call.called_seq = child.id, keywords, as_of_seq or child.number
    if not child.detached:
        run.child_runs.append(child.id)
        core.journal.changes(run).child_runs.append(child.id)
    if args["mode"] == "async":
        run.unsettled[child.id] = call


def _open_child(call: Node, as_of_seq: int = 0) -> None:
    """Start the call's child, or keep, restart or replace the one that it has from an earlier attempt."""
    child = call.run.core.run(call.child_run) if call.child_run else None
    from_step = call.child_restart and call.child_restart.from_step
    try:
        if child and child.state in LIVE:
            if child.state == "suspended":
                child.surroundings = call.run.surroundings
                steering.resume(child, call.run.actor)
        elif child and restart.restarts_in_place(call, child):
            restart.restart_child(call, child)
        elif not child or child.state != "succeeded" or from_step:
            _start_child(call, as_of_seq)
    finally:
        call.child_restart = None
        save(call)


def revive(call: Node) -> None:
    """Restart the unfinished child of a kept call. A new child gets the variables of the call's own time."""
    try:
        _open_child(call, call.called_seq)
    except Refusal as error:  # The old child stays, and fails whatever waits for it.
        run = call.run
        move_run(run, "notice", note=f"the child of '{call.path}' was not restarted: {error}")


def _abort(node: Node, run_ids: Iterable[str]) -> None:
    if node.aborted and not node.abort_sent:
        node.abort_sent = True
        for child in [child for child in map(node.run.core.live_run, run_ids) if child]:
            steering.stop(steering.leader(child), now=True)


def _have_ended(node: Node, run_ids: Iterable[str]) -> bool:
    if node.run.core.have_ended(node, run_ids):
        return True
    if node.state == "running":
        steps.wait(node, "children")
    return False


def _describe(child: Run) -> str:
    ending = child.state if child.state in ("failed", "stopped") else f"ended {child.state}"
    failure = child.failure
    where = f" at {failure.step}" if failure and failure.step else ""
    return f"run {child.id} of {child.pipeline} {ending}{where}{f': {failure.message}' if failure else ''}"


def advance_call(node: Node) -> None:
    if node.state == "running":
        if node.halting:
            steps.cut_short(node)
            return
        try:
            _open_child(node)
        except Refusal as error:
            steps.fail(node, "error", str(error))
            return
        steps.note_launch(node)
        if node.spec.args["mode"] != "sync":
            steps.succeed(node)
            return
    _abort(node, [node.child_run])
    if not _have_ended(node, [node.child_run]):
        return
    child = node.run.core.run(node.child_run)
    if node.mark:
        steps.skip_busy(node)
    elif child.state == "succeeded":
        steps.succeed(node, {node.spec.output: dict(child.root.written or {})} if node.spec.output else None)
    elif node.aborted or (node.stopping and child.state != "failed"):
        steps.cut_short(node)
    else:
        steps.fail(node, "child", _describe(child))


def _covered(node: Node) -> tuple[str, ...]:
    run, context = node.run, scopes.context(node)
    keywords = set(_keywords(node, context))
    if other := node.spec.args.get("of"):
        # Whether the other run's own waits have ended yet is chance, so it makes no difference here.
        nodes = run.core.run(render_text(other, context)).nodes()
        calls = [
            call for call in nodes if call.child_run not in ("", run.id) and call.spec.args["mode"] == "async"
        ]
    elif node.scope.parent:
        calls = [call for call in node.scope.subtree() if call.child_run in run.unsettled]
    else:
        calls = list(run.unsettled.values())
    return tuple(call.child_run for call in calls if keywords.issubset(call.keywords))


def _unsuccessful(node: Node, run_ids: Iterable[str]) -> list[Run]:
    return [child for child in map(node.run.core.run, run_ids) if child.state != "succeeded"]


def advance_wait(node: Node) -> None:
    is_own = not node.spec.args.get("of")
    if node.state == "running":
        try:
            node.covers = _covered(node)
        except Refusal as error:
            steps.fail(node, "error", str(error))
            return
    if is_own:
        _abort(node, node.covers)
    if not _have_ended(node, node.covers):
        if node.halting and not is_own:
            steps.cut_short(node)
        return
    node.settled = is_own
    for child_id in node.covers if is_own else ():
        node.run.unsettled.pop(child_id, None)
    failed = _unsuccessful(node, node.covers)
    if node.halting and failed:
        steps.cut_short(node)
    elif len(failed) > node.spec.max_errors:
        count = f"{len(failed):,} of {len(node.covers):,} child runs did not succeed"
        steps.fail(node, "child", f"{count}; {_describe(failed[0])}")
    else:
        node.tolerated = len(failed)
        steps.succeed(node)


def join_unsettled(root: Node) -> bool:
    """Whether the unsettled children have all ended. The first that failed is the root's failure."""
    unsettled = root.run.unsettled
    _abort(root, unsettled)
    if not _have_ended(root, unsettled):
        return False
    if not root.failure and (failed := _unsuccessful(root, unsettled)):
        root.failure = Failure(unsettled[failed[0].id].path, "child", _describe(failed[0]))
    return True
