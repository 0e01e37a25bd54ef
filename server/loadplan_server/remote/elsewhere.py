"""An engine's dealings with work that is not in its own pool: the offers that it makes, and the leases."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from loadplan_machines.core.tasks import Abort, Offer
from loadplan_machines.errors import ArchiveError
from loadplan_server.engine.writer import Commit, Writer
from loadplan_server.remote.leases import Leases
from loadplan_server.workers.lease import Fence
lazy from loadplan_server.remote.offers import Offers

# The longest lease that a try may still be under. An earlier engine may have been given another `--lease`.
_LONGEST_LEASE = "store", "lease_s"


class Elsewhere:
    def __init__(self, writer: Writer, broker_url: str, lease_s: float, fence: Fence | None) -> None:
        self.leases = Leases(writer, lease_s, fence)
        self._writer = writer
        self._offers: Offers | None = None
        if broker_url:
            self._offers = Offers(broker_url, self._is_on_offer)

    def open(self, claims: Mapping[str, bytes], own_tries: Collection[str]) -> None:
        """Open the writer, and take on the tries that earlier engines left running."""
        writer, store, own_s = self._writer, self._writer.store, self.leases.lease_s
        longest_s = max(float(store.record(*_LONGEST_LEASE) or 0), own_s)
        store.put(*_LONGEST_LEASE, str(longest_s).encode())
        writer.open()
        is_due = True

        def inherit_once(_commit: Commit | None = None) -> None:
            nonlocal is_due
            if is_due:
                is_due = False
                self.leases.inherit(claims, own_tries, longest_s)

        if writer.trouble:
            writer.listeners.append(inherit_once)
            return
        inherit_once()
        if longest_s > own_s and not self.leases.count:
            with suppress(ArchiveError):
                store.put(*_LONGEST_LEASE, str(own_s).encode())

    def close(self) -> None:
        self.leases.close()
        if self._offers:
            self._offers.close()

    def perform(self, effect: Offer | Abort) -> None:
        if isinstance(effect, Abort):
            self.leases.abort(effect.try_id)
        elif self._offers:
            self._offers.make(effect.try_id, effect.queue)

    def _is_on_offer(self, try_id: str) -> bool:
        if self._writer.trouble:
            return True
        node = self._writer.core.tries.get(try_id)
        return bool(node and node.queued)
