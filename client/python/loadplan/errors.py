"""What the client raises. Every message is meant for the user."""

from collections.abc import Iterable
from typing import NamedTuple


class LoadplanError(Exception):
    """Anything that the client raises."""


class Mistake(NamedTuple):
    place: str  # FILE:LINE
    message: str


class InvalidInput(LoadplanError):
    """The request is wrong in itself: a file, a variable, an id. `mistakes` lists those of a file."""

    def __init__(self, message: str, mistakes: Iterable[Mistake] = ()) -> None:
        super().__init__(message)
        self.mistakes = list(mistakes)


class Refused(LoadplanError):
    """The engine understood the request and turned it down. Nothing has changed."""


class NotFound(Refused):
    """There is no such run, step or pipeline."""


class AlreadyExists(Refused):
    """The id or name belongs to something else."""


class WrongState(Refused):
    """The state of the run, step or pipeline forbids it."""


class Unauthenticated(Refused):
    """The token is missing, wrong or revoked."""


class PermissionDenied(Refused):
    """The token's role or name does not allow it."""


class OutOfRange(Refused):
    """The cursor was pruned, or belongs to another store or to the time before a restore."""


class Exhausted(Refused):
    """A limit on sizes, streams or rates has been reached."""


class FilesNeeded(Refused):
    """The file refers to others that were not sent with it."""

    def __init__(self, message: str, paths: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.paths = list(paths)


class Unreachable(LoadplanError):
    """No engine took the request in time. One that was cut off may still have carried it out."""


class Timeout(LoadplanError, TimeoutError):
    """The time given to `wait` has passed. The run goes on."""


class EngineError(LoadplanError):
    """The engine failed in a way that is not the caller's fault."""
