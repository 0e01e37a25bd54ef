"""Keeping a warm worker's imports those of the task at hand."""

import importlib
import os
import site
import sys
from contextlib import suppress

_INSTALLED = (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())


def _stamp(file: str) -> tuple[int, ...]:
    with suppress(OSError):
        stat = os.stat(file)
        return stat.st_mtime_ns, stat.st_size, stat.st_ino
    return ()


class UserModules:
    """The modules that tasks import from outside the installation, which users edit between attempts."""

    def __init__(self, base_path: list[str]) -> None:
        self._base_path = base_path
        self._search_path: list[str] = []
        self._generation = 0
        self._known = set(sys.modules)
        self._stamps: dict[str, tuple[str, tuple[int, ...]]] = {}
        # A .pyc is trusted by its source's size and whole second, which a quick edit keeps.
        sys.dont_write_bytecode = True

    def prepare(self, search_path: list[str], generation: int) -> None:
        is_stale = search_path != self._search_path
        if generation != self._generation:
            self._generation = generation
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
                self._stamps[name] = file, _stamp(file)
        self._known = set(sys.modules)
