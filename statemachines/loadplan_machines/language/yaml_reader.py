"""Reading YAML into maps and lists that know their lines.

PyYAML only parses. Its own resolver would read NO as false and 12:30 as 750, and take a repeated key
silently. Here keys are always text, and of the values only true, false, null and plain decimal numbers are
not. A number with a fraction is a Decimal, so `to_text` gives every scalar back as it was spelt.
"""

import io
import json
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import yaml

from loadplan_machines.errors import InvalidFile, Mistake

MAX_FILE_BYTES = 32 * 2**20
MAX_YAML_DEPTH = 200
MAX_YAML_VALUES = 3_000_000  # with aliases expanded
_CHARS_PER_VALUE = 64  # a long text counts as several values

_CONSTANTS = {"true": True, "false": False, "null": None, "": None}
_NUMBER = re.compile(r"(?:0|-?[1-9][0-9]{0,999}|-0(?=\.))(\.[0-9]{1,999})?")
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")  # as YAML counts lines
_SURROGATE_PAIR = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)
_NO_BREAK_SPACE = re.compile(r"[ -]*(?:\w+:)?\xa0")
_TOO_DEEP = f"a file may nest at most {MAX_YAML_DEPTH} deep"
_QUOTE_TEMPLATE = 'quote this value, as in "{{ vars.name }}": YAML reads a bare { as the start of a map'


class Map(dict[str, Any]):
    __slots__ = ("blocks", "line", "lines")
    line: int
    lines: dict[str, int]  # of each key
    blocks: tuple[str, ...]  # the keys whose values are written as `|` blocks


class Sequence(list[Any]):
    __slots__ = ("line", "lines")
    line: int
    lines: list[int]  # of each element


class YamlDocument(NamedTuple):
    value: Any
    line: int
    text: str
    mistakes: list[Mistake]  # those that did not stop the reading, such as a repeated key


def check_file_size(data: bytes, file: str) -> None:
    if len(data) > MAX_FILE_BYTES:
        raise InvalidFile([Mistake(file, 0, f"a file may have at most {MAX_FILE_BYTES // 2**20} MiB")])


def decode(data: bytes, file: str) -> str:
    """A text file's content, without a byte order mark and with plain line feeds."""
    check_file_size(data, file)
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidFile([Mistake(file, line, "this is not UTF-8 text; save the file as UTF-8")]) from None


def read_yaml(data: bytes, file: str) -> list[YamlDocument]:
    """The documents of a file, less the empty ones. Raises InvalidFile if the YAML cannot be read."""
    text = decode(data, file)
    if re.match(r'\s*\{\s*"', text):  # JSON may escape a character as two halves, which YAML refuses
        text = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[1]}"') if pair[1] else pair[0], text)
    reader = _Reader(text, file)
    try:
        return reader.documents()
    except yaml.MarkedYAMLError as error:
        mistake = reader.explain(error)
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        mistake = Mistake(file, line, f"YAML does not allow the control character U+{error.character:04X}")
    raise InvalidFile([*reader.mistakes, mistake])


def line_of(value: Any, path: tuple[Any, ...], line: int) -> int:
    """The line of the deepest part of `value` that the path leads to; `line` if it leads nowhere."""
    for part in path:
        if (isinstance(value, Map) and part in value) or (isinstance(value, Sequence) and type(part) is int):
            value, line = value[part], value.lines[part]
    return line


@dataclass
class _Anchored:
    value: Any
    size: int
    height: int


