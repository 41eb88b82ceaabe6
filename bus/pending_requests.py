"""The requests that the broker has passed to one actor, and that it has not answered."""

import math
from typing import NamedTuple

from .requests import Envelope


class _Forwarded(NamedTuple):
    envelope: Envelope
    sent_at: float


class PendingRequests:
    """They are kept by client, the oldest first. A client is the routing id that starts an envelope."""

    def __init__(self) -> None:
        self._by_client: dict[bytes, list[_Forwarded]] = {}

    def count(self, client: bytes) -> int:
        return len(self._by_client.get(client, ()))

    def add(self, envelope: Envelope, now: float) -> None:
        self._by_client.setdefault(envelope[0], []).append(_Forwarded(envelope, now))

    def remove(self, envelope: Envelope) -> bool:
        """Remove a request that has been answered. Return False if it was not pending."""
        for index, forwarded in enumerate(self._by_client.get(envelope[0], ())):
            if forwarded.envelope == envelope:
                self._pop(envelope[0], index)
                return True
        return False

    def take_oldest(self, client: bytes, sent_before: float) -> Envelope | None:
        """Remove and return a client's oldest request, if it was sent before that time."""
        pending = self._by_client.get(client)
        return self._pop(client, 0) if pending and pending[0].sent_at < sent_before else None

    def take_all(self, sent_before: float = math.inf) -> list[Envelope]:
        """Remove and return every request that was sent before that time."""
        taken = []
        for client in list(self._by_client):
            while envelope := self.take_oldest(client, sent_before):
                taken.append(envelope)
        return taken

    def _pop(self, client: bytes, index: int) -> Envelope:
        envelope = self._by_client[client].pop(index).envelope
        if not self._by_client[client]:
            del self._by_client[client]
        return envelope
