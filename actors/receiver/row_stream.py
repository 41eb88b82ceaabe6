"""Receiving the rows of a stock `UDPSender`."""

from collections import deque
from collections.abc import Callable

import numpy as np

from ...bus.messages.samples import Condition
from ...bus.sources import RowSource
from ...formats.datagrams.udpsender import RowDecoder, RowFormat
from ...signals.arrays import Array, Ints
from ...signals.batch import NO_GAPS, UNKNOWN, Cause
from ...signals.clock import SILENCE_NS, SILENT_CYCLES, Timer
from ...signals.counters import CounterStep, CounterWraps
from ...signals.pace import fitting_unit_ns
from ...signals.ticks import ticks_to_ns, wrap_period_ns
from ...signals.timeaxis import SECOND_NS
from .application_watcher import ApplicationWatcher
from .cycles import CycleFinder, RowOrder, as_integers
from .datagram_buffer import NO_INTS, Datagrams
from .sender_choice import SenderChoice
from .source_connections import ListeningConnection, ReceiverServices
from .source_stream import FlushMode, SourceStream, describe
from .time_unit import UnitFinder
from .timeline import Decoded, gaps_at


def connect(source: RowSource, after_ns: int, services: ReceiverServices, now: float) -> ListeningConnection:
    timer = services.timers.setdefault(source.row.timer, Timer()) if source.row.timer else None
    watcher = ApplicationWatcher(source.application, source.row) if source.application else None
    stream = RowStream(source.row, after_ns, services.warner(source.id), now, timer, watcher)
    numbered = source.row.counter_signal is not None
    return RowConnection(
        source, stream, services, source.interface, datagram_bytes=source.row.size, numbered=numbered
    )


class RowConnection(ListeningConnection):
    def _report_drops(self, until_ns: float) -> None:
        assert isinstance(self.stream, RowStream)
        self.stream.drops_are_exact = not (self._udp and self._udp.has_joined_datagrams)
        super()._report_drops(until_ns)


