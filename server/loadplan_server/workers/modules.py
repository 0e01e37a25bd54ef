"""Keeping a warm worker's imports those of the task at hand."""

import importlib
import os
import site
import sys
from contextlib import suppress
from importlib import machinery
from types import CodeType
from typing import Any

_INSTALLED = (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())


def _stamp(file: str) -> tuple[int, ...]:
    with suppress(OSError):
        stat = os.stat(file)
        return stat.st_mtime_ns, stat.st_size, stat.st_ino
    return ()


class _Loader(machinery.SourceFileLoader):
    # Taken before the source is read, since it may be edited while its first task still runs.
    stamp: tuple[int, ...] = ()

    def get_code(self, fullname: str) -> CodeType | None:
        self.stamp = _stamp(self.path)
        return super().get_code(fullname)

    def path_stats(self, path: str) -> dict[str, Any]:
        # A .pyc is trusted by its source's size and whole second, which a quick edit keeps.
        return {**super().path_stats(path), "mtime": hash(_stamp(path)) & 0xFFFFFFFF}


def _find_in(folder: str) -> machinery.FileFinder:
    if folder.startswith(_INSTALLED) or not os.path.isdir(folder):
        raise ImportError("left to the usual finders")
    return machinery.FileFinder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_Loader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


class UserModules:
    """The modules that tasks import from outside the installation, which users edit between attempts."""

    def __init__(self, base_path: list[str]) -> None:
        self._base_path = base_path
        self._search_path: list[str] | None = None
        self._generations: set[int] = set()
        self._may_be_edited = False
        self._known = set(sys.modules)
        self._stamps: dict[str, tuple[str, tuple[int, ...]]] = {}
        sys.dont_write_bytecode = True
        sys.path_hooks.insert(0, _find_in)

    def forget(self) -> None:
        """Have them imported again: they may have read an environment, or written one, that is gone."""
        self._search_path = None

    def expect(self, generations: set[int]) -> None:
        """Hear whose jobs come next. One look for edits serves them all."""
        if not generations <= self._generations:
            self._generations, self._may_be_edited = generations, True

    def prepare(self, search_path: list[str]) -> None:
        is_stale = search_path != self._search_path
        if self._may_be_edited:
            self._may_be_edited = False
            is_stale = is_stale or any(_stamp(file) != stamp for file, stamp in self._stamps.values())
        if is_stale:
            for name in self._stamps:
                sys.modules.pop(name, None)
            self._known = set(sys.modules)
            self._stamps.clear()
            self._search_path = search_path
            importlib.invalidate_caches()
        sys.path[:] = search_path + self._base_path

    def note_imports(self) -> None:
        if len(sys.modules) == len(self._known):
            return
        for name in sys.modules.keys() - self._known:
            attributes = getattr(sys.modules.get(name), "__dict__", {})
            file = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), None)
            is_ours = name.partition(".")[0] in ("loadplan_server", "loadplan_machines")
            # An extension cannot be loaded twice.
            if isinstance(file, str) and not (is_ours or file.startswith(_INSTALLED) or file.endswith(".so")):
                self._stamps[name] = file, getattr(attributes.get("__loader__"), "stamp", _stamp(file))
        self._known = set(sys.modules)
