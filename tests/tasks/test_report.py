import csv
import io
import json
import re

import pytest

from loadplan_machines.errors import Invalid
from loadplan_server.reports import render_report


def data(*steps):
    step = {
        "path": "a",
        "kind": "shell",
        "state": "failed",
        "reason": "error",
        "error": "",
        "child_run": None,
    }
    step |= {"started_at": 100, "ended_at": 101.5, "attempt": 1, "tries": 1, "depth": 0}
    run = {"id": "r", "pipeline": "p", "version": 1, "state": "failed", "attempt": 1, "warnings": 0}
    run |= {"parent_run": "", "parent_step": "", "started_at": 100, "ended_at": None}
    return {"runs": [run | {"steps": [step | each for each in steps]}]}


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "a;=1+1;b", "a\n=1", 'a;"=1']
)
@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_can_become_a_formula_whatever_the_spreadsheets_separator(text, separator):
    report = render_report(data({"path": text, "error": text}), ".csv").decode("utf-8-sig")
    cells = [cell for row in csv.reader(io.StringIO(report, newline=""), delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


def test_the_page_shows_text_as_text():
    attack = '"><script>alert(1)</script>'
    report = data({"path": attack, "kind": attack, "error": attack, "child_run": attack})
    report["runs"][0] |= {"id": attack, "pipeline": attack, "parent_run": attack, "parent_step": attack}
    page = render_report(report, ".html").decode()
    assert "<script" not in page
    assert "&lt;script&gt;" in page


def test_the_timeline_shows_which_steps_overlapped():
    times = [(100, 150), (125, 200), (150, None), (None, None)]
    report = data(*({"started_at": began, "ended_at": ended, "state": "running"} for began, ended in times))
    bars = re.findall(r"margin-left:([\d.]+)%;width:([\d.]+)%", render_report(report, ".html").decode())
    assert [tuple(map(float, bar)) for bar in bars] == [(0, 50), (25, 75), (50, 50)]


def test_the_text_cannot_drive_a_terminal():
    assert b"\x1b" not in render_report(data({"error": "\x1b[2J"}), ".txt")


def test_an_unknown_format_is_refused():
    with pytest.raises(Invalid, match=r"\.csv, \.json"):
        render_report(data(), ".pdf")


def test_a_step_reports_its_run_and_the_children_in_every_format(project):
    project.write(
        "p.yaml",
        """
        name: parent
        steps:
          - {name: dimensions, call: child}
          - {for_each: [csv, json, html, txt], do: {report: "out/{{ run.id }}.{{ item }}"}}
        ---
        name: child
        steps: [{name: regions, fail: "Zoë's row", exception: {then: ignore}}]
        """,
    )
    project.cli("run", "p.yaml", "--id", "r")
    out = project.folder / "out"
    parent, child = json.loads((out / "r.json").read_text())["runs"]
    assert parent["steps"][0]["child_run"] == child["id"]
    assert parent["steps"][0]["started_at"].endswith("+00:00")
    with (out / "r.csv").open(encoding="utf-8-sig", newline="") as file:
        last = list(csv.DictReader(file))[-1]
    assert (last["parent_run"], last["step"], last["state"], last["error"]) == (
        "r",
        "regions",
        "ignored",
        "Zoë's row",
    )
    for name in "r.html", "r.txt":
        assert all(word in (out / name).read_text() for word in ("dimensions", "regions", "Zoë"))
