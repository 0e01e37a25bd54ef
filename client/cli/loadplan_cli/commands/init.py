"""`loadplan init`."""

import json
from importlib.resources import files
from pathlib import Path

import click

from loadplan_cli.commands.check import plugin_kinds
from loadplan_cli.output import say, tell
from loadplan_cli.screens.words import Commands
from loadplan_machines.language.json_schema import pipeline_schema
from loadplan_machines.schema.sync_file import sync_schema


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a starter pipeline, and the JSON Schemas with which editors check and complete files.

    It never overwrites a file.
    """
    contents = {
        "pipeline.yaml": files("loadplan_cli").joinpath("starter.yaml").read_text(encoding="utf-8"),
        "pipeline.schema.json": f"{json.dumps(pipeline_schema(plugin_kinds()))}\n",
        "sync.schema.json": f"{json.dumps(sync_schema())}\n",
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in contents.items():
        try:
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            say(f"Kept {folder / name}, which was there already.")
        else:
            say(f"Wrote {folder / name}.")
    command = Commands()
    tell(f"To run it: {command('run', str(folder / 'pipeline.yaml'))}")
    tell(f"To see what its steps printed: {command('logs')}")
