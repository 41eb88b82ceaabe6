"""Publishing a derived signal. The tool becomes the receiver of a source of its own."""

import contextlib
import threading
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, TypeVar, get_args

import numpy as np
from numpy.typing import ArrayLike

from ..bus.actor import REQUEST_TIMEOUT_S, Actor, Link
from ..bus.errors import Refused, Unavailable
from ..bus.loop import ActorLoop, member_here
from ..bus.messages.base import Event, Failure, Message, Request
from ..bus.messages.captures import BufferedRanges
from ..bus.messages.history import HistoryState
from ..bus.messages.live import GetNewestTime, NewestTime
from ..bus.messages.plan import Plan
from ..bus.messages.samples import Acknowledgement, Condition
from ..bus.messages.sources import AddSource
from ..bus.publisher import SamplePublisher
from ..bus.settings import MB, Settings
from ..bus.sockets import Bus
from ..bus.sources import DerivedSource
from ..signals.arrays import Array, Ints
from ..signals.batch import NO_GAPS, PACKET, Batch, Block, Cause, make_gap
from ..signals.layout import MAX_SIGNALS, Layout, Signal, SignalType, split_key
from ..signals.timeaxis import SECOND_NS, TimeAxis
from .connection import Connection, require_complete

Result = TypeVar("Result")

MAX_NAME_BYTES = 256

_EARLIEST_NS = 10**17  # in 1973; the current time in seconds, milliseconds or microseconds is smaller
_MAX_AHEAD_NS = 365 * 86_400 * SECOND_NS
_HISTORY_ROUNDING_NS = 1000  # history keeps float seconds, so its newest time may be slightly late
_STORE_TIMEOUT_S = 2.0


class Publisher(contextlib.AbstractContextManager["Publisher"]):
    """Sends derived signals; see `Hub.publish`. Close it, or use `with`, so that no sample is lost."""

    def __init__(self, bus: Bus, source: str, layout: Layout, newest_ns: int, timeout_s: float) -> None:
        self._source = source
        self._layout = layout
        self._newest_ns = newest_ns
        self._timeout_s = timeout_s
        self._packets = 0
        self._gap_pending = False
        self.closed = False
        self._ended: Future[None] = Future()
        self._reported: BaseException | None = None  # the failure that `send` has raised
        member = member_here("receiver", (source,), tool=True)
        self._loop = ActorLoop(bus, member, lambda link: _PublishingActor(link, source, layout))
        ready: Future[None] = Future()
        self._thread = threading.Thread(
            target=self._run, args=(ready,), name=f"publish-{source}", daemon=True
        )
        self._thread.start()
        try:
            self._wait_for(ready)
            self._newest_ns = max(newest_ns, self._wait_for(self._loop.actor.stored_ns))
        except BaseException:
            self._stop()
            raise

    def send(self, t_ns: ArrayLike, values: Mapping[str, ArrayLike], *, gap: bool = False) -> None:
        """Publish one value of every signal, by name, for each time in `t_ns` (Unix nanoseconds).

        `gap` marks that samples are missing before these. Raises `Refused` for times that go backward or are
        implausible, values that do not fit, a closed publisher or a removed source, and `Unavailable` on a
        timeout.
        """
        times = self._checked_times(t_ns)
        rows = self._checked_values(values, len(times))
        self._gap_pending |= gap  # if there are no samples, the gap goes before the next ones
        step = max(MB // (8 + rows.itemsize * len(rows)), 1)
        for start in range(0, len(times), step):
            part = slice(start, start + step)
            batch = self._batch(times[part], np.ascontiguousarray(rows[:, part]))
            if self._ended.done():
                raise self._report_end()
            sent: Future[None] = Future()
            self._loop.call_soon(partial(self._loop.actor.send, batch, sent))
            self._wait_for(sent)

    def _checked_times(self, t_ns: ArrayLike) -> Ints:
        given = np.atleast_1d(t_ns)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            raise Refused(f"times must be a 1-D integer array in ns, not {given.dtype} {given.shape}")
        # A time far in the past would hide its samples. One far ahead would block all later samples, since
        # time never goes backward.
        if given.size and not _EARLIEST_NS <= given.min() <= given.max() <= time.time_ns() + _MAX_AHEAD_NS:
            raise Refused(
                "times are Unix nanoseconds, as from time.time_ns(), and at most a year ahead; "
                f"these are from {given.min()} to {given.max()}"
            )
        times = given.astype(np.int64)
        if (np.diff(times, prepend=self._newest_ns) < 0).any():
            raise Refused(f"times never go backward, and {self._source} has reached {self._newest_ns} ns")
        return times

    def _checked_values(self, values: Mapping[str, ArrayLike], count: int) -> Array:
        names = list(self._layout.places)
        if set(values) != set(names):
            raise Refused(f"{self._source} has the signals {names}, and these are values of {list(values)}")
        rows = np.empty((len(names), count), self._layout.groups[0].dtype)
        for row, name in zip(rows, names, strict=True):
            given = np.atleast_1d(values[name])
            if given.shape != row.shape:
                raise Refused(f"{name} has {given.shape} values for {count} times")
            with np.errstate(invalid="ignore"):
                row[:] = given
            if rows.dtype.kind != "f" and not np.array_equal(row, given):
                raise Refused(f"{name} has values that {rows.dtype} cannot hold")
        return rows

    def _batch(self, times: Ints, rows: Array) -> Batch:
        last_ns = int(times[-1])
        packet = (last_ns, time.time_ns(), self._packets % 2**32, len(times), 1, rows.nbytes)
        gaps = make_gap(Cause.LOST, self._newest_ns or last_ns, last_ns) if self._gap_pending else NO_GAPS
        self._packets, self._newest_ns, self._gap_pending = self._packets + 1, last_ns, False
        return Batch(self._layout, np.array([packet], PACKET), [Block(rows, TimeAxis(times))], gaps)

    def _wait_for(self, done: Future[Result]) -> Result:
        """Wait until the publishing thread completes `done`. Raise if it ends or times out first."""
        either: list[Future[Any]] = [done, self._ended]
        wait(either, self._timeout_s, FIRST_COMPLETED)
        if done.done():
            return done.result()
        if self._ended.done():
            raise self._report_end()
        raise Unavailable(self._loop.membership.problem or "the hub's registry does not answer")

    def _report_end(self) -> BaseException:
        self._reported = self._ended.exception()
        return self._reported or Refused(f"the publisher of {self._source} is closed")

    def _run(self, ready: Future[None]) -> None:
        try:
            self._loop.run(lambda: ready.set_result(None))
        except Exception as error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)

    def close(self) -> None:
        """Wait until the running actors have every sample.

        Raises `Unavailable` if one does not confirm, or their recorder is down. If the publisher has
        failed, as when its source was removed, raises that error unless `send` has done so.
        """
        if self.closed:
            return
        self.closed = True
        self._stop()
        if (error := self._ended.exception()) is None:
            require_complete(None, self._loop.actor.delivery_errors.result())
        elif self._packets and error is not self._reported:
            raise error

    def _stop(self) -> None:
        self._loop.stop()
        self._thread.join()

    def __exit__(self, *_: object) -> None:
        self.close()


