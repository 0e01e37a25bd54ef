"""Cursors, bookmarks and pages, as a client in any language meets them."""

import subprocess

import pytest

from loadplan_machines.errors import WrongState
from loadplan_server import launch
from tests.api.wire import Wire, refusal, source

ONE_STEP = source("name: one\nsteps: [{set: {a: 1}}]")


def loop(items, step="{set: {a: 1}}"):
    return source(f"name: loop\nsteps: [{{name: each, for_each: {list(range(items))}, do: {step}}}]")


def pages(call, **fields):
    replies = [call(**fields)]
    while replies[-1].next_page_token:
        replies.append(call(**fields, page_token=replies[-1].next_page_token))
    return replies


def cursor(wire):
    *_, last = wire.WatchEvents(stored_only=True)
    return {"after_seq": last.seq, "history": last.history}


def test_pages_of_steps_and_runs_add_up_to_the_whole(shared):
    admin = shared.admin
    runs = [admin.StartRun(source=loop(5), wait=True).run.id for _ in range(5)]
    listed = [[run.id for run in page.runs] for page in pages(admin.ListRuns, pipeline="loop", page_size=2)]
    assert [run for page in listed for run in page] == runs[::-1]
    assert max(map(len, listed)) == 2
    paths = [step.path for page in pages(admin.ListSteps, run=runs[0], page_size=3) for step in page.steps]
    assert paths == ["each", *(f"each/{item}{tail}" for item in range(5) for tail in ("", "/set"))]


@pytest.mark.parametrize("method", ["ListRuns", "ListSteps", "ListPlan"])
def test_a_made_up_page_token_is_refused(shared, method):
    run = {"run": shared.admin.StartRun(source=ONE_STEP, wait=True).run.id} if method == "ListSteps" else {}
    call = shared.admin.begin(method, page_token="nonsense", **run)
    assert call.code().name in ("INVALID_ARGUMENT", "NOT_FOUND", "OUT_OF_RANGE")


def test_a_watch_from_a_snapshot_goes_on_with_the_next_event(shared):
    shared.admin.StartRun(source=ONE_STEP, wait=True)
    seq = shared.admin.ListRuns().seq
    watch = shared.admin.WatchEvents(after_seq=seq)
    shared.admin.StartRun(source=ONE_STEP, wait=True)
    assert next(event for batch in watch for event in batch.events).seq == seq + 1
    watch.cancel()


def test_bookmarks_move_a_quiet_streams_cursor_past_events_that_it_does_not_match(shared):
    watch = shared.admin.WatchEvents(pipeline="another", live_only=True)
    next(watch)
    seq = shared.admin.StartRun(source=ONE_STEP, wait=True).run.seq
    bookmark = next(batch for batch in watch if batch.seq >= seq)
    assert not bookmark.events
    watch.cancel()


def test_a_cursor_from_the_future_or_another_store_is_out_of_range(shared):
    here = cursor(shared.admin)
    for foreign in ({"after_seq": here["after_seq"] + 1}, {"history": "another"}):
        refusal("OUT_OF_RANGE", shared.admin.WatchEvents(**here | foreign).__next__)


def test_a_pruned_cursor_is_out_of_range_and_a_repeated_prune_takes_no_more(project):
    admin = Wire.tcp(project.serve().grpc, project.token)
    admin.StartRun(source=ONE_STEP, wait=True)
    refusal("INVALID_ARGUMENT", lambda: admin.PruneRuns(older_than_seconds=float("nan")))
    assert admin.PruneRuns(older_than_seconds=3600).runs == 0
    assert admin.PruneRuns(dry_run=True).runs == 1
    assert admin.PruneRuns(request_id="p").runs == 1
    refusal("OUT_OF_RANGE", admin.WatchEvents(after_seq=1).__next__)
    later = admin.StartRun(source=ONE_STEP, wait=True).run.id
    admin.PruneRuns(request_id="p")
    assert [run.id for run in admin.ListRuns().runs] == [later]


def test_a_restore_needs_the_home_to_itself_and_ends_the_old_cursors(project, monkeypatch):
    server = project.serve()
    admin = Wire.tcp(server.grpc, project.token)
    kept = admin.StartRun(source=ONE_STEP, wait=True).run.id
    backup = project.folder / "backup"
    backup.write_bytes(b"".join(part.data for part in admin.BackupStore()))
    admin.StartRun(source=ONE_STEP, wait=True)
    before = cursor(admin)
    monkeypatch.setattr(launch, "RESTORE_PATIENCE_S", 0)
    with pytest.raises(WrongState, match=f"process {server.process.pid}"):
        launch.restore(project.home, backup)
    server.end()

    launch.restore(project.home, backup)
    admin = Wire.tcp(project.serve().grpc, project.token)
    assert [run.id for run in admin.ListRuns().runs] == [kept]
    assert admin.StartRun(source=loop(5), wait=True).run.seq > before["after_seq"]
    refusal("OUT_OF_RANGE", admin.WatchEvents(**before).__next__)


def test_stalled_watchers_hold_up_no_run_and_grow_no_memory_and_then_miss_nothing(project):
    server = project.serve()
    admin = Wire.tcp(server.grpc, project.token)
    # About 6 MB of events a run.
    noisy = loop(1_500, f"{{name: {'n' * 200}, fail: {'e' * 900}, exception: {{then: ignore}}}}")

    def resident_mb_after(runs):
        for _ in range(runs):
            assert admin.StartRun(source=noisy, wait=True).run.state == "succeeded"
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server.process.pid)])) / 1024

    small_window = [("grpc.http2.bdp_probe", 0)]
    stalled = [Wire.tcp(server.grpc, project.token, small_window).WatchEvents() for _ in range(20)]
    before = resident_mb_after(2)
    assert resident_mb_after(4) - before < 40

    last = admin.ListRuns().seq
    seen = []
    while len(seen) < last:
        seen += [event.seq for event in next(stalled[0]).events]
    assert seen == list(range(1, last + 1))
