"""The calls that one token has open, so that they can be counted and ended."""

import asyncio
from typing import Any

from loadplan_machines.errors import Refusal
from loadplan_server.api.caller import Caller


class Access:
    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.calls: set[asyncio.Task[Any]] = set()
        self.streams = 0
        self.ended: Refusal | None = None

    def end(self, refusal: Refusal) -> None:
        """Answer the open calls, and all later ones, with this refusal."""
        self.ended = refusal
        for call in self.calls:
            call.cancel()
