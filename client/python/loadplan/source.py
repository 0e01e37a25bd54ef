"""Sends a YAML file to the engine, with the files that it refers to.

The client parses no YAML: the engine asks for what it lacks. But a server must not be able to read any
file of ours by asking for it, so a file is sent only if one that was already sent spells out its name.
"""

import json
import os
import re
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from loadplan.errors import EngineError, FilesNeeded, InvalidInput
from loadplan.session import Session, StrPath
from loadplan.v1.source_pb2 import Source

PIPELINE_SUFFIXES = (".yaml", ".yml", ".json")
MAX_FILE_BYTES = 32 << 20

_PATH_LETTER = r"[\w./-]"
_STEPS_KEY = re.compile(r"""\bsteps["']?\s*:""")
_WORKDIR = re.compile(r"""\bworkdir["']?\s*:\s*(?:"([^"]*)"|'([^']*)'|(.{1,1000}?)(?= #|, *\w+:|}|\n))""")
# The escapes of YAML's and JSON's quoted strings that can be part of a file's name.
_ESCAPES = re.compile(r"(?:\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U000[0-9a-fA-F]{5}|\\[\\\"])+")


def is_file_name(name: StrPath) -> bool:
    """Whether this means a file rather than an applied pipeline. Only the spelling counts."""
    return not isinstance(name, str) or "/" in name or name.lower().endswith(PIPELINE_SUFFIXES)


def read_source(file: StrPath) -> Source:
    path = Path(file)
    data = _read(path)
    if data is None:
        raise InvalidInput(f"{path}: no such file")
    try:
        return Source(path=os.fspath(file), folder=str(path.parent.resolve()), files={path.name: data})
    except UnicodeError:
        raise InvalidInput(f"{path}: the path is not valid UTF-8") from None


def looks_like_pipeline(file: str) -> bool:
    try:
        return bool(_STEPS_KEY.search(_spelt_out(read_source(file).files[Path(file).name])))
    except InvalidInput:
        return False


def supply(source: Source, paths: list[str]) -> None:
    """Add each of these files to the source, or list it as absent."""
    text = "\n".join(map(_spelt_out, source.files.values()))
    words = {os.path.normpath(word) for word in set(re.findall(_PATH_LETTER + "+", text))}
    workdirs = {os.path.join(source.folder, "".join(found).strip()) for found in _WORKDIR.findall(text)}
    answered = {*source.files, *source.absent}
    for path in paths:
        if path in answered:
            raise EngineError(f"the engine asked twice for {path}")
        # A called pipeline is written as NAME, and kept in NAME.yaml beside its caller.
        spellings = {os.path.normpath(path), path if "/" in path else path.removesuffix(".yaml")}
        spellings.update(os.path.relpath(os.path.join(source.folder, path), start) for start in workdirs)
        if words.isdisjoint(spellings) and not any(_mentions(text, spelling) for spelling in spellings):
            raise EngineError(f"the engine asked for {path}, which {source.path} does not name")
        data = _read(Path(source.folder, path))
        if data is None:
            source.absent.append(path)
        else:
            source.files[path] = data


async def call_with_source[Reply: Message](
    session: Session, request: Any, reply_type: type[Reply], file: StrPath
) -> Reply:
    """Make a call whose request has a `source`, supplying files until the engine has them all."""
    request.source.CopyFrom(read_source(file))
    while True:
        try:
            return await session.call(request, reply_type)
        except FilesNeeded as needed:
            supply(request.source, needed.paths)


def _spelt_out(data: bytes) -> str:
    """A file's text, followed by the same with quoted strings' escapes and line folds undone."""
    text = data.decode(json.detect_encoding(data), errors="replace")
    joined = re.sub(r"\\\r?\n[ \t]*\\?", "", text).replace("\\/", "/").replace("''", "'")
    plain = _ESCAPES.sub(lambda found: found[0].encode().decode("unicode_escape"), joined)
    paired = plain.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return f"{text}\n{' '.join(paired.split())}\n"


def _mentions(text: str, path: str) -> bool:
    """Whether the text has this whole path, and not just a longer one that holds it."""
    name = re.escape(path)
    # The name comes first, and what precedes it is checked by looking back, so that this is a fast scan.
    stands_alone = rf"(?<!{_PATH_LETTER}{name})|(?<=\./{name})(?<!{_PATH_LETTER}\./{name})"
    return bool(path and re.search(rf"{name}(?:{stands_alone})(?!{_PATH_LETTER})", text))


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(f"{path}: the file is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    return data
