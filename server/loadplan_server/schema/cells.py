"""Whether a value fits a type. Databases round or cut some that do not, so this is asked before they are."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Context, Decimal
from typing import Any

from loadplan_machines.language.values import describe, exact, parse_moment, parse_number, to_text
from loadplan_machines.schema.catalog import Column, SchemaError
from loadplan_machines.schema.types import INTEGER_BITS, ColumnType
from loadplan_server.databases.columns import DOUBLE_DIGITS, Batch

_AS_DOUBLE = Context(prec=DOUBLE_DIGITS)
_WIDE = Context(prec=2000)
_BOOLEANS = {"1": True, "true": True, "t": True, "0": False, "false": False, "f": False}
# Values of these classes need no look: where one is out of range, the database says so.
_TRUSTED: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(INTEGER_BITS, (int,)),
    **dict.fromkeys(("char", "varchar", "text"), (str,)),
    **dict.fromkeys(("binary", "varbinary"), (bytes,)),
    "boolean": (bool,),
    "float": (float, int),
    "decimal": (int,),
    "date": (date,),
}


def fitted(value: Any, type: ColumnType) -> Any:
    """The same value as the type holds it. None if it holds no such value."""
    return _FITTERS[type.kind](value, type)


def misfit(value: Any, type: ColumnType) -> str:
    return f"{'binary data' if isinstance(value, bytes) else describe(value)}, which does not fit {type}"


def checked(batches: Iterable[Batch], table: str, doubtful: dict[int, Column]) -> Iterator[Batch]:
    """The rows, with the values at the doubtful positions fitted to their columns."""
    for batch in batches:
        by_column: list[Sequence[Any]] = list(zip(*batch, strict=True)) if doubtful else []
        changed = False
        for position, column in doubtful.items():
            values = by_column[position]
            if not set(map(type, values)) <= {type(None), *_TRUSTED.get(column.type.kind, ())}:
                by_column[position] = [
                    value if value is None else _fit(value, table, column) for value in values
                ]
                changed = True
        yield list(zip(*by_column, strict=True)) if changed else batch


def _fit(value: Any, table: str, column: Column) -> Any:
    if (result := fitted(value, column.type)) is None:
        raise SchemaError(f"{table}.{column.name} holds {misfit(value, column.type)}")
    return result


def _number(value: Any) -> Decimal | None:
    number = parse_number(value) if isinstance(value, str) else value
    return exact(number) if isinstance(number, int | float | Decimal) else None


def _integer(value: Any, type: ColumnType) -> int | None:
    number, limit = _number(value), 2 ** (INTEGER_BITS[type.kind] - 1)
    if number is None or not number.is_finite() or not -limit <= number < limit:
        return None
    return int(number) if number == int(number) else None


def _decimal(value: Any, type: ColumnType) -> Decimal | None:
    number = _number(value)
    if number is None or not type.size:
        return number
    if not number.is_finite() or number.copy_abs() >= 10 ** (type.size - type.scale):
        return None
    rounded = _WIDE.quantize(number, Decimal(1).scaleb(-type.scale))
    # The digits of a double after the fifteenth are noise: 0.1 + 0.2 is 0.30.
    return (
        rounded
        if rounded == number or (isinstance(value, float) and rounded == _AS_DOUBLE.plus(number))
        else None
    )


def _float(value: Any, type: ColumnType) -> float | None:
    number = _number(value)
    return (
        float(number) if number is not None and (number.is_nan() or exact(float(number)) == number) else None
    )


def _text(value: Any, type: ColumnType) -> str | None:
    if isinstance(value, bytes):
        return None
    text = str(value) if isinstance(value, datetime) else to_text(value)
    return text if not type.size or len(text) <= type.size else None


def _binary(value: Any, type: ColumnType) -> bytes | None:
    data = value.encode() if isinstance(value, str) else value
    return data if isinstance(data, bytes) and (not type.size or len(data) <= type.size) else None


def _timestamp(value: Any, type: ColumnType) -> datetime | None:
    moment = parse_moment(value) if isinstance(value, str) else value
    if not isinstance(moment, datetime):
        return datetime.combine(moment, time()) if isinstance(moment, date) else None
    return (
        moment.astimezone(UTC).replace(tzinfo=None)
        if moment.tzinfo and type.kind != "timestamptz"
        else moment
    )


def _date(value: Any, type: ColumnType) -> date | None:
    moment = _timestamp(value, type)
    return moment.date() if moment and moment.time() == time() else None


def _text_of(parse: Callable[[str], object]) -> Callable[[Any, ColumnType], str | None]:
    def fit(value: Any, type: ColumnType) -> str | None:
        with suppress(ValueError):
            parse(str(value))
            return str(value)
        return None

    return fit


_FITTERS: dict[str, Callable[[Any, ColumnType], Any]] = {
    **dict.fromkeys(INTEGER_BITS, _integer),
    **dict.fromkeys(("decimal", "decimal_text"), _decimal),
    **dict.fromkeys(("char", "varchar", "text"), _text),
    **dict.fromkeys(("binary", "varbinary"), _binary),
    **dict.fromkeys(("timestamp", "timestamptz"), _timestamp),
    "float": _float,
    "date": _date,
    "time": _text_of(time.fromisoformat),
    "uuid": _text_of(uuid.UUID),
    "boolean": lambda value, _: _BOOLEANS.get(str(value).strip().lower()),
    "native": lambda value, _: value,  # only the database can tell
}
