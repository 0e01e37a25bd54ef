"""The fuel that bounds an expression's time and memory. Each thread has a tank of its own."""

import threading
from typing import Any

from loadplan_machines.language.lookup import TemplateError

FUEL = 5_000_000  # one unit makes or visits one element of a list, or CHARS_PER_FUEL characters
CHARS_PER_FUEL = 16


class _Tank(threading.local):
    left = FUEL


_tank = _Tank()


def refuel() -> None:
    _tank.left = FUEL


def burn(elements: int = 0, chars: int = 0) -> None:
    """Pay for work, before doing it wherever it could be large."""
    _tank.left -= max(elements, 0) + max(chars, 0) // CHARS_PER_FUEL
    if _tank.left < 0:
        raise TemplateError(
            f"an expression may handle at most {FUEL:,} elements, or {FUEL * CHARS_PER_FUEL:,} characters"
        )


def burn_for(value: Any) -> None:
    if isinstance(value, str):
        burn(chars=len(value))
    elif isinstance(value, list | tuple | dict):
        burn(len(value))
