"""The language's flow, said a second time, as naively as possible.

A recursive interpreter that does one thing at a time: no events, queues, timers or store. It shares no code
with the core, and holds only for pipelines whose result does not depend on timing. Branches run one after
the other, and an `async` child runs to its end as it is called. The operator is in oracle_commands.py.
"""

from collections import Counter
from typing import NamedTuple

DONE = ("succeeded", "ignored", "skipped")
UNFINISHED = ("failed", "stopped")
KINDS = ("shell", "set", "serial", "parallel", "case", "for_each", "call", "wait")
END = "@end"  # where `stop` jumps to

# The few expressions that the random pipelines use. One that cannot be evaluated raises LookupError.
EXPRESSIONS = {
    "false": lambda values: False,
    "vars.v % 2 == 0": lambda values: values["v"] % 2 == 0,
    "vars.v % 3 != 0": lambda values: values["v"] % 3 != 0,
    "vars.list[2] > 1": lambda values: values["list"][2] > 1,
    "{{ vars.v + 1 }}": lambda values: values["v"] + 1,
    "{{ vars.list }}": lambda values: values["list"],
}


class Try(NamedTuple):
    run: str
    path: str
    values: dict
    item: object
    error_step: str | None


class Record(NamedTuple):
    step: Step
    undo: Step


class World:
    """`script(run, path, number)` gives that try's output, or None if it fails."""

    def __init__(self, documents, script):
        self.documents = {document["name"]: document for document in documents}
        self.script = script
        self.runs = {}
        self.tries = []
        self.try_counts = Counter()
        self.records = []  # not undone yet, oldest first
        self.clock = 0

    def tick(self):
        self.clock += 1
        return self.clock

    def stamped(self, values):
        return {name: (self.tick(), value) for name, value in values.items()}


class Run:
    def __init__(self, world, name, pipeline, given):
        self.world, self.name, self.document = world, name, world.documents[pipeline]
        self.given = world.stamped(self.document["vars"] | given)
        self.state = "running"
        self.children = []  # (the call, its child), replaced ones too
        self.only_finally_failed = False
        keys = {key: self.document[key] for key in ("restart", "exception") if key in self.document}
        self.root = Step(self, None, {"name": "", "serial": self.document["steps"], **keys})
        world.runs[name] = self

    def attempt(self, *, only_finally=False):
        if not only_finally:
            self.root.visit()
        steps_succeeded = self.root.state == "succeeded"
        finally_succeeded = self.root.aside("@finally", self.document.get("finally", [])).succeeds()
        self.only_finally_failed = steps_succeeded and not finally_succeeded
        self.state = "succeeded" if steps_succeeded and finally_succeeded else "failed"
        if not steps_succeeded and self.document.get("rollback") == "on_failure":
            self.roll_back()

    def family(self):
        yield self
        for call, child in self.children:
            if call.spec["mode"] != "detached":
                yield from child.family()

    def records(self):
        family = list(self.family())
        return [record for record in self.world.records if record.step.run in family]

    def roll_back(self):
        for record in reversed(self.records()):
            record.undo.resume()
            if not record.undo.succeeds():
                return self.end_rollback("rollback_failed")
            self.world.records.remove(record)
        return self.end_rollback("rolled_back")

    def end_rollback(self, state):
        for run in self.family():
            run.state = "rolled_back" if run.state == "rolled_back" else state

    def warnings(self):
        steps = list(self.root.walk())
        tolerated = sum(step.tolerated for step in steps if step.state == "succeeded")
        return tolerated + sum(step.state == "ignored" for step in steps)


