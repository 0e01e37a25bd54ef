import pytest

from loadplan import Client
from loadplan.addresses import parse_addresses
from loadplan.errors import InvalidInput


@pytest.mark.parametrize(
    ("text", "target", "tls"),
    [
        ("127.0.0.1:1", "127.0.0.1:1", False),
        ("LOCALHOST", "localhost:7420", False),
        ("[::1]:1", "[::1]:1", False),
        ("etl.example:1", "etl.example:1", True),
        ("192.0.2.1:1", "192.0.2.1:1", True),
        ("http://etl.example:1/", "etl.example:1", False),
        ("https://localhost:1", "localhost:1", True),
    ],
)
def test_a_token_leaves_the_machine_in_the_clear_only_on_request(text, target, tls):
    assert parse_addresses(text, has_tls_root=False) == [(target, tls)]


def test_a_root_certificate_turns_tls_on_for_loopback_too():
    assert parse_addresses("localhost:1", has_tls_root=True)[0].tls


@pytest.mark.parametrize(
    "text", ["localhost:port", ":7420", "a:1,", "ftp://a", "a:1/path", "a:99999", "[::1"]
)
def test_a_malformed_address_is_refused(text):
    with pytest.raises(InvalidInput, match="HOST:PORT"):
        parse_addresses(text, has_tls_root=False)


def test_a_token_that_no_header_can_carry_is_refused():
    with pytest.raises(InvalidInput, match="token"):
        Client("localhost", token="two\nlines")
