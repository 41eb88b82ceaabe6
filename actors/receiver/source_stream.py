"""A protocol's decoding, with no socket: datagrams go in, and batches, counts and a condition come out."""

import math
from collections import Counter
from collections.abc import Callable
from enum import IntEnum
from typing import ClassVar

from ...bus.messages.samples import Condition, Counts
from ...signals.arrays import Ints
from ...signals.batch import Batch, Cause, make_gap
from ...signals.layout import Layout
from ...signals.timeaxis import SECOND_NS
from .clock_problems import clock_problem
from .datagram_buffer import Datagrams
from .timeline import Timeline

REORDER_WAIT_NS = 20_000_000
OVERFLOW_WAIT_NS = SECOND_NS // 10
GRACE_S = 1.0  # a problem is reported only after this long without data
_SHOWN_BYTES = 16


def describe(datagram: bytes) -> str:
    more = "…" if len(datagram) > _SHOWN_BYTES else ""
    return f"{len(datagram)} bytes ({datagram[:_SHOWN_BYTES].hex(' ')}{more})"


def plausible_jump(elapsed_ns: int) -> int:
    """The most that a counter can advance in this time. A larger jump means that the source restarted."""
    return 2**24 + abs(elapsed_ns) // 500


class FlushMode(IntEnum):
    """What a stream should stop waiting for."""

    NONE = 0
    FIRST_PACKET = 1  # the packets that explain a first one: its spacing, counter step, time unit and sender
    ALL = 2  # missing packets too


class SourceStream:
    """Each protocol subclasses this. `now` is monotonic seconds, and `now_ns` is Unix time."""

    counted: ClassVar[tuple[str, ...]] = ()  # the fields of Counts that this protocol can know
    needs_senders: ClassVar[bool] = False  # it is told each datagram's address

    def __init__(self, after_ns: int, warn: Callable[[str], None], now: float) -> None:
        self.timeline = Timeline(after_ns)
        self.totals: Counter[str] = Counter(dict.fromkeys(self.counted, 0))  # by the fields of Counts
        self.heard_at = -math.inf
        self.data_at = -math.inf
        self._opened_at = now
        self._warn = warn
        self._time_unit_ns: int | None = None  # of the packet clock, if the configuration can set it
        self._problem: str | None = None  # what was wrong since the last good data
        self._overflow_ns: int | None = None  # the time of a kernel drop that no later packet has revealed

    @property
    def layout(self) -> Layout | None:
        return self.timeline.layout

    @property
    def held(self) -> Ints:
        """An offset within each datagram that must stay in the buffer for the next call."""
        raise NotImplementedError

    @property
    def waiting(self) -> bool:
        """Whether `receive` has something to do even if no datagram comes."""
        return len(self.held) > 0 or self.timeline.waiting or self._overflow_ns is not None

    def receive(self, datagrams: Datagrams, now_ns: int, now: float, mode: FlushMode) -> list[Batch]:
        """Decode the datagrams and return the finished batches. No others arrived before `now_ns`."""
        final = mode == FlushMode.ALL
        self._process(datagrams, now_ns, now, mode)
        self.timeline.release(None if mode else now_ns)
        self._report_overflow(datagrams.arrival_ns, now_ns, final)
        batches, self.timeline.batches = self.timeline.batches, []
        return batches

    def _process(self, datagrams: Datagrams, now_ns: int, now: float, mode: FlushMode) -> None:
        raise NotImplementedError

    def dropped(self, count: int, at_ns: int) -> None:
        """The kernel dropped `count` datagrams, all later than those that arrived before `at_ns`."""
        self.totals["kernel_drops"] += count
        if count:
            self._overflow_ns = at_ns
            self._warn("the kernel dropped datagrams, because the socket's buffer was full")

    def _report_overflow(self, arrival_ns: Ints, now_ns: int, final: bool) -> None:
        if self._overflow_ns is None:
            return
        if self._reveals_overflow(arrival_ns, self._overflow_ns):
            self._overflow_ns = None
        elif final or (abs(now_ns - self._overflow_ns) > OVERFLOW_WAIT_NS and not len(self.held)):
            self._overflow_ns = None
            self._declare_overflow(now_ns)

    def _reveals_overflow(self, arrival_ns: Ints, overflow_ns: int) -> bool:
        return len(arrival_ns) > 0 and int(arrival_ns[-1]) > overflow_ns

    def _declare_overflow(self, now_ns: int) -> None:
        self.timeline.add_gap(make_gap(Cause.OVERFLOW, 0, 0), now_ns)

    def reject(self, count: int, problem: str) -> None:
        self.totals["bad_packets"] += count
        self._problem = problem
        self._warn(problem)

    def _accepted(self, now: float) -> None:
        self.data_at, self._problem = now, None

    def counts(self) -> Counts:
        return Counts(rewinds=self.timeline.rewinds, drift_s=self.timeline.drift_s, **self.totals)

    def condition(self, now: float, silence: str) -> Condition:
        """`silence` is the problem to report if nothing is heard."""
        problem = self._problem if now - self.data_at > GRACE_S else None
        if self._is_connected(now):
            return Condition("connected", problem or self._lasting_problem(now))
        if self._was_connected():
            return Condition("disconnected", (now - self.heard_at < 3 * GRACE_S and problem) or silence)
        return Condition("connecting", problem or (silence if now - self._opened_at > GRACE_S else None))

    def _lasting_problem(self, now: float) -> str | None:
        """What is wrong even though data comes."""
        return next(filter(None, (clock_problem(c, self._time_unit_ns) for c in self.timeline.clocks)), None)

    def _is_connected(self, now: float) -> bool:
        raise NotImplementedError

    def _was_connected(self) -> bool:
        raise NotImplementedError
