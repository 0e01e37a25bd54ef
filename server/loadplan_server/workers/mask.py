"""Hiding secrets in texts, and in streams that may split one across writes."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from loadplan_machines.language.masking import MASK
from loadplan_machines.language.shell import shell_spelling

HIDDEN = MASK.encode()
# Below this length a text is hidden only if a task named it, since it may well be an ordinary word.
SHORTEST_UNNAMED_CHARS = 8


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


class Mask:
    """A set of secrets, each in the spellings in which programs commonly print it."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._spellings: set[bytes] = set()
        for secret in secrets:
            self.add(secret)

    def add(self, secret: str) -> None:
        secret = secret.strip()
        raw = secret.encode(errors="surrogateescape")
        spellings = [
            quote(raw, safe=""),
            quote_plus(raw),
            json.dumps(secret)[1:-1],
            json.dumps(secret, ensure_ascii=False)[1:-1],
            repr(secret)[1:-1],
            shell_spelling(secret),
            secret.replace("'", "''"),
            *(line for line in map(str.strip, secret.splitlines()) if len(line) >= SHORTEST_UNNAMED_CHARS),
        ]
        if raw:
            self._spellings.update([raw], map(encode, spellings))

    def occurs_in(self, data: bytes) -> bool:
        return any(spelling in data for spelling in self._spellings)

    def text(self, text: str) -> str:
        return self.split(encode(text), last=True)[0].decode(errors="replace")

    def split(self, data: bytes, *, last: bool) -> tuple[bytes, bytes]:
        """The masked part that is safe to show, and the raw rest, which may be the start of a secret."""
        cut = len(data) if last else self._unfinished_at(data)
        parts: list[bytes] = []
        shown = 0
        if present := [spelling for spelling in self._spellings if spelling in data]:
            longest_first = b"|".join(map(re.escape, sorted(present, key=len, reverse=True)))
            for match in re.finditer(longest_first, data):
                if match.start() >= cut:
                    break
                parts += data[shown : match.start()], HIDDEN
                shown = match.end()
        cut = max(cut, shown)
        return b"".join([*parts, data[shown:cut]]), data[cut:]

    def _unfinished_at(self, data: bytes) -> int:
        earliest = len(data)
        for spelling in self._spellings:
            at = data.find(spelling[0], max(0, len(data) - len(spelling) + 1), earliest)
            while at >= 0 and not spelling.startswith(data[at:]):
                at = data.find(spelling[0], at + 1, earliest)
            if at >= 0:
                earliest = at
        return earliest


class MaskedStream:
    """Masks a stream chunk by chunk, holding back only what could be the start of a secret."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """What can be shown now. An empty chunk ends the stream."""
        shown, self._held = self._mask.split(self._held + chunk, last=not chunk)
        return shown
