"""`file`: copies, moves, deletes, zips, unzips and waits for files. Its output is the resulting paths."""

import errno
import os
import shutil
import time
from pathlib import Path

from loadplan_server.tasks import archives
from loadplan_server.tasks.paths import Named, existing, named, one_path, plain_os_errors, replacing
from loadplan_server.tasks.task import Task, TaskError

LONGEST_PAUSE_S = 1.0


def run(task: Task) -> list[str]:
    spec = task.args["file"]
    action = spec["action"]
    written = spec.get("from", spec.get("path"))
    names = named(task, written, destructive=action in ("delete", "move"))
    to = one_path(task, spec["to"]) if "to" in spec else ""
    task.launch(" ".join([action, *(name.text for name in names), *(["to", to] if to else [])]))
    with plain_os_errors():
        if action == "wait":
            paths = _wait(task, names)
        elif action == "delete":
            paths = _delete(names)
        elif action == "zip":
            paths = [archives.pack(existing(names), Path(to))]
        elif action == "unzip":
            paths = archives.unpack([path for path, _ in existing(names)], Path(to))
        else:
            is_one = isinstance(written, str) and len(names) == 1 and not names[0].is_pattern
            paths = _transfer(names, to, is_one=is_one, move=action == "move")
    task.log(f"{action}: {paths[0] if len(paths) == 1 else f'{len(paths):,} paths'}")
    return list(map(str, paths))


def _wait(task: Task, names: list[Named]) -> list[Path]:
    pause_s, said = 0.02, ""
    while True:
        found = {name.text: name.matches() for name in names}
        absent = ", ".join(text for text, paths in found.items() if not paths)
        if not absent:
            return [path for paths in found.values() for path in paths]
        if absent != said:
            task.log(f"waiting for {absent}")
            said = absent
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.2, LONGEST_PAUSE_S)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _check_removable(paths: list[Path]) -> None:
    kept = [Path.cwd(), Path(os.path.expanduser("~")).resolve()]
    for path in filter(_is_folder, paths):
        real = path.resolve()
        if len(real.parts) <= 2 or any(folder.is_relative_to(real) for folder in kept):
            raise TaskError(
                f"{path} is not removed: it holds the workdir or the user's home, or is a top-level folder"
            )


def _delete(names: list[Named]) -> list[Path]:
    paths = list(dict.fromkeys(path for name in names for path in name.matches()))
    _check_removable(paths)
    for path in paths:
        _remove(path)
    return paths


def _remove(path: Path) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _transfer(names: list[Named], to: str, *, is_one: bool, move: bool) -> list[Path]:
    sources = existing(names)
    folders = {path for path, _ in sources if _is_folder(path)}
    plan: dict[Path, Path] = {}
    for source, base in sources:
        if not folders.isdisjoint(source.parents):
            continue  # It goes with its folder.
        # A copied folder always becomes `to`, so that a second try does not nest it in the first one's.
        is_inside = not is_one or to.endswith("/") or (os.path.isdir(to) and (move or not source.is_dir()))
        target = Path(to, source.relative_to(base)) if is_inside else Path(to)
        if target in plan:
            raise TaskError(f"both {plan[target]} and {source} would become {target}")
        if target.resolve().is_relative_to(source.resolve()):
            raise TaskError(f"{source} cannot go onto or into itself, at {target}")
        if move and os.path.isdir(target):
            raise TaskError(f"cannot move {source}: the folder {target} exists already")
        plan[target] = source
    if move:
        _check_removable(list(plan.values()))
    for target, source in plan.items():
        (_move if move else _copy)(source, target)
    return list(plan)


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
        for inner in source.iterdir():
            _copy_keeping_links(inner, target / inner.name)
        shutil.copymode(source, target)
    elif source.is_file():
        with source.open("rb") as reader, replacing(target) as writer:
            shutil.copymode(source, writer.name)  # first, so that a private file is never readable
            shutil.copyfileobj(reader, writer, 2**20)
    else:
        raise TaskError(f"{source} is neither a file nor a folder")


def _copy_keeping_links(source: Path, target: Path) -> None:
    if source.is_symlink():
        target.unlink(missing_ok=True)
        target.symlink_to(source.readlink())
    else:
        _copy(source, target)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _copy_keeping_links(source, target)  # Unlike shutil.move, this never shows half a file.
        _remove(source)
