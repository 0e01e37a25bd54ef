"""The messages between the pool and a worker, each a length and some MessagePack."""

import socket
from typing import Literal

from msgspec import Struct, msgpack

from loadplan_server.workers.job import Job

# Between SIGTERM and SIGKILL.
GRACE_S = 5

# What a worker writes back on the socket for aborts.
IMPORTING, IMPORTED = b"<", b">"


class Assignment(Struct, array_like=True, tag=0):
    job: Job
    environment: list[tuple[bytes, bytes]] | None  # None: as for the worker's last job


class Answer(Struct, array_like=True, tag=1):
    payload: bytes
    refusal: str | None = None


class Ask(Struct, array_like=True, tag=2):
    topic: str
    payload: bytes


class Ended(Struct, array_like=True, tag=3):
    status: Literal["succeeded", "failed", "aborted", "interrupted"]
    output: bytes = b""
    error: str = ""
    command: str = ""
    launched: bool = True
    took_s: float = 0
    spent: bool = False  # the task left something behind, so the worker's whole session must end


_encode = msgpack.Encoder().encode
for_worker = msgpack.Decoder(Assignment | Answer).decode
for_pool = msgpack.Decoder(Ask | Ended).decode


def frame(message: Struct) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(4) + body


def missing_bytes(data: bytes | bytearray) -> int:
    """Only one message is ever under way in each direction, so what has come is one or the start of one."""
    return 4 + int.from_bytes(data[:4]) - len(data)


def receive(channel: socket.socket) -> Assignment | Answer | None:
    """Wait for the pool's next message. None when the pool has gone."""
    data: bytes | bytearray = channel.recv(65536)
    if data and missing_bytes(data):
        data = bytearray(data)
        while missing_bytes(data):
            if not (more := channel.recv(2**20)):
                return None
            data += more
    message: Assignment | Answer | None = for_worker(data[4:]) if data else None
    return message
