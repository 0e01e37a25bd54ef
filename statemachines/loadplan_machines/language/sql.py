"""Turning a SQL script with templates into statements whose values are bound."""

import re
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from loadplan_machines.language.lookup import SQL_FILTERS, Context, TemplateError
from loadplan_machines.language.sql_scanner import Token, split
from loadplan_machines.language.templates import SLOT, Expression, Placement, parse
from loadplan_machines.language.values import describe, exact, is_finite, is_number, to_json, to_text

# A longer list is written as constants, as SQLite takes 32,766 parameters and PostgreSQL 65,535.
_LONGEST_BOUND_LIST = 500
_JOINS_A_VALUE = re.compile(rf"[\w$@'\"`{SLOT}]")
_BEFORE_A_NAME = frozenset({"into", "table", "join", "update", "."})
_IN_QUOTES = (
    "a value cannot stand inside quotes, as it is bound; drop the quotes, and join texts in the template, "
    "as in {{ '%' ~ vars.name ~ '%' }}"
)
_GLUED = (
    "a value cannot be part of a word; build the whole name, as in {{ ('sales_' ~ vars.year) | identifier }}"
)
_AS_NAME = "a bound value cannot be a name; end it with '| identifier' (or '| literal', for a constant)"


class Statement(NamedTuple):
    text: str
    params: tuple[Any, ...] | None
    line: int


class _Slot(NamedTuple):
    """A template in a statement. What is written for it replaces the script from `start` to `end`."""

    placement: Placement
    start: int
    end: int
    keyword: str = ""  # "in", "not in" or "values" when the template is the whole of that list
    is_element: bool = False  # it stands among others in the parentheses of an IN


class _Plan(NamedTuple):
    start: int
    end: int
    line: int
    slots: list[_Slot]


@lru_cache(256)
def _plans(script: str, dialect: str) -> tuple[str, list[_Plan]]:
    template = parse(script)
    text = template.marked()
    starts = (slot.start() for slot in re.finditer(SLOT, text))
    templates = dict(zip(starts, zip(template.expressions, template.offsets, strict=True), strict=True))
    plans, line, counted = [], 1, 0
    for tokens in split(text, dialect):
        start, end = tokens[0].start, tokens[-1].end
        line, counted = line + text.count("\n", counted, start), start
        has_slots = text.find(SLOT, start, end) >= 0
        plans.append(_Plan(start, end, line, _slots(text, tokens, templates) if has_slots else []))
    return text, plans


def _slots(text: str, tokens: list[Token], templates: dict[int, tuple[Expression, int]]) -> list[_Slot]:
    slots: list[_Slot] = []
    openers: list[str] = []  # the word before each open parenthesis
    words = [token.word for token in tokens] + [""] * 3  # what is read past either end
    for index, token in enumerate(tokens):
        if token.word == "(":
            openers.append(words[index - 1])
        elif token.word == ")":
            del openers[-1:]
        elif token.kind == "quoted":
            for inside in re.finditer(SLOT, text[token.start : token.end]):
                at = token.start + inside.start()
                slots.append(_Slot(Placement(*templates[at], _IN_QUOTES), at, at + 1))
        elif token.kind == "slot":
            expression, offset = templates[token.start]
            problem = ""
            if any(
                _JOINS_A_VALUE.match(char)
                for char in text[token.start - 1 : token.start] + text[token.end : token.end + 1]
            ):
                problem = _GLUED
            elif expression.last_filter not in SQL_FILTERS and _wants_name(words, index, openers):
                problem = _AS_NAME
            slots.append(_list_slot(Placement(expression, offset, problem), tokens, words, index, openers))
    return slots


def _wants_name(words: list[str], index: int, openers: list[str]) -> bool:
    if words[index - 1] == "from":
        return not openers and words[index - 2] != "distinct" and words[0] != "prepare"
    return words[index - 1] in _BEFORE_A_NAME or words[index + 1] == "."


def _list_slot(
    placement: Placement, tokens: list[Token], words: list[str], index: int, openers: list[str]
) -> _Slot:
    token = tokens[index]
    if placement.expression.last_filter == "identifier":
        return _Slot(placement, token.start, token.end)
    around = int(words[index - 1] == "(" and words[index + 1] == ")")
    first = index - 1 - around
    if words[first] == "in" and (around or openers[-1:] != ["position"]):
        first -= words[first - 1] == "not"
        keyword = " ".join(words[first : index - around])
        return _Slot(placement, tokens[first].start, tokens[index + around].end, keyword)
    if words[index - 1] == "values":
        return _Slot(placement, tokens[index - 1].start, token.end, "values")
    is_element = openers[-1:] == ["in"] and words[index - 1] in ("(", ",") and words[index + 1] in (",", ")")
    return _Slot(placement, token.start, token.end, is_element=is_element)


def sql_placements(script: str, dialect: str) -> list[Placement]:
    """The templates that a script evaluates: all but those in comments."""
    return [slot.placement for plan in _plans(script, dialect)[1] for slot in plan.slots]


