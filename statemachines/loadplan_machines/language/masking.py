"""Finding and hiding the passwords that are written into URLs."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

MASK = "***"

_TEMPLATE = r"\{\{[^{}\n]{0,200}\}\}"
# People leave "@", "/", "#" and even spaces unescaped in passwords, and database drivers accept some of that.
_PASSWORD = re.compile(
    rf"""
    ://(?>(?:{_TEMPLATE}|[^\s:/\[]){{0,256}}):
        (?![0-9]{{1,5}}(?:[?"'\s,}}]|/[^\s@]{{0,256}}?[?/=]|/@))  # a port, and what may follow one
        (?:
            ( (?>(?:{_TEMPLATE}|(?!://)[^\s@]){{1,8192}})  # up to the word's last "@" before a query
              (?:@(?>(?:(?!://|\?\w+=)[^\s@]){{0,256}})){{0,16}} )@
          | ((?![0-9]{{1,5}}/|\{{)(?>(?:(?!://)[^\n@"]){{1,64}}))@
        )
    | [?&;](?:ssl_?)?(?:password|passwd|pwd)=((?:{_TEMPLATE}|[^\s&;"']|'(?=\w))+)
    """,
    re.IGNORECASE | re.VERBOSE,
)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for match in _PASSWORD.finditer(text):
        group = match.lastindex or 0
        if not re.fullmatch(_TEMPLATE, match[group]):
            yield match.span(group)


def mask_urls(text: str) -> str:
    """The text with each URL's password hidden. A template in a password's place is no secret, and stays."""
    pieces, position = [], 0
    for start, end in _spans(text):
        pieces += [text[position:start], MASK]
        position = end
    return "".join(pieces) + text[position:]


def url_passwords(text: str) -> list[str]:
    """Each password of the URLs in a text, both as it is written and decoded."""
    written = [text[start:end] for start, end in _spans(text)]
    return list(dict.fromkeys(written + [unquote(password) for password in written]))
