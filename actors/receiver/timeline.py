"""Turning decoded packets into batches: giving them their times, and placing the gaps between them."""

from typing import NamedTuple

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import GAP, NO_GAPS, PACKET, Batch, Cause, concat_tables, empty_batch, make_gap
from ...signals.clock import SILENCE_NS, SILENT_CYCLES, Clock, Timer
from ...signals.layout import Layout, TimeMode
from ...signals.ticks import differences, median
from ...signals.timeaxis import SECOND_NS
from ...signals.unix_clock import UnixClock
from .datagram_buffer import NO_INTS
from .time_axes import GroupAxis, PacketTiming, TimeSignal

_RECENT_STEPS = 9
_SEPARATION_NS = 1000  # between two layouts or runs, so that float64 seconds can tell their samples apart


class Decoded(NamedTuple):
    """Consecutive packets with no published time yet."""

    arrival_ns: Ints
    counters: Ints
    rows: Ints
    fragments: Ints
    sizes: Ints
    readings_ns: Ints  # of the packet clock; the arrivals where there is none
    values: list[Array]

    def concat(self, later: "Decoded") -> "Decoded":
        columns = np.concatenate([self[:-1], later[:-1]], axis=1)
        values = [np.concatenate(pair, axis=1) for pair in zip(self.values, later.values, strict=True)]
        return Decoded._make([*columns, values])


def gaps_at(packets: Ints, cause: Cause, *, rows: Ints | int, messages: Ints | int) -> Array:
    """Gaps before those packets. `Timeline` fills in their times."""
    gaps = np.zeros(len(packets), GAP)
    gaps["packet"], gaps["cause"], gaps["rows"], gaps["messages"] = packets, cause, rows, messages
    return gaps


def merge_gaps(first: Array, second: Array) -> Array:
    if not len(first) or not len(second):
        return first if len(first) else second
    gaps = concat_tables([first, second])
    return gaps[gaps["packet"].argsort(kind="stable")]


