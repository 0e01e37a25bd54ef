"""A checked pipeline, with every default filled in: what the core runs and the store keeps.

Stored versions are these structs as JSON, so a field's name and default are part of the store's format.
Nothing here records a line or a file name: two definitions are equal when they mean the same.
"""

from functools import cached_property
from typing import Any

from msgspec import Struct

GROUP_KINDS = frozenset({"serial", "parallel", "case", "for_each", "call", "wait", "approval"})
# The tasks that the core carries out itself, with no worker.
BUILT_IN_KINDS = frozenset({"set", "fail", "sleep"})

# A route is one of these, or the name of the step to go to. No step's name starts with "@".
CONTINUE, RAISE, STOP = "@continue", "@raise", "@stop"


class Retry(Struct, frozen=True, omit_defaults=True):
    times: int = 0
    delay_s: float = 0
    backoff: float = 1
    interrupted: bool = False


class OnException(Struct, frozen=True, omit_defaults=True):
    run: str = ""
    ignore: bool = False


class Step(Struct, frozen=True, omit_defaults=True, dict=True):
    """One step. `args` holds what is particular to its kind, as plain JSON with templates unrendered.

    for_each   {"for_each": list or template, "as"?}; its `steps` are the `do`
    call       {"call": name or template, "mode", "with", "keywords", "version"?}
    wait       {"keywords", "of"?}; its tolerance is `max_errors`
    approval   {"approval": question, "approvers"}
    sleep      {"sleep": seconds or template}
    sql_file   {"sql_file": path, "sql": the file's text, ...}
    any other  the kind key and the kind's own keys as written, with `defaults.connection` filled in
    """

    name: str
    kind: str
    args: dict[str, Any] = {}
    steps: tuple[Step, ...] = ()
    description: str = ""
    enabled: bool = True
    when: str = ""  # an expression, without braces
    timeout_s: float = 0
    exception: OnException | None = None
    on_success: str = CONTINUE
    on_failure: str = RAISE
    undo: tuple[Step, ...] = ()
    undo_partial: bool = False
    restart: str = ""  # always filled in for the kinds that have one
    max_errors: int = 0
    max_parallel: int = 0  # 0 is no limit
    retry: Retry = Retry()
    output: str = ""
    pool: str = ""
    priority: int = 0
    queue: str = ""
    # What a task's templates read, those of its connections included: "item", "error", "run",
    # "vars.NAME" for one variable, and "vars" if they may read any. Only this is sent to its worker.
    reads: tuple[str, ...] = ()

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each child's index, by name."""
        return {step.name: index for index, step in enumerate(self.steps)}


class Variable(Struct, frozen=True, omit_defaults=True):
    type: str
    default_json: str | None = None  # None: required
    description: str = ""


class Schedule(Struct, frozen=True, omit_defaults=True):
    cron: str  # as cronsim reads it: "@daily" and its kin are already spelt out
    timezone: str = "UTC"
    catch_up: str = "latest"
    vars_json: dict[str, str] = {}


class Late(Struct, frozen=True):
    after_s: float
    run: str


class Pipeline(Struct, frozen=True, omit_defaults=True):
    name: str
    root: Step  # a serial with no name, which has the pipeline's `restart`, `timeout` and `exception`
    workdir: str  # absolute
    description: str = ""
    label: str = ""
    vars: dict[str, Variable] = {}
    written: tuple[str, ...] = ()  # the variables that steps write outside loop items
    connections: dict[str, str] = {}
    exceptions: dict[str, tuple[Step, ...]] = {}
    final_steps: tuple[Step, ...] = ()
    pools: dict[str, int] = {}
    queues: tuple[str, ...] = ()  # every queue that a task names
    schedule: Schedule | None = None
    max_active_runs: int = 0  # 0 is no limit
    overlap: str = "queue"
    rollback_on_failure: bool = False
    late: Late | None = None
