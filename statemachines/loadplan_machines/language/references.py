"""Checking a pipeline's templates: that they can be read, where they stand, and what they name."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from loadplan_machines.errors import suggestion
from loadplan_machines.language.lookup import SQL_FILTERS, TemplateError
from loadplan_machines.language.places import Place
from loadplan_machines.language.shapes import Report
from loadplan_machines.language.shell import shell_placements
from loadplan_machines.language.sql import sql_placements
from loadplan_machines.language.templates import Expression, Placement, compile_expression, parse
from loadplan_machines.language.yaml_reader import Map, Sequence

_FIXED_KEYS = {
    "run": ("id", "attempt", "pipeline", "state", "started_at", "scheduled_at"),
    "error": ("step", "reason", "message"),
}
_BLOCK = re.compile(r"\{%[-+]?\s*(?:if|for|set|raw|include|macro)\b[^\n]{0,500}?%\}")
_TEMPLATE = re.compile(r"\{\{[^\n]{0,500}?\}\}")
_FORGIVES = re.compile(r"\|\s*(?:default|d)\b|\bis\s+(?:not\s+)?(?:un)?defined\b")


class Text(NamedTuple):
    """A text in a file."""

    content: str
    line: int
    keeps_lines: bool = False  # its line breaks are those of the file
    file: str = ""  # if it is not the pipeline's

    @classmethod
    def at(cls, holder: Map, key: str, content: str) -> Text:
        is_block = key in holder.blocks
        return cls(content, holder.lines[key] + is_block, is_block)

    def line_at(self, offset: int) -> int:
        return self.line + (self.content.count("\n", 0, offset) if self.keeps_lines else 0)


class References:
    """Checks the templates of one step, and gathers what they read."""

    def __init__(self, variables: VariableReads, place: Place, stored_in: str = "") -> None:
        self._variables = variables
        self._report = variables.report
        self._place = place
        self._stored_in = stored_in  # the kind, if what its templates give is stored
        self.reads: set[str] = set()

    def condition(self, text: Text) -> str:
        """Check a `when`, and give its expression without braces."""
        source = text.content.strip()
        try:
            if source.startswith("{{") or re.search(r"\{\{.*\}\}", source):
                template = parse(source)
                if not template.is_lone:
                    raise TemplateError("put the whole condition in one pair of braces, or use none")
                source = template.expressions[0].source
            self._check(Placement(compile_expression(source, True), 0, ""), text)
        except TemplateError as error:
            self._report.add(text.line, f"when: {error}")
        return source

    def value(self, holder: Map | Sequence, key: Any) -> None:
        """Check all the text in one entry of a map or a list."""
        value = holder[key]
        if isinstance(value, str):
            self.text(
                Text.at(holder, key, value) if isinstance(holder, Map) else Text(value, holder.lines[key])
            )
        elif isinstance(value, Map):
            for inner in value:
                self.text(Text(inner, value.lines[inner]))
                self.value(value, inner)
        elif isinstance(value, Sequence):
            for index in range(len(value)):
                self.value(value, index)

    def text(self, text: Text, *languages: str) -> None:
        """Check a text that is "shell", or SQL in one of some dialects, or else plain."""
        if "{" not in text.content:
            return
        if "{%" in text.content and (block := _BLOCK.search(_TEMPLATE.sub(_blanked, text.content))):
            self._add(
                text,
                block.start(),
                "there are no {% %} blocks; use `when`, `for_each` or {{ a if b else c }}",
            )
        if "{{" not in text.content:
            return
        try:
            placements = _best_reading(text.content, languages or ("",))
        except TemplateError as error:
            self._add(text, error.offset, str(error))
            return
        for placement in placements:
            self._check(placement, text, is_sql=languages not in ((), ("shell",)))

    def _add(self, text: Text, offset: int, message: str) -> None:
        self._report.add(text.line_at(offset), message, text.file)

    def _check(self, placement: Placement, text: Text, *, is_sql: bool = False) -> None:
        expression, offset, problem = placement
        if expression.last_filter in SQL_FILTERS and not is_sql:
            problem = f"'{expression.last_filter}' works only in SQL"
        problems = [problem] + [self._name_problem(root, key) for root, key in expression.reads]
        for each in filter(None, problems):
            self._add(text, offset, f"{{{{ {expression.source} }}}}: {each}")
        for root, key in expression.reads:
            if root == "vars" and key is not None:
                self.reads.add(f"vars.{key}")
                self._variables.reads.append(_Read(key, expression, self._place, text, offset))
            elif root not in ("env", "secrets"):
                self.reads.add(root)

    def _name_problem(self, root: str, key: str | None) -> str:
        if root == "secrets" and self._stored_in:
            return f"a secret cannot be used in {self._stored_in}, as it would be stored; read it in a task"
        if root == "item" and not self._place.has_item:
            return "there is no `item` outside the steps of a for_each"
        if root == "error" and not self._place.has_error:
            return "there is no `error` outside a handler"
        known = _FIXED_KEYS.get(root)
        if known and key is not None and key not in known:
            return f"{root} has no '{key}'" + (suggestion(key, known) or f"; it has {', '.join(known)}")
        return ""


def _blanked(template: re.Match[str]) -> str:
    return " " * len(template[0])


def _best_reading(text: str, languages: tuple[str, ...]) -> list[Placement]:
    """Which database a secret URL leads to is not known yet, so one dialect that fits is enough."""
    readings = []
    for language in languages:
        readings.append(_placements(text, language))
        if not any(placement.problem for placement in readings[-1]):
            return readings[-1]
    return readings[0]


def _placements(text: str, language: str) -> list[Placement]:
    if language == "shell":
        return shell_placements(text)
    if language:
        return sql_placements(text, language)
    template = parse(text)
    return [Placement(*each, "") for each in zip(template.expressions, template.offsets, strict=True)]


class _Read(NamedTuple):
    name: str
    expression: Expression
    place: Place
    text: Text
    offset: int


class VariableReads:
    """Every read of a variable in one pipeline. They are checked last, when all the writes are known."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.reads: list[_Read] = []

    def check(self, declared: Iterable[str], written_anywhere: set[str]) -> None:
        declared = set(declared)
        for name, expression, place, text, offset in self.reads:
            if name in declared or place.scope.has(name):
                continue
            if name not in written_anywhere:
                message = (
                    f"nothing declares or writes vars.{name}{suggestion(name, declared | written_anywhere)}"
                )
            elif place.sees_all or _FORGIVES.search(expression.source):
                continue
            else:
                message = f"vars.{name} is written only inside a loop item or an undo, and is not seen here"
            self.report.add(text.line_at(offset), message, text.file)
