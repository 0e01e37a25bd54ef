"""Reaching into a value by key or index, which is all that most templates do."""

from collections.abc import Mapping
from datetime import date
from itertools import islice
from typing import Any

from loadplan_machines.errors import Invalid, suggestion
from loadplan_machines.language.values import describe, to_text

type Context = Mapping[str, Any]
ROOTS = ("vars", "item", "error", "run", "env", "secrets")
# Not evaluated: they tell the SQL around an expression how to write its value.
SQL_FILTERS = ("identifier", "literal")

_DATE_PARTS = ("year", "month", "day", "hour", "minute", "second", "microsecond")
_KEYS_TO_SUGGEST_FROM = 200


class TemplateError(Invalid):
    """A template or an expression cannot be read, or cannot be evaluated."""

    def __init__(self, message: str, offset: int = 0) -> None:
        super().__init__(message)
        self.offset = offset  # where in its text the template starts, if the fault was found in reading it


class Missing(TemplateError):
    """A name has no value. Only `default` and `is defined` forgive this."""


def look_up_root(context: Context, name: str) -> Any:
    try:
        return context[name]
    except KeyError:
        raise Missing(f"'{name}' has no value here{suggestion(name, context)}") from None


def look_up(holder: Any, key: Any, holder_name: str) -> Any:
    """One part of a value. Python's own attributes are out of reach."""
    if isinstance(holder, dict | Mapping):
        try:
            return holder[key if isinstance(key, str) else to_text(key)]
        except KeyError:
            raise _no_key(holder, to_text(key), holder_name) from None
    if isinstance(holder, tuple) and key in getattr(holder, "_fields", ()):  # what `groupby` gives
        return getattr(holder, key)
    if isinstance(holder, list | tuple | str) and isinstance(key, int):
        if -len(holder) <= key < len(holder):
            return holder[key]
        raise Missing(f"{holder_name} has no element {key}: its length is {len(holder)}")
    if isinstance(holder, date) and key in _DATE_PARTS and hasattr(holder, key):
        return getattr(holder, key)
    raise Missing(f"{holder_name} is {describe(holder)}, which has no '{to_text(key)}'")


def _no_key(holder: Mapping[str, Any], key: str, holder_name: str) -> Missing:
    if holder_name == "secrets":
        return Missing(
            f"secrets.{key} is not set: set $LOADPLAN_SECRET_{key}, or write secrets/{key} in the home"
        )
    if holder_name == "vars":
        return Missing(f"vars.{key} has no value yet")
    known = islice(holder, _KEYS_TO_SUGGEST_FROM)
    return Missing(f"{holder_name}.{key} has no value{suggestion(key, known)}")
