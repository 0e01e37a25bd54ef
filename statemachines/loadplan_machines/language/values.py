"""The values that variables hold, and their stored, JSON and text forms.

A value is None, a bool, int, float, Decimal, str, date or datetime, a list of values, or a dict of values
by text. No form but JSON and text changes a value's type, and none loses a digit.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from os import PathLike
from typing import Any

from msgspec import msgpack

from loadplan_machines.errors import Invalid

MAX_VALUE_DEPTH = 100
MAX_DIGITS = 4000  # Python refuses to print an integer of more than 4,300
INTEGER_BOUND: int = 10**MAX_DIGITS

_INTEGER = re.compile(rf"[+-]?[0-9]{{1,{MAX_DIGITS}}}")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

# The MessagePack extensions of the stored form. Each holds the value as ASCII text.
_BIG_INTEGER, _DECIMAL, _DATE, _DATETIME = 1, 2, 3, 4
_EXTENSION_CODES = {int: _BIG_INTEGER, Decimal: _DECIMAL, date: _DATE, datetime: _DATETIME}
_EXTENSION_READERS: dict[int, Callable[[str], Any]] = {
    _BIG_INTEGER: int,
    _DECIMAL: Decimal,
    _DATE: date.fromisoformat,
    _DATETIME: datetime.fromisoformat,
}
_NATIVE = frozenset({str, float, bool, type(None)})
_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(ext_hook=lambda code, data: _EXTENSION_READERS[code](str(data, "ascii"))).decode
_quote = json.JSONEncoder(ensure_ascii=False).encode


def pack(value: Any) -> bytes:
    try:
        return _encode(_tagged(value))
    except UnicodeEncodeError:
        raise Invalid("the value holds text that is not valid Unicode") from None


def unpack(packed: bytes) -> Any:
    return _decode(packed)


def _tagged(value: Any) -> Any:
    kind = type(value)
    if kind in _NATIVE or (kind is int and -(2**63) <= value < 2**63):
        return value
    if kind is dict:
        return {key: each if type(each) in _NATIVE else _tagged(each) for key, each in value.items()}
    if kind is list:
        return [each if type(each) in _NATIVE else _tagged(each) for each in value]
    if kind in _EXTENSION_CODES:
        return msgpack.Ext(_EXTENSION_CODES[kind], str(value).encode())
    return _tagged(plain(value))


def least_bytes(value: Any, weighed: dict[int, int]) -> int:
    """A lower bound on the size of the stored form, found without walking a shared list or map twice."""
    kind = type(value)
    if kind is str:
        return len(value) + 1
    if kind is not dict and kind is not list:
        return 1
    if id(value) not in weighed:
        parts = (*value, *value.values()) if kind is dict else value
        weighed[id(value)] = 1 + sum([least_bytes(part, weighed) for part in parts])
    return weighed[id(value)]


def to_json(value: Any) -> str:
    """JSON for users. What JSON has no word for (dates, NaN, infinities) becomes text."""
    if isinstance(value, str):
        return _quote(value)
    if isinstance(value, dict):
        return "{" + ", ".join([f"{_quote(key)}: {to_json(each)}" for key, each in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ", ".join([to_json(each) for each in value]) + "]"
    if isinstance(value, date) or (is_number(value) and not is_finite(value)):
        return f'"{to_text(value)}"'
    return to_text(value)


def from_json(text: str | bytes) -> Any:
    try:
        return plain(json.loads(text, parse_float=_read_fraction))
    except RecursionError:
        raise _too_deep() from None
    except (ValueError, ArithmeticError) as error:
        raise Invalid(f"not valid JSON: {error}") from None


def to_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, date):
        return value.isoformat()
    return to_json(plain(value))


def plain(value: Any, depth: int = 0) -> Any:
    """What a Python function or a database driver returned, as a value."""
    kind = type(value)
    if kind is str:
        if not value.isascii():
            pack(value)  # refuses lone surrogates
        return value
    if kind in _NATIVE or kind is date or kind is datetime:
        return value
    if kind is int or kind is Decimal:
        if abs(value) >= INTEGER_BOUND if kind is int else abs(value.adjusted()) >= MAX_DIGITS:
            raise Invalid(f"a number may have at most {MAX_DIGITS:,} digits")
        return value
    if depth >= MAX_VALUE_DEPTH:
        raise _too_deep()
    if isinstance(value, dict):
        result = {plain(to_text(key)): plain(each, depth + 1) for key, each in value.items()}
        if len(result) < len(value):
            raise Invalid("two keys of a map are the same once they are text")
        return result
    if isinstance(value, list):
        return [plain(each, depth + 1) for each in value]
    return plain(_simpler(value), depth + 1)


def _simpler(value: Any) -> Any:
    """An object of another type, one step nearer to being a value."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bytes | bytearray | memoryview):
        raise Invalid("binary data cannot be a value; turn it into text first, such as hex or base64")
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    if isinstance(value, str):
        return "".join(value)
    for base in (int, float, Decimal):
        if isinstance(value, base):
            return base(value)
    if isinstance(value, time | timedelta | PathLike) or type(value).__module__ in ("uuid", "ipaddress"):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    for method in ("tolist", "model_dump"):  # NumPy's and pydantic's
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, set | frozenset):
        return sorted(value, key=lambda each: (0, each) if is_number(each) else (1, to_text(each)))
    # A data frame iterates over the names of its columns, which would silently drop its rows.
    if isinstance(value, Iterable) and not hasattr(value, "columns"):
        return list(value)
    raise Invalid(f"a {type(value).__name__} cannot be a value; use text, numbers, dates, lists and maps")


