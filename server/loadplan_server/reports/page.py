"""The report as one HTML page, with no script and nothing to fetch. All its runs share one time axis."""

from html import escape

from loadplan_machines.language.definition import GROUP_KINDS
from loadplan_machines.language.durations import format_duration
from loadplan_server.reports import facts
from loadplan_server.reports.facts import Row

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --dim: #777; }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1200px; margin: 2rem auto; padding: 0 1rem; }
h1, h2 { margin: 2rem 0 0; } h2 { font-size: 1.15rem; }
p { margin: .2rem 0 .6rem; color: var(--dim); }
table { width: 100%; min-width: 640px; border-collapse: collapse; table-layout: fixed; }
th { text-align: left; font-weight: 500; color: var(--dim); }
td, th { padding: .25rem .5rem; border-bottom: 1px solid var(--line); overflow-wrap: anywhere; }
th:nth-child(1) { width: 28%; } th:nth-child(2) { width: 16%; } th:nth-child(3) { width: 5.5rem; }
small { color: var(--dim); } a { color: inherit; }
pre { margin: 0 0 0 1rem; font-size: 12px; white-space: pre-wrap; }
.axis { display: flex; justify-content: space-between; }
.track { height: 14px; background: linear-gradient(90deg, var(--line) 1px, #0000 0) 0 / 25%; }
.bar { height: 100%; min-width: 2px; border-radius: 2px; background: var(--tone); print-color-adjust: exact; }
.bar.group { opacity: .4; }
.bar.open { background: repeating-linear-gradient(135deg, var(--tone) 0 4px, #0000 4px 7px); }
tr, h1, h2 { --tone: #888; } .state { color: var(--tone); }
.succeeded { --tone: #218a4c; } .running, .waiting, .undoing { --tone: #2f74d8; }
.failed, .undo_failed, .rollback_failed { --tone: #d63a3a; } .ignored, .stopped { --tone: #b87a00; }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_OPEN_STATES = ("running", "waiting", "undoing")


class _Timeline:
    def __init__(self, runs: list[Row]) -> None:
        rows = [row for run in runs for row in run["steps"]]
        times = [row[key] for row in rows for key in ("started_at", "ended_at") if row[key] is not None]
        self._start, self._end = min(times, default=0), max(times, default=0)
        self._span_s = max(self._end - self._start, 0.001)

    def axis(self) -> str:
        digits = 3 if self._span_s < 60 else 0
        marks = ("0", *(format_duration(round(self._span_s * share, digits)) for share in (0.5, 1)))
        return f'<div class="axis">{"".join(f"<span>{mark}</span>" for mark in marks)}</div>'

    def bar(self, step: Row) -> str:
        began, ended = step["started_at"], step["ended_at"]
        if began is None:
            return ""
        is_open = ended is None and step["state"] in _OPEN_STATES
        left = (began - self._start) / self._span_s
        width = max(0, (self._end if is_open else ended or began) - began) / self._span_s
        classes = "bar" + " group" * (step["kind"] in GROUP_KINDS) + " open" * is_open
        return (
            f'<div class="{classes}" style="margin-left:{left:.2%};width:{width:.2%}"'
            f' title="started {facts.clock(began)}"></div>'
        )


def _step(step: Row, timeline: _Timeline) -> str:
    name = escape(step["path"].rpartition("/")[2])
    if step["child_run"]:
        name = f'<a href="#run-{escape(step["child_run"])}">{name}</a>'
    row = (
        f'<tr class="{escape(step["state"])}">'
        f'<td style="padding-left:{0.5 + step["path"].count("/")}rem" title="{escape(step["path"])}">'
        f"{name} <small>{escape(step['kind'])}</small></td>"
        f'<td class="state">{escape(facts.state(step))}</td><td>{facts.took(step)}</td>'
        f'<td><div class="track">{timeline.bar(step)}</div></td></tr>\n'
    )
    if step["error"] and step["reason"] != "child":
        row += f'<tr><td colspan="4"><pre>{escape(step["error"])}</pre></td></tr>\n'
    return row


def _run(run: Row, heading: str, timeline: _Timeline) -> str:
    state = escape(run["state"])
    return (
        f'<{heading} id="run-{escape(run["id"])}" class="{state}">'
        f'{escape(run["pipeline"])} <span class="state">{state}</span></{heading}>\n'
        f"<p>{escape(facts.summary(run))}</p>\n"
        f"<table><tr><th>Step</th><th>State</th><th>Took</th><th>{timeline.axis()}</th></tr>\n"
        f"{''.join(_step(step, timeline) for step in run['steps'])}</table>\n"
    )


def as_html(runs: list[Row]) -> str:
    timeline = _Timeline(runs)
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"<title>{escape(runs[0]['pipeline'])}: run {escape(runs[0]['id'])}</title>\n"
        f"<style>{_STYLE}</style></head><body>\n"
        f"{''.join(_run(run, 'h2' if index else 'h1', timeline) for index, run in enumerate(runs))}"
        "</body></html>\n"
    )
