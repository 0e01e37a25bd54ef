"""How one try of a task ended."""

from typing import Any, Literal, NamedTuple


class Outcome(NamedTuple):
    # "aborted": it was ended on request. "interrupted": its worker or engine died, so nobody knows.
    status: Literal["succeeded", "failed", "aborted", "interrupted"]
    output: Any = None
    error: str = ""
    command: str = ""  # what a failed task ran, with secrets masked
    launched: bool = True  # False if it ended before any of the user's work began
