"""A new attempt of an ended run.

A restart changes the run as it decides, and may find a reason to refuse only halfway. So the engine always
rehearses it on a copy first. A preview is that rehearsal alone.
"""

from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from loadplan_machines.core import addressing, loading, marks, runs, scopes, steering, steps
from loadplan_machines.core.fates import Decision, Fates, Former, first_unfinished, is_unfinished
from loadplan_machines.core.journal import move_run, save
from loadplan_machines.core.records import Mark, Packed, Restart
from loadplan_machines.core.tree import UNDO, Node, Run
from loadplan_machines.errors import Invalid, WrongState, suggestion
from loadplan_machines.language.values import read_as
from loadplan_machines.language.variables import bind
from loadplan_machines.tables.run import LIVE
from loadplan_machines.tables.step import DONE

RESTARTABLE = ("failed", "stopped")

_TYPE_NAMES: dict[type, str] = {
    bool: "boolean",
    int: "number",
    float: "number",
    Decimal: "number",
    date: "date",
    list: "list",
    dict: "map",
}


def command(
    run: Run, request: Restart, overrides: Mapping[str, Any], bundle: dict[str, int] | None = None
) -> Fates:
    """An operator's restart. The bundle is that of the run's file as it is now, for `latest`."""
    steering.require(run, "restart")
    if run.state == "succeeded" and not request.from_step:
        raise WrongState(f"run {run.id} has succeeded; to run part of it again, give --from STEP")
    steering.require_room(run.core, run.definition)
    if run.state == "suspended":
        steering.stop(run, now=False, actor=request.actor, note="to be restarted", abandon=True)
        run.core.drain()
        if run.state in LIVE:
            raise WrongState(f"run {run.id} still has work on remote workers; stop it, and then restart it")
        if run.state not in RESTARTABLE:
            raise WrongState(f"run {run.id} was suspended in a rollback; resume it instead")
    if request.latest:
        run.bundle = bundle or {}
    return restart(run, request, overrides)


def _move_to_newest_version(run: Run) -> dict[str, Former]:
    number = run.core.catalog.number_for(run.pipeline, None, run.bundle)
    if number == run.version:
        return {}
    formers = {node.path: Former(node.spec, first_unfinished(node)) for node in run.nodes()}
    run.version = number
    loading.replant(run)
    return formers


def _typed_overrides(run: Run, overrides: Mapping[str, Any]) -> Packed | None:
    declared, current = run.definition.vars, run.root.written or {}
    known = [*declared, *run.definition.written]
    values = {}
    for name, value in overrides.items():
        if name not in known:
            raise Invalid(f"pipeline '{run.pipeline}' has no variable '{name}'{suggestion(name, known)}")
        # What a step wrote has no declared type, so the value that it has now gives one.
        kind = None if name in declared else _TYPE_NAMES.get(type(current.get(name)))
        try:
            values[name] = read_as(kind, value) if kind else value
        except Invalid as error:
            raise Invalid(f"variable '{name}': {error}") from None
    return scopes.typed(run, values) if values else None


def _new_defaults(run: Run, overrides: Mapping[str, Any]) -> None:
    """Give the variables that only the newest version declares their defaults, or refuse for want of one."""
    given = {name for batch in run.given for name in batch.values.value}
    missing = {name: kind for name, kind in run.definition.vars.items() if name not in given}
    if missing:
        added = replace(run.definition, vars=missing)
        values = bind(added, {name: value for name, value in overrides.items() if name in missing})
        scopes.give(run, Packed.of(values), seq=run.number)


def restart(run: Run, request: Restart, overrides: Mapping[str, Any], call: Node | None = None) -> Fates:
    core, fates = run.core, Fates(run, request.actor)
    if request.latest and not (call and call.spec.args.get("version")):
        fates.formers = _move_to_newest_version(run)
        _new_defaults(run, overrides)
    runs.require_broker(core, run.definition)
    values = _typed_overrides(run, overrides)
    skipped = [addressing.resolve(run, text) for text in request.skip]
    start = run.descend(addressing.resolve(run, request.from_step)) if request.from_step else None
    if start:
        _check_start(start[0], skipped)

    run.attempt += 1
    run.actor, run.asked_at, run.on_server = request.actor, core.journal.now, core.settings.on_server
    run.started_at = run.ended_at = 0
    run.late, run.outcome, run.failure, run.fault = False, "", None, ""
    move_run(run, "restart", actor=request.actor, note=request.note)
    scopes.give(run, values)
    if call:
        marks.inherit(run, call)
    in_calls = _mark_or_spare(fates, skipped, request)
    if start:
        _start_from(fates, run.root, *start, request)
    else:
        root = run.root  # It is still resuming if the last attempt was stopped in the queue.
        only_finally_is_left = root.state == "succeeded" or (
            root.resuming and all(step.state in DONE and not step.owed for step in root.children.values())
        )
        fates.resume(run.root, "failed_step" if request.whole_step else "from_failure" * only_finally_is_left)
    for holder in run.holders.values():
        if holder.zone != UNDO:
            fates.afresh(holder, "it runs at the end of every attempt")
    _plan_calls(run, loading.derive_data(run), request, in_calls)
    steering.set_late_timer(run)
    core.poke(run)
    return fates


def _mark_or_spare(fates: Fates, paths: list[str], request: Restart) -> dict[Node, list[str]]:
    """Deal with the skipped steps of this run, and give those that lie beyond each call."""
    run, in_calls = fates.run, dict[Node, list[str]]()
    fates.spare_note = request.note
    for path in paths:
        node, rest = run.descend(path)
        if rest:
            in_calls.setdefault(node, []).append(rest)
        elif node.state in DONE:
            if not node.mark:
                fates.spared.add(node)
        else:
            steps.put_mark(node, request.actor, request.note)
    return in_calls


