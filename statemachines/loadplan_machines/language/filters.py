"""The filters, tests, functions and methods that an expression can call.

Jinja's own are used where they are exact, strict and bounded. The others are replaced or left out: its `int`
turns any text into 0, its `join` prints Python's spelling of a value, and `center` can fill the memory.
"""

import re
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from datetime import date
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Decimal
from functools import partial, reduce
from typing import Any

from jinja2 import Environment, StrictUndefined, Undefined
from jinja2.filters import FILTERS, do_indent
from jinja2.runtime import new_context
from jinja2.tests import TESTS

from loadplan_machines.errors import Invalid, suggestion
from loadplan_machines.language.dates import DATE_FILTERS, date_range, strftime
from loadplan_machines.language.fuel import CHARS_PER_FUEL, burn, burn_for
from loadplan_machines.language.lookup import Missing, TemplateError, look_up
from loadplan_machines.language.operators import COMPARISONS, EXACT, calculate, contains, equal
from loadplan_machines.language.values import (
    describe,
    exact,
    from_json,
    is_number,
    pack,
    plain,
    read_as,
    to_json,
    to_text,
)

_FUEL_PER_CALL = 8
_NO_DEFAULT = sentinel("_NO_DEFAULT")
_ROUNDINGS = {"common": ROUND_HALF_UP, "ceil": ROUND_CEILING, "floor": ROUND_FLOOR}
_JINJA_TEXT_FILTERS = (
    "capitalize",
    "escape",
    "e",
    "lower",
    "title",
    "trim",
    "truncate",
    "upper",
    "wordcount",
)
_JINJA_FILTERS = (
    *("count", "d", "default", "dictsort", "filesizeformat", "first", "groupby", "items", "last", "length"),
    *("list", "map", "max", "min", "reject", "rejectattr", "reverse", "select", "selectattr", "sort"),
    *("unique", "urlencode"),
)


