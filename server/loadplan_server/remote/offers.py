"""Telling the queues' workers of tries that they can claim, and telling them again if a message is lost.

A queue that holds fewer messages than it has open offers has lost some, or a busy worker sits on them. Only
that many are sent again, so a queue that has no worker does not grow.
"""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from loadplan_server.remote.broker import Publisher
from loadplan_server.service_urls import public_form

RESEND_S = 2.0

log = logging.getLogger(__name__)


class Offers:
    def __init__(self, broker_url: str, is_open: Callable[[str], bool]) -> None:
        self._name = public_form(broker_url)
        self._is_open = is_open
        self._publisher = Publisher(broker_url)
        self._thread = ThreadPoolExecutor(1, "broker")
        self._is_away = False
        # By queue, the tries in the order in which they were last sent.
        self._sent: dict[str, dict[str, None]] = {}
        self._resending: asyncio.Task[None] | None = None

    def make(self, try_id: str, queue: str) -> None:
        self._sent.setdefault(queue, {})[try_id] = None
        self._thread.submit(self._send, queue, try_id)
        self._resending = self._resending or asyncio.create_task(self._resend_lost())

    def close(self) -> None:
        if self._resending:
            self._resending.cancel()
        self._is_away = True
        self._thread.submit(self._publisher.hang_up)
        self._thread.shutdown(wait=False)

    async def _resend_lost(self) -> None:
        while self._sent:
            # One that was sent just now may be between the queue and its claim.
            old = {queue: list(tries) for queue, tries in self._sent.items()}
            await asyncio.sleep(RESEND_S)
            for queue, old_tries in old.items():
                await self._make_up(queue, old_tries)
        self._resending = None

    async def _make_up(self, queue: str, old_tries: list[str]) -> None:
        tries = self._sent[queue] = dict.fromkeys(filter(self._is_open, self._sent[queue]))
        if not tries:
            del self._sent[queue]
            return
        offered = len(tries)
        waiting = await asyncio.get_running_loop().run_in_executor(self._thread, self._count, queue)
        if waiting is not None:
            for try_id in [try_id for try_id in old_tries if try_id in tries][: max(offered - waiting, 0)]:
                del tries[try_id]
                self.make(try_id, queue)

    # In the broker's thread

    def _send(self, queue: str, try_id: str) -> None:
        # While the broker is away, each message would wait out its own timeout.
        if not self._is_away:
            self._attempt(lambda: self._publisher.send(queue, try_id))

    def _count(self, queue: str) -> int | None:
        return self._attempt(lambda: self._publisher.count_waiting(queue))

    def _attempt[Result](self, work: Callable[[], Result]) -> Result | None:
        try:
            try:
                result = work()
            except Exception:  # A connection that the broker closed long ago fails only now.
                self._publisher.hang_up()
                result = work()
        except Exception as error:  # Each broker's client has errors of its own.
            if not self._is_away:
                log.warning("cannot reach the broker %s, so queued tasks wait: %s", self._name, error)
            self._is_away = True
            return None
        if self._is_away:
            log.info("the broker is back")
        self._is_away = False
        return result
