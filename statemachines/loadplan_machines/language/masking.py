"""Finding and hiding the passwords that are written into URLs."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

MASK = "***"

_TEMPLATE = r"\{\{[^{}\n]{0,200}\}\}"
# People leave "@", "/" and "#" unescaped in passwords, and database drivers accept some of that. So a
# password runs to the last "@" of its word, unless what follows the colon is a port and a path.
_PASSWORD = re.compile(
    rf"://(?:{_TEMPLATE}|[^\s:/\[]){{0,256}}+:(?![0-9]{{1,5}}[/?\"',])"
    rf"((?:{_TEMPLATE}|(?!://|\?\w+=)\S){{1,4096}})@"
    rf"|[?&;](?:ssl_?)?(?:password|passwd|pwd)=((?:{_TEMPLATE}|[^\s&;\"']|'(?=\w))+)",
    re.IGNORECASE,
)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for match in _PASSWORD.finditer(text):
        group = 1 if match[1] else 2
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
