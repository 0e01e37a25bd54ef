"""Putting values into a bash script so that they stay data."""

import re
from functools import lru_cache
from typing import Any

from loadplan_machines.language.lookup import Context, TemplateError
from loadplan_machines.language.shell_scanner import Position, Quoting, scan
from loadplan_machines.language.templates import Expression, Placement, check_size, parse
from loadplan_machines.language.values import describe, to_text

# A value's variable is named after its expression, as a failed step shows the script that ran.
_NOT_IN_NAME = re.compile(r"\W+", re.ASCII)
_REFERENCES = {
    Quoting.BARE: '"${%s}"',
    Quoting.OPERAND: '"${%s}"',
    Quoting.DOUBLE: "${%s}",
    Quoting.SINGLE: "'\"${%s}\"'",
    Quoting.COMMENT: "${%s?}",  # never assigned, so it fails aloud should bash see no comment there
}
_GIVES_INTEGER = ("int", "length", "count")
# Line breaks would shift the script's line numbers, and bash uses the last two as marks of its own.
_ESCAPES = {"'": r"'\''", "\n": r"'$'\n''", "\r": r"'$'\r''", "\x01": r"'$'\x01''", "\x7f": r"'$'\x7f''"}


@lru_cache(1024)
def _positions(script: str) -> list[Position]:
    try:
        return scan(parse(script).marked())
    except RecursionError:
        raise TemplateError("the script nests too deeply") from None


def _problem(expression: Expression, position: Position) -> str:
    if position.is_arithmetic and not position.problem and expression.last_filter not in _GIVES_INTEGER:
        return "bash would evaluate the value here as arithmetic; if it is an integer, end it with '| int'"
    return position.problem


def shell_placements(script: str) -> list[Placement]:
    template = parse(script)
    return [
        Placement(expression, offset, _problem(expression, position))
        for expression, offset, position in zip(
            template.expressions, template.offsets, _positions(script), strict=True
        )
        if position.quoting is not Quoting.COMMENT
    ]


def render_shell(script: str, context: Context) -> str:
    """A whole script, which assigns the values on its first line. It may hold secrets."""
    if "{{" not in script:
        return script
    template = parse(script)
    assignments, body, size = [], [template.texts[0]], 0
    for index, position in enumerate(_positions(script)):
        expression = template.expressions[index]
        name = f"_{_NOT_IN_NAME.sub('_', expression.source).strip('_')[:30]}_{index}"
        if position.quoting is not Quoting.COMMENT:
            value = _value(expression, position, context)
            if isinstance(value, list) and position.quoting is Quoting.BARE:
                assignments.append(f"{name}=({' '.join(_quoted(expression, each) for each in value)}); ")
                name += "[@]"
            else:
                assignments.append(f"{name}={_quoted(expression, value)}; ")
            size += len(assignments[-1])
            check_size(size)
        body += (_REFERENCES[position.quoting] % name, template.texts[index + 1])
    return "".join(assignments + body)


def _value(expression: Expression, position: Position, context: Context) -> Any:
    if problem := _problem(expression, position):
        raise TemplateError(f"{{{{ {expression.source} }}}}: {problem}")
    value = expression.value(context)
    if position.is_arithmetic and type(value) is not int:
        raise TemplateError(f"{expression.source} must be an integer here, but is {describe(value)}")
    return value


def _quoted(expression: Expression, value: Any) -> str:
    text = to_text(value)
    if "\0" in text:
        raise TemplateError(f"{expression.source} holds a NUL character, which bash cannot carry")
    return f"'{shell_spelling(text)}'"


def shell_spelling(text: str) -> str:
    """A text as it is spelt in a rendered script. A secret must be masked in this form too."""
    for char, escape in _ESCAPES.items():
        text = text.replace(char, escape)
    return text
