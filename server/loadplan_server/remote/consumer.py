"""The Celery worker, on threads beside the event loop. Each of its slots waits out one try."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from celery.worker import state

from loadplan_server.remote.broker import TASK_NAME, celery_app


class Consumer:
    def __init__(
        self,
        broker_url: str,
        queues: Sequence[str],
        concurrency: int,
        name: str,
        perform: Callable[[str], Coroutine[Any, Any, None]],
    ) -> None:
        loop = self._loop = asyncio.get_running_loop()
        self.is_ready = asyncio.Event()
        self.has_ended = asyncio.Event()

        def deliver(try_id: str) -> None:
            with suppress(CancelledError):
                asyncio.run_coroutine_threadsafe(perform(str(try_id)), loop).result()

        app = celery_app(broker_url)
        app.set_default()  # The pool's threads look the task up there.
        app.task(name=TASK_NAME, shared=False)(deliver)
        self._worker = app.WorkController(
            hostname=f"loadplan@{name}",
            queues=list(queues),
            concurrency=concurrency,
            # The tasks have processes of their own, and a fork beside gRPC's threads can crash.
            pool_cls="threads",
            ready_callback=lambda _consumer: self._tell(self.is_ready),
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )

    def start(self) -> None:
        threading.Thread(target=self._consume, name="celery", daemon=True).start()

    def stop(self) -> None:
        """Take no more messages. The engine sends again those that were taken and not claimed."""
        state.should_stop = 0

    def _consume(self) -> None:
        try:
            self._worker.start()
        finally:
            self._tell(self.has_ended)

    def _tell(self, event: asyncio.Event) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(event.set)
