"""The ways in which a request can be turned down. Each leaves everything as it was."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple


class Refusal(Exception):
    """A request that was turned down. The message is for the user."""


class Invalid(Refusal):
    """The request is wrong in itself: a variable, an id, an option."""


class NotFound(Refusal):
    """There is no such run, step or pipeline."""


class AlreadyExists(Refusal):
    """The id or name belongs to something else."""


class WrongState(Refusal):
    """The request is sound, but the state of things forbids it."""


class Forbidden(Refusal):
    """This actor may not do that."""


class OutOfRange(Refusal):
    """A cursor does not point into the stored history."""


class Exhausted(Refusal):
    """A limit on streams or rates has been reached."""


class Unavailable(Refusal):
    """The engine cannot take the request now. It is safe to send it again."""


class ArchiveError(Exception):
    """The store cannot be read or written now. It is no refusal: whatever met it may be half done."""


class Mistake(NamedTuple):
    file: str
    line: int
    message: str

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class InvalidFile(Invalid):
    """Every mistake that was found in a file."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = list(mistakes)
        super().__init__("\n".join(f"{mistake.place}: {mistake.message}" for mistake in self.mistakes))


class FilesNeeded(Refusal):
    """A file refers to others, which the caller has yet to supply."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = sorted(paths)
        super().__init__(f"send these files too: {', '.join(self.paths)}")


def suggestion(name: str, known: Iterable[str]) -> str:
    """The tail of a message about an unknown name: the nearest known one, if any is near."""
    nearest = get_close_matches(name, list(known), n=1)
    return f"; did you mean '{nearest[0]}'?" if nearest else ""