def _converter(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    def converted(value: Any, default: Any = _NO_DEFAULT) -> Any:
        try:
            return convert(value)
        except Invalid:
            if default is _NO_DEFAULT:
                raise
            return default

    return converted


def _decimal(value: Any) -> Decimal:
    number = int(value) if isinstance(value, bool) else read_as("number", value)
    return Decimal(value.strip()) if isinstance(value, str) else exact(number)


def _round(value: Any, precision: int = 0, method: str = "common") -> Any:
    """Halves round away from zero, as they do in accounts."""
    if method not in _ROUNDINGS:
        raise TemplateError(f"'round' has the methods common, ceil and floor, not '{method}'")
    rounded = _decimal(value).quantize(Decimal(1).scaleb(-precision), _ROUNDINGS[method], EXACT)
    return type(value)(rounded) if type(value) in (int, float) else rounded


def _abs(value: Any) -> Any:
    number = read_as("number", value)
    return number.copy_abs() if isinstance(number, Decimal) else abs(number)


def _elements(value: Any, attribute: Any = None) -> list[Any]:
    return list(value) if attribute is None else list(call_filter("map", value, attribute=attribute))


def _sum(value: Any, attribute: Any = None, start: Any = 0) -> Any:
    return reduce(partial(calculate, "+"), _elements(value, attribute), start)


def _join(value: Any, d: str = "", attribute: Any = None) -> str:
    texts = [to_text(each) for each in _elements(value, attribute)]
    burn(chars=sum(map(len, texts)) + len(d) * len(texts))
    return d.join(texts)


def _replace(value: Any, old: Any, new: Any, count: int = -1) -> str:
    text, old, new = to_text(value), to_text(old), to_text(new)
    burn(chars=text.count(old) * len(new))
    return text.replace(old, new, count)


def _burn_for_widths(pattern: str, fields: str, values: Any) -> None:
    found = re.findall(fields, pattern)
    if any("*" in field or "{" in field[1:] for field in found):
        raise TemplateError("a width in a format must be written out")
    widths = sum(int(digits) for field in found for digits in re.findall("[0-9]+", field))
    burn(len(found), widths + len(found) * max((len(to_text(value)) for value in values), default=0))


def percent_format(pattern: str, /, *args: Any, **named: Any) -> str:
    _burn_for_widths(pattern, r"%(?:\([^)]*\))?[-+ #0-9.*]*", [*args, *named.values()])
    return pattern % (named or args)


def _brace_format(pattern: str, /, *args: Any, **named: Any) -> str:
    if re.search(r"\{[^{}:]*[.\[]", pattern):
        raise TemplateError("a format cannot reach into a value; pass the part itself")
    _burn_for_widths(pattern, r"\{[^}]*", [*args, *named.values()])
    return pattern.format(*args, **named)


def _indent(value: Any, width: int | str = 4, first: bool = False, blank: bool = False) -> str:
    text = to_text(value)
    burn(chars=(len(text.splitlines()) + 1) * (width if isinstance(width, int) else len(width)))
    return do_indent(text, width, first, blank)


def _batch(value: Any, size: int) -> list[Any]:
    if size < 1:
        raise TemplateError("'batch' needs a size of 1 or more")
    elements = list(value)
    return [elements[start : start + size] for start in range(0, len(elements), size)]


def _padder(pad: Callable[..., str]) -> Callable[..., str]:
    def padded(value: Any, width: int, *fill: str) -> str:
        burn(chars=width)
        return pad(to_text(value), width, *fill)

    return padded


def _on_text(function: Callable[..., Any]) -> Callable[..., Any]:
    def on_text(value: Any, *args: Any, **named: Any) -> Any:
        leading = (JINJA,) if hasattr(function, "jinja_pass_arg") else ()
        return function(*leading, to_text(value), *args, **named)

    return on_text


def _range(*bounds: Any) -> list[int]:
    numbers = range(*(read_as("integer", bound) for bound in bounds))
    burn((numbers.stop - numbers.start) // numbers.step)
    return list(numbers)


def _zip(*lists: Any) -> list[Any]:
    burn(sum(map(len, lists)))
    return [list(row) for row in zip(*lists, strict=False)]


class _Jinja(Environment):
    """What Jinja's filters call back into, to read an element or to apply another filter or a test."""

    def getitem(self, obj: Any, argument: Any) -> Any:
        try:
            return look_up(obj, argument, "element")
        except Missing as missing:
            return self.undefined(str(missing))

    def call_filter(
        self, name: str, value: Any, args: Any = None, kwargs: Any = None, *_: Any, **__: Any
    ) -> Any:
        burn(_FUEL_PER_CALL)
        if name not in ("length", "count", "first", "last", "default", "d"):
            burn_for(value)
        if name == "map":  # which can put a copy of an argument in the place of each element
            given = [*args[1:], *(each for key, each in kwargs.items() if key != "attribute")]
            burn(chars=len(value) * sum(len(pack(each)) * _weight(each) for each in given))
        result = _settled(super().call_filter(name, value, args, kwargs, _CONTEXT))
        if isinstance(result, str):
            burn_for(result)
        return result

    def call_test(
        self, name: str, value: Any, args: Any = None, kwargs: Any = None, *_: Any, **__: Any
    ) -> Any:
        burn(_FUEL_PER_CALL)
        return super().call_test(name, value, args, kwargs, _CONTEXT)


def _weight(value: Any) -> int:
    """What one byte of a value's stored form counts for, in characters."""
    return 1 if isinstance(value, str) else CHARS_PER_FUEL


def _settled(result: Any) -> Any:
    """Jinja's filters are lazy, and a map's methods give views. Values are lists."""
    if isinstance(result, Iterator | KeysView | ValuesView | ItemsView):
        result = list(result)
    if isinstance(result, list):
        burn(len(result))
    return result


JINJA = _Jinja(undefined=StrictUndefined)
JINJA.filters = {
    **{name: FILTERS[name] for name in _JINJA_FILTERS},
    **{name: _on_text(FILTERS[name]) for name in _JINJA_TEXT_FILTERS},
    **DATE_FILTERS,
    "abs": _abs,
    "batch": _batch,
    "bool": _converter(partial(read_as, "boolean")),
    "center": _padder(str.center),
    "decimal": _converter(_decimal),
    "float": _converter(lambda value: float(_decimal(value))),
    "format": percent_format,
    "fromjson": from_json,
    "indent": _indent,
    "int": _converter(lambda value: int(_decimal(value))),
    "join": _join,
    "lines": _on_text(str.splitlines),
    "replace": _replace,
    "round": _round,
    "split": _on_text(str.split),
    "string": to_text,
    "sum": _sum,
    "tojson": lambda value: to_json(plain(value)),
    "zip": _zip,
}
JINJA.tests = {
    **{name: TESTS[name] for name in ("defined", "undefined", "none", "boolean", "true", "false", "integer")},
    **{
        name: TESTS[name] for name in ("float", "string", "mapping", "sequence", "iterable", "lower", "upper")
    },
    **dict.fromkeys(("eq", "==", "equalto"), equal),
    **dict.fromkeys(("ne", "!="), COMPARISONS["ne"]),
    **dict.fromkeys(("lt", "<", "lessthan"), COMPARISONS["lt"]),
    **dict.fromkeys(("le", "<="), COMPARISONS["lteq"]),
    **dict.fromkeys(("gt", ">", "greaterthan"), COMPARISONS["gt"]),
    **dict.fromkeys(("ge", ">="), COMPARISONS["gteq"]),
    "in": contains,
    "number": is_number,
    "even": lambda value: calculate("%", value, 2) == 0,
    "odd": lambda value: calculate("%", value, 2) == 1,
    "divisibleby": lambda value, divisor: calculate("%", value, divisor) == 0,
    "startingwith": _on_text(str.startswith),
    "endingwith": _on_text(str.endswith),
}
_CONTEXT = new_context(JINJA, None, {})

FUNCTIONS: dict[str, Callable[..., Any]] = {"range": _range, "date_range": date_range, "dict": dict}

_TEXT_METHODS = (
    *("capitalize", "count", "endswith", "find", "isalnum", "isalpha", "isdigit", "lower", "lstrip"),
    *("removeprefix", "removesuffix", "rsplit", "rstrip", "split", "splitlines", "startswith", "strip"),
    *("title", "upper"),
)
# None of these changes its value.
_METHODS: dict[type, dict[str, Callable[..., Any]]] = {
    str: {
        **{name: getattr(str, name) for name in _TEXT_METHODS},
        **{name: _padder(getattr(str, name)) for name in ("ljust", "rjust", "zfill")},
        "format": _brace_format,
        "join": lambda separator, elements: _join(elements, separator),
        "replace": _replace,
    },
    Mapping: {name: getattr(Mapping, name) for name in ("get", "items", "keys", "values")},
    list: {name: getattr(list, name) for name in ("count", "index")},
    date: {
        "date": DATE_FILTERS["date"],
        "isoformat": to_text,
        "isoweekday": date.isoweekday,
        "replace": lambda moment, **parts: moment.replace(**parts),
        "strftime": strftime,
        "weekday": date.weekday,
    },
}
METHOD_NAMES = frozenset(name for methods in _METHODS.values() for name in methods)


def call_filter(name: str, value: Any, /, *args: Any, **named: Any) -> Any:
    result = JINJA.call_filter(name, value, args, named)
    if isinstance(result, Undefined):
        raise Missing(f"'{name}' has no value to give: {result._undefined_message}")
    return result


def call_test(name: str, value: Any, /, *args: Any, **named: Any) -> Any:
    return JINJA.call_test(name, value, args, named)


def call_method(name: str, value: Any, /, *args: Any, **named: Any) -> Any:
    methods = next((methods for kind, methods in _METHODS.items() if isinstance(value, kind)), {})
    if name not in methods:
        raise TemplateError(f"{describe(value)} has no method '{name}'{suggestion(name, methods)}")
    if not isinstance(value, Mapping):
        burn_for(value)
    return _settled(methods[name](value, *args, **named))
