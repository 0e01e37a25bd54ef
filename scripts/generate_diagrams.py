"""Draw the state machines in the docs from the tables that the engine runs on."""

import re
from collections import defaultdict
from pathlib import Path

from loadplan_machines.tables.lifecycle import Lifecycle, Row
from loadplan_machines.tables.pipeline import PIPELINE
from loadplan_machines.tables.run import RUN
from loadplan_machines.tables.schema_run import SCHEMA_RUN
from loadplan_machines.tables.step import STEP

DOCS = Path(__file__).resolve().parent.parent / "docs"
MACHINES = {machine.name: machine for machine in (STEP, RUN, PIPELINE, SCHEMA_RUN)}

# <!-- diagram MACHINE [TRIGGER…] --> or <!-- table MACHINE -->, up to <!-- end -->
BLOCK = re.compile(r"(<!-- (diagram|table) ([\w ]+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def diagram(rows: list[Row]) -> str:
    triggers = defaultdict(list)
    for trigger, source, dest in rows:
        if source != dest:
            triggers[source, dest].append(trigger)
    arrows = [f"    {source} --> {dest}: {', '.join(names)}\n" for (source, dest), names in triggers.items()]
    return f"```mermaid\nstateDiagram-v2\n    direction LR\n{''.join(arrows)}```\n"


def table(rows: list[Row]) -> str:
    sources = defaultdict(list)
    for trigger, source, dest in rows:
        sources[trigger, "the same" if source == dest else f"`{dest}`"].append(f"`{source}`")
    lines = [f"| `{trigger}` | {', '.join(names)} | {dest} |\n" for (trigger, dest), names in sources.items()]
    return f"| Trigger | From | To |\n|---|---|---|\n{''.join(lines)}"


def rows_of(machine: Lifecycle, triggers: list[str]) -> list[Row]:
    return [row for row in machine.table if row.trigger in triggers or not triggers]


def fill(block: re.Match[str]) -> str:
    opening, kind, words, closing = block.groups()
    name, *triggers = words.split()
    return opening + (diagram if kind == "diagram" else table)(rows_of(MACHINES[name], triggers)) + closing


def main() -> None:
    for page in DOCS.rglob("*.md"):
        text = page.read_text()
        if (filled := BLOCK.sub(fill, text)) != text:
            page.write_text(filled)


if __name__ == "__main__":
    main()
