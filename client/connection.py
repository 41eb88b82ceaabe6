"""A place on the bus for asyncio code: requests that can be awaited, and everybody's newest state."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from ..bus.actor import REQUEST_TIMEOUT_S, Actor, Link
from ..bus.codec import message_kinds
from ..bus.errors import HubError, Unavailable
from ..bus.loop import ActorLoop
from ..bus.messages.base import Event, Failure, Reply, Request, State
from ..bus.messages.members import Member, PeerStatus, Roster
from ..bus.messages.plan import Change, Plan
from ..bus.messages.samples import Feeds
from ..bus.settings import Settings
from ..bus.sockets import Bus
from .directory import Directory

Result = TypeVar("Result")
SomeState = TypeVar("SomeState", bound=State)

CATCH_UP_S = 1.0  # how long a new connection waits for a member's state before it goes on without


class Answers(NamedTuple, Generic[Reply]):
    """The outcome of a request to several actors."""

    replies: list[Reply]
    missing: list[str]  # in words, for each that is down or did not answer

    def complete(self) -> list[Reply]:
        """The replies, for a caller that cannot do with a part."""
        return whole(self.replies, self.missing)


def whole(result: Result, missing: list[str]) -> Result:
    if missing:
        raise Unavailable("; ".join(missing))
    return result


class Connection:
    """Make it inside a running event loop, and use it there alone."""

    def __init__(self, bus: Bus, member: Member | None = None) -> None:
        self.bus = bus
        self.plan = Plan()
        self.roster = Roster()
        self.directory = Directory(self._request, lambda: self._notify(Directory))
        self.failure: asyncio.Future[None] = asyncio.Future()  # fails if the connection itself does
        self._states: dict[type, dict[str, State]] = defaultdict(dict)
        self._watchers: list[tuple[tuple[type, ...], Callable[[], None]]] = []
        self._problem: str | None = None
        self._asyncio = asyncio.get_running_loop()
        self._loop = ActorLoop(bus, member, lambda link: _StateListener(link, self._on_plan, self._on_state))
        self._timer: asyncio.Handle = self._asyncio.call_soon(self._turn)
        self._descriptors = self._loop.descriptors
        for fd in self._descriptors:
            self._asyncio.add_reader(fd, self._turn)

    async def open(self, timeout_s: float | None = REQUEST_TIMEOUT_S) -> None:
        """Wait for the broker, and then for the state of every member that is up."""
        try:
            await self.until(lambda: self._loop.membership.roster, timeout_s)
        except TimeoutError:
            hint = "; if one runs there, check the keys" if self.bus.keys else ""
            raise Unavailable(f"no hub answers at {self.bus.url}{hint}") from None
        with contextlib.suppress(TimeoutError):
            await self.until(self._caught_up, CATCH_UP_S)

    def _caught_up(self) -> bool:
        # A member answers our subscriptions in order, and its `PeerStatus` is the last that we subscribe to.
        heard = self._states[PeerStatus]
        return all(member.name in heard for member in self.roster.members if member.up) and (
            self.directory.settled
        )

    def close(self) -> None:
        self._timer.cancel()
        for fd in self._descriptors:
            self._asyncio.remove_reader(fd)
        self._descriptors = []
        self._loop.close()

    # State

    @property
    def ready(self) -> bool:
        return self._loop.ready

    @property
    def broker_up(self) -> bool:
        return self._loop.membership.problem is None

    def states(self, kind: type[SomeState], *, include_down: bool = False) -> dict[str, SomeState]:
        """The newest state of this kind from each member that is up, by its name."""
        names = {member.name for member in self.roster.members if member.up or include_down}
        found = self._states[kind].items()
        return {name: state for name, state in found if name in names and isinstance(state, kind)}

    def state(self, kind: type[SomeState]) -> SomeState | None:
        """For a role that has one member."""
        return next(iter(self.states(kind).values()), None)

    def watch(self, kinds: tuple[type, ...], on_change: Callable[[], None]) -> Callable[[], None]:
        """Call back when a kind of `State`, the `Plan` or the `Directory` changes, and when the roster does.

        No kinds means all. Returns what ends the watch.
        """
        watcher = (kinds, on_change)
        self._watchers.append(watcher)
        return lambda: self._watchers.remove(watcher)

    async def until(self, condition: Callable[[], object], timeout_s: float | None) -> None:
        """Wait until something that `watch` sees makes `condition` true. Raises `TimeoutError`."""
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
        """Ask `role` or `role/source`. Raises `Refused` or `Unavailable`."""
        answer: asyncio.Future[Reply | Failure] = self._asyncio.create_future()
        self._request(address, request, lambda reply: answer.done() or answer.set_result(reply), timeout_s)
        reply = await answer
        if isinstance(reply, Failure):
            raise reply.error()
        return reply

    async def ask_all(
        self, role: str, request: Request[Reply], timeout_s: float = REQUEST_TIMEOUT_S
    ) -> Answers[Reply]:
        """Ask every member of a role. A refusal is raised."""
        addresses = [member.address for member in self.roster.of(role)] or [role]
        asked = (self.ask(address, request, timeout_s) for address in addresses)
        answers = Answers[Reply]([], [])
        for outcome in await asyncio.gather(*asked, return_exceptions=True):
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

    def _request(
        self,
        address: str,
        request: Request[Reply],
        on_reply: Callable[[Reply | Failure], object],
        timeout_s: float = REQUEST_TIMEOUT_S,
    ) -> None:
        if not self._descriptors:
            raise Unavailable("the connection to the hub is closed")
        self._loop.request(address, request, on_reply, timeout_s)
        self._turn_in(0)  # sending may have used up the socket's wake-up

    # Driving the bus's loop from asyncio's

    def _turn(self) -> None:
        try:
            self._loop.turn(0)
        except HubError as error:
            return None if self.failure.done() else self.failure.set_exception(error)
        if (self._loop.roster, self._loop.membership.problem) != (self.roster, self._problem):
            self._on_roster()
        self._turn_in(0 if self._loop.busy else self._loop.wake_at - time.monotonic())

    def _turn_in(self, delay_s: float) -> None:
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

    def _update_directory(self) -> None:
        self.directory.update(self.plan, self.roster, self.states(Feeds))

    def _notify(self, kind: type | None) -> None:
        for kinds, on_change in list(self._watchers):
            if kind is None or not kinds or kind in kinds:
                # A watcher's fault is reported by asyncio, and must not stop the connection.
                try:
                    on_change()
                except Exception as error:
                    self._asyncio.call_exception_handler({"message": "a watcher failed", "exception": error})


class _StateListener(Actor):
    role = "client"
    listens_to = (*(kind for kind in message_kinds(State) if kind not in (Plan, PeerStatus)), PeerStatus)

    def __init__(
        self, link: Link, on_plan: Callable[[Plan], None], on_state: Callable[[str, State], None]
    ) -> None:
        super().__init__(link, Settings())
        self._on_plan = on_plan
        self._on_state = on_state

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        self._on_plan(plan)

    def on_event(self, sender: str, event: Event, now: float) -> None:
        if isinstance(event, State):
            self._on_state(sender, event)
