"""The report as CSV, JSON and text."""

import csv
import io
import json
import re
from typing import Any

from loadplan_server.reports import facts
from loadplan_server.reports.facts import Row

_COLUMNS = (
    *("run", "pipeline", "version", "parent_run", "step", "kind", "state", "reason", "attempt", "tries"),
    *("started_at", "ended_at", "duration_s", "child_run", "error"),
)
# Where a cell can begin with a formula's sign: at the start, and for a spreadsheet that splits the file at
# semicolons or tabs, as many countries' do, after those and after line breaks too.
_FORMULA = re.compile(r"""(\A|[;\t\r\n])(?=[ "]*[-=+@＝＋－＠])|\A(?=\s)""")  # noqa: RUF001
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_WIDEST_ALIGNED_CHARS = 60


def _timed(row: Row) -> Row:
    times = {key: facts.moment(row[key]) for key in ("started_at", "ended_at")}
    return row | times | {"duration_s": facts.duration_s(row)}


def as_json(runs: list[Row]) -> str:
    timed = [_timed(run) | {"steps": list(map(_timed, run["steps"]))} for run in runs]
    return json.dumps({"runs": timed}, ensure_ascii=False) + "\n"


def _cell(value: Any) -> Any:
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


def as_csv(runs: list[Row]) -> str:
    """A row for each run, with no step, and then one for each of its steps."""
    text = io.StringIO()
    text.write("\ufeff")  # Without it, Excel does not read UTF-8.
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    for run in runs:
        common = {"run": run["id"]} | {key: run[key] for key in ("pipeline", "version", "parent_run")}
        for row in (run | {"kind": "run"}, *run["steps"]):
            cells = common | _timed(row) | {"step": row.get("path")}
            writer.writerow([_cell(cells.get(column)) for column in _COLUMNS])
    return text.getvalue()


def as_text(runs: list[Row]) -> str:
    lines = []
    for run in runs:
        lines += [f"{run['pipeline']}: {run['state']}", facts.summary(run), ""]
        steps = run["steps"]
        path_chars = min(max((len(step["path"]) for step in steps), default=0), _WIDEST_ALIGNED_CHARS)
        state_chars = max((len(facts.state(step)) for step in steps), default=0)
        for step in steps:
            child = f"  run {step['child_run']}" if step["child_run"] else ""
            times = f"{facts.clock(step['started_at'])}  {facts.took(step)}"
            lines.append(f"  {step['path']:{path_chars}}  {facts.state(step):{state_chars}}  {times}{child}")
            if step["reason"] != "child":
                lines += [f"      {line}" for line in (step["error"] or "").splitlines()]
        lines.append("")
    return _CONTROL.sub("\ufffd", "\n".join(line.rstrip() for line in lines))
