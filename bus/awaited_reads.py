"""The reads that an actor is working on for each peer. Those that nobody waits for any more are dropped."""

from collections.abc import Collection
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from .errors import Busy
from .requests import Envelope

SILENCE_S = 5.0  # a peer that has not sent `AwaitingReads` for this long has gone


class AwaitedReads:
    def __init__(self) -> None:
        self._replies: dict[bytes, dict[bytes, Future[Any]]] = {}  # by peer and request id
        self._heard_at: dict[bytes, float] = {}

    def add(self, envelope: Envelope, reply: Future[Any], now: float) -> None:
        peer, request_id = envelope[:2]
        self._replies.setdefault(peer, {})[request_id] = reply
        self._heard_at[peer] = now

    def remove(self, envelope: Envelope) -> None:
        """Forget a request that has been answered, if it was a read."""
        peer, request_id = envelope[:2]
        if self._replies.get(peer, {}).pop(request_id, None) and not self._replies[peer]:
            del self._replies[peer], self._heard_at[peer]

    def keep_only(self, peer: bytes, request_ids: Collection[bytes], now: float) -> None:
        """Drop a peer's other reads."""
        for request_id, reply in self._replies.get(peer, {}).items():
            self._heard_at[peer] = now
            if request_id not in request_ids:
                fail(reply, Busy("the read was dropped, because its client seemed to have gone; ask again"))

    def expire(self, now: float) -> None:
        for peer in [peer for peer, heard_at in self._heard_at.items() if heard_at < now - SILENCE_S]:
            self.keep_only(peer, (), now)


def fail(reply: Future[Any], error: Exception) -> None:
    """Fail a future, unless another thread has completed it."""
    with suppress(InvalidStateError):
        reply.set_exception(error)