def render_sql(script: str, dialect: str, context: Context) -> list[Statement]:
    text, plans = _plans(script, dialect)
    statements = []
    for plan in plans:
        writer, at = _Writer(dialect), plan.start
        pieces: list[str] = []
        for slot in plan.slots:
            expression, _, problem = slot.placement
            if problem:
                raise TemplateError(f"line {plan.line}: {{{{ {expression.source} }}}}: {problem}")
            value = expression.value(context)
            try:
                pieces += (text[at : slot.start].replace(SLOT, "…"), writer.write(slot, value))
            except TemplateError as error:
                raise TemplateError(f"{expression.source}: {error}") from None
            at = slot.end
        pieces.append(text[at : plan.end].replace(SLOT, "…"))  # what is left of them is in comments
        statements.append(writer.statement("".join(pieces), plan.line))
    return statements


@dataclass
class _Writer:
    """Writes values for one statement. A parameter is written as SLOT until the statement is whole."""

    dialect: str
    params: list[Any] = field(default_factory=list)
    writes_constants: bool = False

    def statement(self, text: str, line: int) -> Statement:
        if not self.params:
            return Statement(text, None, line)
        text = (
            text.replace(SLOT, "?")
            if self.dialect == "sqlite"
            else text.replace("%", "%%").replace(SLOT, "%s")
        )
        return Statement(text, tuple(self.params), line)

    def write(self, slot: _Slot, value: Any) -> str:
        last_filter = slot.placement.expression.last_filter
        elements = value if isinstance(value, list) else [value]
        if last_filter == "identifier":
            return ", ".join(map(self._name, elements or [""]))
        self.writes_constants = last_filter == "literal"
        if not (slot.keyword or slot.is_element):
            return (
                ", ".join(map(self._value, elements or [None]))
                if self.writes_constants
                else self._value(value)
            )
        self.writes_constants |= len(elements) > _LONGEST_BOUND_LIST
        if not elements:
            return self._empty_list(slot.keyword)
        rows = [self._row(element, in_parentheses=slot.keyword == "values") for element in elements]
        if slot.keyword in ("in", "not in"):
            return f"{slot.keyword} ({', '.join(rows)})"
        return f"{slot.keyword} {', '.join(rows)}"

    def _empty_list(self, keyword: str) -> str:
        if keyword not in ("in", "not in"):
            raise TemplateError("the list is empty, which SQL cannot say here; guard the step with `when`")
        if self.dialect == "postgresql":
            return "= any('{}')" if keyword == "in" else "<> all('{}')"
        return (
            f"{keyword} ()" if self.dialect == "sqlite" else f"{keyword} (select null from dual where false)"
        )

    def _row(self, element: Any, *, in_parentheses: bool) -> str:
        cells = list(element.values()) if isinstance(element, dict) else element
        cells = cells if isinstance(cells, list) else [cells]
        text = ", ".join(map(self._value, cells))
        return f"({text})" if in_parentheses or len(cells) != 1 else text

    def _name(self, name: Any) -> str:
        if name in (None, "") or isinstance(name, list | dict) or SLOT in to_text(name):
            raise TemplateError(f"{describe(name)} cannot be a name")
        # SQLite would take a misspelt name in double quotes for text.
        mark = '"' if self.dialect == "postgresql" else "`"
        return mark + to_text(name).replace(mark, mark * 2) + mark

    def _value(self, value: Any) -> str:
        value = self._adapted(value)
        # PyMySQL writes every parameter as a constant, and knows whether the server heeds backslashes.
        if self.writes_constants and self.dialect != "mysql":
            return self._constant(value)
        self.params.append(value)
        return SLOT

    def _adapted(self, value: Any) -> Any:
        """A value in a type that the driver binds without loss."""
        if isinstance(value, list | dict):
            is_array = self.dialect == "postgresql" and isinstance(value, list) and not self.writes_constants
            return value if is_array and not any(isinstance(each, dict) for each in value) else to_json(value)
        if self.dialect != "sqlite":
            return value
        if isinstance(value, date):
            return str(value)  # a timestamp has a space in it, as those of SQLite's own functions do
        if isinstance(value, Decimal) and value.is_finite() and value.as_tuple().exponent == 0:
            value = int(value)
        if isinstance(value, Decimal):
            # As text it would compare as greater than any number, so only what a float would round is text.
            return float(value) if exact(float(value)) == value else to_text(value)
        return to_text(value) if type(value) is int and not -(2**63) <= value < 2**63 else value

    def _constant(self, value: Any) -> str:
        if value is None or isinstance(value, bool) or (is_number(value) and is_finite(value)):
            return " " + to_text(value)  # the space keeps a minus sign from making a comment
        text = str(value) if isinstance(value, datetime) else to_text(value)
        if SLOT in text:
            raise TemplateError("a constant cannot hold a NUL character")
        text = text.replace("'", "''")
        if self.dialect == "postgresql" and "\\" in text:  # right whatever standard_conforming_strings says
            return "E'" + text.replace("\\", "\\\\") + "'"
        return f"'{text}'"
