"""Make the fixture of this release's store format: `python -m tests.operations.make_fixture`.

Every later release must open it and carry its runs on, so never make a released format's fixture again.
Its tasks run in "/" and keep their files in $WORK, so that it holds no path of the machine that made it.
"""

import gzip
import os
import signal
import tempfile
from pathlib import Path

from loadplan import Client
from loadplan_server.store.store import FORMAT
from tests.api.wire import Wire, source
from tests.support.project import Project, until

FIXTURES = Path(__file__).parent / "fixtures"
ACTOR = "fixture"
RATE = "0.12345678901234567890123"

PIPELINES = """\
name: nightly
workdir: /
vars: {day: {type: date}, rate: {type: number}}
steps:
  - name: read
    shell: echo {{ run.id }} read >> "$WORK/ledger"; echo '["a", "b"]'
    format: json
    output: tables
    undo: {shell: 'echo {{ run.id }} unread {{ vars.day | add_days(1) }} >> "$WORK/ledger"'}
  - name: load
    for_each: "{{ vars.tables }}"
    max_parallel: 1
    do: {call: part, with: {owner: "{{ run.id }}", table: "{{ item }}"}, restart: failed_task}
  - {name: extra, shell: 'echo {{ run.id }} extra >> "$WORK/ledger"'}
  - {name: ask, when: "run.id == 'suspended'", approval: "Publish?"}
  - name: publish
    shell: echo {{ run.id }} publish {{ vars.rate }} >> "$WORK/ledger"
    undo: {shell: 'echo {{ run.id }} unpublish >> "$WORK/ledger"'}
---
name: part
workdir: /
vars: {owner: {type: string}, table: {type: string}}
steps:
  - name: copy
    shell: |
      test ! -e "$WORK/"{{ vars.table }}.broken
      echo {{ vars.owner }} copy {{ vars.table }} >> "$WORK/ledger"
    undo:
      shell: |
        test ! -e "$WORK/"{{ vars.table }}.broken
        echo {{ vars.owner }} uncopy {{ vars.table }} >> "$WORK/ledger"
---
name: yearly
workdir: /
schedule: {cron: "@yearly", timezone: Europe/Paris, catch_up: none}
steps: [{sleep: 0}]
"""


def make_runs(project, client):
    def start(run):
        client.start("nightly", id=run, vars={"day": "2027-01-02", "rate": RATE}, skip="extra")

    start("suspended")
    until(lambda: client.get("suspended").approvals)

    start("half-rolled-back")
    assert client.wait("half-rolled-back").state == "succeeded"
    project.write("a.broken")
    client.rollback("half-rolled-back", reason="wrong day")
    assert client.wait("half-rolled-back").state == "rollback_failed"

    start("failed")
    assert client.wait("failed").state == "failed"
    client.restart("failed", reason="perhaps a blip")
    assert client.wait("failed").state == "failed"


def make(project):
    """The runs are an on-demand engine's, so that the next one finds the live run suspended."""
    os.environ["WORK"] = str(project.folder)
    with project.client() as owner:
        token, pid = owner.create_token(ACTOR, "admin"), owner.engine().pid
        Wire.socket(project.home).using(token).ApplyPipelines(source=source(PIPELINES))
        with Client(home=project.home, token=token) as client:
            make_runs(project, client)
    os.kill(pid, signal.SIGKILL)
    with project.client() as owner:
        assert owner.get("suspended").state == "suspended"
        owner.revoke_token(ACTOR)
        owner.backup(project.folder / "backup")
    return (project.folder / "backup").read_bytes()


def main():
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        try:
            store = make(project)
        finally:
            project.close()
    assert folder.encode() not in store
    FIXTURES.mkdir(exist_ok=True)
    (FIXTURES / f"format-{FORMAT}.sqlite.gz").write_bytes(gzip.compress(store, mtime=0))


if __name__ == "__main__":
    main()
