"""Loading the pipelines of a file, and of the files that it refers to, from their bytes."""

import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import NamedTuple

from loadplan_machines.errors import FilesNeeded, InvalidFile, Mistake
from loadplan_machines.garbage import collection_paused
from loadplan_machines.language.definition import Pipeline
from loadplan_machines.language.masking import mask_urls
from loadplan_machines.language.pipeline_compiler import PipelineCompiler
from loadplan_machines.language.pipeline_model import PIPELINE_NAME
from loadplan_machines.language.references import Text
from loadplan_machines.language.shapes import Report
from loadplan_machines.language.yaml_reader import Map, YamlDocument, decode, read_yaml


class Source(NamedTuple):
    path: str  # as the user gave it; its last part is the file's key in `files`
    folder: str  # absolute
    files: Mapping[str, bytes]  # by path relative to `folder`
    absent: Collection[str] = ()


class Document(NamedTuple):
    pipeline: Pipeline
    text: str  # its YAML, with passwords masked


@collection_paused()
def load(
    source: Source, *, with_called: bool = False, extra_kinds: Callable[[], Collection[str]] = tuple
) -> list[Document]:
    """The file's pipelines; then, with `with_called`, those that they call from a NAME.yaml beside it.

    Raises FilesNeeded until `source` has or denies every file that is referred to, and then InvalidFile
    with every mistake. `extra_kinds` is called only if a step has no built-in kind.
    """
    loader = _Loader(source, cache(extra_kinds))
    main = posixpath.basename(source.path)
    if loader.has(main):
        loader.load_file(main)
    elif not loader.needed:
        raise InvalidFile([Mistake(source.path, 0, "there is no such file")])
    if with_called:
        loader.load_called(main)
    if loader.needed:
        raise FilesNeeded(loader.needed)
    if loader.mistakes:
        raise InvalidFile(dict.fromkeys(loader.mistakes))
    return list(loader.documents.values())


class _Loader:
    def __init__(self, source: Source, extra_kinds: Callable[[], Collection[str]]) -> None:
        self._source, self._extra_kinds = source, extra_kinds
        self._absent = frozenset(source.absent)
        self._calls: list[tuple[str, str, int]] = []  # name, and the file and line that call it
        self._texts: dict[str, Text] = {}
        self.documents: dict[str, Document] = {}
        self.needed: set[str] = set()
        self.mistakes: list[Mistake] = []

    def has(self, path: str) -> bool:
        if path not in self._source.files and path not in self._absent:
            self.needed.add(path)
        return path in self._source.files

    def _shown(self, path: str) -> str:
        return posixpath.join(posixpath.dirname(self._source.path), path)

    def load_called(self, main: str) -> None:
        loaded = {main}
        for name, caller, line in self._calls:  # which grows meanwhile
            path = f"{name}.yaml"
            if name in self.documents or path in loaded or not re.fullmatch(PIPELINE_NAME, name):
                continue
            loaded.add(path)
            if self.has(path) and self.load_file(path) and name not in self.documents:
                self.mistakes.append(Mistake(caller, line, f"{path} has no pipeline named '{name}'"))

    def load_file(self, path: str) -> bool:
        """Add a file's pipelines, but for those whose names an earlier file has. False if it has mistakes."""
        report = Report(self._shown(path))
        lines: dict[str, int] = {}
        try:
            documents = read_yaml(self._source.files[path], report.file)
            if not documents:
                report.add(1, "the file is empty; a pipeline needs `name` and `steps`")
            for document in documents:
                self._load_document(document, report, lines)
            mistakes = report.mistakes
        except InvalidFile as error:
            mistakes = error.mistakes
        self.mistakes += mistakes
        return not mistakes

    def _load_document(self, document: YamlDocument, report: Report, lines: dict[str, int]) -> None:
        for mistake in document.mistakes:
            report.add(mistake.line, mistake.message)
        if not isinstance(document.value, Map):
            report.add(document.line, "a pipeline is a map with `name` and `steps`")
            return
        compiler = PipelineCompiler(
            document.value, report, partial(self._read_file, report), self._extra_kinds
        )
        pipeline = compiler.compile(self._source.folder)
        line = document.value.lines.get("name", document.line)
        if pipeline.name and pipeline.name in lines:
            report.add(line, f"the pipeline on line {lines[pipeline.name]} is also named '{pipeline.name}'")
        lines[pipeline.name] = line
        self.documents.setdefault(pipeline.name, Document(pipeline, mask_urls(document.text)))
        self._calls += [(name, report.file, line) for name, line in compiler.steps.called.items()]

    def _read_file(self, report: Report, paths: list[str], line: int) -> Text | None:
        path = next((path for path in paths if path not in self._absent), None)
        if path is None:
            report.add(line, f"there is no file '{self._shown(paths[0])}'")
        if path is None or not self.has(path):
            return None
        if path not in self._texts:
            shown = self._shown(path)
            try:
                self._texts[path] = Text(decode(self._source.files[path], shown), 1, True, shown)
            except InvalidFile as error:
                report.add(error.mistakes[0].line, error.mistakes[0].message, shown)
        return self._texts.get(path)
