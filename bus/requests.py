"""One peer's request socket, for the requests that it sends (with timeouts) and those that it receives."""

import itertools
import math
import time
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import zmq

from .codec import BadMessage, Codec
from .messages.base import Failure, Message
from .messages.reads import AwaitingReads, Read
from .sockets import Bus, Port, receive, send, split_envelope

BROKER = "broker"  # the broker's own address
REPLY = b"reply"  # in place of an address: a reply, which the broker routes back along its envelope
FORWARDED = b"request"  # first in the envelope of a request that the broker passes on
ROSTER = b"roster"  # the envelope of a roster that the broker sends without a request
REMIND_S = 1.0  # between two `AwaitingReads`

Envelope = list[bytes]


class _Pending(NamedTuple):
    address: str
    on_reply: Callable[[Any], object]
    deadline: float
    is_read: bool  # its actor drops it unless it is reminded
    failure: str = ""  # why it failed, if that is known before the timeout


class Requests:
    def __init__(
        self,
        bus: Bus,
        codec: Codec,
        on_request: Callable[[Envelope, Message], None],
        on_roster: Callable[[Message], None],
    ) -> None:
        # The id survives reconnects. IMMEDIATE queues nothing while there is no broker, so a request
        # that was reported as failed does not take effect minutes later.
        options = {zmq.ROUTING_ID: uuid.uuid4().hex.encode(), zmq.IMMEDIATE: 1, zmq.LINGER: 100}
        self.socket = bus.connect(zmq.DEALER, Port.REQUESTS, options)
        self._url = bus.url
        self._codec = codec
        self._on_request = on_request
        self._on_roster = on_roster
        self._request_ids = itertools.count()
        self._pending: dict[bytes, _Pending] = {}
        self._deadline = math.inf
        self._remind_at = math.inf
        self._abandoned: set[str] = set()  # addresses that have yet to be told of a cancelled read

    def ask(
        self, address: str, request: Message, on_reply: Callable[[Any], object], timeout_s: float
    ) -> bytes:
        """Send a request, and return its id."""
        request_id, now = self._new_id(), time.monotonic()
        is_read = isinstance(request, Read) and request.client is not None
        self._pending[request_id] = _Pending(address, on_reply, now + timeout_s, is_read)
        self._deadline = min(self._deadline, now + timeout_s)
        if is_read:
            self._remind_at = min(self._remind_at, now + REMIND_S)
        if not self._send(request_id, address, request):
            self._fail_all(f"no hub answers at {self._url}")
        return request_id

    def cancel(self, request_id: bytes) -> None:
        """Stop waiting for a reply. If the request is a read, its actor is told to drop it."""
        if (pending := self._pending.pop(request_id, None)) and pending.is_read:
            self._abandoned.add(pending.address)
            self._remind_at = 0.0

    def _new_id(self) -> bytes:
        return next(self._request_ids).to_bytes(8, "little")

    def _send(self, request_id: bytes, address: str, request: Message) -> bool:
        return send(self.socket, [request_id, b"", address.encode(), *self._codec.encode(request)])

    def _remind(self, now: float) -> None:
        # Two addresses can mean one actor, so each is sent all the ids.
        reads = {request_id: each.address for request_id, each in self._pending.items() if each.is_read}
        for address in self._abandoned.union(reads.values()):
            self._send(self._new_id(), address, AwaitingReads(frozenset(reads)))
        self._abandoned.clear()
        self._remind_at = now + REMIND_S if reads else math.inf

    def _fail_all(self, failure: str) -> None:
        """Fail all pending requests, which were lost with the broker. The next heartbeat triggers this."""
        self._deadline = 0.0
        for request_id, pending in self._pending.items():
            self._pending[request_id] = pending._replace(deadline=0.0, failure=failure)

    def reply(self, envelope: Envelope, reply: Message) -> None:
        send(self.socket, [*envelope, REPLY, *self._codec.encode(reply)])

    def read(self) -> bool:
        """Handle one message. Return False if none was waiting."""
        if (frames := receive(self.socket)) is None:
            return False
        envelope, body = split_envelope(frames)
        try:
            message = self._codec.decode(body)
        except BadMessage as error:
            message = Failure(str(error))
        if envelope[0] == FORWARDED:
            self._on_request(envelope[1:], message)
        elif envelope[0] == ROSTER:
            self._on_roster(message)
        elif pending := self._pending.pop(envelope[0], None):
            pending.on_reply(message)
        return True

    def expire(self, now: float) -> float:
        """Fail the requests that have timed out, remind actors of reads, and return when to call again."""
        if now >= self._deadline:
            overdue = [request_id for request_id, pending in self._pending.items() if pending.deadline <= now]
            for pending in map(self._pending.pop, overdue):
                cause = pending.failure or f"the {pending.address} did not answer in time"
                pending.on_reply(Failure(cause, unavailable=True))
            self._deadline = min((pending.deadline for pending in self._pending.values()), default=math.inf)
        if now >= self._remind_at:
            self._remind(now)
        return min(self._deadline, self._remind_at)
