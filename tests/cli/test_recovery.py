"""A failure, and the ways out of it, as an operator meets them."""

import json
import subprocess

import pytest

pytestmark = pytest.mark.usefixtures("one_engine")


def trace(project):
    return (project.folder / "trace").read_text().splitlines()


def suggested(screen):
    return [line.partition("  #")[0].strip() for line in screen.partition("Next:\n")[2].splitlines()]


def paste(project, command):
    return subprocess.run(["bash", "-c", command], cwd=project.folder, env=project.env, capture_output=True)


def test_a_failure_ends_with_the_step_the_error_the_log_and_the_commands(nightly):
    screen = nightly.cli("run", "nightly.yaml", "--id", "r", exit=1).stderr
    for fact in ("Step     load/facts", "status 3", "Command  echo facts", "reading row 7", "bad row 7"):
        assert fact in screen
    assert suggested(screen) == [
        "loadplan logs r load/facts",
        "loadplan restart r",
        "loadplan restart r --latest",
        "loadplan restart r --skip load/facts",
        "loadplan rollback r",
    ]
    assert screen in nightly.cli("status").stdout


def test_the_log_on_the_last_screen_is_the_steps_and_not_its_handlers(project):
    project.write(
        "p.yaml",
        """
        name: p
        exceptions: {page: {shell: echo paged | tr a-z A-Z}}
        steps: {name: load, shell: "echo row 7 | tr a-z A-Z; false", exception: page}
        """,
    )
    screen = project.cli("run", "p.yaml", exit=1).stderr
    assert "ROW 7" in screen
    assert "PAGED" not in screen


def test_a_failure_is_followed_into_child_runs_and_its_commands_can_be_pasted(project):
    project.write(
        "p.yaml",
        """
        name: p
        steps: {name: "it's $HOME", call: middle}
        ---
        name: middle
        steps: [{name: fork, call: leaf, mode: async}, {wait: children}]
        ---
        name: leaf
        steps: {name: "-x *", shell: "echo deep | tr a-z A-Z; false"}
        """,
    )
    screen = project.cli("run", "p.yaml", exit=1).stderr
    assert "Step     it's $HOME/fork/-x *" in screen
    assert "Log      DEEP" in screen
    logs, _restart, _latest, skip, _rollback = suggested(screen)
    assert paste(project, logs).stdout == b"DEEP\n"
    assert paste(project, skip).returncode == 0


def test_a_restart_previews_notices_an_edit_and_names_what_runs_again(nightly):
    nightly.cli("run", "nightly.yaml", "--id", "r", exit=1)
    plan = json.loads(nightly.cli("restart", "r", "--dry-run", "--json").stdout)["steps"]
    assert [(step["path"], step["action"]) for step in plan if step["path"] != "load"] == [
        ("extract", "keep"),
        ("load/facts", "run"),
        ("publish", "run"),
    ]
    file = nightly.folder / "nightly.yaml"
    file.write_text(file.read_text().replace("test -e mended", "true"))
    assert "--latest" in nightly.cli("restart", "r", exit=1).stderr.partition("Step")[0]

    done = nightly.cli("restart", "r", "--latest", "--from", "extract", "--var", "day=friday")
    assert "1 step that had succeeded will run again:\n  extract\n" in done.stderr
    assert trace(nightly) == ["extract", "facts", "facts", "extract", "facts", "publish friday"]
    assert nightly.status("r", "--attempt", "1")["state"] == "failed"


def test_a_broken_file_stops_only_a_restart_that_asks_for_it(nightly):
    nightly.cli("run", "nightly.yaml", "--id", "r", exit=1)
    nightly.write("nightly.yaml", "name: nightly\nstep: []")
    nightly.write("mended")
    assert "nightly.yaml:2" in nightly.cli("restart", "r", "--latest", exit=2).stderr
    nightly.cli("restart", "r")


def test_a_skip_takes_json_or_text_as_the_output_and_can_be_taken_back(project):
    project.write(
        "p.yaml",
        """
        name: p
        steps:
          - {name: list, shell: "false", format: json, output: tables}
          - {name: code, shell: "false", output: code}
          - for_each: "{{ vars.tables }}"
            max_parallel: 1
            do: {shell: "echo {{ item }}{{ vars.code }} >> trace"}
        """,
    )
    project.cli("run", "p.yaml", exit=1)
    project.cli("skip", "last", "list")
    assert json.loads(project.cli("unskip", "last", "list", "--json").stdout)["steps"][0]["state"] == "failed"
    project.cli("skip", "last", "list", "--output", '["a", 7]', "--reason", "listed by hand")
    project.cli("skip", "last", "code", "--output", "1.10")
    project.cli("restart", "last")
    assert trace(project) == ["a1.10", "71.10"]
    assert "listed by hand" in project.cli("status").stdout


def test_a_halted_rollback_offers_only_the_ways_to_go_on_with_it(nightly):
    nightly.cli("run", "nightly.yaml", "--id", "r", exit=1)
    assert "undo  extract" in nightly.cli("rollback", "r", "--dry-run").stdout
    nightly.write("stuck")
    halted = nightly.cli("rollback", "r", exit=1)
    assert "  rolling_back run r  by " in halted.stdout
    commands = suggested(halted.stderr)
    assert commands == [
        "loadplan rollback r",
        "loadplan rollback r --latest",
        "loadplan rollback r --skip extract",
    ]
    done = paste(nightly, commands[-1])
    assert (done.returncode, b"not undone:\n  extract" in done.stderr) == (0, True)
    nightly.cli("watch", "r")


def test_a_waiting_approval_shows_its_question_and_commands(project):
    project.write("p.yaml", "name: p\nsteps: {name: gate, approval: Publish it?}")
    following = project.spawn("run", "p.yaml", "--id", "r", stdout=subprocess.PIPE, text=True)
    lines = iter(following.stdout.readline, "")
    assert any("Publish it?" in line for line in lines)
    assert next(lines).strip() == "loadplan approve r gate"
    assert "loadplan reject r gate" in suggested(project.cli("status").stdout)
    project.cli("reject", "r", "gate", "--reason", "totals are off")
    assert following.wait() == 1
    assert "totals are off" in project.status()["failure"]["message"]


def test_a_python_tasks_exception_shows_its_line_and_does_not_look_like_the_commands_crash(project):
    project.write("jobs.py", "def load():\n    raise ValueError('bad row')")
    project.write("p.yaml", "name: p\nsteps: {python: 'jobs:load'}")
    screen = project.cli("run", "p.yaml", exit=1).stderr
    assert ('jobs.py", line 2' in screen, "Traceback" in screen) == (True, False)
