"""Where secrets come from, and which of them a task must not give away."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from loadplan_machines.errors import Invalid, suggestion
from loadplan_machines.language.masking import url_passwords
from loadplan_server.workers.mask import SHORTEST_UNNAMED_CHARS, Mask

PREFIX = "LOADPLAN_SECRET_"
TOKEN = "LOADPLAN_TOKEN"
MAX_SECRET_BYTES = 64 * 1024


def is_secret(variable: str) -> bool:
    return variable.startswith(PREFIX) or variable == TOKEN


class Secrets:
    """The secrets of one environment and one home. Files are read at each use, so they can be rotated."""

    def __init__(self, environment: Mapping[str, str], home: Path) -> None:
        self.variables = {name: value for name, value in environment.items() if is_secret(name)}
        self._folder = home / "secrets"

    def names(self) -> set[str]:
        names = {name.removeprefix(PREFIX) for name in self.variables if name != TOKEN}
        with suppress(OSError):
            names.update(os.listdir(self._folder))
        return names

    def read(self, name: str) -> str:
        if PREFIX + name in self.variables:
            return self.variables[PREFIX + name]
        # Only a name that the folder lists is opened, so none can lead out of it.
        if name not in (names := self.names()):
            raise Invalid(
                f"the secret {name} is not set: it is read from ${PREFIX}{name} or from the file"
                f" secrets/{name} in {self._folder.parent}{suggestion(name, names)}"
            )
        path = self._folder / name
        try:
            if path.stat().st_size > MAX_SECRET_BYTES:
                raise Invalid(f"the secret {name} is larger than the limit of {MAX_SECRET_BYTES // 1024} KiB")
            return path.read_text(encoding="utf-8-sig").rstrip("\n")
        except OSError as error:
            raise Invalid(f"cannot read the secret {name}: {error}") from None
        except UnicodeError:
            raise Invalid(f"cannot read the secret {name}: {path} is not UTF-8 text") from None

    def distinctive(self) -> dict[str, str]:
        """Every secret that is too long to turn up by chance, by name."""
        found = {TOKEN: self.variables.get(TOKEN, "")}
        for name in self.names():
            with suppress(Invalid):
                found[name] = self.read(name)
        return {name: value for name, value in found.items() if len(value) >= SHORTEST_UNNAMED_CHARS}

    def mask(self, connections: Mapping[str, str]) -> Mask:
        """What to hide from a task that has named nothing yet."""
        secrets = list(self.distinctive().values())
        passwords = [password for url in [*secrets, *connections.values()] for password in url_passwords(url)]
        return Mask(text for text in secrets + passwords if len(text) >= SHORTEST_UNNAMED_CHARS)


class TaskSecrets(Mapping[str, str]):
    """`secrets` as one task's templates see it. Whatever they read is masked from then on, however short."""

    def __init__(self, source: Secrets, connections: Mapping[str, str], tell: Callable[[str], None]) -> None:
        self._source = source
        self._connections = connections
        self._tell = tell
        self._named: dict[str, str] = {}
        self._hidden: set[str] = set()

    def __getitem__(self, name: str) -> str:
        if name not in self._named:
            if name not in self._source.names():
                raise KeyError(name)
            value = self._named[name] = self._source.read(name)
            for text in value, *url_passwords(value):
                self.hide(text)
        return self._named[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._source.names())

    def __len__(self) -> int:
        return len(self._source.names())

    def hide(self, text: str) -> None:
        if text not in self._hidden:
            self._hidden.add(text)
            self._tell(text)

    def mask(self) -> Mask:
        mask = self._source.mask(self._connections)
        for text in self._hidden:
            mask.add(text)
        return mask

    def found_in(self, data: bytes) -> str | None:
        """The name of a secret that the data holds."""
        secrets = self._source.distinctive() | self._named
        return next((name for name, value in secrets.items() if Mask([value]).occurs_in(data)), None)