def derived_layout(units: Mapping[str, str], dtype: SignalType) -> Layout:
    """Return the layout for signals with these names and units. Raises `Refused` if it is invalid."""
    if not 0 < len(units) <= MAX_SIGNALS:
        raise Refused(f"a source has 1 to {MAX_SIGNALS} signals, not {len(units)}")
    if invalid := [name for name in units if not 0 < len(name.encode()) <= MAX_NAME_BYTES]:
        raise Refused(f"a signal's name has 1 to {MAX_NAME_BYTES} bytes, and {invalid[0][:80]!r} does not")
    if dtype not in get_args(SignalType):
        raise Refused(f"a signal's type is one of {', '.join(get_args(SignalType))}, not {dtype!r}")
    signals = (Signal(name, dtype, unit=unit, time_mode="FULL_ARRAY") for name, unit in units.items())
    return Layout(tuple(signals), accumulate=True)


async def register(client: Connection, source: str, label: str) -> int:
    """Add the source, or reuse it if it exists. Return the newest timestamp announced for it, or 0."""
    existed = source in client.directory.sources
    try:
        await client.change(AddSource(DerivedSource(id=source, label=label)))
    except ValueError as error:
        raise Refused(str(error)) from error
    if not existed:
        return 0
    ranges = (
        state.sources.get(source) for state in client.states(BufferedRanges, include_down=True).values()
    )
    archived_ns = (
        signal.t1_ns - _HISTORY_ROUNDING_NS
        for state in client.states(HistoryState, include_down=True).values()
        for key, signal in state.signals.items()
        if split_key(key)[0] == source
    )
    return max([0, *(buffered.newest_ns for buffered in ranges if buffered), *archived_ns])


async def await_layout(client: Connection, source: str, layout: Layout) -> None:
    """Wait until this client knows the layout, so that the caller can use the new keys at once."""
    with contextlib.suppress(TimeoutError):
        await client.until(
            lambda: client.directory.has_layout(source, layout, client.plan), REQUEST_TIMEOUT_S
        )


class _PublishingActor(Actor):
    role = "receiver"
    listens_to = (Acknowledgement,)

    def __init__(self, link: Link, source: str, layout: Layout) -> None:
        super().__init__(link, Settings())
        self._source = source
        self._publisher = SamplePublisher(link, self.settings)
        self._publisher.open(source)
        self._publisher.set_layout(source, layout)
        self._publisher.set_condition(source, Condition("connected"))
        self._has_plan = False
        self.stored_ns: Future[int] = Future()  # the source's newest time in the store; 0 if it is down

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        if not any(source.id == self._source and source.from_tool for source in plan.sources):
            raise Refused(f"the source {self._source} has been removed, so the hub keeps none of its samples")
        self._publisher.on_plan(plan)
        if not self._has_plan:
            # Asked only now that this publisher owns the source, so an earlier one can add nothing later.
            self._has_plan, request = True, GetNewestTime(self._source)
            self.link.request(f"store/{self._source}", request, self._on_newest_time, _STORE_TIMEOUT_S)

    def _on_newest_time(self, reply: NewestTime | Failure) -> None:
        self.stored_ns.set_result(0 if isinstance(reply, Failure) else reply.time_ns)

    def on_event(self, sender: str, event: Event, now: float) -> None:
        if isinstance(event, Acknowledgement):
            self._publisher.on_acknowledgement(sender, event)

    def send(self, batch: Batch, sent: Future[None]) -> None:
        self._publisher.send(self._source, batch, time.monotonic())
        sent.set_result(None)

    def finish(self, now: float) -> Future[list[str]]:
        self.delivery_errors = self._publisher.wait_for_readers(REQUEST_TIMEOUT_S)
        return self.delivery_errors

    def on_request(self, request: Request[Any], now: float) -> Message:
        return self._publisher.on_request(request)

    def tick(self, now: float) -> float:
        return self._publisher.tick(now)

    def close(self) -> None:
        self._publisher.close(self._source)
