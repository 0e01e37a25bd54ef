"""The small pieces of every screen: states, times, counts and commands."""

import re
import shlex
from datetime import UTC, datetime

from loadplan_cli.options import connection_flags
from loadplan_cli.output import Span, harmless

FAILED_STATES = ("failed", "undo_failed")
BUSY_STATES = ("running", "waiting", "undoing")

_STYLE_OF_STATES = {
    "green": "succeeded active",
    "red": "failed undo_failed rollback_failed",
    "cyan": "running undoing rolling_back",
    "yellow": "waiting ignored stopped stopping paused suspended queued",
    "magenta": "undone rolled_back",
}
_STYLES = {state: style for style, states in _STYLE_OF_STATES.items() for state in states.split()}


def state_word(state: str) -> Span:
    return Span(state, _STYLES.get(state, "dim"))


def state_column(state: str) -> Span:
    """Wide enough for any step's state."""
    return state_word(state)._replace(text=f"{state:<11} ")


def elapsed(start: datetime | None, end: datetime | None) -> str:
    """As precise as a person cares for. With no end it is the time until now."""
    if start is None:
        return ""
    seconds = max(0.0, ((end or datetime.now(UTC)) - start).total_seconds())
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    return f"{minutes}m{whole_seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def moment(time: datetime | None, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.astimezone().strftime(pattern) if time else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Commands:
    """Writes commands that reach the same engine as this one, ready to paste into a shell."""

    def __init__(self) -> None:
        self._flags = [word for flag in connection_flags().items() for word in flag]

    def __call__(self, verb: str, *arguments: str, flags: tuple[str, ...] = ()) -> str:
        if any(argument.startswith("-") for argument in arguments):
            words = [*flags, *self._flags, "--", *arguments]
        else:
            words = [*arguments, *flags, *self._flags]
        return f"loadplan {verb} {' '.join(map(_quoted, words))}".rstrip()


def _quoted(word: str) -> str:
    if harmless(word) == word and not re.search("[\t\n]", word):
        return shlex.quote(word)
    # What is printed must be the very bytes, though they cannot be shown.
    return f"$'{''.join(f'{chr(92)}x{byte:02x}' for byte in word.encode())}'"