class _Reader:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.lines = _LINE_BREAK.split(text)
        self.mistakes: list[Mistake] = []
        self._next_event: Any = yaml.CBaseLoader(text).get_event
        self._anchors: dict[str, _Anchored] = {}
        self._size = 0
        self._deepest = 0

    def documents(self) -> list[YamlDocument]:
        documents: list[YamlDocument] = []
        self._next_event()  # the stream's start
        while not isinstance(start := self._next_event(), yaml.StreamEndEvent):
            first, earlier_mistakes = self._next_event(), len(self.mistakes)
            value = self._value(first, 0)
            end = self._next_event().start_mark
            lines = self.lines[start.start_mark.line if documents else 0 : end.line + bool(end.column)]
            if value is not None:
                text = "\n".join(lines).removeprefix("---\n") + "\n"
                documents.append(
                    YamlDocument(value, first.start_mark.line + 1, text, self.mistakes[earlier_mistakes:])
                )
        return documents

    def explain(self, error: yaml.MarkedYAMLError) -> Mistake:
        problem, mark = str(error.problem), error.problem_mark
        if error.context_mark and ("end of stream" in problem or "simple key" in str(error.context)):
            mark = error.context_mark
        index = min(mark.line if mark else 0, len(self.lines) - 1)
        line, message = self.lines[index], f"not valid YAML: {problem}"
        if "nesting depth" in problem:  # libyaml reads ahead, and may reach its own limit first
            message = _TOO_DEEP
        elif re.match(r" *(?:- *)?\t", line) and re.search("tab|any token", problem):
            message = "this line is indented with a tab; YAML needs spaces"
        elif odd := [at for at in (max(index - 1, 0), index) if _NO_BREAK_SPACE.match(self.lines[at])]:
            index, message = odd[0], "this line has a no-break space where YAML needs a plain one"
        elif "any token" in problem:
            message = "YAML cannot start a key or a value with @, ` or %; quote it, or remove the line"
        elif "mapping values" in problem:
            message += "; check the indentation, and quote a value that has ': ' in it"
        elif "{{" in line and "flow" in str(error.context):
            message += f"; {_QUOTE_TEMPLATE}"
        elif "escape" in problem:
            message += "; use single quotes around text with backslashes"
        elif error.context and error.context_mark and error.context_mark.line != index:
            message += f" {error.context} that starts on line {error.context_mark.line + 1}"
        return Mistake(self.file, index + 1, message)

    def _note(self, event: Any, message: str) -> None:
        self.mistakes.append(Mistake(self.file, event.start_mark.line + 1, message))

    def _stop(self, event: Any, message: str) -> InvalidFile:
        self._note(event, message)
        return InvalidFile(self.mistakes)

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.anchor is not None:
            return self._anchored(event, depth)
        if event.tag is not None and event.tag != "tag:yaml.org,2002:str":
            self._note(event, "YAML reads '!' as a tag, and tags are not supported; quote the value")
        if kind is not yaml.ScalarEvent:
            self._grow(event, 1, depth + 1)
            return (
                self._map(event, depth + 1)
                if kind is yaml.MappingStartEvent
                else self._list(event, depth + 1)
            )
        text = event.value
        self._grow(event, 1 + len(text) // _CHARS_PER_VALUE, depth)
        if event.style or event.tag:
            return text
        if number := _NUMBER.fullmatch(text):
            return Decimal(text) if number[1] else int(text)
        return _CONSTANTS.get(text, text)

    def _grow(self, event: Any, size: int, depth: int) -> None:
        self._size += size
        if self._size > MAX_YAML_VALUES:
            raise self._stop(event, f"a file may hold at most {MAX_YAML_VALUES:,} values, aliases expanded")
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_YAML_DEPTH:
                raise self._stop(event, _TOO_DEEP)

    def _anchored(self, event: Any, depth: int) -> Any:
        name, size_before, deepest_before = event.anchor, self._size, self._deepest
        event.anchor, self._deepest = None, depth
        value = self._value(event, depth)
        self._anchors[name] = _Anchored(value, self._size - size_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            raise self._stop(
                event, f"no anchor &{event.anchor} ends before this alias; quote text that starts with *"
            )
        self._grow(event, anchored.size, depth + anchored.height)
        return anchored.value

    def _list(self, start: Any, depth: int) -> Sequence:
        result = Sequence()
        result.line, result.lines = start.start_mark.line + 1, []
        while type(event := self._next_event()) is not yaml.SequenceEndEvent:
            result.lines.append(event.start_mark.line + 1)
            result.append(self._value(event, depth))
        return result

    def _map(self, start: Any, depth: int) -> Map:
        result = Map()
        result.line, result.lines, result.blocks = start.start_mark.line + 1, {}, ()
        merged: list[Map] = []
        while type(key_event := self._next_event()) is not yaml.MappingEndEvent:
            kind = type(key_event)
            if kind is not yaml.ScalarEvent:
                is_template = kind is yaml.MappingStartEvent and start.flow_style
                raise self._stop(key_event, _QUOTE_TEMPLATE if is_template else "a key must be plain text")
            key, event = key_event.value, self._next_event()
            value = self._value(event, depth)
            if key == "<<" and not key_event.style:
                merged += self._to_merge(key_event, value)
            elif key in result:
                self._note(key_event, f"'{key}' is given twice; the first is on line {result.lines[key]}")
            else:
                result[key], result.lines[key] = value, key_event.start_mark.line + 1
                if type(value) is str and getattr(event, "style", "") == "|":
                    result.blocks += (key,)
        for other in merged:
            for key in [key for key in other if key not in result]:
                result[key], result.lines[key] = other[key], other.lines[key]
        return result

    def _to_merge(self, event: Any, value: Any) -> list[Map]:
        maps = value if isinstance(value, list) else [value]
        if all(isinstance(each, Map) for each in maps):
            return maps
        self._note(event, "'<<' takes a map, or a list of maps")
        return []
