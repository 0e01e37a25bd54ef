"""Random pipelines that use every part of the language, and are valid."""

import itertools


class RandomPipelines:
    def __init__(self, random):
        self.random = random
        self._numbers = itertools.count()

    def documents(self):
        """The pipeline "p", and the two that it may call."""
        return [
            self.pipeline("p", ["kid", "leaf"]),
            self.pipeline("kid", ["leaf"]),
            self.pipeline("leaf", []),
        ]

    def chance(self, probability):
        return self.random.random() < probability

    def name(self):
        return f"s{next(self._numbers)}"

    def plain_steps(self):
        return [{"name": self.name(), "shell": "x"} for _ in range(self.random.randint(1, 2))]

    def pipeline(self, name, callees):
        self._callees = callees
        document = {"name": name, "vars": {"v": 1, "list": [1, 2]}, "pools": {"one": 1}}
        document["exceptions"] = {"handler": self.plain_steps()}
        document["steps"] = self.serial(3 if name == "p" else 1, [], may_stop=True, may_write=True)
        for probability, key, value in [
            (0.3, "finally", self.plain_steps()),
            (0.2, "exception", "handler"),
            (0.15, "restart", "all_children"),
            (0.1, "timeout", 50),
            (0.1, "rollback", "on_failure"),
            (0.15, "late", {"after": 15, "run": "handler"}),
            (0.15, "max_active_runs", 1),
        ]:
            if self.chance(probability):
                document[key] = value
        return document

    def serial(self, depth, targets, **context):
        names = [self.name() for _ in range(self.random.randint(1, 4))]
        return [
            self.routed(name, depth, [*names[at + 1 :], *targets], **context) for at, name in enumerate(names)
        ]

    def routed(self, name, depth, targets, **context):
        step = self.step(name, depth, targets, **context)
        routes = ["continue", *({"goto": target} for target in targets), *["stop"] * context["may_stop"]]
        for key, probability in (("on_success", 0.1), ("on_failure", 0.25)):
            if self.chance(probability):
                step[key] = self.random.choice(routes)
        return step

    def step(self, name, depth, targets, **context):
        kinds = ["shell"] * 8 + ["sleep", "fail", "approval", "wait"] + ["set"] * context["may_write"]
        kinds += ["call"] * 2 * bool(self._callees) + ["serial", "parallel", "case", "for_each"] * depth
        kind = self.random.choice(kinds)
        step = {"name": name, **getattr(self, f"_{kind}")(depth - 1, targets, **context)}
        for probability, key, values in [
            (0.04, "enabled", [False]),
            (0.1, "when", ["vars.v == 1", "vars.v != 1", "vars.list[5] > 1"]),
            (0.1, "timeout", [10, 25]),
            (0.2, "exception", ["handler", {"then": "ignore"}, {"run": "handler", "then": "ignore"}]),
            (0.3, "undo", [self.plain_steps()]),
        ]:
            if self.chance(probability):
                step[key] = self.random.choice(values)
        if "undo" in step and self.chance(0.4):
            step["undo_partial"] = True
        return step

    def _shell(self, depth, targets, may_stop, may_write):
        step = {"shell": "x {{ vars.v }}"}
        if self.chance(0.2):
            step["retry"] = {"times": 1, "delay": self.random.choice([0, 5]), "interrupted": self.chance(0.5)}
        if self.chance(0.15):
            step["pool"] = "one"
        if may_write and self.chance(0.2):
            step["output"] = "v"
        return step

    def _sleep(self, *_, **__):
        return {"sleep": 20}

    def _fail(self, *_, **__):
        return {"fail": "no"} if self.chance(0.3) else {"sleep": 0}

    def _set(self, *_, **__):
        return {"set": self.random.choice([{"v": 2}, {"list": [2, 2, 3]}])}

    def _approval(self, *_, **__):
        return {"approval": "Go on?"}

    def _wait(self, *_, **__):
        return {"wait": self.random.choice(["children", {"keywords": ["k"], "max_errors": 1}])}

    def _call(self, *_, **__):
        step = {
            "call": self.random.choice(self._callees),
            "mode": self.random.choice(["sync", "async", "sync"]),
        }
        if self.chance(0.1):
            return step | {"mode": "detached"}
        if step["mode"] == "async" and self.chance(0.5):
            step["keywords"] = ["k"]
        return step | {"restart": self.random.choice(["new_run", "failed_step", "failed_task"])}

    def _serial(self, depth, targets, **context):
        restart = self.random.choice(["from_failure", "from_failure", "all_children"])
        return {"serial": self.serial(depth, targets, **context), "restart": restart}

    def _limits(self):
        limits = {"restart": self.random.choice(["all_children", "failed_children"])}
        limits["max_errors"] = self.random.choice([0, 0, 1])
        return limits | ({"max_parallel": self.random.randint(1, 2)} if self.chance(0.5) else {})

    def _parallel(self, depth, targets, **context):
        count = self.random.randint(1, 3)
        branches = [self.step(self.name(), depth, [], may_stop=False, may_write=False) for _ in range(count)]
        return {"parallel": branches, **self._limits()}

    def _for_each(self, depth, targets, **context):
        body = self.serial(min(depth, 1), [], may_stop=False, may_write=True)
        return {"for_each": "{{ vars.list }}", "do": body, **self._limits()}

    def _case(self, depth, targets, **context):
        conditions = ["vars.v == 1", "vars.v != 1", "false", "vars.list[2] > 1"]
        count = self.random.randint(1, 3)
        branches = [self.routed(self.name(), depth, targets, **context) for _ in range(count)]
        return {"case": [branch | {"when": self.random.choice(conditions)} for branch in branches]}

    def edit(self, documents):
        """Add a step to some serials, and drop a few that no jump leads to."""
        text = repr(documents)

        def visit(steps, is_serial):
            for step in list(steps):
                for key in ("serial", "do", "parallel", "case"):
                    visit(step.get(key, []), key in ("serial", "do"))
                if len(steps) > 1 and f"'goto': '{step['name']}'" not in text and self.chance(0.1):
                    steps.remove(step)
            if steps and is_serial and self.chance(0.4):
                steps.insert(self.random.randint(0, len(steps)), {"name": self.name(), "shell": "x"})

        for document in documents:
            visit(document["steps"], True)
