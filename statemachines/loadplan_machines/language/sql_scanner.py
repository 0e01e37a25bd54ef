"""Cutting a SQL script into tokens and statements, as each database reads it."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from loadplan_machines.language.templates import SLOT


class Token(NamedTuple):
    kind: str  # word, quoted, slot, sign, or end: the mark that ends a statement under DELIMITER
    word: str  # a word in lower case, or a sign; empty for the other kinds
    start: int
    end: int


def _quotes(mark: str, *, backslashes: bool = False) -> str:
    inside = rf"[^{mark}\\]++|\\." if backslashes else f"[^{mark}]++"
    return f"{mark}(?:{inside}|{mark}{mark})*{mark}?"


_BLOCK_COMMENT = r"/\*.*?(?:\*/|\Z)"
_COMMENTS = {
    "sqlite": rf"--[^\n]*|{_BLOCK_COMMENT}",
    "postgresql": r"--[^\n\r]*|/\*",  # these nest, which _comment_end follows
    "mysql": rf"(?:#|--(?=\s|\Z))[^\n]*|(?!/\*M?!){_BLOCK_COMMENT}",
}
_QUOTED = {
    "sqlite": [_quotes("'"), _quotes('"'), _quotes("`"), r"\[[^\]]*\]?"],
    "postgresql": [
        "[eE]" + _quotes("'", backslashes=True),
        _quotes("'"),
        _quotes('"'),
        r"(?P<tag>\$(?:[^\W0-9]\w*)?\$).*?(?:(?P=tag)|\Z)",
    ],
    # MySQL runs what is inside /*! … */.
    "mysql": [_quotes("'", backslashes=True), _quotes('"', backslashes=True), _quotes("`"), _BLOCK_COMMENT],
}
_COMMENT_MARK = re.compile(r"/\*|\*/")
_DELIMITER = re.compile(r"delimiter[ \t]+(\S+)[^\n]*", re.IGNORECASE)
_MYSQL_BLOCKS = frozenset({"if", "case", "loop", "while", "repeat", "for"})
_MYSQL_ROUTINES = frozenset({"procedure", "function", "trigger", "event"})


@cache
def _token_pattern(dialect: str, delimiter: str) -> re.Pattern[str]:
    end = re.escape(delimiter) if delimiter != ";" else "(?!)"
    word = rf"\w(?:(?!{end})[\w$])*" if delimiter != ";" else r"\w[\w$]*+"
    return re.compile(
        rf"\s*+(?:(?P<end>{end})|(?P<comment>{_COMMENTS[dialect]})|(?P<quoted>{'|'.join(_QUOTED[dialect])})"
        rf"|(?P<word>{word})|(?P<slot>{SLOT})|(?P<sign>.))",
        re.DOTALL,
    )


@cache
def _rest_of_statement(dialect: str) -> re.Pattern[str]:
    """Matches up to the next semicolon, unless a comment comes first."""
    quoted = "|".join(_QUOTED[dialect])
    return re.compile(rf"(?>(?:\s*+(?:{quoted}|\w[\w$]*+|(?!--|/\*|#)[^;]))*)(?=\s*;)", re.DOTALL)


def _comment_end(script: str, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(script, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(script)


def _tokens(script: str, dialect: str) -> Iterator[Token]:
    at, delimiter, at_start = 0, ";", True
    pattern = _token_pattern(dialect, delimiter)
    # A dump is mostly INSERTs, and each can be one token, unless it may end a rule's parentheses.
    skips_inserts = not re.search(r"(?i:\balso|\binstead|\bdo)\s*\(", script)
    while match := pattern.match(script, at):
        kind, at = str(match.lastgroup), match.end()
        start, word = match.start(kind), match[kind].lower() if kind in ("word", "sign") else ""
        if kind == "comment":
            at = _comment_end(script, start) if match[kind] == "/*" else at
        elif dialect == "mysql" and at_start and (change := _DELIMITER.match(script, start)):
            at, delimiter = change.end(), change[1]
            pattern = _token_pattern(dialect, delimiter)
            yield Token("end", "", start, at)
        else:
            if word == "insert" and at_start and skips_inserts and delimiter == ";":
                rest = _rest_of_statement(dialect).match(script, at)
                at = rest.end() if rest and SLOT not in rest[0] else at
            at_start = kind == "end" or word == delimiter
            yield Token(kind, "" if word == ";" != delimiter else word, start, at)


def split(script: str, dialect: str) -> Iterator[list[Token]]:
    """The tokens of each statement, without comments and without the mark that ends it."""
    tokens = list(_tokens(script, dialect))
    words = [token.word for token in tokens] + [""] * 4  # room to look ahead
    find_end = {"sqlite": _sqlite_end, "postgresql": _postgresql_end, "mysql": _mysql_end}[dialect]
    start = 0
    for stop in [index for index, token in enumerate(tokens) if token.kind == "end"] + [len(tokens)]:
        while start < stop:
            end = find_end(words, start, stop)
            if end > start:
                yield tokens[start:end]
            start = end + 1
        start = stop + 1


def _next_semicolon(words: list[str], start: int, stop: int) -> int:
    return next((index for index in range(start, stop) if words[index] == ";"), stop)


def _sqlite_end(words: list[str], start: int, stop: int) -> int:
    head = [word for word in words[start : start + 4] if word not in ("explain", "temp", "temporary")]
    end = _next_semicolon(words, start, stop)
    if head[:2] == ["create", "trigger"]:
        while end < stop and words[end - 2 : end] != [";", "end"]:
            end = _next_semicolon(words, end + 1, stop)
    return end


def _postgresql_end(words: list[str], start: int, stop: int) -> int:
    depth = 0  # a rule's actions are in parentheses, and a function's may be in BEGIN ATOMIC
    for index in range(start, stop):
        word, before = words[index], words[index - 1]
        if word == "(" or (word == "atomic" and before == "begin" and words[start] == "create"):
            depth += 1
        elif word == ")" or (word == "end" and before in (";", "atomic") and depth > 0):
            depth -= 1
        elif word == ";" and depth <= 0:
            return index
    return stop


def _mysql_end(words: list[str], start: int, stop: int) -> int:
    if not _is_compound(words, start):
        return _next_semicolon(words, start, stop)
    blocks: list[str] = []
    for index in range(start, stop):
        word, before = words[index], words[index - 1] if index > start else ";"
        if word == ";" and not blocks:
            return index
        if before in (".", "@"):
            continue
        if word == "end" and blocks:
            # END is no reserved word, so it may be a column's name.
            if blocks[-1] in ("case", words[index + 1]) or before in (";", "begin", "atomic"):
                blocks.pop()
        elif before != "end" and _opens_block(words, index, stop):
            blocks.append(word)
    return stop


def _is_compound(words: list[str], start: int) -> bool:
    first, second = words[start : start + 2]
    if first in ("create", "alter"):
        kinds = _MYSQL_ROUTINES | {"table", "view", "index", "database", "user", "sequence", ";"}
        return next((word for word in words[start : start + 16] if word in kinds), "") in _MYSQL_ROUTINES
    return first in _MYSQL_BLOCKS or (first, second) == ("begin", "not") or second == ":"


def _opens_block(words: list[str], index: int, stop: int) -> bool:
    word, after = words[index], words[index + 1 : index + 4]
    if word == "begin":  # which, too, may be a column's name
        before_name = ("(", ",", "=", "<", ">", "select", "where", "and", "or", "by", "set", "as", "declare")
        return words[index - 1] not in before_name and after[0] not in (",", ")", "=", ";", "from")
    if word == "if":
        rest = after[1:] if after[0] == "not" else after
        return rest[1] == "(" if rest[0] == "exists" else not _has_arguments(words, index + 1, stop)
    if word == "repeat":
        return after[0] != "("
    if word == "for":
        return after[1] == "in"
    return word in _MYSQL_BLOCKS


def _has_arguments(words: list[str], start: int, stop: int) -> bool:
    """Whether parentheses with a comma start here, as they do after the function IF."""
    depth = 0
    for index in range(start, stop):
        depth += (words[index] == "(") - (words[index] == ")")
        if depth == 0 or (depth == 1 and words[index] == ","):
            return depth == 1 and "then" not in words[start:index]
    return False
