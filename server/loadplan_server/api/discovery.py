"""gRPC's own services: health checking and reflection."""

from collections.abc import AsyncIterator
from importlib import import_module
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from loadplan.v1.access_pb2 import ROLE_VIEWER
from loadplan_server.api.caller import Caller
from loadplan_server.api.routes import Route, service_descriptors
from loadplan_server.api.transport import Gate

# They have the same messages. Python's library knows only the second; newer tools ask for the first.
REFLECTION_SERVICES = ("grpc.reflection.v1.ServerReflection", reflection.SERVICE_NAME)


class Health:
    """Needs no token, as load balancers have none, and tells nothing but whether calls would be served."""

    def __init__(self) -> None:
        self._servicer = health.aio.HealthServicer()

    def add_to(self, server: grpc.aio.Server) -> None:
        health_pb2_grpc.add_HealthServicer_to_server(self._servicer, server)

    async def report(self, *, is_serving: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in (health.OVERALL_HEALTH, *_service_names()):
            await self._servicer.set(name, statuses.SERVING if is_serving else statuses.NOT_SERVING)


def add_reflection(gate: Gate) -> None:
    servicer = reflection.aio.ReflectionServicer(
        [*_service_names(), health.SERVICE_NAME, reflection.SERVICE_NAME]
    )

    def answer(requests: AsyncIterator[Any], _caller: Caller) -> Any:
        # Tools look up the types of an error's details too.
        import_module("google.rpc.error_details_pb2")
        return servicer.ServerReflectionInfo(requests, None)

    messages = reflection_pb2.ServerReflectionRequest, reflection_pb2.ServerReflectionResponse
    for service in REFLECTION_SERVICES:
        gate.add(Route(f"{service}/ServerReflectionInfo", ROLE_VIEWER, *messages, True, True, answer))


def _service_names() -> list[str]:
    return [service.full_name for service in service_descriptors()]