class Timeline:
    """One source's time, through every layout and restart. Finished batches collect in `batches`."""

    def __init__(self, after_ns: int = 0) -> None:
        self.batches: list[Batch] = []
        self.rewinds = 0
        self.layout: Layout | None = None
        self._packet_ns = after_ns
        self._arrival_ns = 0
        self._clocked = False
        self._clock = Clock()
        self._axes: list[GroupAxis] = []
        self._time_signals: dict[int, TimeSignal] = {}
        self._recent_steps = NO_INTS
        self._held: Decoded | None = None  # a first packet, waiting for the second to give its spacing
        self._gaps = NO_GAPS  # around the packets still to be published
        self._is_first = True
        self._after_gap = False

    def begin(
        self,
        layout: Layout,
        *,
        clocked: bool,
        period_ns: int = 0,
        bare: bool = False,
        timer: Timer | None = None,
        unix_time: bool = False,
    ) -> None:
        """Start a new layout or run.

        If `clocked`, packets carry a clock, which wraps at `period_ns`. It may share a `timer` with other
        sources, or read `unix_time`.
        """
        self.release()
        after_ns = self.newest_ns + _SEPARATION_NS * bool(self.newest_ns)
        self.layout, self._clocked, self._is_first = layout, clocked, True
        self._axes = [GroupAxis(layout, g, after_ns, bare=bare, clocked=clocked) for g in layout.groups]
        trailing = any(axis.is_spread for axis in self._axes)
        self._clock = (
            UnixClock(after_ns)
            if unix_time
            else Clock(after_ns, period_ns=period_ns, trailing=trailing, timer=timer)
        )
        modes: dict[int, set[TimeMode]] = {}
        for axis in self._axes:
            if axis.time_signal is not None:
                modes.setdefault(axis.time_signal, set()).add(axis.mode)
        self._time_signals = {i: TimeSignal(layout, i, used, after_ns) for i, used in modes.items()}

    @property
    def newest_ns(self) -> int:
        """No time published so far is later."""
        return max([self._packet_ns, *(axis.last_ns for axis in self._axes)])

    @property
    def waiting(self) -> bool:
        return self._held is not None

    @property
    def drift_s(self) -> float | None:
        """Arrival time minus published time, for the clock that has drifted furthest."""
        drifts_ns = [clock.drift_ns for clock in self._source_clocks()]
        return None if self._is_first or not drifts_ns else max(drifts_ns, key=abs) / SECOND_NS

    @property
    def cycle_ns(self) -> int:
        return median(self._recent_steps)

    @property
    def clocks(self) -> list[Clock]:
        """The packet clock, and then those of the time signals."""
        return [self._clock, *(signal.clock for signal in self._time_signals.values())]

    def _source_clocks(self) -> list[Clock]:
        return self.clocks[0 if self._clocked else 1 :]

    def add(self, decoded: Decoded, gaps: Array = NO_GAPS) -> None:
        if self._held is not None:
            gaps = gaps.copy()
            gaps["packet"] += 1
            decoded, self._held = self._held.concat(decoded), None
        self._gaps = merge_gaps(self._gaps, gaps)
        if (
            self._is_first
            and len(decoded.rows) == 1
            and any(a.is_spread or a.lasts_a_cycle for a in self._axes)
        ):
            self._held = decoded
        else:
            self._publish(decoded)

    def expect_gap(self, cause: Cause) -> None:
        """Put a gap of unknown size before the next packet, whenever that comes."""
        self._gaps = merge_gaps(self._gaps, make_gap(cause, 0, 0, packet=self.waiting))

    def add_gap(self, gap: Array, now_ns: int) -> None:
        """Publish a gap after the last packet now, because no further packet may come."""
        self.release()
        if self.layout is not None and self._arrival_ns:
            gap["packet"], gap["t0_ns"] = 0, self._packet_ns
            gap["t1_ns"] = self._packet_ns + max(now_ns - self._arrival_ns, 0)
            self.batches.append(empty_batch(self.layout, gap))
            self._after_gap = True

    def release(self, now_ns: int | None = None) -> None:
        """Stop waiting for a second packet: at once, or if none has come by `now_ns`."""
        held = self._held
        if held is not None and (now_ns is None or abs(now_ns - int(held.arrival_ns[0])) > SILENCE_NS):
            self._held = None
            self._publish(held)

    def _publish(self, decoded: Decoded) -> None:
        assert self.layout is not None
        clocks = self._source_clocks()
        rewinds = [clock.rewinds for clock in clocks]
        if self._clocked:
            times = self._clock.times(decoded.readings_ns, decoded.arrival_ns)
        else:
            times = self._clock.arrival_times(decoded.arrival_ns)
        timing, gaps = self._packet_timing(times, decoded)
        readings = {
            index: signal.read(decoded.values, decoded.rows, decoded.arrival_ns)
            for index, signal in self._time_signals.items()
        }
        blocks = [
            axis.block(values, timing, None if axis.time_signal is None else readings[axis.time_signal])
            for axis, values in zip(self._axes, decoded.values, strict=True)
        ]
        # Clocks that step back together are one rewind.
        self.rewinds += max((c.rewinds - old for c, old in zip(clocks, rewinds, strict=True)), default=0)
        self._packet_ns, self._arrival_ns = int(times[-1]), int(decoded.arrival_ns[-1])
        self._is_first = self._after_gap = False
        self.batches.append(Batch(self.layout, _packet_table(times, decoded), blocks, gaps))

    def _packet_timing(self, times: Ints, decoded: Decoded) -> tuple[PacketTiming, Array]:
        gaps, self._gaps = self._gaps, NO_GAPS
        steps = cycles = differences(times, self._packet_ns)
        breaks = NO_INTS
        if len(gaps) or self._clock.snapped or self._after_gap or steps.max() > SILENCE_NS:
            cycles, gaps = self._find_silences(steps, decoded.arrival_ns, gaps)
            is_break = np.zeros(len(times), bool)
            is_break[gaps["packet"]] = is_break[self._clock.snapped] = True
            is_break[0] |= self._after_gap
            breaks = is_break.nonzero()[0]
            edges = np.append(self._packet_ns, times)
            gaps["t0_ns"], gaps["t1_ns"] = edges[gaps["packet"]], times[gaps["packet"]]
        self._recent_steps = np.concatenate([self._recent_steps, cycles[-_RECENT_STEPS:]])[-_RECENT_STEPS:]
        needs_cycle = len(breaks) or any(axis.lasts_a_cycle for axis in self._axes)
        cycle_ns = self.cycle_ns if needs_cycle else 0
        return PacketTiming(times, steps, breaks, cycle_ns, decoded.rows, self._clock.stretch), gaps

    def _find_silences(self, steps: Ints, arrival_ns: Ints, gaps: Array) -> tuple[Ints, Array]:
        """Return the cycle length that each step implies, and the gaps with the silences added."""
        snapped, cycles = self._clock.snapped, steps.copy()
        # For a source that runs ahead, a snap shortens the pause, so take it from the arrival times.
        cycles[snapped] = np.maximum(steps[snapped], differences(arrival_ns, self._arrival_ns)[snapped])
        cycles[gaps["packet"]] //= np.maximum(gaps["messages"], 0) + 1
        skip = int(self._is_first)  # the step to a first packet is not a cycle
        history = np.concatenate([self._recent_steps, cycles[skip:]])
        explained = {*gaps["packet"].tolist(), *[0] * (self._after_gap or not self._arrival_ns)}
        silences = []
        for index in (cycles > SILENCE_NS).nonzero()[0].tolist():
            at = len(self._recent_steps) + max(index - skip, 0)
            usual = history[max(at - _RECENT_STEPS, 0) : at] if at else history[1 : 1 + _RECENT_STEPS]
            if index not in explained and len(usual) and cycles[index] > SILENT_CYCLES * median(usual):
                silences.append(index)
        found = gaps_at(np.array(silences, np.int64), Cause.SILENCE, rows=0, messages=0)
        return cycles[skip:], merge_gaps(gaps, found).copy()


def _packet_table(times: Ints, decoded: Decoded) -> Array:
    packets = np.empty(len(times), PACKET)
    packets["time_ns"] = times
    packets["arrival_ns"] = decoded.arrival_ns
    packets["counter"] = decoded.counters
    packets["rows"] = decoded.rows
    packets["fragments"] = decoded.fragments
    packets["bytes"] = decoded.sizes
    return packets
