"""What processing, executing and loading have in common: an assignment, and the engine to report to."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from msgspec import msgpack
from sqlalchemy.exc import SQLAlchemyError

from loadplan_machines.errors import Refusal
from loadplan_machines.language.masking import MASK, mask_urls
from loadplan_machines.schema.catalog import SchemaError
from loadplan_machines.schema.history import SchemaRun
from loadplan_machines.schema.layout import Layout
from loadplan_machines.schema.sync import Sync
from loadplan_server.schema.records import TOPIC, Assignment, Plan, Report
from loadplan_server.schema.sites import Sites
from loadplan_server.tasks.task import Task, TaskError
lazy from loadplan_machines.schema.sync_file import read_sync

FAILURES = (SchemaError, Refusal, SQLAlchemyError)
_RELATIVE_SQLITE = "sqlite:///"


class Work:
    def __init__(self, task: Task, assignment: Assignment) -> None:
        self.task, self.assignment, self.sync = task, assignment, assignment.sync
        self._doing = ""

    @property
    def run(self) -> SchemaRun:
        assert self.assignment.run, "a load has no schema run"
        return self.assignment.run

    @cached_property
    def plan(self) -> Plan | None:
        return decode_plan(self.assignment.plan)

    def standing_layout(self, sites: Sites) -> Layout:
        """What the completed runs have made in this target."""
        standing, place = decode_plan(self.assignment.standing), sites.place("target")
        return standing.goal if standing and standing.goal.target_place == place else Layout(place)

    def sites(self) -> Sites:
        return Sites(self.sync, self._url_of, self.task.on_abort)

    def _url_of(self, role: str) -> str:
        template: str = getattr(self.sync, role)
        if f":{MASK}@" in template or f"={MASK}" in template:
            template = self._written(role, template)
        url = self.task.render_url(template).strip()
        if url.startswith(_RELATIVE_SQLITE) and not url.startswith("/", len(_RELATIVE_SQLITE)):
            folder = quote(str(Path(self.sync.file).parent))
            return f"{_RELATIVE_SQLITE}{folder}/{url.removeprefix(_RELATIVE_SQLITE)}"
        return url

    def _written(self, role: str, masked: str) -> str:
        """A URL whose password is written in the sync file, and so was not stored."""
        try:
            url: str = getattr(read_sync_file(Path(self.sync.file)), role)
        except TaskError, Refusal:
            url = ""
        if mask_urls(url) != masked:
            raise SchemaError(
                f"the {role}'s password is not stored, and the engine cannot find it in {self.sync.file}: "
                "process the run again with the file, or make the password a secret"
            )
        return url

    def report(self, report: Report) -> None:
        """Tell the engine, and wait until it has committed the news."""
        for _, status in report.moves:
            self.task.log(status)
        if report.doing not in ("", self._doing):
            self.task.log(report.doing)
            self._doing = report.doing
        self.task.ask(TOPIC, msgpack.encode(report))

    def message(self, error: Exception) -> str:
        return mask_urls(self.task.secrets.mask().text(str(error)))

    @contextmanager
    def failing(self, *moves: tuple[str, str], refused: bool = False) -> Iterator[None]:
        """A failure inside ends the work, with these moves."""
        try:
            yield
        except FAILURES as error:
            self.report(Report(list(moves), ended=True, error=self.message(error), refused=refused))
            raise TaskError(self.message(error)) from None


def decode_plan(encoded: bytes | None) -> Plan | None:
    return msgpack.decode(encoded, type=Plan) if encoded else None


def read_sync_file(path: Path) -> Sync:
    try:
        return read_sync(path.read_bytes(), str(path), str(path.absolute()))
    except OSError as error:
        raise TaskError(f"cannot read the sync file {path}: {error.strerror}") from None
