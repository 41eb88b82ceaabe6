"""An asyncio connection to the bus, with awaitable requests and the latest state of every member."""

import asyncio
import contextlib
import socket
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from ..bus.actor import REQUEST_TIMEOUT_S, Actor, Link
from ..bus.codec import message_kinds
from ..bus.errors import Busy, HubError, Unavailable
from ..bus.loop import ActorLoop
from ..bus.messages.base import Event, Failure, Reply, Request, State
from ..bus.messages.members import Member, PeerStatus, Roster
from ..bus.messages.plan import Change, Plan
from ..bus.messages.reads import Read, ReadClient
from ..bus.messages.samples import Feeds
from ..bus.settings import Settings
from ..bus.sockets import Bus
from .directory import Directory

Result = TypeVar("Result")
SomeState = TypeVar("SomeState", bound=State)

ESSENTIAL_ROLES = ("registry", "receiver", "store")
RETRY_S = 0.05  # after an unexpected error, which may come again
CATCH_UP_S = 1.0  # how long a new connection waits for the members' states
BUSY_RETRY_S = 0.25
MAX_OWN_READS = 64  # more wait here, since the broker limits a connection's unanswered requests

# The gateway sets this for each of its clients. Without it, reads are the connection's own, and patient.
reading_for: ContextVar[ReadClient | None] = ContextVar("reading_for", default=None)


class Answers(NamedTuple, Generic[Result]):
    """The outcome of a request to several actors."""

    replies: list[Result]
    missing: list[str]  # an error message for each actor that is down or did not answer

    def complete(self) -> list[Result]:
        """Return the replies. Raises `Unavailable` if any is missing."""
        return require_complete(self.replies, self.missing)


def require_complete(result: Result, missing: list[str]) -> Result:
    """Return `result`, or raise `Unavailable` with the error messages in `missing` if there are any."""
    if missing:
        raise Unavailable("; ".join(missing))
    return result


