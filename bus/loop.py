"""The event loop that runs an actor. It also implements the actor's `Link`."""

import contextlib
import logging
import math
import os
import socket as net
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, TypeVar

import zmq

from ..signals.batch import Batch
from .acknowledger import Acknowledger
from .actor import REQUEST_TIMEOUT_S, Actor, Link, Start
from .awaited_reads import AwaitedReads
from .clock import HostClock
from .codec import BadMessage, Codec
from .errors import HubError, Unavailable
from .events import Events
from .membership import Membership
from .messages.base import Event, Failure, Message, Ok, Reply, Request, State
from .messages.members import Member, PeerStatus, Roster
from .messages.plan import Adopt, Plan
from .messages.reads import AwaitingReads, Read
from .messages.samples import Acknowledgement, CatchUp, Feeds, Position, Samples
from .reader import SampleReader
from .reader_needs import READER_ROLES
from .requests import Envelope, Requests
from .sockets import Bus, Port, receive, send
from .throttled_log import ThrottledLog

SLICE_S = 0.004  # the longest that one socket is read while the others wait
REPEAT_S = 2.0  # states are published this often, in case a full queue dropped one
DRAIN_S = 0.5  # how long a stopping actor waits for samples in transit

SomeActor = TypeVar("SomeActor", bound=Actor)

_POLLIN, _POLLOUT = int(zmq.POLLIN), int(zmq.POLLOUT)


def member_here(role: str, only: tuple[str, ...] = (), *, tool: bool = False) -> Member:
    """Describe this process as a member with `role`, for the sources in `only` (empty: all the rest)."""
    return Member(role, tuple(sorted(only)), net.gethostname(), os.getpid(), tool)


