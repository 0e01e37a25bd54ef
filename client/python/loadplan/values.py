"""Users' values as JSON text, with every digit kept."""

import json
import os
import re
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any, NoReturn

from loadplan.errors import InvalidInput

# `json` cannot write a Decimal as a number. It quotes the digits after this mark, and we unquote them.
_DECIMAL_MARK = os.urandom(16).hex()
_MARKED_DECIMAL = re.compile(f'"{_DECIMAL_MARK}([^"]*)"')


def encode(value: Any) -> str:
    try:
        text = json.dumps(value, default=_writable, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"cannot send this value: {error}") from None
    return _MARKED_DECIMAL.sub(r"\1", text)


def encode_each(values: Mapping[str, Any] | None) -> dict[str, str] | None:
    return {name: encode(value) for name, value in values.items()} if values else None


def decode(text: str) -> Any:
    return json.loads(text, parse_float=Decimal, parse_constant=_refuse)


def _writable(value: Any) -> Any:
    match value:
        case Decimal() if value.is_finite():
            return f"{_DECIMAL_MARK}{value}"
        case date():
            return value.isoformat()
        case os.PathLike():
            return os.fspath(value)
        case Mapping():
            return dict(value)
    raise TypeError(f"{value!r} has no form in JSON")


def _refuse(word: str) -> NoReturn:
    """`json` would take NaN and Infinity."""
    raise ValueError(f"{word} is not JSON")
