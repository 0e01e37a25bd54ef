"""Numbers as people write them, rewritten as databases read them."""

import re
from decimal import Decimal

MARKS = (".", ",")
_SPACES = " \xa0\u202f'\u2019"
_MINUS = "-\u2212"


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    # Thousands are set apart by threes, or in India by twos and a last three.
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{other}{_SPACES}])(?:(?:\d{{3}}(?P=gap))*|(?:\d\d(?P=gap))+)\d{{3}}"
    return re.compile(
        rf"(?=[{mark}]?\d)(?P<whole>{grouped}|\d*)(?:[{mark}](?P<fraction>\d*))?(?P<power>[eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_ZERO_PADDED = re.compile(r"\W*0\d")
# Numbers, perhaps, but more often telephone numbers and codes: +4412, 555 123, 12E4, (12), 12-, 12.
_LIKE_A_CODE = re.compile(r"\+.*|[\d ]+ \d+|.*[eE]\d+|\(\d+\)|\d+[-.,]")


def read_number(text: str, mark: str) -> str | None:
    """The number in plain digits with a point, or None if it is none under this decimal mark."""
    sign = "-"
    if text[0] in _MINUS:
        text = text[1:]
    elif text[-1] in _MINUS:
        text = text[:-1]
    elif text[0] + text[-1] == "()":
        text = text[1:-1]
    else:
        sign, text = "", text.removeprefix("+")
    parts = _PATTERNS[mark].fullmatch(text)
    if not parts:
        return None
    whole = parts["whole"].replace(parts["gap"], "") if parts["gap"] else parts["whole"]
    return format(Decimal(f"{sign}{whole}.{parts['fraction'] or ''}{parts['power'] or ''}"), "f")


def is_zero_padded(text: str) -> bool:
    return bool(_ZERO_PADDED.match(text)) and text.lstrip("+(" + _MINUS)[0] == "0"


def is_surely_number(text: str) -> bool:
    """Whether a column of such values may be given a numeric type without being asked."""
    if is_zero_padded(text) or _LIKE_A_CODE.fullmatch(text):
        return False
    return any(read_number(text, mark) for mark in MARKS)
