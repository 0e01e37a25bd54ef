"""Bare gRPC calls, with none of the client's retries, so that tests see just what the engine answers."""

import grpc
import pytest
from grpc_status import rpc_status

from loadplan.home import socket_address
from loadplan.v1.access_pb2 import Role
from loadplan_server.api.routes import Routes
from tests.support.project import PATIENCE_S

ROUTES = {name.rpartition("/")[2]: route for name, route in Routes().table.items()}
OPTIONS = (("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1))


class Wire:
    """`wire.GetRun(run="r")` gives the reply, or the stream of replies."""

    def __init__(self, channel, token=None, headers=()):
        self.channel = channel
        self.headers = (*headers, *([("authorization", f"Bearer {token}")] if token else []))

    @classmethod
    def tcp(cls, address, token=None, options=(), headers=()):
        return cls(grpc.insecure_channel(address, (*OPTIONS, *options)), token, headers)

    @classmethod
    def socket(cls, home):
        return cls.tcp(socket_address(home))

    def using(self, token):
        return Wire(self.channel, token)

    def new_token(self, name, role):
        return self.CreateToken(name=name, role=Role.Value(f"ROLE_{role.upper()}")).secret

    def begin(self, method, **fields):
        """Send a call, and give its future or its stream."""
        route = ROUTES[method]
        codecs = (f"/{route.name}", route.request_type.SerializeToString, route.response_type.FromString)
        send = (
            self.channel.unary_stream(*codecs)
            if route.streaming
            else self.channel.unary_unary(*codecs).future
        )
        return send(route.request_type(**fields), metadata=self.headers, timeout=PATIENCE_S)

    def __getattr__(self, method):
        if ROUTES[method].streaming:
            return lambda **fields: self.begin(method, **fields)
        return lambda **fields: self.begin(method, **fields).result()


def answer(wire, method):
    """The name of the code that an empty request gets."""
    call = wire.begin(method)
    try:
        next(call, None) if ROUTES[method].streaming else call.result()
    except grpc.RpcError as error:
        return error.code().name
    finally:
        call.cancel()
    return "OK"


def refusal(code, work):
    """The error that `work` ends with, which must have this code."""
    with pytest.raises(grpc.RpcError) as caught:
        work()
    assert caught.value.code().name == code, caught.value.details()
    return caught.value


def detail(error, kind):
    found = kind()
    assert any(packed.Unpack(found) for packed in rpc_status.from_call(error).details)
    return found


def source(text, folder="/"):
    return {"path": "p.yaml", "folder": str(folder), "files": {"p.yaml": text.encode()}}
