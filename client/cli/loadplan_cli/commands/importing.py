"""`loadplan import`."""

from pathlib import Path

import click

from loadplan.source import read_source
from loadplan_cli.output import print_file
from loadplan_machines.odi import convert


@click.group("import")
def importing() -> None:
    """Convert another tool's load plan to a pipeline file."""


@importing.command()
@click.argument("file", type=click.Path(readable=False))
def odi(file: str) -> None:
    """Print the pipeline file for the XML export of an Oracle Data Integrator load plan.

    Whatever it does not understand it refuses, by step and field.
    """
    print_file(convert(read_source(file).files[Path(file).name], file).encode())
