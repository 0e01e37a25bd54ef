"""Reads the addresses of servers, and decides which of them get TLS."""

from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from loadplan.errors import InvalidInput

DEFAULT_PORT = 7420


class Address(NamedTuple):
    target: str  # as gRPC takes it
    tls: bool


def parse_addresses(text: str, *, has_tls_root: bool) -> list[Address]:
    """Comma-separated HOST[:PORT]. A token leaves this machine in the clear only if `http://` says so."""
    return [_parse(part.strip(), has_tls_root) for part in text.split(",")]


def _parse(text: str, has_tls_root: bool) -> Address:
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        host, port = url.hostname, url.port
    except ValueError:
        host = None
    if not host or url.scheme not in ("", "http", "https") or url.path.strip("/") or url.username:
        raise InvalidInput(f"'{text}' is not a server's address; write HOST:PORT")
    tls = url.scheme == "https" if url.scheme else has_tls_root or not _is_loopback(host)
    return Address(f"{f'[{host}]' if ':' in host else host}:{DEFAULT_PORT if port is None else port}", tls)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