class Step:
    def __init__(self, run, parent, spec):
        self.run, self.parent, self.spec, self.name = run, parent, spec, spec["name"]
        self.path = f"{parent.path}/{self.name}".lstrip("/") if parent else ""
        self.kind = next(kind for kind in KINDS if kind in spec)
        listed = spec[self.kind] if self.kind in ("serial", "parallel", "case") else []
        self.children = [Step(run, self, child) for child in listed]
        self.is_item = bool(parent) and parent.kind == "for_each" and not self.name.startswith("@")
        self.item = None
        self.frozen = None  # an undo's variables
        self.error_step = None  # what a handler sees
        self.covered = None  # while it is marked: the state and reason under the mark
        self.holds_place = False  # marked while unfinished, and not passed since
        self.was_passed = False
        self.supplied = None  # by `skip --output`
        self.put_off = None  # what a restart would have done to it, but for the mark
        self.called_with = None
        self.launches = 0  # of tasks and child runs in it, but not in a handler
        self.clear()

    def clear(self):
        self.state, self.reason = "pending", ""
        self.plan = "afresh"  # or "resume", "keep", "keep once"
        self.written = {}
        self.jump = self.chosen = self.items = self.child = self.settled_by = self.origin = None
        self.when_failed = False
        self.is_resuming = False  # pending, as the flow has not come back to it yet
        self.tolerated = 0

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()

    def listed(self):
        """The steps inside it, without what is left of a loop that has yet to fix its list again."""
        for child in self.children if self.kind != "for_each" or self.items is not None else []:
            yield child
            yield from child.listed()

    def lineage(self):
        return [self, *(self.parent.lineage() if self.parent else [])]

    # Variables

    def writes_within(self):
        """What this step and those inside it wrote, short of loop items, oldest first."""
        found = list(self.written.items())
        for child in self.children:
            found += [] if child.is_item else child.writes_within()
        return sorted(found, key=lambda write: write[1][0])

    def values(self):
        if self.frozen is not None:
            return self.frozen
        if self.parent is None:
            writes = sorted([*self.run.given.items(), *self.writes_within()], key=lambda write: write[1][0])
            return {name: value for name, (_, value) in writes}
        own = self.writes_within() if self.is_item else []
        return self.parent.values() | {name: value for name, (_, value) in own}

    def evaluate(self, value):
        return EXPRESSIONS[value](self.values()) if isinstance(value, str) else value

    def write(self, values):
        self.written = self.run.world.stamped(values)

    def write_output(self, value):
        if "output" in self.spec:
            self.write({self.spec["output"]: value})

    def write_again(self):
        steps = [step for step in self.walk() if step.written]
        for step in sorted(steps, key=lambda step: min(stamp for stamp, _ in step.written.values())):
            writes = dict(step.written)
            if self.covered and not any(outer.is_item for outer in step.lineage()):
                # A skip does not undo an override.
                writes = {name: max(write, self.run.given[name]) for name, write in writes.items()}
            step.write({name: value for name, (_, value) in writes.items()})

    def nearest(self, attribute):
        found = (getattr(step, attribute) for step in self.lineage())
        return next((value for value in found if value is not None), None)

    # Restart, where the flow itself needs it

    def keep(self):
        for step in self.walk():
            step.plan = "keep"

    def afresh(self):
        if self.covered:
            self.keep()
            self.plan, self.was_passed, self.put_off = "afresh", False, Step.afresh
        else:
            self.clear()
            for child in self.children:
                child.afresh()

    def discard(self):
        for step in self.walk():
            step.covered, step.holds_place = None, False
        self.afresh()

    def is_unfinished(self):
        return self.state in UNFINISHED or self.holds_place or self.is_resuming

    def reopen(self):
        self.plan = "afresh" if self.when_failed else "resume"
        self.state, self.reason, self.is_resuming, self.written = "pending", "", True, {}

    def resume(self):
        if not self.is_unfinished():
            self.afresh()
            return
        if self.covered:
            self.keep()
            self.plan, self.was_passed, self.put_off = "resume", False, Step.resume
            return
        self.reopen()
        default = "all_children" if self.kind == "parallel" else ""
        if self.kind == "case" and (self.chosen is None or self.chosen.when_failed):
            self.chosen = None
            for child in self.children:
                child.afresh()
        elif self.kind == "case":
            for child in self.children:
                child.resume() if child is self.chosen else child.keep()
        elif self.spec.get("restart", default) == "all_children":
            for child in self.children:
                child.afresh()
        elif self.kind == "serial":
            self.resume_serial(Step.resume)
        else:
            for child in self.children:
                child.resume_if_not_done()

    def resume_if_not_done(self):
        """A step that was to be kept once, and was never reached, is still to be done."""
        is_done = self.state in DONE and not self.holds_place and self.plan != "keep once"
        self.keep() if is_done else self.resume()
        if is_done and self.covered and not self.was_passed:
            self.plan = "afresh"  # The flow has yet to pass the mark.

    def resume_serial(self, treat_first):
        is_past = False
        for child in self.children:
            if is_past:
                child.afresh()
            elif child.is_unfinished():
                treat_first(child)
                is_past = True
            else:
                child.resume_if_not_done()

    # Flow

    def aside(self, name, steps):
        return Step(self.run, self, {"name": name, "serial": steps})

    def succeeds(self):
        self.visit()
        return self.state == "succeeded"

    def skip(self, reason):
        if self.covered:
            self.holds_place, self.was_passed = False, True
        elif self.plan in ("keep", "keep once"):
            self.plan = "keep"
        else:
            self.state, self.reason, self.is_resuming = "skipped", reason, False

    def is_wanted(self):
        return self.spec.get("enabled", True) and self.evaluate(self.spec.get("when", True))

    def route(self, key, default):
        route = self.spec.get(key, default)
        return route["goto"] if isinstance(route, dict) else {"continue": None, "stop": END}.get(route, route)

    def visit(self):
        """Gives None to go on, "raise", or where to jump."""
        if self.plan == "keep":
            return None
        if self.plan == "keep once":
            self.plan = "keep"
            self.write_again()
            return self.jump
        if self.covered:
            return self.pass_mark()
        self.is_resuming = False
        self.when_failed, self.origin, self.jump, self.tolerated = False, None, None, 0
        try:
            if self.plan == "afresh" and not (self.is_wanted() or self.parent.kind == "case"):
                return self.skip("condition" if self.spec.get("enabled", True) else "disabled")
        except LookupError:
            self.when_failed = True
            return self.end("error", launched=False)
        launches_before = self.launches
        try:
            failure = getattr(self, f"do_{self.kind}")()
        except LookupError:
            failure = "error"
        if self.parent is None and not self.await_children(self.unsettled(), 0):
            failure = failure or "child"
        return self.end(failure, launched=self.launches > launches_before)

    def pass_mark(self):
        self.holds_place, self.was_passed = False, True
        if self.parent.kind != "case" and not self.matches():
            return None
        self.write_again()
        self.supply_output()
        return self.route("on_success", "continue")

    def supply_output(self):
        if self.supplied is not None and not self.written:
            self.write_output(self.supplied)

    def end(self, failure, *, launched):
        self.state, self.reason = ("failed", failure) if failure else ("succeeded", "")
        if failure:
            self.origin = self.origin or self.path
            self.handle()
        if "undo" in self.spec and (not failure or (launched and self.spec.get("undo_partial"))):
            undo = self.aside("@undo", self.spec["undo"])
            undo.frozen, undo.item = self.values(), self.nearest("item")
            self.run.world.records.append(Record(self, undo))
        if self.jump is None:
            failed = self.state == "failed"
            self.jump = self.route("on_failure", "raise") if failed else self.route("on_success", "continue")
        return self.jump

    def handle(self):
        exception = self.spec.get("exception", {})
        exception = {"run": exception} if isinstance(exception, str) else exception
        handler = self.aside("@exception", self.run.document["exceptions"].get(exception.get("run"), []))
        handler.error_step = self.origin
        if handler.succeeds() and exception.get("then") == "ignore":
            self.state = "ignored"

    def launch(self):
        for step in self.lineage() if "@" not in self.path else []:
            step.launches += 1

    # Each kind gives the reason for its failure, or None.

    def do_shell(self):
        self.launch()
        world, key = self.run.world, (self.run.name, self.path)
        item = self.nearest("item") if "item" in self.spec["shell"] else None
        error_step = self.nearest("error_step")
        for _ in range(1 + self.spec.get("retry", 0)):
            world.tries.append(Try(*key, self.values(), item, error_step))
            world.try_counts[key] += 1
            if (output := world.script(*key, world.try_counts[key])) is not None:
                return self.write_output(output)
        return "error"

    def do_set(self):
        self.launch()
        self.write({name: self.evaluate(value) for name, value in self.spec["set"].items()})

    def verdict(self, children, max_errors=0):
        failed = [child for child in children if child.state == "failed"]
        if len(failed) > max_errors:
            self.origin = failed[0].origin
            return "child"
        self.tolerated = len(failed)
        return None

    def do_serial(self):
        target = None
        for child in self.children:
            if target not in (None, child.name):
                child.skip("bypassed")
            elif (target := child.visit()) == "raise":
                target = None
                break
        self.jump = target
        return self.verdict(self.children)

    def do_case(self):
        if self.chosen is None:
            self.chosen = next((child for child in self.children if child.matches()), None)
            for child in self.children:
                if child is not self.chosen:
                    if child.plan == "keep once":
                        child.discard()
                    child.skip("condition")
        if self.chosen and (target := self.chosen.visit()) != "raise":
            self.jump = target
        return self.verdict(self.children)

    def matches(self):
        try:
            return self.is_wanted()
        except LookupError:
            return True  # and it fails when it is visited

    def do_parallel(self):
        max_errors, failures = self.spec["max_errors"], 0
        for child in self.children:
            child.visit()
            failures += child.state == "failed"
            if failures > max_errors and self.spec["restart"] == "all_children":
                break
        return self.verdict(self.children, max_errors)

    def do_for_each(self):
        if self.items is None:
            self.items = self.evaluate(self.spec["for_each"])
            earlier = {child.name: child for child in self.children}
            self.children = []
            for index, item in enumerate(self.items):
                child = earlier.get(str(index))
                if child is None or child.item != item:  # which drops its marks
                    child = Step(self.run, self, {"name": str(index), "serial": self.spec["do"]})
                    child.item = item
                self.children.append(child)
        if failure := self.do_parallel():
            return failure
        writes = [child.writes_within() for child in self.children]
        return self.write_output([{name: value for name, (_, value) in each} for each in writes])

    def do_call(self):
        self.launch()
        self.called_with = self.values(), self.run.world.tick()
        if self.child is None or self.spec["mode"] != "sync":
            self.start_child()
        else:
            self.restart_child()
        if self.spec["mode"] != "sync":
            return None
        if self.child.state != "succeeded":
            return "child"
        return self.write_output(self.child.root.values())

    def start_child(self):
        """Even in place of a kept call's child, it gets the variables of the call's time, and overrides."""
        values, called_at = self.called_with
        overrides = {name: value for name, (stamp, value) in self.run.given.items() if stamp > called_at}
        items = [step for step in self.lineage() if step.is_item]
        shadowed = {name for item in items for name, (stamp, _) in item.writes_within() if stamp < called_at}
        values = values | {name: value for name, value in overrides.items() if name not in shadowed}
        given = {name: EXPRESSIONS[text](values) for name, text in self.spec["with"].items()}
        number = sum(call.path == self.path for call, _ in self.run.children)
        self.child = Run(self.run.world, f"{self.run.name}>{self.path}#{number}", self.spec["call"], given)
        self.run.children.append((self, self.child))
        self.child.attempt()

    def restart_child(self):
        child = self.child
        if child.state == "succeeded":
            return
        if child.state == "rolled_back" or self.spec["restart"] == "new_run":
            self.start_child()
            return
        if child.only_finally_failed:
            child.attempt(only_finally=True)
            return
        if self.spec["restart"] == "failed_step":
            child.root.plan = "resume"
            child.root.resume_serial(Step.afresh)
        else:
            child.root.resume()
        child.root.restart_async_children()
        child.attempt()

    def async_calls(self):
        return [step for step in self.walk() if step.child and step.spec["mode"] == "async"]

    def unsettled(self):
        return [call for call in self.async_calls() if call.settled_by is None]

    def restart_async_children(self):
        for call in self.async_calls():
            wait = call.settled_by
            if wait and wait.plan not in ("keep", "keep once") and not wait.covered:
                call.settled_by = None
        for call in self.unsettled():
            call.restart_child()

    def await_children(self, calls, max_errors):
        failed = [call for call in calls if call.child.state != "succeeded"]
        if len(failed) > max_errors:
            self.origin = self.origin or failed[0].path
            return False
        self.tolerated = len(failed)
        return True

    def do_wait(self):
        scope = next((step for step in self.lineage() if step.is_item), self.run.root)
        wanted = set(self.spec["wait"]["keywords"])
        calls = [call for call in scope.unsettled() if wanted <= set(call.spec["keywords"])]
        for call in calls:
            call.settled_by = self
        return None if self.await_children(calls, self.spec["wait"]["max_errors"]) else "child"
