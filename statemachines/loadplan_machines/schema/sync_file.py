"""Reading and checking a sync file."""

from collections import Counter
from typing import Any

from loadplan_machines.errors import InvalidFile
from loadplan_machines.language.lookup import TemplateError
from loadplan_machines.language.pipeline_model import PIPELINE_NAME
from loadplan_machines.language.shapes import Keys, Report, by_form, list_of, map_of, matching, one_or_more
from loadplan_machines.language.step_model import WORDS
from loadplan_machines.language.templates import parse
from loadplan_machines.language.yaml_reader import Map, line_of, read_yaml
from loadplan_machines.schema.pivots import known_code
from loadplan_machines.schema.sync import Pivot, Sync
lazy from loadplan_machines.language.json_schema import DRAFT, schema_of

_URL = matching(r"[\s\S]*(?:://|\{\{)[\s\S]*", "a URL, such as sqlite:///data.db or {{ secrets.NAME }}")
_PIVOT = Keys(
    {
        "table": (WORDS, "The source's table that has one row for each key and field name."),
        "into": (WORDS, "The table that gets one column for each field name."),
        "key": (WORDS, "The column of `table` that says which row of `into` a field belongs to."),
        "name": (WORDS, "The column that holds the field's name."),
        "type": (WORDS, "The column that holds the field's type code."),
        "values": (map_of(WORDS), "The column that holds the value, by type code."),
        "fields": (map_of(WORDS), "The fields to pivot, with their type codes. By default, all in the data."),
    },
    ["table", "into", "key", "name", "type", "values"],
)
_SYNC = Keys(
    {
        "name": (
            matching(PIPELINE_NAME, "a name on one line, with no '/'"),
            "What its runs are filed under.",
        ),
        "source": (_URL, "The operational database. It is only read."),
        "target": (_URL, "The reporting database."),
        "staging": (_URL, "Where staging objects live. By default they are in the target, under a prefix."),
        "tables": (one_or_more(WORDS), "Patterns for the source's tables, such as As*. The default is all."),
        "pivot": (
            by_form(list=list_of(_PIVOT.shape), map=_PIVOT.shape),
            "Name/value tables to turn into columns.",
        ),
        "aliases": (map_of(WORDS), "Another name for a table, by table."),
        "renames": (map_of(WORDS), "What the source has renamed: TABLE.OLD: NEW, or OLD_TABLE: NEW_TABLE."),
    },
    ["name", "source", "target"],
)


def read_sync(data: bytes, shown: str, file: str) -> Sync:
    """`shown` is the path for messages, and `file` the absolute one. InvalidFile has every mistake."""
    report = Report(shown)
    documents = read_yaml(data, shown)
    if len(documents) > 1:
        report.add(documents[1].line, "a sync file holds one sync")
    if not documents or not isinstance(raw := documents[0].value, Map):
        report.add(1, "a sync is a map with `name`, `source` and `target`")
        raise InvalidFile(report.mistakes)
    for mistake in documents[0].mistakes:
        report.add(mistake.line, mistake.message)
    # A key with nothing after it is what is left when its last entry is commented out.
    for key in [key for key in raw if raw[key] is None and key in _SYNC.keys.keys() - _SYNC.required]:
        del raw[key]
    keys = report.check(_SYNC, raw, raw.line)
    urls = {role: keys.get(role, "").strip() for role in ("source", "target", "staging")}
    _check_urls(urls, raw, report)
    pivots = _listed(keys.get("pivot", []))
    for position, pivot in enumerate(pivots):
        _check_pivot(pivot, line_of(raw, ("pivot", position), raw.line), report)
    for alias, times in Counter(name.casefold() for name in keys.get("aliases", {}).values()).items():
        if times > 1:
            report.add(raw.lines["aliases"], f"aliases: '{alias}' is given to more than one table")
    if keys.get("tables") == []:
        report.add(raw.lines["tables"], "tables: the list is empty; leave the key out to take all tables")
    if report.mistakes:
        raise InvalidFile(report.mistakes)
    return Sync(
        keys["name"],
        file,
        **urls,
        tables=tuple(_listed(keys.get("tables", "*"))),
        pivots=tuple(Pivot(**pivot) for pivot in pivots),
        aliases=keys.get("aliases", {}),
        renames=keys.get("renames", {}),
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _check_urls(urls: dict[str, str], raw: Map, report: Report) -> None:
    for role, url in urls.items():
        try:
            roots = {root for expression in parse(url).expressions for root, _ in expression.reads}
            if others := sorted(roots - {"secrets", "env"}):
                raise TemplateError(f"a sync's templates read only `secrets` and `env`, not `{others[0]}`")
        except TemplateError as error:
            report.add(raw.lines[role], f"{role}: {error}")
        if url and role != "source" and url == urls["source"]:
            report.add(raw.lines[role], f"{role}: this is the source, which a sync only reads")


def _check_pivot(pivot: dict[str, Any], line: int, report: Report) -> None:
    if not pivot["values"]:
        report.add(line, "pivot.values: name the value's column for at least one type code")
    if pivot["table"].casefold() == pivot["into"].casefold():
        report.add(line, "pivot: `table` and `into` must be different tables")
    for name, code in pivot.get("fields", {}).items():
        if known_code(code, pivot["values"]) not in pivot["values"]:
            report.add(
                line, f"pivot.fields: '{name}' has the type code '{code}', which `values` does not list"
            )


def sync_schema() -> dict[str, Any]:
    """The JSON Schema of sync files, for editors."""
    return {"$schema": DRAFT, "title": "loadplan sync", **schema_of(_SYNC)}
