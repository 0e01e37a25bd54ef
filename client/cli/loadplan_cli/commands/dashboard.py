"""`loadplan dashboard`."""

import html
import os
import ssl
import tempfile
import webbrowser
from pathlib import Path
from urllib.parse import quote

import click
import httpx

from loadplan import Client
from loadplan.errors import InvalidInput, Unauthenticated, Unreachable
from loadplan.home import find_home
from loadplan.launcher import is_listening
from loadplan_cli.options import connection_flags, json_option, pass_client
from loadplan_cli.output import print_json, say, tell

NO_SERVER = "the dashboard needs a server; start one with `loadplan serve`"


@click.command()
@click.argument("run", required=False)
@click.option("--no-open", is_flag=True, help="Only print the link.")
@json_option
@pass_client
def dashboard(client: Client, run: str | None, no_open: bool, as_json: bool) -> None:
    """Open the dashboard, or a run's page, signed in. The link works once, for two minutes."""
    home = None if "--server" in connection_flags() or os.environ.get("LOADPLAN_SERVER") else find_home()
    url = client.engine().dashboard_url if home is None or is_listening(home) else ""
    if not url:
        raise Unreachable(NO_SERVER)
    page = f"runs/{quote(client.get(run).id, safe='')}" if run else ""
    link = f"{url}/#/{page}?ticket={_ticket(url, _token(home))}"
    if as_json:
        print_json({"url": link})
    else:
        say(link)
    if not (no_open or _open(link, home)):
        tell("Found no browser here. Open the link within two minutes.")


def _token(home: Path | None) -> str:
    if token := os.environ.get("LOADPLAN_TOKEN", "").strip():
        return token
    if home and (home / "token").exists():
        return (home / "token").read_text().strip()
    raise InvalidInput("set $LOADPLAN_TOKEN to the token to sign in with")


def _ticket(url: str, token: str) -> str:
    tls_root = connection_flags().get("--tls-root") or os.environ.get("LOADPLAN_TLS_ROOT")
    try:
        reply = httpx.post(
            f"{url}/session/tickets",
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=tls_root) if tls_root else True,
            trust_env=False,
        )
        if reply.status_code == httpx.codes.UNAUTHORIZED:
            raise Unauthenticated("the dashboard does not know this token")
        return str(reply.raise_for_status().json()["ticket"])
    except (httpx.HTTPError, ValueError) as error:
        raise Unreachable(f"cannot reach the dashboard at {url}: {error}") from None


def _open(link: str, home: Path | None) -> bool:
    """By way of a private file: other users can read a browser's arguments, and could use the link first."""
    page = home / "dashboard.html" if home else Path(tempfile.mkdtemp(prefix="loadplan-"), "dashboard.html")
    page.touch(mode=0o600)
    page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">')
    return webbrowser.open(page.as_uri())