class Connection:
    """Create it inside a running event loop, and use it only there. With no `member` it is a guest."""

    def __init__(self, bus: Bus, member: Member | None = None) -> None:
        self.bus = bus
        self.plan = Plan()
        self.roster = Roster()
        self.directory = Directory(self._send, lambda: self._notify(Directory))
        self.failure: asyncio.Future[None] = asyncio.Future()  # gets the error that ends the connection
        self._states: dict[type, dict[str, State]] = defaultdict(dict)
        self._watchers: list[tuple[tuple[type, ...], Callable[[], None]]] = []
        self._problem: str | None = None
        self._read_client = ReadClient(socket.gethostname(), uuid.uuid4().hex)
        self._own_reads = asyncio.Semaphore(MAX_OWN_READS)
        self._asyncio = asyncio.get_running_loop()
        self._loop = ActorLoop(bus, member, lambda link: _StateListener(link, self))
        self._timer: asyncio.Handle = self._asyncio.call_soon(self._turn)
        self._descriptors = self._loop.descriptors
        for fd in self._descriptors:
            self._asyncio.add_reader(fd, self._turn)

    async def open(self, timeout_s: float | None = REQUEST_TIMEOUT_S) -> None:
        """Wait for the broker (or raise `Unavailable`), then briefly for each running member's state."""
        try:
            await self.until(lambda: self._loop.membership.roster, timeout_s)
        except TimeoutError:
            hint = "; if one runs there, check the keys" if self.bus.keys else ""
            raise Unavailable(f"no hub answers at {self.bus.url}{hint}") from None
        with contextlib.suppress(TimeoutError):
            await self.until(self._caught_up, CATCH_UP_S)

    def _caught_up(self) -> bool:
        # A member answers subscriptions in order, and `PeerStatus` is the last one that we subscribe to.
        running = {member.name for member in self.roster.members if member.up}
        return running <= self._states[PeerStatus].keys() and self.directory.settled

    def close(self) -> None:
        """Leave the bus. Later requests raise `Unavailable`."""
        self._timer.cancel()
        for fd in self._descriptors:
            self._asyncio.remove_reader(fd)
        self._descriptors = []
        self._loop.close()

    # State

    @property
    def ready(self) -> bool:
        """Whether the plan has arrived, and publishing and subscribing are known to work."""
        return self._loop.ready

    @property
    def broker_up(self) -> bool:
        return self._loop.membership.problem is None

    @property
    def down(self) -> list[str]:
        """The names of the members that have stopped, and the essential roles that never started."""
        if not self.broker_up:
            return ["broker"]
        members = [member for member in self.roster.members if not member.tool]
        absent = [role for role in ESSENTIAL_ROLES if not any(member.role == role for member in members)]
        return absent + [member.name for member in members if not member.up]

    def states(self, kind: type[SomeState], *, include_down: bool = False) -> dict[str, SomeState]:
        """Return the latest state of type `kind` from each running member, by the member's name."""
        names = {member.name for member in self.roster.members if member.up or include_down}
        found = self._states[kind].items()
        return {name: state for name, state in found if name in names and isinstance(state, kind)}

    def state(self, kind: type[SomeState]) -> SomeState | None:
        """Return the latest state of a role that has one member, or None if there is none or it is down."""
        return next(iter(self.states(kind).values()), None)

    def watch(self, kinds: tuple[type, ...], on_change: Callable[[], None]) -> Callable[[], None]:
        """Call `on_change` when the roster or one of `kinds` changes. Return a function that ends this.

        `kinds` holds `State` classes, `Plan` or `Directory`. If it is empty, every change counts.
        """
        watcher = (kinds, on_change)
        self._watchers.append(watcher)
        return lambda: self._watchers.remove(watcher)

    async def until(self, condition: Callable[[], object], timeout_s: float | None) -> None:
        """Wait for `condition`, testing it at each change that `watch` sees. Raises `TimeoutError`."""
        changed = asyncio.Event()
        unwatch = self.watch((), changed.set)
        try:
            async with asyncio.timeout(timeout_s):
                while not condition():
                    changed.clear()
                    await changed.wait()
        finally:
            unwatch()

    # Requests

    async def ask(self, address: str, request: Request[Reply], timeout_s: float = REQUEST_TIMEOUT_S) -> Reply:
        """Send a request to `role` or `role/source`, and return the reply. Raises `HubError`.

        The connection's own read waits while the hub is busy. Cancelling a read makes the actor drop it.
        """
        if not isinstance(request, Read):
            return await self._ask_once(address, request, timeout_s)
        if client := reading_for.get():
            return await self._ask_once(address, replace(request, client=client), timeout_s)
        async with self._own_reads:
            request, deadline = replace(request, client=self._read_client), time.monotonic() + timeout_s
            while time.monotonic() < deadline:
                with contextlib.suppress(Busy):
                    return await self._ask_once(address, request, timeout_s)
                await asyncio.sleep(BUSY_RETRY_S)
        raise Busy(f"the {address} was busy with other reads for {timeout_s:g} s")

    async def _ask_once(self, address: str, request: Request[Reply], timeout_s: float) -> Reply:
        answer: asyncio.Future[Reply | Failure] = self._asyncio.create_future()
        cancel = self._request(
            address, request, lambda reply: answer.done() or answer.set_result(reply), timeout_s
        )
        try:
            reply = await answer
        except asyncio.CancelledError:
            cancel()
            if self._descriptors:
                self._schedule_turn(0)
            raise
        if isinstance(reply, Failure):
            raise reply.error()
        return reply

    async def ask_all(
        self, role: str, request: Request[Reply], timeout_s: float = REQUEST_TIMEOUT_S
    ) -> Answers[Reply]:
        """Send a request to every member of a role. Raises `Refused` if any of them refuses."""
        addresses = [member.address for member in self.roster.of(role)] or [role]
        requests = (self.ask(address, request, timeout_s) for address in addresses)
        answers = Answers[Reply]([], [])
        for outcome in await asyncio.gather(*requests, return_exceptions=True):
            if isinstance(outcome, Unavailable):
                answers.missing.append(str(outcome))
            elif isinstance(outcome, BaseException):
                raise outcome
            else:
                answers.replies.append(outcome)
        return answers

    async def change(self, change: Change) -> Plan:
        """Have the registry apply a change, and wait until the running actors that it affects follow it.

        Returns the new plan. Raises `Refused`, or `Unavailable` if the registry is down.
        """
        plan = await self.ask("registry", change)
        self._loop.adopt(plan)

        def is_followed() -> bool:
            statuses = self.states(PeerStatus)
            affected = (m for m in self.roster.members if m.role in change.affects and m.up and not m.tool)
            return all(m.name in statuses and statuses[m.name].plan_version >= plan.version for m in affected)

        with contextlib.suppress(TimeoutError):  # a stalled actor follows it when it runs again
            await self.until(is_followed, REQUEST_TIMEOUT_S)
        return plan

    def _send(
        self, address: str, request: Request[Reply], on_reply: Callable[[Reply | Failure], object]
    ) -> None:
        self._request(address, request, on_reply)

    def _request(
        self,
        address: str,
        request: Request[Reply],
        on_reply: Callable[[Reply | Failure], object],
        timeout_s: float = REQUEST_TIMEOUT_S,
    ) -> Callable[[], None]:
        if not self._descriptors:
            raise Unavailable("the connection to the hub is closed")
        cancel = self._loop.cancellable_request(address, request, on_reply, timeout_s)
        self._schedule_turn(0)  # sending may have consumed the socket's edge-triggered wake-up
        return cancel

    # Running the bus loop inside the asyncio loop

    def _turn(self) -> None:
        try:
            self._loop.turn(0)
            if (self._loop.roster, self._loop.membership.problem) != (self.roster, self._problem):
                self._on_roster()
        except HubError as error:
            return None if self.failure.done() else self.failure.set_exception(error)
        except Exception:
            self._schedule_turn(RETRY_S)  # or heartbeats and timeouts would stop; asyncio logs the error
            raise
        self._schedule_turn(0 if self._loop.busy else self._loop.wake_at - time.monotonic())

    def _schedule_turn(self, delay_s: float) -> None:
        self._timer.cancel()
        if delay_s > 0:
            self._timer = self._asyncio.call_later(delay_s, self._turn)
        else:
            self._timer = self._asyncio.call_soon(self._turn)

    def _on_roster(self) -> None:
        self.roster, self._problem = self._loop.roster, self._loop.membership.problem
        self._update_directory()
        self._notify(None)

    def _on_plan(self, plan: Plan) -> None:
        self.plan = plan
        self._update_directory()
        self._notify(Plan)

    def _on_state(self, sender: str, state: State) -> None:
        if not sender.startswith("guest-") or sender == self._loop.name:
            self._states[type(state)][sender] = state
            if isinstance(state, Feeds):
                self._update_directory()
            self._notify(type(state))

    def _on_departure(self, sender: str) -> None:
        for states in self._states.values():
            states.pop(sender, None)

    def _update_directory(self) -> None:
        self.directory.update(self.plan, self.roster, self.states(Feeds))

    def _notify(self, kind: type | None) -> None:
        for kinds, on_change in list(self._watchers):
            if kind is None or not kinds or kind in kinds:
                # An exception in a watcher must not stop the connection, so let asyncio log it.
                try:
                    on_change()
                except Exception as error:
                    self._asyncio.call_exception_handler({"message": "a watcher failed", "exception": error})


class _StateListener(Actor):
    role = "client"
    listens_to = (*(kind for kind in message_kinds(State) if kind not in (Plan, PeerStatus)), PeerStatus)

    def __init__(self, link: Link, connection: Connection) -> None:
        super().__init__(link, Settings())
        self._connection = connection

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        self._connection._on_plan(plan)

    def on_event(self, sender: str, event: Event, now: float) -> None:
        if isinstance(event, State):
            self._connection._on_state(sender, event)

    def on_departure(self, sender: str) -> None:
        self._connection._on_departure(sender)
