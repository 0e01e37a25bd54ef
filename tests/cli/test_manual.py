"""The command-line page, the help and the completions agree with the commands."""

import re
import subprocess

import click

from loadplan_cli.main import loadplan
from tests.support.needs import ROOT

PAGE = (ROOT / "docs/reference/command-line.md").read_text()
SHARED_FLAGS = {"--json", "--server", "--tls-root"}


def commands(group, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield f"{prefix}{name}", command


def test_the_page_has_each_command_with_exactly_its_flags():
    usages = re.findall(r"^\| `([a-z]+(?: [a-z]+)?)( [^a-z][^`]*)?` \|", PAGE, re.MULTILINE)
    documented = {name: set(re.findall(r"--[a-z-]+", rest)) for name, rest in usages}
    actual = {
        name: {flag for option in command.params for flag in option.opts if flag.startswith("--")}
        - SHARED_FLAGS
        for name, command in commands(loadplan)
    }
    assert documented == actual
    assert [flag for flag in SHARED_FLAGS if f"`{flag}" not in PAGE] == []


def test_the_page_names_the_commands_that_have_no_json():
    lacking = {
        name.split()[0]
        for name, command in commands(loadplan)
        if "as_json" not in [p.name for p in command.params]
    }
    assert set(re.findall(r"`(\w+)`", re.search(r"takes it but ([^.]*)", PAGE)[1])) == lacking


def test_every_command_and_flag_has_help():
    for name, command in commands(loadplan):
        assert command.help, name
        assert [
            flag.name for flag in command.params if isinstance(flag, click.Option) and not flag.help
        ] == []


def test_the_pages_example_works(project, one_engine):
    script = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1]
    done = subprocess.run(
        ["bash", "-ec", script], cwd=project.folder, env=project.env, capture_output=True, text=True
    )
    assert (done.returncode, "Hello, you." in done.stdout) == (0, True), done.stderr


def test_the_shell_completes_commands_and_flags(project):
    def completions(line):
        env = {"_LOADPLAN_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return [line.partition(",")[2] for line in project.cli(env=env).stdout.split()]

    assert completions("loadplan res") == ["restart", "resume", "restore"]
    assert completions("loadplan restart r --l") == ["--latest"]
    assert not project.home.exists()
