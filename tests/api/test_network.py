"""Ports, TLS, health and reflection."""

import socket
import ssl

import grpc
import httpx
import pytest
import trustme
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from loadplan_machines.errors import Invalid
from loadplan_server.network import Network
from loadplan_server.options import ServeOptions
from tests.api.wire import OPTIONS, ROUTES, Wire, refusal


@pytest.fixture
def authority(tmp_path):
    made = trustme.CA()
    issued = made.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    made.private_key_pem.write_to_path(tmp_path / "other-key.pem")
    return made


def test_with_tls_both_ports_speak_only_tls(project, authority):
    server = project.serve("--tls-cert", "cert.pem", "--tls-key", "key.pem")
    credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
    secure = Wire(grpc.secure_channel(server.grpc, credentials, OPTIONS))
    assert secure.using(project.token).DescribeEngine().engine.dashboard_url == f"https://{server.http}"
    refusal("UNAUTHENTICATED", secure.DescribeEngine)
    refusal("UNAVAILABLE", Wire.tcp(server.grpc, project.token).DescribeEngine)

    trust = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    assert httpx.get(f"https://{server.http}/", verify=trust, trust_env=False, timeout=60).is_success
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://{server.http}/", trust_env=False)
    assert server.end() == 0
    assert [
        line for line in server.log.read_text().splitlines() if not line.startswith(("{", "listening"))
    ] == []


@pytest.mark.parametrize("flag", ["listen", "http"])
@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1"])
def test_beyond_loopback_needs_tls_or_a_proxy(tmp_path, authority, flag, address):
    with pytest.raises(Invalid, match=f"--{flag} .* --behind-proxy"):
        Network.of(ServeOptions(tmp_path, **{flag: address}))
    for protection in (
        {"behind_proxy": True},
        {"tls_cert": tmp_path / "cert.pem", "tls_key": tmp_path / "key.pem"},
    ):
        assert Network.of(ServeOptions(tmp_path, **{flag: address}, **protection))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"listen": "7420"}, "--listen takes HOST:PORT"),
        ({"http": "localhost:http"}, "--http takes HOST:PORT"),
        ({"listen": "localhost:70000"}, "--listen takes HOST:PORT"),
        ({"tls_cert": "cert.pem"}, "go together"),
        ({"tls_cert": "absent.pem", "tls_key": "key.pem"}, "cannot read .*absent.pem"),
        ({"tls_cert": "cert.pem", "tls_key": "other-key.pem"}, "not a certificate and its key"),
        ({"public_url": "example.com"}, "--public-url takes a URL"),
    ],
)
def test_a_bad_option_is_named(tmp_path, authority, options, message):
    options = {name: tmp_path / value if name.startswith("tls") else value for name, value in options.items()}
    with pytest.raises(Invalid, match=message):
        Network.of(ServeOptions(tmp_path, **options))


@pytest.mark.parametrize(("taken", "free"), [("--listen", "--http"), ("--http", "--listen")])
def test_a_taken_port_is_a_clear_error_before_the_store_is_touched(project, taken, free):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        done = project.cli("serve", taken, address, free, "127.0.0.1:0", exit=2)
    assert (
        done.stderr
        == f"cannot listen on {address}: Address already in use; name another address with {taken}\n"
    )
    assert {file.suffix for file in project.home.iterdir()} == {".lock"}


@pytest.mark.parametrize("service", ["", "loadplan.v1.RunService"])
def test_health_needs_no_token(shared, service):
    reply = HealthStub(shared.stranger.channel).Check(HealthCheckRequest(service=service))
    assert reply.status == HealthCheckResponse.SERVING


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_describes_every_method_to_a_caller_with_a_token(shared, version):
    def ask(wire, **question):
        call = wire.channel.stream_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
            ServerReflectionRequest.SerializeToString,
            ServerReflectionResponse.FromString,
        )
        (reply,) = call(iter([ServerReflectionRequest(**question)]), metadata=wire.headers)
        return reply

    described = set()
    for service in ask(shared.admin, list_services="").list_services_response.service:
        files = ask(shared.admin, file_containing_symbol=service.name).file_descriptor_response
        for file in map(FileDescriptorProto.FromString, files.file_descriptor_proto):
            described |= {method.name for each in file.service for method in each.method}
    assert described >= {*ROUTES, "Check"}
    refusal("UNAUTHENTICATED", lambda: ask(shared.stranger, list_services=""))
