"""The commands that read files with no engine: validate and graph."""

from collections.abc import Collection
from pathlib import Path
lazy from importlib.metadata import entry_points

import click

from loadplan.errors import InvalidInput
from loadplan.source import read_source, supply
from loadplan_cli import exits
from loadplan_cli.options import json_option
from loadplan_cli.output import print_json, say, say_lines, tell
from loadplan_cli.screens.diagrams import mermaid, text_tree
from loadplan_machines.errors import FilesNeeded, InvalidFile, Mistake
from loadplan_machines.language.loader import Document, Source, load
from loadplan_machines.language.yaml_reader import read_yaml
lazy from loadplan_machines.schema.sync_file import read_sync


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False))
@json_option
def validate(files: tuple[str, ...], as_json: bool) -> None:
    """Report every mistake in pipeline and sync files, with its line. It needs no engine."""
    results = []
    for file in files:
        names, mistakes = [], []
        try:
            names = _names(file)
        except InvalidFile as error:
            mistakes = error.mistakes
        except InvalidInput as error:
            mistakes = [Mistake(file, 0, str(error).partition(": ")[2])]
        results.append(
            {"file": file, "names": names, "mistakes": [mistake._asdict() for mistake in mistakes]}
        )
        if mistakes:
            tell(str(InvalidFile(mistakes)))
        elif not as_json:
            say(f"{file}: valid ({', '.join(names)})")
    if as_json:
        print_json(results)
    if any(result["mistakes"] for result in results):
        raise SystemExit(exits.BAD_INPUT)


@click.command()
@click.argument("file", type=click.Path(readable=False))
@click.option(
    "--format", "form", type=click.Choice(["text", "mermaid"]), default="text", help="Default: text."
)
def graph(file: str, form: str) -> None:
    """Draw the steps of a file's pipelines, as a tree or a Mermaid flowchart. It needs no engine."""
    pipelines = [document.pipeline for document in _documents(file, with_called=False)]
    say_lines(text_tree(pipelines) if form == "text" else [[line] for line in mermaid(pipelines)])


def _names(file: str) -> list[str]:
    """Of the file's pipelines and those that they call, or of its sync."""
    try:
        return [document.pipeline.name for document in _documents(file, with_called=True)]
    except InvalidFile:
        data = read_source(file).files[Path(file).name]
        first = next((document.value for document in read_yaml(data, file)), None)
        if not isinstance(first, dict) or "steps" in first or first.keys().isdisjoint({"source", "target"}):
            raise
    return [read_sync(data, file, str(Path(file).resolve())).name]


def _documents(file: str, *, with_called: bool) -> list[Document]:
    source = read_source(file)
    while True:
        try:
            given = Source(source.path, source.folder, source.files, source.absent)
            return load(given, with_called=with_called, extra_kinds=plugin_kinds)
        except FilesNeeded as needed:
            supply(source, needed.paths)


def plugin_kinds() -> Collection[str]:
    return entry_points(group="loadplan.tasks").names
