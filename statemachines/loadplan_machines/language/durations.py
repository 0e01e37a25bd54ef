"""Lengths of time, as users write them."""

import re
from decimal import Decimal
from typing import Any

from loadplan_machines.errors import Invalid
from loadplan_machines.language.values import describe, exact, is_finite, is_number, parse_number

MAX_DURATION_DAYS = 36_500

_UNITS_MS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_PART = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,15})?) ?(ms|[wdhms]) ?")
DURATION_PATTERN = f"^(?:{_PART.pattern})+$"


def parse_duration(value: Any) -> float:
    """Seconds, from a number of them or from text such as 1h30m."""
    seconds = value
    if isinstance(value, str):
        text = value.strip()
        if re.match(DURATION_PATTERN, text):
            seconds = sum(Decimal(count) * _UNITS_MS[unit] for count, unit in _PART.findall(text)) / 1000
        else:
            seconds = parse_number(text)
    if not is_number(seconds) or not is_finite(seconds) or seconds < 0:
        raise Invalid(f"expected a duration, such as 90, 250ms, 30s or 1h30m, but got {describe(value)}")
    if seconds > MAX_DURATION_DAYS * 86_400:
        raise Invalid(f"a duration may be at most {MAX_DURATION_DAYS:,} days")
    return float(seconds)


def format_duration(seconds: float) -> str:
    """The short form that `parse_duration` reads, to the millisecond."""
    left_ms = round(exact(seconds) * 1000)
    if 0 < left_ms < 1000:
        return f"{left_ms}ms"
    text = ""
    for unit in "dhm":
        count, left_ms = divmod(left_ms, _UNITS_MS[unit])
        text += f"{count}{unit}" if count else ""
    return text + (f"{left_ms / 1000:g}s" if left_ms or not text else "")
