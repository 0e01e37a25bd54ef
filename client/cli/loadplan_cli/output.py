"""All that the commands print. Users' text passes through here, so it can never act on a terminal."""

import io
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TextIO

from loadplan_cli import exits
lazy from loadplan.values import encode

# Control characters but tab and line feed, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "magenta": 35, "cyan": 36}


class Span(NamedTuple):
    text: str
    style: str = ""


type Line = Sequence[str | Span]


def prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # The command was started with it closed.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def harmless(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def render(lines: Iterable[Line], stream: TextIO) -> str:
    in_colour = is_terminal(stream) and not os.environ.get("NO_COLOR")

    def shown(part: str | Span) -> str:
        if isinstance(part, str):
            return harmless(part)
        text = harmless(part.text)
        return f"\x1b[{_STYLES[part.style]}m{text}\x1b[0m" if in_colour and part.style and text else text

    return "".join(f"{''.join(map(shown, line))}\n" for line in lines)


def write(stream: TextIO, data: str | bytes, *, vital: bool = True) -> None:
    """If nobody reads it any more, the command ends quietly, unless it has more to do than print this."""
    try:
        if isinstance(data, bytes):
            stream.buffer.write(data)
        else:
            stream.write(data)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if vital:
            raise SystemExit(exits.CLOSED_PIPE) from None


def say(*line: str | Span) -> None:
    """Print a result."""
    say_lines([line])


def say_lines(lines: Iterable[Line]) -> None:
    write(sys.stdout, render(lines, sys.stdout))


def tell(*line: str | Span) -> None:
    """Print a message, on stderr."""
    tell_lines([line])


def tell_lines(lines: Iterable[Line]) -> None:
    write(sys.stderr, render(lines, sys.stderr), vital=False)


def print_json(value: Any) -> None:
    """One line of JSON, in ASCII, with decimals exact and times in ISO 8601."""
    write(sys.stdout, f"{encode(value)}\n")


def print_file(data: bytes) -> None:
    """The very bytes of a UTF-8 file, unless they go to a terminal."""
    write(sys.stdout, harmless(data.decode()) if sys.stdout.isatty() else data)


def columns(rows: Sequence[Line], indent: str = "") -> list[Line]:
    """The rows with their cells padded to line up, and no spaces at their ends."""
    spans = [[cell if isinstance(cell, Span) else Span(cell) for cell in row] for row in rows]
    widths: dict[int, int] = {}
    for row in spans:
        for index, cell in enumerate(row[:-1]):
            widths[index] = max(widths.get(index, 0), len(cell.text) + 2)
        while row and not row[-1].text:
            row.pop()
    return [
        [
            indent,
            *(Span(text.ljust(widths[at]), style) for at, (text, style) in enumerate(row[:-1])),
            *row[-1:],
        ]
        for row in spans
    ]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[cell if isinstance(cell, Span) else one_line(str(cell)) for cell in row] for row in rows]
    say_lines(columns([[Span(heading, "dim") for heading in headings], *cells]))


def one_line(text: str, width: int = 200) -> str:
    """The beginning of a text that may be long or have many lines."""
    text = " ".join(text[: 4 * width].split())
    return text if len(text) <= width else f"{text[: width - 3]}..."
