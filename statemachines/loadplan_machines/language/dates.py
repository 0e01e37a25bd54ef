"""The filters for dates and timestamps. Each also takes text in ISO 8601."""

import re
from calendar import monthrange
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from loadplan_machines.language.fuel import burn
from loadplan_machines.language.lookup import TemplateError
from loadplan_machines.language.operators import aware
from loadplan_machines.language.values import describe, parse_moment, read_as, to_text

_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}


def _moment(value: Any, pattern: str | None = None) -> date:
    if pattern is not None and not isinstance(value, date):
        return datetime.strptime(to_text(value), pattern)
    moment = parse_moment(to_text(value)) if isinstance(value, str | int) else value
    if not isinstance(moment, date):
        raise TemplateError(f"expected a date or a timestamp, such as 2027-01-31, but got {describe(value)}")
    return moment


def to_date(value: Any, pattern: str | None = None) -> date:
    if pattern is not None and isinstance(value, date):
        raise TemplateError("'date' reads text by a pattern; to write a date by one, use 'strftime'")
    moment = _moment(value, pattern)
    return moment.date() if isinstance(moment, datetime) else moment


def to_timestamp(value: Any, pattern: str | None = None) -> datetime:
    moment = _moment(value, pattern)
    return moment if isinstance(moment, datetime) else datetime.combine(moment, time())


def strftime(value: Any, pattern: str) -> str:
    burn(chars=len(pattern) + sum(int(width) for width in re.findall(r"%[-_^#]*([0-9]+)", pattern)))
    return _moment(value).strftime(pattern)


def add_days(value: Any, days: Any) -> date:
    return _moment(value) + timedelta(days=read_as("integer", days))


def add_months(value: Any, months: Any) -> date:
    """The same day of another month, or its last day if it is shorter."""
    moment = _moment(value)
    year, month_index = divmod(moment.year * 12 + moment.month - 1 + read_as("integer", months), 12)
    return moment.replace(year, month_index + 1, min(moment.day, monthrange(year, month_index + 1)[1]))


def _add_seconds(value: Any, seconds: Any) -> datetime:
    moment, elapsed = to_timestamp(value), timedelta(seconds=float(seconds))
    if moment.tzinfo is None:
        return moment + elapsed
    # By way of UTC, as Python adds to the clock on the wall, which may be put forward meanwhile.
    return (moment.astimezone(UTC) + elapsed).astimezone(moment.tzinfo)


def start_of(value: Any, period: str) -> date:
    day = to_date(value)
    if period == "week":
        return day - timedelta(days=day.weekday())
    if period not in _MONTHS_IN:
        raise TemplateError(f"a period is week, month, quarter or year, not '{period}'")
    return date(day.year, day.month - (day.month - 1) % _MONTHS_IN[period], 1)


def end_of(value: Any, period: str) -> date:
    start = start_of(value, period)
    return add_days(start, 6) if period == "week" else add_days(add_months(start, _MONTHS_IN[period]), -1)


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise TemplateError(f"there is no time zone '{name}'; use a name such as Europe/Paris") from None


def date_range(first: Any, last: Any) -> list[date]:
    start = to_date(first)
    count = (to_date(last) - start).days + 1
    burn(5 * count)
    return [start + timedelta(days=index) for index in range(count)]


DATE_FILTERS: dict[str, Callable[..., Any]] = {
    "date": to_date,
    "timestamp": to_timestamp,
    "strftime": strftime,
    "add_seconds": lambda value, count: _add_seconds(value, read_as("number", count)),
    "add_minutes": lambda value, count: _add_seconds(value, read_as("number", count) * 60),
    "add_hours": lambda value, count: _add_seconds(value, read_as("number", count) * 3600),
    "add_days": add_days,
    "add_months": add_months,
    "add_years": lambda value, count: add_months(value, read_as("integer", count) * 12),
    "start_of": start_of,
    "end_of": end_of,
    "in_timezone": lambda value, name: aware(to_timestamp(value)).astimezone(time_zone(name)),
}
