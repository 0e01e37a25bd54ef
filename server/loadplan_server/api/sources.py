"""Compiling the files that clients send."""

import asyncio
from hashlib import sha256
from pathlib import PurePath

from msgspec import msgpack

from loadplan.v1.source_pb2 import Source
from loadplan_machines.core.core import Core
from loadplan_server.tasks.registry import plugin_kinds
lazy from loadplan_machines.language import loader
lazy from loadplan_machines.language.loader import Document


def _load(source: Source, with_called: bool) -> list[Document]:
    files = loader.Source(source.path, source.folder, dict(source.files), frozenset(source.absent))
    return loader.load(files, with_called=with_called, extra_kinds=plugin_kinds)


async def compile_source(source: Source, *, with_called: bool) -> list[Document]:
    """In a thread, so that runs go on while a large file is read."""
    return await asyncio.to_thread(_load, source, with_called)


def file_of(source: Source) -> str:
    return str(PurePath(source.folder, PurePath(source.path).name))


def _digest(source: Source) -> str:
    return sha256(msgpack.encode((source.folder, sorted(source.files.items())))).hexdigest()


def is_known_as(core: Core, source: Source, bundle: dict[str, int]) -> bool:
    """Whether these very bytes gave this bundle, which spares reading a large file to see if it changed."""
    return core.record("source", _digest(source)) == msgpack.encode(bundle)


def store_bundle(core: Core, source: Source, documents: list[Document], actor: str) -> dict[str, int]:
    """Give a file's pipelines versions without applying them."""
    bundle = {
        document.pipeline.name: core.catalog.add(document.pipeline, document.text, actor, applied=False)
        for document in documents
    }
    if bundle and not is_known_as(core, source, bundle):
        core.journal.put("source", _digest(source), msgpack.encode(bundle))
    return bundle
