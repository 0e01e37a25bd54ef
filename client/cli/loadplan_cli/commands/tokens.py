"""`loadplan token`."""

import click

from loadplan import Client
from loadplan.admin import ROLES
from loadplan_cli.documents import document
from loadplan_cli.options import json_option, pass_client
from loadplan_cli.output import print_json, print_table, say, tell
from loadplan_cli.screens.words import moment


@click.group()
def token() -> None:
    """Create, list and revoke the tokens that every call over TCP needs."""


@token.command()
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(ROLES), help="What it may do.")
@json_option
@pass_client
def create(client: Client, name: str, role: str, as_json: bool) -> None:
    """Print a new token, which cannot be shown again. The history gives NAME as the actor."""
    secret = client.create_token(name, role)
    if as_json:
        print_json({"name": name, "role": role, "token": secret})
    else:
        say(secret)


@token.command("list")
@json_option
@pass_client
def list_tokens(client: Client, as_json: bool) -> None:
    """List the tokens' names and roles."""
    tokens = client.tokens()
    if as_json:
        print_json([document(one) for one in tokens])
    elif tokens:
        print_table(
            ("NAME", "ROLE", "CREATED"), [(one.name, one.role, moment(one.create_time)) for one in tokens]
        )
    else:
        tell("No tokens.")


@token.command()
@click.argument("name")
@json_option
@pass_client
def revoke(client: Client, name: str, as_json: bool) -> None:
    """Delete a token, and end the streams that were opened with it."""
    client.revoke_token(name)
    if as_json:
        print_json({"name": name, "revoked": True})
    else:
        say(f"Revoked {name}.")
