"""Where a server listens on TCP, and with what protection. All of it is checked before anything starts."""

import os
import socket
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
lazy import ssl

from loadplan_machines.errors import Invalid
from loadplan_server.options import ServeOptions


class Endpoint(NamedTuple):
    flag: str
    host: str
    ip: str
    port: int

    @classmethod
    def parse(cls, flag: str, text: str) -> Endpoint:
        host, _, port = text.rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65_535:
            raise Invalid(f"{flag} takes HOST:PORT, such as 127.0.0.1:7420 or [::1]:7420, not '{text}'")
        host = host.removeprefix("[").removesuffix("]")
        try:
            found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise Invalid(f"{flag} {text}: cannot find the host '{host}': {error}") from None
        # One address, IPv4 first. Given a name, gRPC is content to bind any of its addresses, even if another
        # program has the one that clients will try.
        return cls(flag, host, str(min(found, key=lambda entry: entry[0])[4][0]), int(port))

    @property
    def address(self) -> str:
        return _join(self.host, self.port)

    @property
    def numeric_address(self) -> str:
        return _join(self.ip, self.port)

    def bind(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.ip else socket.AF_INET
        try:
            return socket.create_server((self.ip, self.port), family=family)
        except OSError as error:
            raise self.unusable(os.strerror(error.errno or 0)) from None

    def unusable(self, why: str) -> Invalid:
        return Invalid(f"cannot listen on {self.address}: {why}; name another address with {self.flag}")


class Tls(NamedTuple):
    certificates: bytes
    key: bytes

    @classmethod
    def read(cls, certificates: Path, key: Path) -> Tls:
        def refuse_passphrase() -> str:
            raise Invalid(f"--tls-key {key} is encrypted; give a key with no passphrase")

        try:
            tls = cls(certificates.read_bytes(), key.read_bytes())
            # Given a bad pair, gRPC says only that it could not bind the port.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificates, key, refuse_passphrase)
        except ssl.SSLError as error:
            raise Invalid(
                f"--tls-cert {certificates} and --tls-key {key} are not a certificate and its key in PEM: "
                f"{error.strerror}"
            ) from None
        except OSError as error:
            raise Invalid(f"cannot read {error.filename}: {error.strerror}") from None
        return tls


class Network(NamedTuple):
    grpc: Endpoint
    http: Endpoint
    tls: Tls | None
    public_url: str

    @classmethod
    def of(cls, options: ServeOptions) -> Network:
        endpoints = Endpoint.parse("--listen", options.listen), Endpoint.parse("--http", options.http)
        if bool(options.tls_cert) != bool(options.tls_key):
            raise Invalid("--tls-cert and --tls-key go together")
        tls = Tls.read(options.tls_cert, options.tls_key) if options.tls_cert and options.tls_key else None
        for endpoint in endpoints:
            if not (tls or options.behind_proxy or ip_address(endpoint.ip).is_loopback):
                raise Invalid(
                    f"{endpoint.flag} {endpoint.address} would let tokens cross the network unencrypted; "
                    "give --tls-cert and --tls-key, or --behind-proxy if a proxy in front does the TLS"
                )
        if options.public_url and not _is_web_address(options.public_url):
            raise Invalid(f"--public-url takes a URL such as https://example.com, not '{options.public_url}'")
        return cls(*endpoints, tls, options.public_url.rstrip("/"))

    @property
    def grpc_name(self) -> str:
        """The address by which a standby tells of this server."""
        host = socket.gethostname() if ip_address(self.grpc.ip).is_unspecified else self.grpc.host
        return _join(host, self.grpc.port)

    @property
    def dashboard_url(self) -> str:
        host = "localhost" if ip_address(self.http.ip).is_unspecified else self.http.host
        return self.public_url or f"{'https' if self.tls else 'http'}://{_join(host, self.http.port)}"


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
