"""The stored versions of pipelines.

A file that is run without being applied gets a version too, so that its run can name it. Only applied
versions can be found by other runs and by schedules.
"""

from hashlib import sha256
from typing import TYPE_CHECKING

from msgspec import Struct, json

from loadplan_machines.errors import NotFound, suggestion
from loadplan_machines.language.definition import Pipeline

if TYPE_CHECKING:
    from loadplan_machines.core.core import Core


class Version(Struct, omit_defaults=True):
    number: int
    digest: str
    created_at: float
    actor: str
    label: str = ""
    applied: bool = False


class PipelineRecord(Struct, omit_defaults=True, eq=False):
    name: str
    version: int
    state: str = "active"
    fired_through: float = 0  # its schedule is done with every instant up to here


def _key(name: str, number: int) -> str:
    return f"{number}:{name}"


class Catalog:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._definitions: dict[tuple[str, int], Pipeline] = {}
        stored = core.archive.records("pipeline")
        self.applied = {name: json.decode(data, type=PipelineRecord) for name, data in stored.items()}

    def save(self, pipeline: PipelineRecord) -> None:
        self.applied[pipeline.name] = pipeline
        self._core.journal.put("pipeline", pipeline.name, json.encode(pipeline))

    def pipeline(self, name: str) -> PipelineRecord:
        if name not in self.applied:
            raise NotFound(f"no pipeline '{name}' has been applied{suggestion(name, self.applied)}")
        return self.applied[name]

    def versions(self, name: str) -> list[Version]:
        return json.decode(self._core.record("versions", name) or b"[]", type=list[Version])

    def definition(self, name: str, number: int) -> Pipeline:
        definition = self._definitions.get((name, number))
        if definition is None:
            data = self._core.record("definition", _key(name, number))
            assert data, "a version is never deleted"
            definition = self._definitions[name, number] = json.decode(data, type=Pipeline)
        return definition

    def text(self, name: str, number: int) -> str:
        return (self._core.record("text", _key(name, number)) or b"").decode()

    def share_definitions(self, other: Catalog) -> None:
        self._definitions = dict(other._definitions)

    def forget_definitions(self) -> None:
        """Free the memory of those that no loaded run uses."""
        self._definitions = {(run.pipeline, run.version): run.definition for run in self._core.live.values()}

    def add(self, definition: Pipeline, text: str, actor: str, *, applied: bool) -> int:
        """The number of the version with this content, which is stored if it is new."""
        name, data, journal = definition.name, json.encode(definition), self._core.journal
        digest, versions = sha256(data).hexdigest(), self.versions(name)
        # Applying old content again makes a new version, so the current one is always the newest applied.
        oldest = self.applied[name].version if applied and name in self.applied else 1
        version = next((v for v in reversed(versions[oldest - 1 :]) if v.digest == digest), None)
        if version is None:
            version = Version(len(versions) + 1, digest, journal.now, actor, definition.label)
            versions.append(version)
            journal.put("definition", _key(name, version.number), data)
            journal.put("text", _key(name, version.number), text.encode())
        elif version.applied or not applied:
            return version.number
        version.applied = applied
        journal.put("versions", name, json.encode(versions))
        return version.number

    def number_for(self, name: str, wanted: object = None, bundle: dict[str, int] | None = None) -> int:
        """The version that a number or label names: the one in the bundle if it fits, else an applied one."""
        bundled = bundle.get(name) if bundle else None
        if wanted in (None, ""):
            return bundled or self.pipeline(name).version
        versions = [v for v in reversed(self.versions(name)) if v.applied or v.number == bundled]
        if not versions:
            self.pipeline(name)
        versions.sort(key=lambda version: version.number != bundled)
        by_label = (v.number for v in versions if v.label == str(wanted))
        by_number = (v.number for v in versions if str(v.number) == str(wanted))
        if found := next(by_number, 0) or next(by_label, 0):
            return found
        known = ", ".join(f"{v.number} ({v.label})" if v.label else str(v.number) for v in versions[:10])
        raise NotFound(f"pipeline '{name}' has no version '{wanted}'; it has {known}")
