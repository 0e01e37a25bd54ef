"""Text with {{ expressions }} in it. A value is put in place once, and is never read as a template."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

from loadplan_machines.language.lookup import ROOTS, Context, TemplateError, look_up, look_up_root
from loadplan_machines.language.values import plain, to_text
lazy from loadplan_machines.language.expressions import Compiler

__all__ = ["TemplateError", "evaluate", "holds", "render", "render_text", "render_url"]

MAX_EXPRESSION_CHARS = 10_000
MAX_RENDERED_CHARS = 64 * 2**20

SLOT = "\0"

_CACHED = 4096
_PATH = re.compile(rf"(?:{'|'.join(ROOTS)})(?:\.[A-Za-z_][A-Za-z0-9_]*)*")
_SIMPLE_END = re.compile(r"[^{}'\"]*\}\}")
_BRACE_OR_STRING = re.compile(r"""[{}]|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_QUOTED_BRACES = re.compile(r"""\{\{\s*(['"])([{}]+|\{%)\1\s*\}\}""")
_LITERAL_HINT = "to write the braces themselves, use {{ '{{' }}"


class Expression(NamedTuple):
    source: str
    value: Callable[[Context], Any]
    # Each name that it reads, with its first key where that is fixed: ("vars", "day"), ("item", None).
    reads: frozenset[tuple[str, str | None]]
    last_filter: str = ""


class Template(NamedTuple):
    """Literal texts, with one expression between each two."""

    texts: tuple[str, ...]
    expressions: tuple[Expression, ...]
    offsets: tuple[int, ...]  # where each expression starts in the whole text

    @property
    def is_lone(self) -> bool:
        return self.texts == ("", "")

    def marked(self) -> str:
        """The text with one SLOT in the place of each expression, for a scanner of another language."""
        if any(SLOT in text for text in self.texts):
            raise TemplateError("a script cannot hold a NUL character")
        return SLOT.join(self.texts)


class Placement(NamedTuple):
    """An expression that a script evaluates, and why it cannot stand where it does, if it cannot."""

    expression: Expression
    offset: int
    problem: str


@lru_cache(_CACHED)
def compile_expression(source: str, as_condition: bool = False) -> Expression:
    source = source.strip()
    if len(source) > MAX_EXPRESSION_CHARS:
        raise TemplateError(f"an expression may have at most {MAX_EXPRESSION_CHARS:,} characters")
    if _PATH.fullmatch(source) and not as_condition:
        return _compile_path(source)  # As most are, so most processes are spared the import of Jinja.
    compiler = Compiler(source)
    value = compiler.compile(as_condition)
    return Expression(source, value, frozenset(compiler.reads), compiler.last_filter)


def _compile_path(source: str) -> Expression:
    root, *keys = names = source.split(".")
    steps = [(key, ".".join(names[: index + 1])) for index, key in enumerate(keys)]

    def value(context: Context) -> Any:
        found = look_up_root(context, root)
        for key, holder_name in steps:
            found = look_up(found, key, holder_name)
        is_lazy_root = not keys and not isinstance(found, dict) and isinstance(found, Mapping)
        return plain(found) if is_lazy_root else found

    return Expression(source, value, frozenset({(root, keys[0] if keys else None)}))


@lru_cache(_CACHED)
def parse(text: str) -> Template:
    texts: list[list[str]] = [[]]  # each in pieces
    expressions, offsets, position = [], [], 0
    while (start := text.find("{{", position)) >= 0:
        if text.startswith("{{{", start) and re.match(r"\{\{\{\s*[a-z]+[.\s}]", text[start : start + 40]):
            start += 1  # a literal brace before a template, as in ${{{ vars.name }}}
        texts[-1].append(text[position:start])
        if braces := _QUOTED_BRACES.match(text, start):
            texts[-1].append(braces[2])
            position = braces.end()
            continue
        try:
            position = _find_end(text, start)
            expressions.append(compile_expression(text[start + 2 : position - 2]))
        except TemplateError as error:
            raise TemplateError(str(error), offset=start) from None
        texts.append([])
        offsets.append(start)
    texts[-1].append(text[position:])
    return Template(tuple(map("".join, texts)), tuple(expressions), tuple(offsets))


def _find_end(text: str, start: int) -> int:
    if simple := _SIMPLE_END.match(text, start + 2):
        return simple.end()
    depth = 0
    for token in _BRACE_OR_STRING.finditer(text, start + 2, start + MAX_EXPRESSION_CHARS):
        if token[0] == "{":
            depth += 1
        elif token[0] == "}":
            if depth == 0 and text.startswith("}}", token.start()):
                return token.start() + 2
            depth -= 1
    raise TemplateError(f"'{{{{' is not closed within {MAX_EXPRESSION_CHARS:,} characters; {_LITERAL_HINT}")


def evaluate(expression: str, context: Context) -> Any:
    return compile_expression(expression).value(context)


def holds(expression: str, context: Context) -> bool:
    return bool(compile_expression(expression, True).value(context))


def render(value: Any, context: Context) -> Any:
    """A value with its templates filled in. Text that is one template alone takes that template's type."""
    if isinstance(value, str):
        if "{{" not in value:
            return value
        template = parse(value)
        return template.expressions[0].value(context) if template.is_lone else render_text(value, context)
    if isinstance(value, dict):
        return {render_text(key, context): render(each, context) for key, each in value.items()}
    if isinstance(value, list):
        return [render(each, context) for each in value]
    return value


def render_text(text: str, context: Context) -> str:
    if "{{" not in text:
        return text
    template = parse(text)
    return _join(template, lambda index: to_text(template.expressions[index].value(context)))


def render_url(text: str, context: Context) -> str:
    """A URL whose values are percent-encoded, but for one that is its beginning."""
    if "{{" not in text:
        return text
    template = parse(text.strip())

    def piece(index: int) -> str:
        expression = template.expressions[index]
        value = to_text(expression.value(context))
        if (index == 0 and not template.texts[0]) or expression.last_filter == "urlencode":
            return value
        before, after = template.texts[index : index + 2]
        if value in (".", "..") and before.endswith("/") and after[:1] in "/?#":
            raise TemplateError(f"{expression.source} is '{value}', which would lead a URL to another path")
        return quote(value, safe="")

    return _join(template, piece)


def _join(template: Template, piece: Callable[[int], str]) -> str:
    pieces, size = [template.texts[0]], 0
    for index, text in enumerate(template.texts[1:]):
        value = piece(index)
        size += len(value)
        check_size(size)
        pieces += (value, text)
    return "".join(pieces)


def check_size(chars: int) -> None:
    if chars > MAX_RENDERED_CHARS:
        raise TemplateError(f"the templates of one text may give at most {MAX_RENDERED_CHARS:,} characters")
