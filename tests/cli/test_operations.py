"""Looking at runs, and looking after pipelines and the store."""

import json
import subprocess
from decimal import Decimal

import httpx


def as_json(project, *command, exit=0):
    return json.loads(project.cli(*command, "--json", exit=exit).stdout, parse_float=Decimal)


def test_json_holds_the_whole_run_with_exact_numbers_and_nothing_else(project):
    project.write(
        "p.yaml",
        """
        name: p
        vars: {big: {type: integer}, rate: {type: number}}
        steps: [{name: g, serial: {name: a, fail: no good}}, {name: b, shell: echo}]
        """,
    )
    run = as_json(
        project, "run", "p.yaml", "--var", f"big={2**70}", "--var", "rate=0.12345678901234567890123", exit=1
    )
    assert run["vars"] == {"big": 2**70, "rate": Decimal("0.12345678901234567890123")}
    assert [(step["path"], step["state"], step["reason"], step["child_run"]) for step in run["steps"]] == [
        ("g", "failed", "child", None),
        ("g/a", "failed", "error", None),
        ("b", "pending", None, None),
    ]
    assert (run["pipeline"], run["version"], run["attempt"], run["warnings"]) == ("p", 1, 1, 0)


def test_runs_and_events_can_be_narrowed(nightly, one_engine):
    nightly.cli("run", "nightly.yaml", "--id", "bad", exit=1)
    nightly.cli("run", "nightly.yaml", "--id", "good", "--skip", "facts")
    assert [line.split()[0] for line in nightly.cli("runs").stdout.splitlines()] == ["RUN", "good", "bad"]
    assert [run["id"] for run in as_json(nightly, "runs", "--state", "failed")] == ["bad"]
    assert [run["id"] for run in as_json(nightly, "runs", "--limit", "1")] == ["good"]
    lines = nightly.cli("events", "bad", "--machine", "run", "--after", "1", "--json").stdout.splitlines()
    assert [json.loads(line)["to_state"] for line in lines] == ["running", "failed"]


def test_logs_give_a_pipe_the_very_bytes_and_name_each_of_several_tasks(project, one_engine):
    project.write(
        "p.yaml", r"{name: p, steps: [{name: a, shell: printf '\377\033x'}, {name: b, shell: echo two}]}"
    )
    project.cli("run", "p.yaml")

    def logs(*arguments):
        return project.spawn("logs", *arguments, stdout=subprocess.PIPE).stdout.read()

    assert logs("last", "a") == b"\xff\x1bx"
    assert logs() == b"==> a (attempt 1) <==\n\xff\x1bx\n==> b (attempt 1) <==\ntwo\n"


def test_a_reports_format_follows_its_files_suffix(nightly, one_engine):
    nightly.cli("run", "nightly.yaml", exit=1)
    nightly.cli("report", "--output", "report.HTML")
    assert "<html" in (nightly.folder / "report.HTML").read_text()
    assert "load/facts" in nightly.cli("report", "--format", "csv").stdout


def test_pipelines_are_applied_together_or_not_at_all_and_then_managed(project, one_engine):
    project.write("a.yaml", "name: a\nschedule: {cron: '@daily'}\nsteps: {set: {x: 1}}")
    project.write("b.yaml", "name: b\nsteps: {sheel: echo}")
    project.cli("apply", "a.yaml", "b.yaml", exit=2)
    assert as_json(project, "pipelines") == []
    assert "loadplan serve" in project.cli("apply", "a.yaml").stderr
    assert project.cli("apply", "a.yaml").stdout == "a: version 1, unchanged\n"
    assert "cron: '@daily'" in project.cli("pipelines", "show", "a").stdout
    assert as_json(project, "pipelines", "pause", "a")["state"] == "paused"
    assert project.cli("pipelines", "resume", "a").stdout == "a is active\n"

    filled = as_json(project, "backfill", "a", "--from", "2020-01-01", "--to", "2020-01-02")
    assert [one["instant"] for one in filled] == ["2020-01-01T00:00:00+00:00", "2020-01-02T00:00:00+00:00"]
    project.cli("watch", filled[1]["run"])
    project.cli("pipelines", "retire", "a")
    project.cli("run", "a", exit=3)


def test_a_backup_brings_back_a_pruned_run_that_then_restarts(nightly):
    nightly.cli("run", "nightly.yaml", "--id", "r", exit=1)
    nightly.cli("backup", "copy")
    assert nightly.cli("prune", "--older-than", "1d").stdout == "Removed 0 runs.\n"
    assert nightly.cli("prune", "--older-than", "0").stdout == "Removed 1 run.\n"
    nightly.cli("status", "r", exit=3)
    nightly.cli("restore", "copy")
    nightly.write("mended")
    nightly.cli("restart", "r")


def test_the_dashboard_opens_signed_in_without_its_link_in_any_argument(project):
    assert "loadplan serve" in project.cli("dashboard", exit=4).stderr
    assert not project.home.exists()
    server = project.serve()
    browser = project.write("browser", '#!/bin/sh\necho "$1" > opened')
    browser.chmod(0o700)
    link = project.cli("dashboard", env={"BROWSER": str(browser)}).stdout.strip()

    page = project.home / "dashboard.html"
    assert (project.folder / "opened").read_text().strip() == page.as_uri()
    assert (link in page.read_text(), page.stat().st_mode & 0o777) == (True, 0o600)
    origin = f"http://{server.http}"
    ticket = {"ticket": link.removeprefix(f"{origin}/#/?ticket=")}
    assert httpx.post(f"{origin}/session", json=ticket, headers={"Origin": origin}, trust_env=False).cookies


def test_a_schedules_instants_are_shown_in_its_zone_under_their_heading(project, one_engine):
    project.write("a.yaml", "name: a\nschedule: {cron: '@daily', timezone: Asia/Tokyo}\nsteps: {set: {x: 1}}")
    project.cli("apply", "a.yaml")
    filled = project.cli("backfill", "a", "--from", "2020-01-02", "--to", "2020-01-02", "--dry-run").stdout
    assert filled.splitlines()[1:] == ["2020-01-02 00:00:00+09:00"]
    headings, row = project.cli("pipelines").stdout.splitlines()
    assert row.endswith(" 00:00:00+09:00")
    assert headings.index("DESCRIPTION") > len(row)


def test_a_queued_run_says_what_holds_it(project, one_engine):
    project.write("a.yaml", "name: a\nmax_active_runs: 1\nsteps: {approval: 'Go on?'}")
    project.cli("apply", "a.yaml")
    project.cli("pipelines", "pause", "a")
    following = project.spawn("run", "a", stderr=subprocess.PIPE, text=True)
    assert following.stderr.readline().endswith("is paused: loadplan pipelines resume a\n")
    project.cli("pipelines", "resume", "a")
    project.cli("run", "a", "--detach")
    screen = project.cli("status").stdout
    assert ("max_active_runs" in screen, "started" in screen) == (True, False)
