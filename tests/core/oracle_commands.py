"""What an operator may do to the oracle's run between attempts.

A refused command may have changed the run: the caller works on a copy.
"""

from itertools import pairwise

from tests.core.oracle import UNFINISHED, Step


class Refused(Exception):
    pass


def require(condition):
    if not condition:
        raise Refused


def find(run, path):
    return next(step for step in run.root.walk() if step.path == path)


def mark(step):
    step.covered, step.holds_place = (step.state, step.reason), step.is_unfinished()
    step.supplied = None
    step.put_off = Step.resume if step.is_resuming else None
    step.is_resuming = False
    step.state, step.reason, step.was_passed = "skipped", "operator", False


def skip(run, path, output=None):
    step = find(run, path)
    require(run.state in ("failed", "succeeded"))
    if not step.covered:
        require(step.state in ("pending", *UNFINISHED))
        mark(step)
    if output:
        step.supplied = output[0]
        if step.holds_place or step.written or step.was_passed:
            step.write_output(step.supplied)


def unskip(run, path):
    step = find(run, path)
    require(step.covered)
    if not step.was_passed:
        step.state, step.reason = step.covered
        step.written, step.is_resuming = {}, step.holds_place and step.state == "pending"
    step.covered, step.holds_place = None, False
    if step.put_off and not step.was_passed:
        step.put_off(step)


def plan_from(target):
    """A restart from a step, from the root inwards."""
    lineage = target.lineage()[::-1]
    for group, inner in pairwise(lineage):
        require(group.state not in ("skipped", "pending") or group.is_resuming)
        require(not group.when_failed)
        require(group.kind != "case" or group.chosen is inner)
        group.reopen()
        is_before = True
        for child in group.children:
            if child is inner:
                is_before = False
            elif group.kind == "case":
                child.keep()
            elif group.kind != "serial":
                child.resume_if_not_done()
            elif is_before:
                require(child.covered or not child.is_unfinished())
                if child.state == "pending":
                    child.state, child.reason = "skipped", "bypassed"
                if child.covered and not child.was_passed:
                    child.supply_output()
                child.holds_place, child.was_passed = False, True
                child.keep()
            else:
                child.afresh()
    target.afresh()
    if target.parent.kind == "case":
        target.plan = "resume"  # A chosen branch stays chosen.


def plan(run, from_step):
    if from_step:
        plan_from(find(run, from_step))
    elif run.only_finally_failed:
        run.root.keep()
    else:
        run.root.resume()


def check_children(run):
    """A child whose rollback failed refuses the restart."""
    for call in run.root.walk():
        if call.child and call.child.state == "rollback_failed":
            is_resumed = call.spec["mode"] == "sync" and call.plan == "resume" and not call.covered
            require(not is_resumed)


def prepare_restart(run, copy, skip=(), from_step=None, vars=None):
    """Plans the next attempt. `copy` is a copy of the run, on which to see what would run."""
    require(run.state == "failed" or (from_step and run.state == "succeeded"))
    others = []
    for path in skip:
        if find(run, path).state in ("pending", *UNFINISHED):
            mark(find(run, path))
            mark(find(copy, path))
        elif not find(run, path).covered:
            others.append(find(run, path))
    plan(copy, from_step)
    kept_once = []
    for step in others:
        require(find(copy, step.path).plan != "keep")
        kept_once += [step] * (step.state == "succeeded")
        mark(step)
    plan(run, from_step)
    for step in kept_once:
        step.state, step.reason, step.covered, step.plan = "succeeded", "", None, "keep once"
    check_children(run)
    run.given |= run.world.stamped(vars or {})


def finish_restart(run):
    only_finally = run.root.plan == "keep"
    run.root.restart_async_children()
    run.attempt(only_finally=only_finally)


def rollback(run, skip=()):
    require(run.state in ("failed", "succeeded", "rollback_failed"))
    for path in skip:
        records = [record for record in run.records() if record.step.run is run and record.step.path == path]
        require(records)
        run.world.records.remove(records[-1])
    run.roll_back()
