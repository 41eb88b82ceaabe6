"""The broker: a proxy for publications, and a router for requests. It keeps nothing that matters."""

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
from .requests import BROKER, FORWARDED, REPLY, ROSTER
from .security import secure_broker
from .sockets import Bus, Options, Port, open_socket, receive, send, split_envelope
from .throttled_log import ThrottledLog

# Of one asker at one actor. It lets a reader repair 256 sources at once, and keeps a tool that
# floods an actor from filling the queue that everybody shares.
MAX_WAITING = 300

_SWEEP_S = 0.25

log = logging.getLogger(__name__)


class Broker:
    """Binds when made, so that a busy port is known before anything else starts."""

    def __init__(self, bus: Bus, local: Sequence[Bus] = ()) -> None:
        """`local` are further ways in, for the actors of the same command. They need no keys."""
        self._closing = contextlib.ExitStack()
        self._codec = Codec()
        self._throttled_log = ThrottledLog(log)
        self._entries = MemberTable(time.monotonic())
        self._told = Roster()
        self._was_up: dict[str, bool] = {}
        self._stopping = False

        def opened(kind: int, port: Port, options: Options) -> zmq.Socket:
            return self._closing.enter_context(open_socket(bus.context, kind, port, options))

        self._router = opened(zmq.ROUTER, Port.REQUESTS, {zmq.ROUTER_MANDATORY: 1, zmq.ROUTER_HANDOVER: 1})
        # Verbose, so that publishers learn of each new subscriber and send it their state.
        self._subscribers = opened(zmq.XPUB, Port.SUBSCRIBE, {zmq.XPUB_VERBOSE: 1})
        self._publishers = opened(zmq.XSUB, Port.PUBLISH, {})
        self._steering = f"inproc://steering-{id(self)}"
        self._steered = opened(zmq.PAIR, Port.REQUESTS, {})
        self._steered.bind(self._steering)
        try:
            for way in local:
                self._bind(way)
            if bus.keys:
                self._closing.callback(secure_broker(self._sockets, Path(bus.keys)))
            self._bind(bus)
        except BaseException:
            self._closing.close()
            raise

    @property
    def _sockets(self) -> list[zmq.Socket]:
        return [self._router, self._subscribers, self._publishers]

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
        sides = (self._publishers, self._subscribers, None, self._steered)
        proxy = threading.Thread(target=zmq.proxy_steerable, args=sides, name="proxy", daemon=True)
        with self._closing, self._router.context.socket(zmq.PAIR) as steering:
            steering.connect(self._steering)
            proxy.start()
            try:
                on_ready()
                self._route()
            finally:
                steering.send(b"TERMINATE")
                proxy.join()

    def stop(self) -> None:
        self._stopping = True
        with self._router.context.socket(zmq.DEALER) as nudge, contextlib.suppress(zmq.ZMQError):
            nudge.linger = 0
            nudge.connect(f"{self._steering}-nudge")
            send(nudge, [b""])

    def _route(self) -> None:
        self._router.bind(f"{self._steering}-nudge")
        poller = zmq.Poller()
        poller.register(self._router, zmq.POLLIN)
        sweep_at = 0.0
        while not self._stopping:
            frames = receive(self._router)
            now = time.monotonic()
            if frames:
                self._handle(*split_envelope(frames), now)
            elif now >= sweep_at:
                # Only with nothing left to read: after a pause of ours, heartbeats wait in the queue.
                self._entries.expire(now)
                self._log_outages()
                sweep_at = now + _SWEEP_S
            while self._told != self._entries.roster:
                self._told = self._entries.roster
                self._tell(self._entries.held())
            while self._entries.vacated:
                self._fail_unanswered(self._entries.vacated.pop())
            if not frames:
                poller.poll(int(_SWEEP_S * 1000))

    def _fail_unanswered(self, entry: MemberEntry) -> None:
        """Or each asker would wait out its timeout, which for a read is long."""
        failure = Failure(f"the {entry.member.name} went down before it answered", unavailable=True)
        for envelopes in entry.waiting.values():
            for envelope in envelopes:
                self._send([*envelope, *self._codec.encode(failure)])

    def _log_outages(self) -> None:
        for member in self._entries.roster.members:
            if self._was_up.get(member.name, member.up) != member.up:
                log.warning("the %s on %s is %s", member.name, member.host, "back" if member.up else "down")
        self._was_up = {member.name: member.up for member in self._entries.roster.members}

    def _handle(self, envelope: list[bytes], rest: list[zmq.Frame], now: float) -> None:
        if not rest:
            return
        peer, address, body = envelope[0], rest[0].bytes, rest[1:]
        if address == REPLY:
            if body and (entry := self._entries.held_by(peer)) and entry.answered(envelope[1:]):
                self._send([*envelope[1:], *body])
            return
        try:
            if not body:
                raise Refused("a request is an address frame and then a message")
            if address != BROKER.encode():
                return self._forward(self._entries.find(address.decode(errors="replace")), envelope, body)
            reply = self._answer(peer, self._codec.decode(body), now)
        except (HubError, BadMessage) as error:
            reply = Failure(str(error), isinstance(error, Unavailable))
        self._send([*envelope, *self._codec.encode(reply)])

    def _forward(self, entry: MemberEntry, envelope: list[bytes], body: Frames) -> None:
        if len(entry.waiting[envelope[0]]) >= MAX_WAITING and not self._is_gateway(envelope[0]):
            raise Unavailable(f"the {entry.member.name} has yet to answer your last {MAX_WAITING} requests")
        if not self._send([entry.peer, FORWARDED, *envelope, *body]):
            raise Unavailable(f"the {entry.member.name} is down or not reading its requests")
        entry.waiting[envelope[0]].append(envelope)

    def _is_gateway(self, peer: bytes) -> bool:
        """It asks for hundreds of clients, and bounds each of them itself."""
        entry = self._entries.held_by(peer)
        return entry is not None and entry.member.role == "gateway"

    def _answer(self, peer: bytes, request: Message, now: float) -> Message:
        match request:
            case Claim():
                # Finds out at once whether a holder was killed, so that its successor need not wait.
                self._tell(
                    [entry for entry in self._entries.rivals(request.member) if entry.peer not in (b"", peer)]
                )
                self._entries.claim(peer, request, now)
                return self._entries.roster
            case GetRoster():
                return self._entries.roster
            case Leave():
                self._was_up.pop(request.name, None)  # it is no outage
                if entry := self._entries.held_by(peer):
                    self._entries.vacate(entry)
                return Ok()
        raise Refused(f"the broker does not answer {type(request).__name__}")

    def _tell(self, entries: list[MemberEntry]) -> None:
        for entry in entries:
            self._send([entry.peer, ROSTER, b"", *self._codec.encode(self._entries.roster)])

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
            if frames[0] and (entry := self._entries.held_by(frames[0])):
                self._entries.vacate(entry)
        return False
