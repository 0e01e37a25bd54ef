"""The examples on the pages about recovering, operating and scheduling, typed line by line."""

import re
import subprocess

from tests.support.needs import ROOT


def follow(project, page):
    """Gives what each line printed. One that is meant to fail says so in its comment."""
    printed = {}
    text = (ROOT / "docs/how-to" / page).read_text()
    for language, block in re.findall(r"```(yaml|sh)\n(.*?)```", text, re.DOTALL):
        if language == "yaml":
            project.write(f"{block.split()[1]}.yaml", block)
            continue
        for line in block.splitlines():
            done = subprocess.run(
                ["bash", "-c", line], cwd=project.folder, env=project.env, capture_output=True, text=True
            )
            assert done.returncode == ("# exits 1" in line), f"{line}\n{done.stdout}{done.stderr}"
            printed[line.partition("#")[0].strip()] = done.stdout
    return printed


def test_the_page_on_recovery(project):
    with project.client() as client:
        client.engine()  # Keeps one engine for all the commands.
        printed = follow(project, "recover.md")
        run = client.get("tonight")
    assert "warehouse" in printed["loadplan logs tonight load"]
    assert (run.state, run.attempt, list(project.folder.rglob("*.csv"))) == ("rolled_back", 3, [])


def test_the_page_on_the_store(project):
    project.cli("run", project.write("p.yaml", "{name: p, steps: [{fail: no}]}"), "--id", "r", exit=1)
    assert follow(project, "operate.md")["loadplan prune --older-than 90d"] == "Removed 0 runs.\n"
    assert project.status("r")["state"] == "failed"


def test_the_page_on_schedules(project):
    with project.client() as client:
        client.engine()
        follow(project, "schedule.md")
    days = [line.split()[1] for line in (project.folder / "loaded.txt").read_text().splitlines()]
    assert days == [day for day in ("2026-11-30", "2026-12-01", "2026-12-02") for _ in range(3)]