class RowStream(SourceStream):
    needs_senders = True

    def __init__(
        self,
        row: RowFormat,
        after_ns: int,
        warn: Callable[[str], None],
        now: float,
        timer: Timer | None = None,
        watcher: ApplicationWatcher | None = None,
    ) -> None:
        super().__init__(after_ns, warn, now)
        self._timer = timer
        self._watcher = watcher
        self._senders = SenderChoice()
        self._offsets, self._arrival_ns = NO_INTS, NO_INTS  # of the rows that wait
        self._drops: deque[tuple[int, int]] = deque()  # the kernel's, as (time, count), if no counter tells
        self.drops_are_exact = True  # False once a drop may be several datagrams that the kernel joined
        self._rows = 0
        self._use(row)

    def _use(self, row: RowFormat) -> None:
        self._row = row
        self._decoder = RowDecoder(row)
        self._cycles = CycleFinder(row.datagrams_per_row, row.stamp_datagram)
        self._wraps = CounterWraps(clocked=row.time_signal is not None)
        step = CounterStep(row.counter_step)
        self._order = None if row.counter_signal is None else RowOrder(self.totals, step, self._wraps)
        self._learns_unit = row.learns_time_unit and row.time_signal is not None
        self._unit_finder = (
            UnitFinder(row.time_unit_ns, unix_time=row.unix_time) if self._learns_unit else None
        )
        self._begin(row.time_unit_ns)

    def _begin(self, unit_ns: int) -> None:
        """Start the clock, whose readings are in this unit."""
        row = self._row
        self._ticks_per_s = SECOND_NS // unit_ns
        clock = None if row.time_signal is None else row.layout.signals[row.time_signal]
        period_ns = wrap_period_ns(clock.dtype, self._ticks_per_s) if clock else 0
        self._time_unit_ns = unit_ns
        self._wraps.reset(period_ns)
        self.timeline.begin(
            row.layout,
            clocked=bool(clock),
            period_ns=period_ns,
            bare=True,
            timer=self._timer,
            unix_time=row.unix_time,
        )

    @property
    def held(self) -> Ints:
        waiting = self._senders.waiting
        return self._offsets if waiting is None else np.append(self._offsets, waiting.offsets)

    def condition(self, now: float, silence: str) -> Condition:
        condition = super().condition(now, silence)
        if self._watcher is None:
            return condition
        if condition.state != "connected":  # otherwise it is checked whenever datagrams come
            self._watcher.check()
        return Condition(condition.state, self._watcher.problem or condition.problem)

    def _lasting_problem(self, now: float) -> str | None:
        return self._senders.problem() or super()._lasting_problem(now)

    def _is_connected(self, now: float) -> bool:
        return (now - self.data_at) * SECOND_NS < max(SILENCE_NS, SILENT_CYCLES * self.timeline.cycle_ns)

    def _was_connected(self) -> bool:
        return self._rows > 0

    def dropped(self, count: int, at_ns: int) -> None:
        super().dropped(count, at_ns)
        if count and self._order is None:
            self._drops.append((at_ns, count))

    def _reveals_overflow(self, arrival_ns: Ints, overflow_ns: int) -> bool:
        return not self._drops if self._order is None else super()._reveals_overflow(arrival_ns, overflow_ns)

    def _declare_overflow(self, now_ns: int) -> None:
        if self._order is not None:
            super()._declare_overflow(now_ns)
            return
        count = sum(count for _, count in self._drops)
        self._drops.clear()
        self.timeline.add_gap(self._overflow_gaps(np.zeros(1, np.int64), np.array([count])), now_ns)

    def _overflow_gaps(self, before: Ints, counts: Ints) -> Array:
        rows = counts if self._row.datagrams_per_row == 1 and self.drops_are_exact else UNKNOWN
        return gaps_at(before, Cause.OVERFLOW, rows=rows, messages=counts)

    def _process(self, datagrams: Datagrams, now_ns: int, now: float, mode: FlushMode) -> None:
        watcher = self._watcher
        if len(datagrams.offsets):
            self.heard_at = now
            if watcher:
                watcher.check()
        datagrams = self._of_size(datagrams, self._row.size, watcher.row.size if watcher else 0)
        wait_ns = None if mode else now_ns
        datagrams = self._senders.select(datagrams, self._row, self.timeline.cycle_ns, wait_ns)
        if self._senders.ignored:
            self.reject(self._senders.ignored, self._senders.problem() or "another sender uses this port")
        if watcher and (start := watcher.find_start(datagrams, self._row)) is not None:
            self._add_rows(datagrams.take(slice(start)), now_ns, now, FlushMode.ALL)
            self._use(watcher.row)
            if self._rows:
                self.totals["restarts"] += 1
                self.timeline.expect_gap(Cause.SOURCE_RESTART)
            datagrams = self._of_size(datagrams.take(slice(start, None)), self._row.size)
        self._add_rows(datagrams, now_ns, now, mode)

    def _of_size(self, datagrams: Datagrams, size: int, other_size: int = 0) -> Datagrams:
        """Reject the datagrams that have neither size."""
        if np.count_nonzero(wrong := datagrams.sizes != size):
            wrong &= datagrams.sizes != (other_size or size)
            if count := int(np.count_nonzero(wrong)):
                found = describe(datagrams.content(int(wrong.argmax())))
                self.reject(count, f"a datagram of {found}, where the layout takes {size} bytes")
                return datagrams.take(~wrong)
        return datagrams

    def _add_rows(self, datagrams: Datagrams, now_ns: int, now: float, mode: FlushMode) -> None:
        buffer, offsets, arrival_ns = datagrams.buffer, *self._select_rows(datagrams)
        if len(self._offsets):
            offsets, arrival_ns = np.append(self._offsets, offsets), np.append(self._arrival_ns, arrival_ns)
        if not len(offsets):
            return
        readings_ns = arrival_ns
        if self._row.time_signal is not None:
            ticks = self._row.scalar(buffer, offsets, self._row.time_signal)
            if self._learns_unit and not self._choose_unit(ticks, arrival_ns, None if mode else now_ns):
                self._offsets, self._arrival_ns = offsets, arrival_ns
                return
            readings_ns = ticks_to_ns(ticks, self._ticks_per_s)
        if self._order is None or self._row.counter_signal is None:
            counters, gaps = np.arange(self._rows, self._rows + len(offsets)), self._drop_gaps(arrival_ns)
            self._offsets = self._arrival_ns = NO_INTS
        else:
            counters = self._row.scalar(buffer, offsets, self._row.counter_signal)
            ready, waiting, gaps = self._order.arrange(counters, readings_ns, arrival_ns, now_ns, mode)
            self._offsets, self._arrival_ns = offsets[waiting], arrival_ns[waiting]
            offsets, arrival_ns, counters = offsets[ready], arrival_ns[ready], as_integers(counters[ready])
            readings_ns = readings_ns[ready]
        if len(offsets):
            self.timeline.add(self._decode(buffer, offsets, arrival_ns, counters, readings_ns), gaps)
            self._rows += len(offsets)
            self._accepted(now)

    def _choose_unit(self, ticks: Array, arrival_ns: Ints, now_ns: int | None) -> bool:
        """Change to the time unit that the arrivals show. Return False if these rows must wait for that."""
        unit_ns = current_ns = SECOND_NS // self._ticks_per_s
        if finder := self._unit_finder:
            if finder.must_wait(ticks, arrival_ns, now_ns):
                return False
            unit_ns, self._unit_finder = finder.unit_ns, None if finder.is_done else finder
        elif pace := self.timeline.clocks[0].pace:
            unit_ns = fitting_unit_ns(current_ns, pace) or current_ns
        if unit_ns != current_ns:
            self.timeline.clocks[0].withdraw()
            self._begin(unit_ns)
        return True

    def _select_rows(self, datagrams: Datagrams) -> tuple[Ints, Ints]:
        """The offsets and arrivals of the datagrams that are rows."""
        buffer, offsets, arrival_ns = datagrams.buffer, datagrams.offsets, datagrams.arrival_ns
        if self._row.datagrams_per_row == 1 or not len(offsets):
            return offsets, arrival_ns
        if (stamps := self._row.stamps(buffer, offsets)) is None:
            is_row = self._cycles.by_pauses(arrival_ns)
        else:
            is_row = self._cycles.by_stamps(stamps)
        return offsets[is_row], arrival_ns[is_row]

    def _drop_gaps(self, arrival_ns: Ints) -> Array:
        """Gaps for the kernel's drops that happened before the last of these rows arrived."""
        if not self._drops:
            return NO_GAPS
        placed, reached_ns = [], np.maximum.accumulate(arrival_ns)
        while self._drops and self._drops[0][0] < reached_ns[-1]:
            at_ns, count = self._drops.popleft()
            placed.append((reached_ns.searchsorted(at_ns, "right"), count))
        return self._overflow_gaps(*np.array(sorted(placed)).T) if placed else NO_GAPS

    def _decode(
        self, buffer: Array, offsets: Ints, arrival_ns: Ints, counters: Ints, readings: Ints
    ) -> Decoded:
        ones = np.ones(len(offsets), np.int64)
        datagrams = ones * self._row.datagrams_per_row
        values = self._decoder.values(buffer, offsets)
        return Decoded(arrival_ns, counters, ones, datagrams, datagrams * self._row.size, readings, values)
