"""Making and unpacking zip archives. An archive comes from outside, so nothing in it is trusted."""

import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from loadplan_server.tasks.paths import replacing
from loadplan_server.tasks.task import TaskError

MAX_ENTRIES = 200_000
# An archive may unpack to this many times its size, or to the floor if that is more.
MAX_RATIO = 200
RATIO_FLOOR_BYTES = 256 * 2**20

_ENCRYPTED = 0x1


def pack(sources: list[tuple[Path, Path]], to: Path) -> Path:
    """Zip each source under its name from its base."""
    entries: dict[Path, Path] = {}
    itself = to.resolve()
    for source, base in sources:
        for path in [source, *(sorted(source.rglob("*")) if source.is_dir() else [])]:
            if not path.is_file() and (not path.is_dir() or (path.is_symlink() and path != source)):
                raise TaskError(f"cannot zip {path}: it is neither a file nor a folder of its own")
            name = Path(*(part for part in path.relative_to(base).parts if part != ".."))
            if name.parts and path.resolve() != itself and entries.setdefault(name, path) != path:
                raise TaskError(f"both {entries[name]} and {path} would be {name} in the archive")
    with replacing(to) as file, ZipFile(file, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in entries.items():
            archive.write(path, name)
    return to


def unpack(archives: list[Path], to: Path) -> list[Path]:
    """Unzip into a folder, and give the files. Every entry is checked before any is written."""
    sources: dict[Path, Path] = {}
    for path in archives:
        with _opened(path) as archive:
            _check_size(path, archive.infolist(), to)
            for entry in archive.infolist():
                target = _target(path, entry, to)
                if not _is_folder(entry):
                    if target in sources:
                        raise TaskError(
                            f"{target} is twice in {' and '.join({str(sources[target]), str(path)})}"
                        )
                    sources[target] = path
    to.mkdir(parents=True, exist_ok=True)
    for path in archives:
        with _opened(path) as archive:
            for entry in archive.infolist():
                _extract(archive, entry, _target(path, entry, to))
    return list(sources)


@contextmanager
def _opened(path: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise TaskError(f"{path} is damaged, or is no zip archive: {error}") from None


def _check_size(path: Path, entries: list[ZipInfo], to: Path) -> None:
    """The sizes that entries declare can be relied on, since zipfile reads no further."""
    if len(entries) > MAX_ENTRIES:
        raise TaskError(f"{path} has {len(entries):,} entries, and the limit is {MAX_ENTRIES:,}")
    size = sum(entry.file_size for entry in entries)
    if size > max(RATIO_FLOOR_BYTES, MAX_RATIO * path.stat().st_size):
        raise TaskError(f"{path} unpacks to {size:,} bytes, past the limit of {MAX_RATIO} times its size")
    free = shutil.disk_usage(next(folder for folder in (to, *to.parents) if folder.exists())).free
    if size > free:
        raise TaskError(f"{path} unpacks to {size:,} bytes, and {to} has room for {free:,}")


def _is_folder(entry: ZipInfo) -> bool:
    return entry.filename.endswith(("/", "\\"))


def _target(path: Path, entry: ZipInfo, to: Path) -> Path:
    name = PurePosixPath(entry.filename.replace("\\", "/"))  # as some Windows tools write it
    target = to / name
    if name.is_absolute() or ".." in name.parts or not target.resolve().is_relative_to(to.resolve()):
        problem = f"would be written outside {to}"
    elif not name.parts and not _is_folder(entry):
        problem = "has no name"
    elif stat.S_ISLNK(entry.external_attr >> 16):
        problem = "is a symbolic link"
    elif entry.flag_bits & _ENCRYPTED:
        problem = "is encrypted"
    elif entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile expands the others without bound
        problem = "is compressed by another method than deflate"
    else:
        return target
    raise TaskError(f"{path} is not unpacked: its entry {entry.filename!r} {problem}")


def _extract(archive: ZipFile, entry: ZipInfo, target: Path) -> None:
    if _is_folder(entry):
        target.mkdir(parents=True, exist_ok=True)
        return
    with archive.open(entry) as reader, replacing(target) as writer:
        shutil.copyfileobj(reader, writer, 2**20)
    if entry.external_attr >> 16 & stat.S_IXUSR:
        target.chmod(target.stat().st_mode | stat.S_IXUSR)
