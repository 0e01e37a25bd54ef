"""Users' values as JSON text, with every digit kept."""

import json
import os
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any

from loadplan.errors import InvalidInput


def encode(value: Any) -> str:
    match value:
        case Decimal() if value.is_finite():
            return str(value)
        case date():
            return f'"{value.isoformat()}"'
        case os.PathLike():
            return json.dumps(os.fspath(value))
        case Mapping():
            return f"{{{','.join(f'{json.dumps(str(key))}:{encode(item)}' for key, item in value.items())}}}"
        case list() | tuple():
            return f"[{','.join(map(encode, value))}]"
    try:
        return json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise InvalidInput(f"{value!r} cannot be a variable's value") from None


def encode_each(values: Mapping[str, Any] | None) -> dict[str, str] | None:
    return {name: encode(value) for name, value in values.items()} if values else None


def decode(text: str) -> Any:
    return json.loads(text, parse_float=Decimal)
