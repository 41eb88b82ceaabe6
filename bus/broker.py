"""The broker: a proxy for publications and a router for requests. It can restart without losing state."""

import contextlib
import logging
import socket as net
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import zmq

from .codec import BadMessage, Codec, Frames
from .errors import HubError, Refused, Unavailable
from .member_table import MemberEntry, MemberTable
from .messages.base import Failure, Message, Ok
from .messages.members import Claim, GetRoster, Leave, Roster
from .messages.reads import READ_TIMEOUT_S
from .requests import BROKER, FORWARDED, REPLY, ROSTER, Envelope
from .security import secure_broker
from .sockets import Bus, Options, Port, open_socket, receive, send, split_envelope
from .throttled_log import ThrottledLog

# The limit on one client's unanswered requests to one actor. It lets a reader repair 256 sources at once, and
# stops a tool that floods an actor from filling the queue that all clients share.
MAX_PENDING = 300
# An unanswered request fails once no client waits that long, or much sooner if its client needs the slot.
REQUEST_LIFETIME_S = READ_TIMEOUT_S
SLOT_LIFETIME_S = 10.0

_EXPIRY_CHECK_S = 0.25

log = logging.getLogger(__name__)


class Broker:
    """Binds its ports when constructed, so that a busy port raises `Refused` before anything else starts."""

    def __init__(
        self, bus: Bus, local: Sequence[Bus] = (), now: Callable[[], float] = time.monotonic
    ) -> None:
        """`local` are extra endpoints for the actors of the same command. They need no keys."""
        self._now = now
        self._closing = contextlib.ExitStack()
        self._codec = Codec()
        self._throttled_log = ThrottledLog(log)
        self._members = MemberTable(now())
        self._sent_roster = Roster()
        self._was_up: dict[str, bool] = {}
        self._stopping = False

        def new_socket(kind: int, port: Port, options: Options) -> zmq.Socket:
            return self._closing.enter_context(open_socket(bus.context, kind, port, options))

        router_options = {zmq.ROUTER_MANDATORY: 1, zmq.ROUTER_HANDOVER: 1}
        self._router = new_socket(zmq.ROUTER, Port.REQUESTS, router_options)
        # Verbose, so that publishers learn of each new subscriber and send it their state.
        self._subscribers = new_socket(zmq.XPUB, Port.SUBSCRIBE, {zmq.XPUB_VERBOSE: 1})
        self._publishers = new_socket(zmq.XSUB, Port.PUBLISH, {})
        self._sockets = [self._router, self._subscribers, self._publishers]  # in the order of `Port`
        self._control_url = f"inproc://control-{id(self)}"
        self._proxy_control = new_socket(zmq.PAIR, Port.REQUESTS, {})
        self._proxy_control.bind(self._control_url)
        try:
            for local_bus in local:
                self._bind(local_bus)
            if bus.keys:
                self._closing.callback(secure_broker(self._sockets, Path(bus.keys)))
            self._bind(bus)
        except BaseException:
            self._closing.close()
            raise

    def _bind(self, bus: Bus) -> None:
        for port, socket in zip(Port, self._sockets, strict=True):
            try:
                # ZeroMQ resolves a host name when it connects, but not when it binds.
                host = bus.host_port[0] if bus.is_tcp else ""
                socket.ipv6 = ":" in host
                socket.bind(bus.endpoint(port, net.gethostbyname(host) if host and ":" not in host else host))
            except (zmq.ZMQError, OSError) as error:
                cause = (
                    zmq.strerror(error.errno) if isinstance(error, zmq.ZMQError) and error.errno else error
                )
                raise Refused(f"the bus cannot listen on {bus.endpoint(port)}: {cause}; see --bus") from error

    def run(self, on_ready: Callable[[], None]) -> None:
        """Route messages on the calling thread until `stop` is called."""
        proxy_sockets = (self._publishers, self._subscribers, None, self._proxy_control)
        proxy = threading.Thread(target=zmq.proxy_steerable, args=proxy_sockets, name="proxy", daemon=True)
        with self._closing, self._router.context.socket(zmq.PAIR) as control:
            control.connect(self._control_url)
            proxy.start()
            try:
                on_ready()
                self._route()
            finally:
                control.send(b"TERMINATE")
                proxy.join()

    def stop(self) -> None:
        """Make `run` return. Any thread may call this."""
        self._stopping = True
        with self._router.context.socket(zmq.DEALER) as waker, contextlib.suppress(zmq.ZMQError):
            waker.linger = 0
            waker.connect(f"{self._control_url}-wake")
            send(waker, [b""])

    def _route(self) -> None:
        self._router.bind(f"{self._control_url}-wake")
        poller = zmq.Poller()
        poller.register(self._router, zmq.POLLIN)
        check_at = 0.0
        while not self._stopping:
            frames = receive(self._router)
            now = self._now()
            if frames:
                self._handle(*split_envelope(frames), now)
            elif now >= check_at:
                # Expire members only when the queue is empty: if the broker itself was paused, their
                # heartbeats are still waiting in it.
                self._members.expire(now)
                for entry in self._members.connected():
                    self._fail(
                        entry, entry.pending.take_all(now - REQUEST_LIFETIME_S), "did not answer in time"
                    )
                self._log_outages()
                check_at = now + _EXPIRY_CHECK_S
            while self._sent_roster != self._members.roster:
                self._sent_roster = self._members.roster
                self._send_roster(self._members.connected())
            while self._members.went_down:
                entry = self._members.went_down.pop()
                self._fail(entry, entry.pending.take_all(), "went down before it answered")
            if not frames:
                poller.poll(int(_EXPIRY_CHECK_S * 1000))

    def _fail(self, entry: MemberEntry, envelopes: list[Envelope], cause: str) -> None:
        """Fail requests that an actor will not answer, so callers need not wait for their timeout."""
        for envelope in envelopes:
            failure = Failure(f"the {entry.member.name} {cause}", unavailable=True)
            self._send([*envelope, *self._codec.encode(failure)])

    def _log_outages(self) -> None:
        for member in self._members.roster.members:
            if self._was_up.get(member.name, member.up) != member.up:
                log.warning("the %s on %s is %s", member.name, member.host, "back" if member.up else "down")
        self._was_up = {member.name: member.up for member in self._members.roster.members}

    def _handle(self, envelope: list[bytes], rest: list[zmq.Frame], now: float) -> None:
        if not rest:
            return
        peer, address, body = envelope[0], rest[0].bytes, rest[1:]
        if address == REPLY:
            if body and (entry := self._members.by_peer(peer)) and entry.pending.remove(envelope[1:]):
                self._send([*envelope[1:], *body])
            return
        try:
            if not body:
                raise Refused("a request is an address frame and then a message")
            if address != BROKER.encode():
                entry = self._members.find(address.decode(errors="replace"))
                return self._forward(entry, envelope, body, now)
            reply = self._answer(peer, self._codec.decode(body), now)
        except (HubError, BadMessage) as error:
            reply = Failure.from_error(error)
        self._send([*envelope, *self._codec.encode(reply)])

    def _forward(self, entry: MemberEntry, envelope: Envelope, body: Frames, now: float) -> None:
        if entry.pending.count(envelope[0]) >= MAX_PENDING and not self._is_gateway(envelope[0]):
            if not (oldest := entry.pending.take_oldest(envelope[0], now - SLOT_LIFETIME_S)):
                raise Unavailable(
                    f"the {entry.member.name} has not answered your last {MAX_PENDING} requests"
                )
            self._fail(entry, [oldest], "did not answer in time")
        if not self._send([entry.peer, FORWARDED, *envelope, *body]):
            raise Unavailable(f"the {entry.member.name} is down or not reading its requests")
        entry.pending.add(envelope, now)

    def _is_gateway(self, peer: bytes) -> bool:
        """The gateway is exempt from the limit: it serves hundreds of clients and limits each itself."""
        entry = self._members.by_peer(peer)
        return entry is not None and entry.member.role == "gateway"

    def _answer(self, peer: bytes, request: Message, now: float) -> Message:
        match request:
            case Claim():
                # Sending to a killed process fails at once and marks it down, so its successor need not wait
                # for the heartbeat timeout.
                conflicts = self._members.conflicts(request.member)
                self._send_roster([entry for entry in conflicts if entry.peer not in (b"", peer)])
                self._members.claim(peer, request, now)
                return self._members.roster
            case GetRoster():
                return self._members.roster
            case Leave():
                self._was_up.pop(request.name, None)  # a clean stop is not logged as an outage
                if entry := self._members.by_peer(peer):
                    self._members.mark_down(entry)
                return Ok()
        raise Refused(f"the broker does not answer {type(request).__name__}")

    def _send_roster(self, entries: list[MemberEntry]) -> None:
        for entry in entries:
            self._send([entry.peer, ROSTER, b"", *self._codec.encode(self._members.roster)])

    def _send(self, frames: Frames) -> bool:
        try:
            if send(self._router, frames):
                return True
            self._throttled_log.warn(
                "full", "a peer on the bus is not reading, so a message to it was dropped"
            )
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            if frames[0] and (entry := self._members.by_peer(frames[0])):
                self._members.mark_down(entry)
        return False
