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
from .sockets import Bus, Port, receive, send, split_envelope

BROKER = "broker"  # the broker's own address
REPLY = b"reply"  # in place of an address: a reply, which the broker routes back along its envelope
FORWARDED = b"request"  # first in the envelope of a request that the broker passes on
ROSTER = b"roster"  # the envelope of a roster that the broker sends without a request

Envelope = list[bytes]


class _Pending(NamedTuple):
    address: str
    on_reply: Callable[[Any], object]
    deadline: float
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

    def ask(
        self, address: str, request: Message, on_reply: Callable[[Any], object], timeout_s: float
    ) -> None:
        request_id = next(self._request_ids).to_bytes(8, "little")
        pending = self._pending[request_id] = _Pending(address, on_reply, time.monotonic() + timeout_s)
        self._deadline = min(self._deadline, pending.deadline)
        if not send(self.socket, [request_id, b"", address.encode(), *self._codec.encode(request)]):
            self._fail_all(f"no hub answers at {self._url}")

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
        """Fail the requests that have timed out, and return the next deadline."""
        if now >= self._deadline:
            overdue = [request_id for request_id, pending in self._pending.items() if pending.deadline <= now]
            for pending in map(self._pending.pop, overdue):
                cause = pending.failure or f"the {pending.address} did not answer in time"
                pending.on_reply(Failure(cause, unavailable=True))
            self._deadline = min((pending.deadline for pending in self._pending.values()), default=math.inf)
        return self._deadline
