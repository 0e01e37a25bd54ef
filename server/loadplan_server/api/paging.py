"""Keeping replies under gRPC's 4 MiB."""

import asyncio
import secrets
from collections.abc import Sequence
from typing import Any

from loadplan_machines.errors import Invalid, NotFound

# A character takes up to four bytes.
PAGE_CHARS = 700_000
PART_BYTES = 2 * 2**20
KEEP_S = 300
MAX_KEPT = 32


def page_size(asked: int, usual: int, most: int) -> int:
    if asked < 0:
        raise Invalid("page_size cannot be negative")
    return min(asked or usual, most)


def numbers_in(token: str) -> list[int]:
    parts = token.split(".") if token else []
    if not all(part.isascii() and part.isdecimal() and len(part) < 19 for part in parts):
        raise Invalid("the page token is not one that this engine gave")
    return [int(part) for part in parts]


def number_in(token: str) -> int:
    return next(iter(numbers_in(token)), 0)


class Shelf:
    """Long results that were computed once, and are fetched a page at a time."""

    def __init__(self) -> None:
        self._kept: dict[int, Sequence[Any]] = {}

    def first(self, whole: Sequence[Any]) -> tuple[Any, str]:
        key = secrets.randbits(56)
        page, token = self._cut(key, whole, 0)
        if token:
            if len(self._kept) >= MAX_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[key] = whole
            asyncio.get_running_loop().call_later(KEEP_S, self._kept.pop, key, None)
        return page, token

    def next(self, token: str) -> tuple[Any, str]:
        numbers = numbers_in(token)
        if len(numbers) != 2 or numbers[0] not in self._kept:
            raise NotFound("the rest of that result is no longer kept; ask for it again from its start")
        return self._cut(numbers[0], self._kept[numbers[0]], numbers[1])

    @staticmethod
    def _cut(key: int, whole: Sequence[Any], start: int) -> tuple[Any, str]:
        """Bytes are cut by length. Anything else is a list of tuples, cut by the text that they hold."""
        end, room = start, PAGE_CHARS
        if isinstance(whole, bytes):
            end += PART_BYTES
        else:
            while end < len(whole) and room > 0:
                room -= 8 + sum(len(field) for field in whole[end] if isinstance(field, str))
                end += 1
        return whole[start:end], f"{key}.{end}" if end < len(whole) else ""
