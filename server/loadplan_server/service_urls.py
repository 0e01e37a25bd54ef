"""The URLs of the store and the broker. They may hold a password, which no message may show."""

from collections.abc import Mapping
from importlib.util import find_spec
from urllib.parse import urlsplit

from loadplan_machines.errors import Invalid

# By scheme, the package that speaks it.
_STORES = {"postgresql": "psycopg", "postgres": "psycopg"}
_BROKERS = {"redis": "redis", "rediss": "redis", "amqp": "amqp", "amqps": "amqp"}


def check_store_url(url: str) -> None:
    _check("--store", url, _STORES, "postgres")


def check_broker_url(url: str) -> None:
    _check("--broker", url, _BROKERS, "celery")


def public_form(url: str) -> str:
    """A checked URL without its user, password and options."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _check(flag: str, url: str, drivers: Mapping[str, str], extra: str) -> None:
    scheme, separator, _ = url.partition("://")
    if not separator or scheme not in drivers:
        raise Invalid(f"{flag} takes a URL that begins with {' or '.join(f'{name}://' for name in drivers)}")
    if not _is_well_formed(url):
        raise Invalid(
            f"{flag} is not of the form {scheme}://USER:PASSWORD@HOST:PORT/NAME;"
            " in a password, write @ as %40, / as %2F, ? as %3F, # as %23 and [ as %5B"
        )
    if not find_spec(drivers[scheme]) or (extra == "celery" and not find_spec(extra)):
        raise Invalid(f"{flag} needs an extra: pip install 'loadplan[{extra}]'")


def _is_well_formed(url: str) -> bool:
    """A driver would take a part of such a password for the host or the port, and quote it in its error."""
    try:
        parts = urlsplit(url)
        for host in parts.netloc.rpartition("@")[2].split(","):
            _ = urlsplit(f"//{host}").port
    except ValueError:
        return False
    return url.count("@") == ("@" in parts.netloc)
