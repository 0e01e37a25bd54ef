"""Comparison and arithmetic on values.

A shell step's output is always text, and SQLite's dates are too. So text that is compared with a number, a
date or a boolean is read as one. Arithmetic is stricter: it asks for `| int`.
"""

import operator
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal
from typing import Any

from loadplan_machines.language.fuel import burn, burn_for
from loadplan_machines.language.lookup import TemplateError
from loadplan_machines.language.values import (
    INTEGER_BOUND,
    MAX_DIGITS,
    describe,
    exact,
    is_number,
    pack,
    parse_moment,
    parse_number,
    plain,
    to_text,
)

EXACT = Context(prec=2 * MAX_DIGITS)
_ROUNDED = Context(prec=38)  # for results that may never end
_ARITHMETIC: dict[str, tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]] = {
    "+": (operator.add, EXACT.add),
    "-": (operator.sub, EXACT.subtract),
    "*": (operator.mul, EXACT.multiply),
    "/": (operator.truediv, _ROUNDED.divide),
    "//": (operator.floordiv, lambda a, b: _floor_divmod(a, b)[0]),
    "%": (operator.mod, lambda a, b: _floor_divmod(a, b)[1]),
    "**": (operator.pow, _ROUNDED.power),
}


def is_true(value: Any) -> bool:
    """Truth in a condition, where a command that printed "false" or "0" meant no."""
    if isinstance(value, str) and len(value) <= len("false"):
        return value.lower() not in ("", "false", "0")
    return bool(value)


def _read_like(text: str, other: Any) -> Any:
    if isinstance(other, bool):
        return {"true": True, "false": False, "1": True, "0": False}.get(text.strip().lower(), text)
    if is_number(other):
        number = parse_number(text)
        return text if number is None else number
    if isinstance(other, date) and text:
        moment = parse_moment(text)
        if moment is None:
            raise TemplateError(
                f"cannot compare {describe(other)} with {describe(text)}; write it as 2027-01-31"
            )
        return moment
    return text


def _alike(a: Any, b: Any) -> tuple[Any, Any]:
    """Two values, in the forms in which they can be compared."""
    if isinstance(a, str):
        a = _read_like(a, b)
    elif isinstance(b, str):
        b = _read_like(b, a)
    if isinstance(a, Decimal | float) and isinstance(b, Decimal | float) and type(a) is not type(b):
        return exact(a), exact(b)
    if isinstance(a, datetime) and isinstance(b, datetime):
        return aware(a), aware(b)
    if isinstance(a, date) and isinstance(b, date):
        return date(a.year, a.month, a.day), date(b.year, b.month, b.day)
    return a, b


def aware(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def equal(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        burn(len(a))
        return len(a) == len(b) and all(map(equal, a, b, strict=True))
    if isinstance(a, dict) and isinstance(b, dict):
        burn(len(a))
        return a.keys() == b.keys() and all(equal(each, b[key]) for key, each in a.items())
    if type(a) is not type(b) or isinstance(a, datetime):
        a, b = _alike(a, b)
    return bool(a == b)


def contains(needle: Any, haystack: Any) -> bool:
    if isinstance(haystack, Mapping):
        return to_text(needle) in haystack
    burn_for(haystack)
    if isinstance(haystack, str):
        return to_text(needle) in haystack
    if not isinstance(haystack, list | tuple):
        raise TemplateError(f"'in' needs a list, a map or text, but got {describe(haystack)}")
    return needle in haystack or any(equal(needle, each) for each in haystack)


def _ordering(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], bool]:
    def ordered(a: Any, b: Any) -> bool:
        try:
            return bool(compare(*_alike(a, b)))
        except TypeError:
            raise TemplateError(f"cannot compare {describe(a)} with {describe(b)}") from None

    return ordered


# By the names that Jinja's parser gives them.
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": equal,
    "ne": lambda a, b: not equal(a, b),
    "lt": _ordering(operator.lt),
    "lteq": _ordering(operator.le),
    "gt": _ordering(operator.gt),
    "gteq": _ordering(operator.ge),
    "in": contains,
    "notin": lambda a, b: not contains(a, b),
}


def calculate(sign: str, a: Any, b: Any) -> Any:
    if isinstance(a, int | float | Decimal) and isinstance(b, int | float | Decimal):
        return _calculate_numbers(sign, a, b)
    if sign == "+" and any(isinstance(a, kind) and isinstance(b, kind) for kind in (str, list)):
        burn_for(a)
        burn_for(b)
        return a + b
    if sign in "+-" and isinstance(a, date) and type(b) is int:
        return a + timedelta(days=b if sign == "+" else -b)
    if sign == "-" and isinstance(a, date) and isinstance(b, date):
        later, earlier = _alike(a, b)
        days = (later - earlier) / timedelta(days=1)
        return days if isinstance(later, datetime) else int(days)
    if sign == "*" and isinstance(a, list) and type(b) is int:
        burn(len(pack(a)) * b)
        return a * b
    has_text = isinstance(a, str) or isinstance(b, str)
    hint = "; read text as a number with '| int' or '| decimal', or join texts with '~'" if has_text else ""
    raise TemplateError(f"cannot apply '{sign}' to {describe(a)} and {describe(b)}{hint}")


def _calculate_numbers(sign: str, a: Any, b: Any) -> Any:
    if sign in ("/", "//", "%") and not b:
        raise TemplateError("division by zero")
    native, decimal = _ARITHMETIC[sign]
    if isinstance(a, Decimal) or isinstance(b, Decimal):
        return plain(decimal(exact(a), exact(b)))
    if sign == "**" and isinstance(a, int) and (abs(a).bit_length() - 1) * b > INTEGER_BOUND.bit_length():
        raise TemplateError(f"a number may have at most {MAX_DIGITS:,} digits")
    if sign == "/" and isinstance(a, int) and isinstance(b, int) and abs(a) > 2**53:
        return decimal(a, b)  # a float would drop digits
    return plain(native(a, b))


def _floor_divmod(a: Decimal, b: Decimal) -> tuple[Decimal, Decimal]:
    """As for integers and floats. Decimal's own rounds towards zero."""
    quotient, remainder = EXACT.divmod(a, b)
    if remainder and (remainder < 0) != (b < 0):
        return EXACT.subtract(quotient, 1), EXACT.add(remainder, b)
    return quotient, remainder