def _check_start(step: Node, skipped: list[str]) -> None:
    def refuse(why: str) -> WrongState:
        return WrongState(f"cannot restart from '{step.path}': {why}")

    if step.zone:
        raise refuse("handler, `finally` and undo steps always run afresh")
    node = step
    for group in step.ancestors():
        if group.parent and (group.state == "skipped" or group.path in skipped):
            raise refuse(f"it is inside '{group.path}', which is skipped")
        if group.parent and group.state == "pending" and not group.resuming:
            raise refuse(f"it is inside '{group.path}', which was never reached; restart from that")
        if group.when_failed or (group.spec.kind == "for_each" and not group.fixed):
            raise refuse(f"'{group.path}' failed before it began; restart from that")
        if group.spec.kind == "case" and group.chosen != node.spec.name:
            raise refuse(f"the case did not choose '{node.path}'")
        for index, sibling in group.children.items() if group.spec.kind == "serial" else ():
            if (
                index < node.index
                and is_unfinished(sibling)
                and not (sibling.mark or sibling.path in skipped)
            ):
                raise refuse(
                    f"'{sibling.path}' before it is unfinished; skip that too, or restart without --from"
                )
        node = group


def _start_from(fates: Fates, node: Node, step: Node, rest: str, request: Restart) -> None:
    """With a `rest`, the step is a call and the start lies in its child."""
    if node is step and not rest:
        fates.afresh(node, "the restart starts from it")
        return
    if node is step:
        if not node.child_run or node.state == "skipped" or node.spec.args["mode"] == "detached":
            raise WrongState(f"cannot restart from inside '{node.path}': it has no child run to restart")
        if node.spec.args["mode"] == "sync":
            fates.reopen(node, "the restart starts inside its child run")
        else:
            fates.keep(node)
        node.child_restart = Restart(from_step=rest)
        return
    way = next(inner for inner in (step, *step.ancestors()) if inner.parent is node)
    fates.reopen(node, "the restart starts inside it")
    if node.spec.kind == "case":
        fates.keep_other_branches(node, way.index)
    elif node.spec.kind == "serial":
        for index in range(way.index):
            _leave_behind(fates, node.child(index), request.actor)
        for index, child in node.children.items():
            if index > way.index:
                fates.afresh(child, f"it follows '{step.path}'")
    else:
        for child in node.children.values():
            if child is not way:
                fates.by_own_state(child)
    _start_from(fates, way, step, rest, request)


def _leave_behind(fates: Fates, node: Node, actor: str) -> None:
    if node.state == "pending":
        marks.guard_approvals(node.run, node.path, actor, "get past")
        steps.bypass(node, actor)
        fates.decisions[node] = Decision("skip", "it had not run, and comes before the start")
        return
    if node.owed:
        steps.write_off(node)
        if node.mark and node.mark.output and not node.writes:
            scopes.write(node, node.mark.output)
    fates.keep(node)


def _plan_calls(run: Run, nodes: list[Node], request: Restart, in_calls: dict[Node, list[str]]) -> None:
    """Leave with each call whose child may be restarted what is asked of that restart."""
    for node in nodes:
        if node.spec.kind != "call":
            continue
        asked = node.child_restart
        child = run.core.run(node.child_run) if node.resuming and node.child_run else None
        if node.child_run in run.unsettled:
            child = run.core.run(node.child_run)
        from_step = asked.from_step if asked else ""
        is_due = child and child.state not in LIVE and child.state != "succeeded"
        in_place = from_step or (child and child.state in RESTARTABLE and node.spec.restart != "new_run")
        if asked or is_due:
            node.child_restart = None
            save(node)
        if is_due or from_step:
            whole_step = node.spec.restart == "failed_step"
            node.child_restart = Restart(
                request.actor, request.note, (), from_step, request.latest, whole_step
            )
        for path in in_calls.get(node, ()):
            if node.state != "pending" and node.child_run and not node.child_restart:
                step = addressing.follow(run.core.run(node.child_run), path)
                if step and step.state in DONE and not step.mark:
                    raise WrongState(f"this restart would not run '{node.path}/{path}', so it cannot skip it")
            target = addressing.follow(run.core.run(node.child_run), path) if in_place else None
            if node.child_restart and target:
                node.child_restart = replace(node.child_restart, skip=(*node.child_restart.skip, path))
            if not (target and target.state == "succeeded"):  # That one is kept for this restart only.
                marks.mark_on_call(node, path, Mark(request.actor, request.note))


def restarts_in_place(call: Node, child: Run) -> bool:
    """Whether a call restarts its ended child, rather than starting another."""
    if child.state == "rollback_failed":
        raise WrongState(
            f"the rollback of run {child.id}, the child of '{call.path}', failed; finish that first"
        )
    if call.child_restart and call.child_restart.from_step:
        if child.state not in (*RESTARTABLE, "succeeded"):
            raise WrongState(f"cannot restart from inside '{call.path}': its child run is {child.state}")
        return True
    return child.state in RESTARTABLE and call.spec.restart != "new_run"


def restart_child(call: Node, child: Run) -> Fates:
    request = call.child_restart or Restart(call.run.actor, whole_step=call.spec.restart == "failed_step")
    steering.require_room(call.run.core, child.definition)
    child.surroundings = call.run.surroundings
    if request.latest:
        child.bundle = call.run.bundle
    return restart(child, request, {}, call)
