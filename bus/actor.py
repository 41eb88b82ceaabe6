"""What an actor is, and what the loop gives it. A test can step one with a fake link."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, ClassVar, Protocol

from ..signals.batch import Batch
from .clock import HostClock
from .errors import Refused
from .messages.base import Event, Failure, Message, Reply, Request, State
from .messages.members import Roster
from .messages.plan import Plan
from .messages.samples import Position, Samples
from .settings import Settings

REQUEST_TIMEOUT_S = 5.0

# Where a reader starts: at a position, with the packets that arrived since a Unix nanosecond
# (0: all that is retained), or, with None, at the next batch.
Start = Position | int | None


class Link(Protocol):
    """An actor's only way to the others. But for `call_soon`, use it on the actor's thread alone."""

    clock: HostClock

    @property
    def name(self) -> str:
        """This actor's name in the roster, and as the sender of its events."""
        ...

    @property
    def roster(self) -> Roster: ...

    def publish(self, event: Event) -> None: ...

    def announce(self, state: State) -> None:
        """Publish a state if it changed, and keep it for late subscribers."""

    def send_samples(self, samples: Samples) -> None:
        """For `SamplePublisher`."""

    def request(
        self,
        address: str,
        request: Request[Reply],
        on_reply: Callable[[Reply | Failure], object],
        timeout_s: float = REQUEST_TIMEOUT_S,
    ) -> None:
        """Ask `role` or `role/source`. `on_reply` is called exactly once, on the actor's thread."""

    def follow(self, sources: Mapping[str, Start]) -> None:
        """Have `on_batch` called for these sources alone. One that is followed already goes on as it was."""

    def watch(self, fd: int, on_ready: Callable[[], None] | None, *, writable: bool = False) -> None:
        """Call `on_ready` while a descriptor is readable, or writable. None stops that."""

    def call_soon(self, callback: Callable[[], None]) -> None:
        """From any thread: wake the actor and run `callback` on its thread."""


class Actor:
    """Every method runs on the actor's own thread, and returns soon. `now` is monotonic seconds."""

    role: ClassVar[str]
    listens_to: ClassVar[tuple[type[Event], ...]] = ()

    def __init__(self, link: Link, settings: Settings) -> None:
        """Raise `Refused` for what should stop start-up, such as a directory that cannot be written."""
        self.link = link
        self.settings = settings

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        """The plan, or this actor's share of its sources, changed. No request comes before the first call."""

    def on_event(self, sender: str, event: Event, now: float) -> None:
        """One of `listens_to`. A state comes again only when it has changed."""

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        """The next batch of a followed source: in order, once, and with a gap for whatever is missing."""

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        """Return the reply, or a future that any thread may finish. Raise `Refused` to refuse."""
        raise Refused(f"the {self.role} does not answer {type(request).__name__}")

    @property
    def hungry(self) -> bool:
        """While false, no batch is delivered; the reader catches up by repair afterwards."""
        return True

    def tick(self, now: float) -> float:
        """Called after each turn of the loop. Return when it must be called next at the latest."""
        return math.inf

    def finish(self, now: float) -> Future[Any] | None:
        """It is about to be stopped. The loop goes on until a future that this returns is done."""
        return None

    def close(self) -> None:
        """Flush and release everything. It is also called after a crash."""
