"""Metrics, and the server's own log."""

import json
import subprocess

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.api.wire import Wire, refusal, source
from tests.support.project import until


def scrape(server, token=None):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.get(f"http://{server.http}/metrics", headers=headers, trust_env=False, timeout=60)


def test_metrics_count_runs_commits_and_calls_for_a_viewer(shared):
    admin = shared.admin
    admin.StartRun(source=source("name: good\nsteps: [{set: {a: 1}}]"), wait=True)
    admin.StartRun(source=source("name: bad\nsteps: [{fail: no}]"), wait=True)
    admin.StartRun(source=source("name: nap\nsteps: [{sleep: 1h}]"))
    refusal("NOT_FOUND", lambda: admin.GetRun(run="absent"))
    refusal("UNAUTHENTICATED", shared.stranger.GetRun)
    assert scrape(shared.server).status_code == 401

    page = scrape(shared.server, admin.new_token("prometheus", "viewer")).text
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
    }
    assert values["loadplan_transitions_total", "run", "good", "succeeded"] == 1
    assert values["loadplan_transitions_total", "run", "bad", "failed"] == 1
    assert values["loadplan_live_runs", "nap", "running"] == 1
    assert [key[1] for key in values if key[0] == "loadplan_last_success_timestamp_seconds"] == ["good"]
    assert values["loadplan_commit_duration_seconds_count",] >= 3
    for code in ("NOT_FOUND", "UNAUTHENTICATED"):
        assert values["loadplan_calls_total", code, "loadplan.v1.RunService/GetRun"] == 1


def test_the_log_is_json_with_a_line_for_a_failure_and_for_the_runs_end(shared):
    file = source('name: logged\nsteps: [{set: {a: 1}}, {serial: {name: b, fail: "two\\nlines"}}]')
    shared.admin.StartRun(source=file, id="logged", wait=True)
    until(lambda: '"run failed", "pipeline": "logged"' in shared.server.log.read_text())
    lines = [line for line in shared.server.log.read_text().splitlines() if not line.startswith("listening ")]
    step, run = (entry for entry in map(json.loads, lines) if entry.get("run") == "logged")
    assert step.items() >= {"message": "step failed", "step": "serial/b", "error": "two\nlines"}.items()
    assert (run["level"], run["attempt"]) == ("error", 1)


def test_a_log_that_nobody_reads_holds_up_neither_runs_nor_the_exit(project):
    ports = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
    process = project.spawn("serve", *ports, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.readline()
    wire = Wire.socket(project.home)
    wire.ApplyPipelines(source=source(f"name: loud\nsteps: [{{fail: {'e' * 1000}}}]"))
    assert {wire.StartRun(pipeline="loud", wait=True).run.state for _ in range(200)} == {"failed"}
    process.terminate()
    assert process.wait(60) == 0
