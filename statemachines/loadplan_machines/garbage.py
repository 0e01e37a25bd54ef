"""Keeping Python's cycle collector out of the way of work that makes many objects and keeps them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """Tracing a large tree again and again as it grows would be a third of the time, or more."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
