"""The paths that a step names, and writing a file so that nobody sees half of it."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from loadplan_machines.language import templates
from loadplan_machines.language.values import describe, to_text
from loadplan_server.tasks.task import Task, TaskError


class Named(NamedTuple):
    """A path, or a pattern. Only wildcards written in the pipeline count: a value is never a pattern."""

    text: str
    pattern: str = ""

    @property
    def is_pattern(self) -> bool:
        return bool(self.pattern) and not os.path.lexists(self.text)

    @property
    def base(self) -> Path:
        """The folder that the matches are named from: the last one before any wildcard."""
        plain = Path(self.text).parent
        for written in Path(self.pattern).parents if self.is_pattern else ():
            if str(written) == glob.escape(str(plain)):
                break
            plain = plain.parent
        return plain

    def matches(self) -> list[Path]:
        if not self.is_pattern:
            return [Path(self.text)] if os.path.lexists(self.text) else []
        found = sorted(map(Path, glob.glob(self.pattern, recursive=True)))
        base = self.base
        real = base.resolve()
        # A wildcard does not lead through a link to a folder, which may be anywhere.
        return [
            path
            for path in found
            if path != base and path.parent.resolve() == real / path.parent.relative_to(base)
        ]


def named(task: Task, written: Any, *, destructive: bool = False) -> list[Named]:
    """Render one path or a list of them. A template that stands alone may give a list too."""
    found = []
    for text in written if isinstance(written, list) else [written]:
        template = templates.parse(text)
        values = [expression.value(task.context) for expression in template.expressions]
        if template.is_lone and isinstance(values[0], list):
            found += [_join(template, [value], destructive) for value in values[0]]
        else:
            found.append(_join(template, values, destructive))
    return found


def one_path(task: Task, written: str) -> str:
    paths = named(task, written)
    if len(paths) != 1:
        raise TaskError(f"{written} must give one path, and gives {len(paths)}")
    return paths[0].text


def existing(names: list[Named]) -> list[tuple[Path, Path]]:
    """Each match, with its base. A name that matches nothing is an error."""
    found: dict[Path, Path] = {}
    for name in names:
        if not (matches := name.matches()):
            raise TaskError(f"nothing matches {name.text}" if name.is_pattern else f"there is no {name.text}")
        found |= dict.fromkeys(matches, name.base)
    return list(found.items())


def _join(template: templates.Template, values: list[Any], destructive: bool) -> Named:
    text = pattern = os.path.expanduser(template.texts[0])
    for expression, value, after in zip(template.expressions, values, template.texts[1:], strict=True):
        if value is None or isinstance(value, list | dict | bool):
            raise TaskError(f"{expression.source} is {describe(value)}, which cannot be part of a path")
        part = to_text(value)
        is_whole_name = text[-1:] in ("", "/") and after[:1] in ("", "/")
        if not part.strip() and (destructive or is_whole_name):
            raise TaskError(f"{expression.source} is empty, so the path would name something else")
        if destructive and text and (".." in part.split("/") or (is_whole_name and not part.strip("./"))):
            raise TaskError(f"{expression.source} is '{part}', which would lead the path elsewhere")
        text += part + after
        pattern += glob.escape(part) + after
    if "\0" in text:
        raise TaskError("a path cannot hold a NUL character")
    return Named(text, pattern if any(map(glob.has_magic, template.texts)) else "")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the path's place only once it is whole and on disk. Makes missing folders."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():
        raise TaskError(f"cannot write {path}: it exists, and is not a file")
    draft = path.with_name(f".loadplan-{os.urandom(6).hex()}")
    try:
        with draft.open("xb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def plain_os_errors() -> Iterator[None]:
    """A missing file or a full disk needs no traceback."""
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise TaskError(f"{place}{error.strerror or error}") from None
