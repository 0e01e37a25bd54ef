"""Random pipelines whose result does not depend on timing."""

import itertools

CONDITIONS = ["vars.v % 2 == 0", "vars.v % 3 != 0", "vars.v % 3 != 0", "vars.list[2] > 1", "false"]
ERROR = "{{ error.step }}"
LISTS = [[], [1, 2], [1, 3], [1, 2, 3]]


class TimelessPipelines:
    """With `in_order`, only one task ever runs at a time."""

    def __init__(self, random, *, in_order, depth):
        self.random, self.in_order, self.depth = random, in_order, depth
        self._numbers = itertools.count()
        self._is_racing = False  # inside a branch that runs beside others
        self._is_in_loop = False

    def documents(self):
        return [
            self.pipeline("p", ["kid", "leaf"], self.depth),
            self.pipeline("kid", ["leaf"], 1),
            self.pipeline("leaf", [], 0),
        ]

    def name(self):
        return f"s{next(self._numbers)}"

    def maybe(self, probability, **choices):
        if self.random.random() >= probability:
            return {}
        return {key: self.random.choice(values) for key, values in choices.items()}

    def tasks(self):
        return [{"name": self.name(), **self._shell(0, [], False)} for _ in range(self.random.randint(1, 2))]

    def pipeline(self, name, callees, depth):
        self._callees = callees
        return {
            "name": name,
            "vars": {"v": 1, "list": self.random.choice(LISTS[1:])},
            "exceptions": {
                "handler": [task | {"shell": f"{task['shell']} {ERROR}"} for task in self.tasks()]
            },
            "steps": self.serial(depth, ["stop"], True),
            **self.maybe(0.2, **{"finally": [self.tasks()]}),
            **self.maybe(0.2, exception=["handler"]),
            **self.maybe(0.25, restart=["all_children"]),
            **self.maybe(0.08 * self.in_order, rollback=["on_failure"]),
        }

    def serial(self, depth, routes, may_write):
        names = [self.name() for _ in range(self.random.randint(1, 4))]
        return [
            self.routed(name, depth, [*({"goto": later} for later in names[at + 1 :]), *routes], may_write)
            for at, name in enumerate(names)
        ]

    def routed(self, name, depth, routes, may_write):
        return (
            self.step(name, depth, routes, may_write)
            | self.maybe(0.15, on_success=["continue", *routes])
            | self.maybe(0.25, on_failure=["continue", *routes])
        )

    def step(self, name, depth, routes, may_write):
        kinds = ["shell"] * 6 + ["set"] * may_write + ["call"] * 2 * bool(self._callees)
        kinds += ["serial", "parallel", "case", "for_each"] * depth
        kinds += ["wait"] * (bool(self._callees) and not self._is_racing and not self.in_order)
        step = {"name": name, **getattr(self, f"_{self.random.choice(kinds)}")(depth - 1, routes, may_write)}
        step |= self.maybe(0.04, enabled=[False]) | self.maybe(0.12, when=CONDITIONS)
        step |= self.maybe(
            0.2, exception=["handler", {"then": "ignore"}, {"run": "handler", "then": "ignore"}]
        )
        return step | self.maybe(0.3, undo=[self.tasks()], undo_partial=[False, True])

    def _shell(self, depth, routes, may_write):
        step = {"shell": "x {{ vars.v }} {{ vars.list }}" + " {{ item }}" * self._is_in_loop}
        return step | self.maybe(0.15, retry=[1]) | self.maybe(0.4 * may_write, output=["v"])

    def _set(self, *_):
        return {"set": self.random.choice([{"v": "{{ vars.v + 1 }}"}, {"list": self.random.choice(LISTS)}])}

    def _wait(self, *_):
        return {
            "wait": {"keywords": self.random.choice([[], ["k"]]), "max_errors": self.random.randint(0, 1)}
        }

    def _call(self, *_):
        modes = ["sync"] if self.in_order else ["sync", "async", "async", "async", "detached"]
        mode = self.random.choice(modes)
        return {
            "call": self.random.choice(self._callees),
            "with": self.random.choice([{}, {"v": "{{ vars.v + 1 }}"}]),
            "mode": mode,
            "restart": self.random.choice(["new_run", "failed_step", "failed_task"]),
            **({"keywords": self.random.choice([[], ["k"]])} if mode == "async" else {}),
        }

    def _serial(self, depth, routes, may_write):
        return {"serial": self.serial(depth, routes, may_write)} | self.maybe(0.3, restart=["all_children"])

    def _limits(self):
        restart = self.random.choice(["all_children", "failed_children"])
        limits = {"restart": restart, "max_errors": self.random.choice([0, 0, 1])}
        return limits | ({"max_parallel": 1} if self.in_order or restart == "all_children" else {})

    def _parallel(self, depth, routes, may_write):
        limits, was_racing = self._limits(), self._is_racing
        self._is_racing |= "max_parallel" not in limits
        count = self.random.randint(1, 3)
        writer = self.random.randrange(count) if may_write and "max_parallel" in limits else None
        branches = [self.step(self.name(), depth, [], index == writer) for index in range(count)]
        self._is_racing = was_racing
        return {"parallel": branches, **limits}

    def _for_each(self, depth, routes, may_write):
        was_in_loop, self._is_in_loop = self._is_in_loop, True
        body = self.serial(min(depth, 1), [], True)
        self._is_in_loop = was_in_loop
        return {"for_each": "{{ vars.list }}", "do": body, **self._limits()}

    def _case(self, depth, routes, may_write):
        count = self.random.randint(1, 3)
        branches = [self.routed(self.name(), depth, routes, may_write) for _ in range(count)]
        branches = [branch | {"when": self.random.choice(CONDITIONS)} for branch in branches]
        if self.random.random() < 0.5:
            del branches[-1]["when"]
        return {"case": branches}
