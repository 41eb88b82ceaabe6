"""One peer's sockets for events and states. Samples use other sockets, so they cannot crowd these out."""

import logging
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

import zmq

from .codec import BadMessage, Codec
from .messages.base import Event, State
from .sockets import Bus, Port, receive, send
from .throttled_log import ThrottledLog

_SUBSCRIBE = 1  # the first byte of what an XPUB socket reads when somebody subscribes
DEPARTURE_S = 5.0  # a sender that is not in the roster has left if it repeats no state for this long


class Events:
    def __init__(self, bus: Bus, codec: Codec, name: str, on_event: Callable[[str, Event], None]) -> None:
        self.publisher = bus.connect(zmq.XPUB, Port.PUBLISH, {zmq.XPUB_VERBOSE: 1})
        self.subscriber = bus.connect(zmq.SUB, Port.SUBSCRIBE)
        self._codec = codec
        self._name = name
        self._on_event = on_event
        self._throttled_log = ThrottledLog(logging.getLogger(__name__))
        self._announced: dict[bytes, list[Any]] = {}
        self._received_states: dict[bytes, bytes] = {}
        self._received_at: dict[bytes, float] = {}  # when each of those was last repeated

    def listen(self, kinds: Iterable[type[Event]]) -> None:
        for kind in kinds:
            self.subscriber.subscribe(f"{kind.topic}/")

    def publish(self, event: Event) -> None:
        send(self.publisher, [self._topic(event), *self._codec.encode(event)])

    def announce(self, state: State) -> None:
        topic, frames = self._topic(state), self._codec.encode(state)
        if len(frames) > 1 or self._announced.get(topic, [b""])[0] != frames[0]:
            self._announced[topic] = frames
            send(self.publisher, [topic, *frames])

    def repeat(self, prefix: bytes = b"") -> None:
        """Publish again the announced states whose topics start with `prefix`."""
        for topic, frames in self._announced.items():
            if topic.startswith(prefix):
                send(self.publisher, [topic, *frames])

    def read_subscription(self) -> bool:
        """Send a new subscriber the states that it asked for. Return False if nothing was waiting."""
        if (frames := receive(self.publisher)) is None:
            return False
        subscription = frames[0].bytes
        if subscription and subscription[0] == _SUBSCRIBE:
            self.repeat(subscription[1:])
        return True

    def read(self) -> bool:
        """Handle one event. Return False if none was waiting."""
        if (frames := receive(self.subscriber)) is None:
            return False
        topic = frames[0].bytes
        if len(frames) == 2 and self._received_states.get(topic) == frames[1].bytes:
            self._received_at[topic] = time.monotonic()
            return True
        try:
            event = self._codec.decode(frames[1:])
            subject, sender, _ = topic.decode().split("/")
            if not isinstance(event, Event) or getattr(event, "topic", None) != subject:
                raise BadMessage(f"a {type(event).__name__} does not belong there")
        except ValueError as error:
            self._throttled_log.warn("bad", f"ignored a message on {topic[:80]!r}: {error}")
            return True
        if isinstance(event, State):
            self._received_states[topic], self._received_at[topic] = frames[1].bytes, time.monotonic()
        self._on_event(sender, event)
        return True

    def forget_departed(self, members: Collection[str], now: float) -> set[str]:
        """Drop the states of the silent senders that are not among `members`, and return their names."""
        senders = {topic: topic.decode().split("/")[1] for topic in self._received_at}
        heard = {senders[topic] for topic, at in self._received_at.items() if now < at + DEPARTURE_S}
        departed = set(senders.values()).difference(members, heard)
        for topic, sender in senders.items():
            if sender in departed:
                del self._received_states[topic], self._received_at[topic]
        return departed

    def _topic(self, event: Event) -> bytes:
        return f"{event.topic}/{self._name}/".encode()
