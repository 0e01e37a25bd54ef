"""What passes between the pool and a worker. Each message is a length and some MessagePack."""

from typing import BinaryIO, Literal, NamedTuple

from msgspec import Struct, msgpack

from loadplan_server.workers.job import Job

# Between SIGTERM and SIGKILL.
GRACE_S = 5


class Ends(NamedTuple):
    """One side's descriptors of the pipes. On one socket, the pool's every read would wake the worker."""

    jobs: int
    news: int
    aborts: int
    # Both sides read this one. It holds a byte for each job of the batch that nobody has taken yet.
    tickets: int


class Batch(Struct, array_like=True, tag=0):
    """Jobs to do in turn. Each but the first needs a ticket, taken before the end of the last is told."""

    jobs: list[Job]
    environment: list[tuple[bytes, bytes]] | None  # None: as for the worker's last batch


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


class Importing(Struct, array_like=True, tag=4):
    is_over: bool


type News = Ask | Ended | Importing

_encode = msgpack.Encoder().encode
_for_worker = msgpack.Decoder(Batch | Answer).decode
_for_pool = msgpack.Decoder(News).decode


def frame(message: Struct) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(4) + body


def take_news(received: bytearray) -> list[News]:
    """Remove the whole messages from what the pool has received."""
    news = []
    while (end := 4 + int.from_bytes(received[:4])) <= len(received):
        news.append(_for_pool(received[4:end]))
        del received[:end]
    return news


def receive(jobs: BinaryIO) -> Batch | Answer | None:
    """Wait for the pool's next message. None when the pool has gone."""
    size = int.from_bytes(jobs.read(4))
    body = jobs.read(size)
    message: Batch | Answer | None = _for_worker(body) if 0 < size == len(body) else None
    return message
