"""An engine whose every reply the test writes, on the channel of grpcio-testing."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import grpc_testing
from google.protobuf.any_pb2 import Any
from google.rpc import status_pb2

from loadplan.v1 import admin_service_pb2, pipeline_service_pb2, run_service_pb2
from tests.support.project import until

SERVICES = [
    service
    for module in (admin_service_pb2, pipeline_service_pb2, run_service_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]
METHODS = {method.name: method for service in SERVICES for method in service.methods}


class Call:
    def __init__(self, metadata, request, rpc, streams):
        self.metadata = dict(metadata or ())
        # The testing channel passes the very object, which the client goes on to change.
        self.request = type(request).FromString(request.SerializeToString())
        self.rpc = rpc
        self._streams = streams

    def send(self, reply):
        self.rpc.send_response(reply)

    def reply(self, reply):
        self.rpc.terminate(reply, (), grpc.StatusCode.OK, "")

    def end(self, code="OK", message="", detail=None):
        status = grpc.StatusCode[code]
        trailers = ()
        if detail is not None:
            packed = Any()
            packed.Pack(detail)
            rich = status_pb2.Status(code=status.value[0], message=message, details=[packed])
            trailers = (("grpc-status-details-bin", rich.SerializeToString()),)
        if self._streams:
            # Unlike a real channel, this one drops the messages that are unread when an error comes.
            until(lambda: not self.rpc._rpc_state._responses, "the client has read all")
            self.rpc.terminate(trailers, status, message)
        else:
            self.rpc.terminate(None, trailers, status, message)


class Script:
    """Stands in for `grpc.insecure_channel`. The client's side of each test runs in another thread."""

    def __init__(self, *addresses):
        time = grpc_testing.strict_real_time()
        self._channels = {address: grpc_testing.channel(SERVICES, time) for address in addresses}
        self._first = addresses[0]
        self._pool = ThreadPoolExecutor(1)

    def channel(self, target, options):
        return self._channels[target]

    def meanwhile(self, function, *args, **kwargs):
        return self._pool.submit(function, *args, **kwargs)

    def take(self, name, at=None):
        channel, method = self._channels[at or self._first], METHODS[name]
        take = channel.take_unary_stream if method.server_streaming else channel.take_unary_unary
        return Call(*take(method), method.server_streaming)
