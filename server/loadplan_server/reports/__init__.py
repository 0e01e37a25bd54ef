"""Execution reports: a run and its descendants, step by step, in four formats."""

from typing import Any

from loadplan_machines.errors import Invalid
from loadplan_server.reports import page, plain

_WRITERS = {".csv": plain.as_csv, ".json": plain.as_json, ".html": page.as_html, ".txt": plain.as_text}


def render_report(data: dict[str, Any], suffix: str) -> bytes:
    """`data` is what `engine.report.report_data` gives."""
    if (write := _WRITERS.get(suffix.lower())) is None:
        raise Invalid(f"a report's name ends in one of {', '.join(_WRITERS)}, not in '{suffix}'")
    return write(data["runs"]).encode(errors="replace")
