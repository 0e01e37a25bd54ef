"""Dates and times as people write them."""

import re
from datetime import date, datetime, time

DAY_FIRST = "day first"
ORDERS = (DAY_FIRST, "month first")

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_CLOCK = re.compile(
    r"(?:T|,?\s+)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*(?P<half>[AP]M)?"
    r"\s*(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)
_DAYS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<first>\d\d?)([-/.])(?P<second>\d\d?)\2(?P<year>\d{4})",
        r"(?P<day>\d\d?)\.?[- /]?(?P<month>[A-Za-z]{3,9})\.?[- /]?(?P<year>\d{4})",
        r"(?P<month>[A-Za-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]
_SHORT_YEAR = re.compile(r"(\d\d?/\d\d?/|\d\d\.\d\d\.|\d\d?[- ][A-Za-z]{3}[- ])\d\d")


def read_moment(text: str, order: str) -> datetime | None:
    """The moment that a text spells, or None. `order` is one of ORDERS, or a format for `strptime`."""
    if order not in ORDERS:
        try:
            return datetime.strptime(text, order)
        except ValueError:
            pass  # a spreadsheet leaves out the time at midnight, so the format may be of the day alone
    clock = _CLOCK.search(text)
    try:
        day = _read_day(text[: clock.start()] if clock else text, order)
        return datetime.combine(day, _read_clock(clock) if clock else time()) if day else None
    except ValueError:
        return None


def has_clock(text: str) -> bool:
    return bool(_CLOCK.search(text))


def has_short_year(text: str) -> bool:
    """Whether this looks like a date whose century is left out."""
    return bool(_SHORT_YEAR.fullmatch(_CLOCK.sub("", text)))


def _read_day(text: str, order: str) -> date | None:
    if order not in ORDERS:
        try:
            return datetime.strptime(text, re.split(r"[\sT,]*%[HI]", order)[0]).date()
        except ValueError:
            return date.fromisoformat(text) if _DAYS[0].fullmatch(text) else None
    parts = next(filter(None, (pattern.fullmatch(text) for pattern in _DAYS)), None)
    if not parts:
        return None
    if "first" in parts.groupdict():
        day, month = parts.group("first", "second")[:: 1 if order == DAY_FIRST else -1]
    else:
        day, month = parts.group("day", "month")
    if month.isalpha():
        month = next((number for number, name in enumerate(_MONTHS, 1) if name.startswith(month.lower())), 0)
    return date(int(parts["year"]), int(month), int(day))


def _read_clock(clock: re.Match[str]) -> time:
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(hour)
        hour = hour % 12 + 12 * (clock["half"].upper() == "PM")
    zone = (clock["zone"] or "").upper().replace("UTC", "Z")
    return time.fromisoformat(f"{hour:02}{clock['rest']}{zone}")