class ActorLoop(Generic[SomeActor]):
    """Runs one actor on the calling thread. With no `member` it is a guest, which receives no requests."""

    def __init__(self, bus: Bus, member: Member | None, make_actor: Callable[[Link], SomeActor]) -> None:
        self.clock = HostClock()
        self._bus = bus
        self._token = uuid.uuid4().hex
        self.name = member.name if member else f"guest-{self._token}"
        # A logger is never freed, so its name must not be unique to a guest.
        self._throttled_log = ThrottledLog(
            logging.getLogger(f"{__package__}.{member.role if member else 'guest'}")
        )
        self._codec = Codec()
        self._awaited = AwaitedReads()
        self._poller = zmq.Poller()
        self._handlers: dict[Any, Callable[[], object]] = {}
        self._calls: deque[Callable[[], None]] = deque()
        self._sample_subscriber: zmq.Socket | None = None
        self._sample_publisher: zmq.Socket | None = None
        self._plan: Plan | None = None
        self._applied: tuple[Plan, frozenset[str]] | None = None
        self._own_status_received = self._stopping = False
        self._repeat_at = self.wake_at = 0.0
        with contextlib.ExitStack() as self._closing:
            self._wake_in, self._wake_out = map(self._closing.enter_context, net.socketpair())
            self._wake_out.setblocking(False)
            self._requests = Requests(
                bus, self._codec, self._on_request, lambda roster: self.membership.on_reply(roster)
            )
            self._closing.enter_context(self._requests.socket)
            self._events = Events(bus, self._codec, self.name, self._on_event)
            self._closing.enter_context(self._events.subscriber)
            self._closing.enter_context(self._events.publisher)
            if member and member.role == "receiver":
                publisher = bus.connect(zmq.PUB, Port.PUBLISH, {zmq.LINGER: int(DRAIN_S * 1000)})
                self._sample_publisher = self._closing.enter_context(publisher)
            self.membership = Membership(self._requests, member, self._apply_plan)
            self._reader = SampleReader(
                self, self._on_batch, lambda: self.actor.accepts_batches or self._stopping
            )
            is_reader = member and member.role in READER_ROLES and not member.tool
            self._acknowledger = Acknowledger(self._read_positions, self.publish) if is_reader else None
            self.watch(self._wake_in.fileno(), self._run_calls)
            self._add_socket(self._requests.socket, self._requests.read)
            self._add_socket(self._events.subscriber, self._events.read)
            self._add_socket(self._events.publisher, self._events.read_subscription)
            self.actor = make_actor(self)
            self._events.listen(dict.fromkeys([Plan, Feeds, *self.actor.listens_to]))
            self._events.subscriber.subscribe(f"{PeerStatus.topic}/{self.name}/")
            self._events.announce(PeerStatus(self._token))
            self._closing = self._closing.pop_all()

    # Running

    @property
    def ready(self) -> bool:
        """Whether the actor has its plan, and publishing and subscribing are known to work."""
        return self._own_status_received and self._applied is not None

    def run(self, on_ready: Callable[[], None]) -> None:
        """Run until `stop`, calling `on_ready` once `ready`. Raises `Refused` if the address is taken."""
        try:
            while not (self.ready or self._stopping):
                self.turn()
            if self.ready:
                on_ready()
            while not self._stopping:
                self.turn()
            finished = self.actor.finish(time.monotonic())
            while finished and not finished.done():
                self.turn(0.01)
            self._drain()
        finally:
            self.close()

    def stop(self) -> None:
        """Make `run` return. Any thread may call this."""
        self.call_soon(partial(setattr, self, "_stopping", True))

    def turn(self, max_wait_s: float = math.inf) -> None:
        """Run one iteration: wait for input or a deadline, handle the input, and call each `tick`."""
        if subscriber := self._sample_subscriber:
            self._poller.register(subscriber, _POLLIN if self.actor.accepts_batches else 0)
        wait_s = min(max(self.wake_at - time.monotonic(), 0), max_wait_s)
        for ready, _ in self._poller.poll(math.ceil(wait_s * 1000)):
            if handler := self._handlers.get(ready):
                handler()
        now = time.monotonic()
        if now >= self._repeat_at:
            self._repeat_at = now + REPEAT_S
            self._events.repeat()
            self._forget_departed(now)
            self._awaited.expire(now)
        # The actor ticks first, since it may start accepting batches or send a request. The later calls may
        # call back into the actor, which resets `wake_at` so that it ticks again at once.
        self.wake_at = math.inf
        wake_at = min(self.actor.tick(now), self._reader.tick(now), self.membership.tick(now))
        if self._acknowledger and self._applied:
            wake_at = min(wake_at, self._acknowledger.tick(now, self.actor.saved_until))
        self.wake_at = min(wake_at, self._requests.expire(now), self.wake_at)

    def _read_positions(self) -> Acknowledgement:
        assert self._applied
        plan, owned = self._applied
        return Acknowledgement(plan.version, self._reader.positions(owned))

    def _forget_departed(self, now: float) -> None:
        for sender in self._events.forget_departed({member.name for member in self.roster.members}, now):
            self.actor.on_departure(sender)
        if self._sample_publisher:
            # A socket takes in subscriptions only when it is used, so those of guests pile up in an idle one.
            self._sample_publisher.get(zmq.EVENTS)

    @property
    def descriptors(self) -> list[int]:
        """The descriptors that an outer event loop must watch. They are edge-triggered: see `busy`."""
        return [key if isinstance(key, int) else int(key.get(zmq.FD)) for key in self._handlers]

    @property
    def busy(self) -> bool:
        """Whether input is still waiting, so that `turn` must be called again without a new wake-up."""
        return bool(self._poller.poll(0))

    def _drain(self) -> None:
        deadline = time.monotonic() + DRAIN_S
        while (subscriber := self._sample_subscriber) and time.monotonic() < deadline and subscriber.poll(30):
            self._read_samples()

    def close(self) -> None:
        with self._closing:
            try:
                self.actor.close()
            finally:
                self.membership.leave()

    def _add_socket(self, socket: zmq.Socket, read: Callable[[], bool]) -> None:
        self._handlers[socket] = partial(_read_for_time_slice, read)
        self._poller.register(socket, _POLLIN)

    # The link

    @property
    def roster(self) -> Roster:
        return self.membership.roster or Roster()

    @property
    def connected_at(self) -> float:
        return self.membership.connected_at

    def publish(self, event: Event) -> None:
        self._events.publish(event)

    def announce(self, state: State) -> None:
        self._events.announce(state)

    def send_samples(self, samples: Samples) -> None:
        assert self._sample_publisher, "only a receiver publishes samples"
        send(self._sample_publisher, [_topic(samples.source), *self._codec.encode(samples)])

    def request(
        self,
        address: str,
        request: Request[Reply],
        on_reply: Callable[[Reply | Failure], object],
        timeout_s: float = REQUEST_TIMEOUT_S,
    ) -> None:
        self.cancellable_request(address, request, on_reply, timeout_s)

    def cancellable_request(
        self,
        address: str,
        request: Request[Reply],
        on_reply: Callable[[Reply | Failure], object],
        timeout_s: float,
    ) -> Callable[[], None]:
        """Like `request`. Return a function that stops waiting, after which `on_reply` is not called."""
        request_id = self._requests.ask(address, request, partial(self._on_reply, on_reply), timeout_s)
        return partial(self._requests.cancel, request_id)

    def follow(self, sources: Mapping[str, Start]) -> None:
        if self._sample_subscriber is None:
            # The broker queues the samples. A long queue here would only hold more memory in a stall.
            subscriber = self._bus.connect(zmq.SUB, Port.SUBSCRIBE, {zmq.RCVHWM: 32})
            self._sample_subscriber = self._closing.enter_context(subscriber)
            self._handlers[subscriber] = self._read_queued_samples
        if (followed := self._reader.followed) == sources.keys():
            return
        for source in sources.keys() - followed:
            self._sample_subscriber.subscribe(_topic(source))
        for source in followed - sources.keys():
            self._sample_subscriber.unsubscribe(_topic(source))
        self._reader.follow(sources)

    def watch(self, fd: int, on_ready: Callable[[], None] | None, *, writable: bool = False) -> None:
        self._handlers.pop(fd, None)
        self._poller.register(fd, 0 if on_ready is None else _POLLOUT if writable else _POLLIN)
        if on_ready:
            self._handlers[fd] = on_ready

    def call_soon(self, callback: Callable[[], None]) -> None:
        self._calls.append(callback)
        with contextlib.suppress(OSError):  # the socket is closed, or full and so a wake-up is pending
            self._wake_out.send(b"\0")

    # Incoming messages

    def _run_calls(self) -> None:
        self._wake_in.recv(4096)
        for _ in range(len(self._calls)):
            self._calls.popleft()()

    def _read_queued_samples(self) -> None:
        if _read_for_time_slice(lambda: self.actor.accepts_batches and self._read_samples()):
            self._reader.postpone(time.monotonic())

    def _read_samples(self) -> bool:
        if not self._sample_subscriber or (frames := receive(self._sample_subscriber)) is None:
            return False
        try:
            samples = self._codec.decode(frames[1:])
            if not isinstance(samples, Samples):
                raise BadMessage(f"a {type(samples).__name__} does not belong there")
        except BadMessage as error:
            self._throttled_log.warn("samples", f"ignored a message on {frames[0].bytes[:80]!r}: {error}")
        else:
            self._reader.on_samples(samples, time.monotonic())
        return True

    def _on_batch(self, source: str, batch: Batch, after: Position) -> None:
        self.wake_at = 0.0
        self.actor.on_batch(source, batch, after, time.monotonic())

    def _on_reply(self, on_reply: Callable[[Any], object], reply: Message) -> None:
        self.wake_at = 0.0
        on_reply(reply)

    def _on_event(self, sender: str, event: Event) -> None:
        now = time.monotonic()
        match event:
            case PeerStatus():
                self._own_status_received |= event.token == self._token
            case Plan():
                self.adopt(event)
            case Feeds():
                self._reader.on_feeds(event, now)
        if isinstance(event, self.actor.listens_to):
            self.actor.on_event(sender, event, now)

    def adopt(self, plan: Plan) -> None:
        """Switch to `plan` if it is newer than the current one."""
        if self._plan is None or plan.version > self._plan.version:
            self._plan = plan
            self._reader.forget_others({source.id for source in plan.sources})
            self._apply_plan()

    def _apply_plan(self) -> None:
        if self._plan and self.membership.roster:
            owned = frozenset(source.id for source in self._plan.sources if self.membership.owns(source.id))
            if self._applied != (self._plan, owned):
                self._applied = self._plan, owned
                self.actor.on_plan(self._plan, owned, time.monotonic())
                self._events.announce(PeerStatus(self._token, self._plan.version))

    def _on_request(self, envelope: Envelope, request: Message) -> None:
        if isinstance(request, Adopt):
            self.adopt(request.plan)
        self._reply(envelope, partial(self._answer, envelope, request))

    def _reply(self, envelope: Envelope, get_reply: Callable[[], Message | Future[Any]]) -> None:
        try:
            reply = get_reply()
        except HubError as error:
            reply = Failure.from_error(error)
        except Exception as error:
            # A bug fails only this request, since restarting the actor would affect every client.
            self._throttled_log.warn(type(error), f"the {self.name} failed on a request", exc_info=True)
            reply = Failure(f"the {self.name} failed on this request: {error!r}")
        if isinstance(reply, Future):
            reply.add_done_callback(lambda done: self.call_soon(partial(self._reply, envelope, done.result)))
        else:
            self._awaited.remove(envelope)
            self._requests.reply(envelope, reply)

    def _answer(self, envelope: Envelope, request: Message) -> Message | Future[Any]:
        if not isinstance(request, Request):
            return request if isinstance(request, Failure) else Failure("that message is not a request")
        if self._applied is None:
            raise Unavailable(f"the {self.name} is waiting for the registry")
        match request:
            case Adopt():
                return Ok()
            case CatchUp():
                return self._reader.catch_up(request.source, request.head)
            case AwaitingReads():
                self._awaited.keep_only(envelope[0], request.request_ids, time.monotonic())
                return Ok()
        reply = self.actor.on_request(request, time.monotonic())
        if isinstance(request, Read) and request.client and isinstance(reply, Future):
            self._awaited.add(envelope, reply, time.monotonic())
        return reply


def _topic(source: str) -> bytes:
    return f"samples/{source}/".encode()


def _read_for_time_slice(read: Callable[[], bool]) -> bool:
    """Call `read` until it returns False or `SLICE_S` has passed. Return whether more may be waiting."""
    deadline = time.monotonic() + SLICE_S
    while read():
        if time.monotonic() > deadline:
            return True
    return False