def _too_deep() -> Invalid:
    return Invalid(f"a value may nest at most {MAX_VALUE_DEPTH} deep")


def same(a: Any, b: Any) -> bool:
    """Whether two values are of one type and content. The order of a map's keys does not matter."""
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(each, b[key]) for key, each in a.items())
    if isinstance(a, list):
        return len(a) == len(b) and all(map(same, a, b, strict=True))
    return bool(a == b or (a != a and b != b))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def is_finite(number: int | float | Decimal) -> bool:
    if isinstance(number, Decimal):
        return number.is_finite()
    return isinstance(number, int) or math.isfinite(number)


def exact(number: int | float | Decimal) -> Decimal:
    """A number as it is written: 0.1, and not the binary fraction nearest to that."""
    return Decimal(repr(number) if isinstance(number, float) else number)


def parse_number(text: str) -> int | float | Decimal | None:
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    return _read_fraction(text) if len(text) <= MAX_DIGITS and _NUMBER.fullmatch(text) else None


def _read_fraction(text: str) -> float | Decimal:
    """A float, which is what Python code expects, unless that would lose digits."""
    number = float(text)
    return number if repr(number) == text or exact(number) == Decimal(text) else Decimal(text)


def parse_moment(text: str) -> date | None:
    """The date or timestamp that a text spells in ISO 8601."""
    text = text.strip()
    try:
        return date.fromisoformat(text) if len(text) <= len("2027-01-02") else datetime.fromisoformat(text)
    except ValueError:
        return None


def describe(value: Any) -> str:
    """A value in a few words, for a message. Long text is left out: a cut secret could not be masked."""
    if isinstance(value, str):
        return f"the text '{value}'" if len(value) <= 200 else "a long text"
    if isinstance(value, Mapping):
        return "a map"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, date):
        return f"the {'timestamp' if isinstance(value, datetime) else 'date'} {to_text(value)}"
    return f"the number {to_text(value)}" if is_number(value) else to_text(value)


def _as_string(value: Any) -> Any:
    return None if isinstance(value, list | dict) else to_text(value)


def _as_number(value: Any) -> Any:
    number = parse_number(value) if isinstance(value, str) else value
    return number if number is not None and is_number(number) and is_finite(number) else None


def _as_integer(value: Any) -> Any:
    number = _as_number(value)
    return int(exact(number)) if number is not None and number == int(number) else None


def _as_boolean(value: Any) -> Any:
    return _BOOLEANS.get(to_text(value).strip().lower())


def _as_date(value: Any) -> Any:
    moment = parse_moment(to_text(value)) if isinstance(value, str | int) else value
    if isinstance(moment, datetime):
        return moment.date()
    return moment if isinstance(moment, date) else None


def _as_container(kind: type) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        try:
            found = from_json(value) if isinstance(value, str) else value
        except Invalid:
            return None
        return found if isinstance(found, kind) else None

    return read


# For each type of variable: its reader, which gives None for what does not fit, and what it wants.
TYPES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "string": (_as_string, "text"),
    "integer": (_as_integer, "an integer"),
    "number": (_as_number, "a number, such as 12.5"),
    "boolean": (_as_boolean, "true or false"),
    "date": (_as_date, "a date, such as 2027-01-31"),
    "list": (_as_container(list), 'a list, as JSON such as ["a", "b"]'),
    "map": (_as_container(dict), 'a map, as JSON such as {"a": 1}'),
}


def read_as(type_name: str, value: Any) -> Any:
    read, wanted = TYPES[type_name]
    result = None if value is None else read(value)
    if result is None:
        raise Invalid(f"expected {wanted}, but got {describe(value)}")
    return result
