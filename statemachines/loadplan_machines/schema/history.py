"""A sync's runs so far, and what they allow next."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from loadplan_machines.errors import Invalid, WrongState, suggestion
from loadplan_machines.schema.sync import Sync
from loadplan_machines.tables.schema_run import CLOSED, SCHEMA_RUN, WORKING

TYPES = ("install", "initial", "subsequent", "alias", "rollback")
READS_SOURCE = ("initial", "subsequent")


class SchemaRun(Struct, omit_defaults=True):
    """The stored record of a schema run. Its change log is stored apart, as it is large."""

    id: str
    number: int  # its place among all the store's schema runs
    type: str
    sync: Sync  # masked
    actor: str
    created_at: float
    updated_at: float
    automatic: bool = False  # `sync` made it, to see whether anything is due
    state: str = "Pending"
    error: str = ""
    revision: int = 0
    change_count: int = 0
    applied_count: int = 0
    staging_count: int = 0
    nothing_to_do: bool = False
    executed: bool = False  # its present change log has been tried
    applied_earlier: bool = False  # under a change log that it had before
    uncertain: bool = False  # it was cut off, and the target could not be read afterwards
    staging_claimed: bool = False  # its staging names were found free, so whatever has them now is its own
    aliases: dict[str, str] = {}  # the sync file's, as far as they are in the target once this run is done
    reverts: str = ""
    reverted_by: str = ""
    work: str = ""  # the key of its latest piece of work

    @property
    def has_applied(self) -> bool:
        finished = self.state in ("StagingPending", "Completed")
        return finished or self.applied_count > 0 or self.applied_earlier or self.uncertain

    @property
    def is_blank(self) -> bool:
        """Whether it only showed `sync` that nothing was due. Such a run is no part of the history."""
        return self.automatic and self.nothing_to_do and self.state == "Discarded"


class History:
    def __init__(self, sync: str, runs: Iterable[SchemaRun]) -> None:
        self.sync = sync
        self.runs = sorted((run for run in runs if run.sync.name == sync), key=lambda run: run.number)
        self.open = [run for run in self.runs if run.state not in CLOSED]  # a run, and perhaps its rollback
        self.standing = [run for run in self.runs if run.state == "Completed" and run.type != "rollback"]

    def has(self, type: str) -> bool:
        return any(run.type == type for run in self.standing)

    def check_new(self, type: str) -> None:
        """Refuse a new run of a type other than rollback, unless it is allowed now."""
        if self.open:
            run = self.open[-1]
            raise WrongState(
                f"the sync '{self.sync}' has an open {run.type} run, {run.id} ({run.state}): "
                f"it allows {' or '.join(self.allowed(run)) or 'nothing until its work ends'}"
            )
        if type in ("install", "initial") and self.has(type):
            raise WrongState(f"the sync '{self.sync}' has had its {type} run")
        needed = {"install": "", "initial": "install"}.get(type, "initial")
        if needed and not self.has(needed):
            raise WrongState(f"the sync '{self.sync}' needs a completed {needed} run before its {type} run")

    def revertible(self) -> SchemaRun:
        """The one run that a rollback could be for."""
        if not (runs := self.open or self.standing[-1:]):
            raise WrongState(f"the sync '{self.sync}' has no run to roll back")
        return runs[0]

    def refusal(self, run: SchemaRun, command: str) -> str:
        """Why "process", "execute", "discard" or "rollback" is not allowed on the run. Empty if it is."""
        it = f"schema run {run.id}"
        if run.state in WORKING:
            return f"{it} is {run.state}: wait for its work to end"
        if self.open and self.open[-1].reverts == run.id:
            return f"{it} is being rolled back by {self.open[-1].id}: execute or discard that run"
        if command == "rollback":
            return self._rollback_refusal(run)
        resumes_staging = command == "execute" and run.state == "StagingPending"
        if not (SCHEMA_RUN.allows(command, run.state) or resumes_staging):
            unprocessed = command == "execute" and run.state not in CLOSED
            return (
                f"{it} is {run.state}, and cannot be given '{command}'" + ": process it first" * unprocessed
            )
        if command == "discard" and run.has_applied:
            return f"{it} has applied changes, so it cannot be discarded: finish it, or roll it back"
        return ""

    def _rollback_refusal(self, run: SchemaRun) -> str:
        it = f"schema run {run.id}"
        if run.type == "rollback":
            return f"{it} is itself a rollback: to bring the changes back, sync again"
        if not run.has_applied or not SCHEMA_RUN.allows("revert", run.state):
            return f"{it} is {run.state}, and has nothing to roll back"
        if (first := self.revertible()).id != run.id:
            later = "still open" if self.open else "newer"
            return f"{it} cannot be rolled back while {first.id} ({first.state}) is {later}"
        return ""

    def allowed(self, run: SchemaRun) -> list[str]:
        return [name for name in ("process", "execute", "discard", "rollback") if not self.refusal(run, name)]

    @property
    def newest_completed(self) -> SchemaRun | None:
        """The run that left the target as it is, but for what an open run has applied."""
        return next((run for run in reversed(self.runs) if run.state == "Completed"), None)

    def due(self, aliases: dict[str, str], done: Collection[str]) -> str:
        """The type of the next run that brings the target up to date, after those `done`. Empty if none."""
        for type in ("install", "initial"):
            if not self.has(type):
                return type
        if not set(READS_SOURCE) & set(done):
            return "subsequent"
        applied = self.newest_completed.aliases if self.newest_completed else {}
        return "alias" if aliases != applied and "alias" not in done else ""


def check_type(type: str) -> None:
    if type not in TYPES:
        raise Invalid(f"the type must be one of {', '.join(TYPES)}, not '{type}'{suggestion(type, TYPES)}")
