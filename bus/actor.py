"""The interface between an actor and its loop. A test can drive an actor with a fake `Link`."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, ClassVar, NamedTuple, Protocol

from ..signals.batch import Batch
from .clock import HostClock
from .errors import Refused
from .messages.base import Event, Failure, Message, Reply, Request, State
from .messages.members import Roster
from .messages.plan import Plan
from .messages.samples import Position, Samples
from .settings import Settings

REQUEST_TIMEOUT_S = 5.0
SAVE_DELAY_S = 1.0  # an actor is assumed to have written a batch this long after it got it


class LookBack(NamedTuple):
    """The packets that arrived since a Unix time, and about `lead_bytes` of the retained ones before them."""

    since_ns: int
    lead_bytes: int


# Where to start reading a source: at a position, with the packets that arrived since a Unix time in
# nanoseconds (0: all that are retained), somewhat before those, or at the next batch (None).
Start = Position | int | LookBack | None


class Link(Protocol):
    """An actor's access to the bus. Use it only on the actor's thread, except for `call_soon`."""

    clock: HostClock

    @property
    def name(self) -> str:
        """This actor's name in the roster, and as the sender of its events."""
        ...

    @property
    def roster(self) -> Roster:
        """The members of the bus, as the broker last reported them."""
        ...

    @property
    def connected_at(self) -> float:
        """The monotonic time since which the broker has been answering; infinity while it is not."""
        ...

    def publish(self, event: Event) -> None:
        """Send an event to its current subscribers. One whose queue is full misses it."""

    def announce(self, state: State) -> None:
        """Publish a state if it changed, and keep it for late subscribers."""

    def send_samples(self, samples: Samples) -> None:
        """Publish a batch. Only a receiver may, and it should do so through `SamplePublisher`."""

    def request(
        self,
        address: str,
        request: Request[Reply],
        on_reply: Callable[[Reply | Failure], object],
        timeout_s: float = REQUEST_TIMEOUT_S,
    ) -> None:
        """Send a request to `role` or `role/source`, without waiting.

        `on_reply` is called exactly once, on the actor's thread: with a `Failure` on a refusal or timeout.
        """

    def follow(self, sources: Mapping[str, Start]) -> None:
        """Set the sources for which `on_batch` is called. Those already followed keep their position."""

    def watch(self, fd: int, on_ready: Callable[[], None] | None, *, writable: bool = False) -> None:
        """Call `on_ready` whenever `fd` is readable (or writable, if `writable`). None ends the watch."""

    def call_soon(self, callback: Callable[[], None]) -> None:
        """Run `callback` on the actor's thread. Any thread may call this."""


class Actor:
    """Every method runs on the actor's thread and must not block. `now` is monotonic seconds."""

    role: ClassVar[str]
    listens_to: ClassVar[tuple[type[Event], ...]] = ()

    def __init__(self, link: Link, settings: Settings) -> None:
        """Raise `Refused` to abort start-up, for example if a directory cannot be written."""
        self.link = link
        self.settings = settings

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        """Handle a change of the plan or of the `owned` source ids. Called before the first request."""

    def on_event(self, sender: str, event: Event, now: float) -> None:
        """Handle an event of a type in `listens_to`. A state is delivered again only if it changed."""

    def on_departure(self, sender: str) -> None:
        """Forget the states of a sender that has left the bus."""

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        """Handle a followed source's next batch. Each comes once, in order, with gaps for lost rows.

        Passing `after` to `Link.follow` resumes with the batch after this one.
        """

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        """Return the reply, or a future of it that any thread may complete. Raise `Refused` to refuse."""
        raise Refused(f"the {self.role} does not answer {type(request).__name__}")

    @property
    def accepts_batches(self) -> bool:
        """Whether the actor accepts batches now. Those published meanwhile are fetched afterwards."""
        return True

    def saved_until(self, now: float) -> float:
        """Return the time before which every batch that it got is written, and every plan acted on.

        Publishers keep the later batches, so that a successor can fetch them if this actor is killed. An
        actor whose writes or calls of `Link.follow` can be delayed returns an earlier time meanwhile.
        """
        return now - SAVE_DELAY_S

    def tick(self, now: float) -> float:
        """Do timed work after each loop iteration. Return the latest time for the next call."""
        return math.inf

    def finish(self, now: float) -> Future[Any] | None:
        """Prepare to stop. If this returns a future, the loop keeps running until it is done."""
        return None

    def close(self) -> None:
        """Flush and release everything. It is also called after a crash."""
