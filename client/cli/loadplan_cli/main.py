"""The entry point: finds the command, and turns each kind of error into a message and an exit status."""

import signal
import sys
from importlib import import_module

import click
lazy from click.shell_completion import CompletionItem

from loadplan import errors
from loadplan_cli import exits
from loadplan_cli.output import Span, prepare_streams, tell
lazy from loadplan_machines import errors as refusals

# Each command's module and summary. They are here so that help and completion import none of the modules.
SECTIONS = {
    "Run and recover": {
        "run": ("attempts", "Run a pipeline file, or an applied pipeline"),
        "restart": ("attempts", "Go on with a failed or stopped run"),
        "rollback": ("attempts", "Undo a run's work, newest first"),
        "skip": ("steer", "Mark steps as skipped"),
        "unskip": ("steer", "Take the marks off skipped steps"),
        "stop": ("steer", "Stop a run, and wait until it has"),
        "pause": ("steer", "Start no further task in a run"),
        "resume": ("steer", "Continue a paused or suspended run"),
        "approve": ("steer", "Approve a waiting approval"),
        "reject": ("steer", "Reject a waiting approval"),
    },
    "Look": {
        "status": ("look", "Show a run, why it failed, and what to do next"),
        "watch": ("look", "Follow a run to its end"),
        "runs": ("look", "List runs, newest first"),
        "logs": ("history", "Print the output of a run's tasks"),
        "events": ("history", "Print the history of state changes"),
        "report": ("history", "Write a run's execution report"),
        "dashboard": ("dashboard", "Open the dashboard, signed in"),
    },
    "Write pipelines": {
        "init": ("init", "Write a starter pipeline"),
        "validate": ("check", "Check pipeline and sync files"),
        "graph": ("check", "Draw a pipeline's steps"),
        "import": ("importing", "Convert another tool's load plan"),
        "apply": ("pipelines", "Store pipelines for schedules, calls and runs by name"),
        "pipelines": ("pipelines", "List, show, pause, resume and retire applied pipelines"),
        "backfill": ("pipelines", "Run a schedule's instants in a past range"),
        "schema": ("schema", "Keep a reporting schema in step with its source"),
    },
    "Operate": {
        "serve": ("serve", "Run the long-lived engine, with schedules and the dashboard"),
        "worker": ("worker", "Run the tasks of some queues, for a server elsewhere"),
        "token": ("tokens", "Create, list and revoke access tokens"),
        "backup": ("store", "Copy the store while runs go on"),
        "restore": ("store", "Replace the store with a backup"),
        "prune": ("store", "Remove old ended runs"),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"loadplan_cli.commands.{COMMANDS[cmd_name][0]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            raise click.NoSuchCommand(args[0], possibilities=COMMANDS, ctx=ctx)
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = (name for name in COMMANDS if name.startswith(incomplete))
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=COMMANDS[name][1]) for name in names), *options]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in section.items()])


@click.group(
    "loadplan",
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="RUN is a run's id, a unique prefix of one, or `last`. STEP is a path, or a unique tail of one.",
)
@click.option("--server", metavar="HOST:PORT", help="Use a remote engine.")
@click.version_option(package_name="loadplan", message="%(prog)s %(version)s")
def loadplan(server: str | None) -> None:
    """Run data loads that restart, skip and roll back."""


def main() -> int:
    prepare_streams()
    # By way of an exception, so that the cursor is given back and no half-written backup stays.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(_cut_short(exits.TERMINATED)))
    try:
        status: int | None = loadplan.main(prog_name="loadplan", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        return exits.BAD_INPUT
    except click.Abort:
        return _cut_short(exits.INTERRUPTED)
    except Exception as error:
        return _report(error)
    return status or exits.OK


def _cut_short(status: int) -> int:
    """A signal can leave an object of gRPC's half made, and freeing that would print a traceback."""
    sys.unraisablehook = lambda _: None
    return status


def _report(error: Exception) -> int:
    message = str(error)
    match error:
        case errors.InvalidInput(mistakes=[_, *_]) | refusals.InvalidFile():
            tell(message)  # FILE:LINE comes first, as editors expect.
            return exits.BAD_INPUT
        case errors.InvalidInput() | refusals.Invalid():
            status = exits.BAD_INPUT
        case errors.Refused() | refusals.Refusal():
            status = exits.REFUSED
        case errors.LoadplanError():
            status = exits.UNREACHABLE
        case UnicodeEncodeError():
            status, message = exits.BAD_INPUT, f"{error.object!r} is not valid UTF-8"
        case OSError(strerror=str(cause)):
            status, message = exits.BAD_INPUT, f"{error.filename}: {cause}" if error.filename else cause
        case OSError():
            status = exits.BAD_INPUT
        case _:
            if sys.flags.dev_mode:
                raise error
            status, message = exits.BUG, f"a bug in loadplan: {error!r} (PYTHONDEVMODE=1 shows where)"
    tell(Span("error: ", "red"), message)
    return status
