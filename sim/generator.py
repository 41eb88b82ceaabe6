"""A workload as datagrams: one loop of messages is built once, and only its counters and clocks change."""

import itertools
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..signals.arrays import Array, Floats, Ints
from ..signals.layout import Signal
from .datagrams import BareRows, DatagramTable, Payloads, quantise
from .player import ScheduledDatagrams, play
from .rows import packed_row
from .server import UdpsServer
from .workload import STEP_LEVEL, Workload

_LOOP_BYTES = 4 * 2**20


class Generator:
    """Signal `i` sends `waves[i]` over and over, so every sample that arrives can be checked."""

    def __init__(self, workload: Workload) -> None:
        self.workload = w = workload
        self.layout = w.layout
        random = np.random.default_rng(w.seed)
        self.rows: Ints = random.integers(w.min_rows or w.rows, w.rows + 1, _loop_messages(w))
        self._ends = (self.rows * w.elements).cumsum()  # samples, up to the end of each message
        self._loop_s = int(self._ends[-1]) / w.rate_hz
        self._clocks = len(self.layout.signals) - w.signals
        self.waves = {
            index: _wave(signal, index - self._clocks, int(self._ends[-1]), random)
            for index, signal in enumerate(self.layout.signals)
            if index >= self._clocks
        }
        if w.bare:
            self._messages = BareRows(packed_row(self.layout), len(self.rows))
        else:
            self._messages = Payloads(self.layout, self.rows)
        self._messages.write(self.waves)
        self._first_wave = self.waves[self._clocks]  # as the messages now hold it
        self._datagrams = self._frame()

    def server(self, **options: Any) -> UdpsServer:
        """A server for this workload. It takes the options of `UdpsServer`."""
        w = self.workload
        return UdpsServer(self.layout, hrt_freq=w.hrt_freq, fragment_bytes=w.fragment_bytes, **options)

    def run(self, server: UdpsServer, stop: threading.Event | None = None, seconds: float = math.inf) -> None:
        """Send the workload through `server` in real time, until `stop` is set or `seconds` have passed."""
        play([(server.outlet, self.chunks(seconds, server.counter))], stop)

    def chunks(self, seconds: float = math.inf, counter: int = 0) -> Iterator[ScheduledDatagrams]:
        """The messages that are due within `seconds`, a loop at a time. The same on every call."""
        w = self.workload
        random = np.random.default_rng([w.seed, 1])
        for loop in itertools.count():
            sent_s = loop * self._loop_s + self._ends / w.rate_hz  # a message has the time of its last sample
            paused_s = self._paused_s(sent_s)
            datagrams = self._stamp(loop, counter + loop * len(self.rows), sent_s, paused_s)
            due_s = (sent_s + paused_s)[datagrams.message]
            count = int(due_s.searchsorted(seconds + 1e-9, "right"))
            if w.loss or w.reorder or w.duplicate:
                order = _faulty_order(count, w, random)
                yield ScheduledDatagrams(datagrams[order], np.maximum.accumulate(due_s[order]))
            else:
                yield ScheduledDatagrams(datagrams[:count], due_s[:count])
            if count < len(datagrams):
                return

    def wave(self, index: int, loop: int) -> Array:
        """The values that a signal sends in that loop: `waves[index]` itself, until `Workload.step_s`."""
        wave = self.waves[index]
        step = self.workload.step_s * self.workload.rate_hz - loop * len(wave)
        if index != self._clocks or step >= len(wave):
            return wave
        level = quantise(self.layout.signals[index], np.array(STEP_LEVEL))
        return np.where(np.arange(len(wave)) < step, wave, level)

    def _paused_s(self, sent_s: Floats) -> Floats:
        pulses = np.floor(sent_s / self.workload.pulse_s - 1e-9).clip(0)
        return pulses * self.workload.pause_s

    def _clock_s(self, sent_s: Floats, paused_s: Floats) -> Floats:
        w = self.workload
        clock_s = (sent_s if w.clock_pauses else sent_s + paused_s) * (1 + w.drift_ppm / 1e6)
        return clock_s if w.rewind_s == math.inf else clock_s % w.rewind_s

    def _stamp(self, loop: int, counter: int, sent_s: Floats, paused_s: Floats) -> DatagramTable:
        w, counters = self.workload, counter + np.arange(len(self.rows))
        clocks = [counters] * w.bare + [self._time_signal(loop, paused_s)] if self._clocks else []
        changed = {i: ticks.astype(self.layout.signals[i].dtype) for i, ticks in enumerate(clocks)}
        if (first := self.wave(self._clocks, loop)) is not self._first_wave:
            changed[self._clocks] = self._first_wave = first
        if changed:
            self._messages.write(changed)
            self._datagrams = self._frame()
        if not w.bare:
            self._datagrams.stamp(counters, np.rint(self._clock_s(sent_s, paused_s) * w.hrt_freq))
        return self._datagrams

    def _time_signal(self, loop: int, paused_s: Floats) -> Ints:
        w = self.workload
        if w.time_mode == "FULL_ARRAY" or w.elements == 1:
            samples, paused_s = np.arange(1, self._ends[-1] + 1), paused_s.repeat(self.rows * w.elements)
        else:
            samples = self._ends if w.time_mode == "LAST_SAMPLE" else self._ends - w.elements + 1
        clock_s = self._clock_s(loop * self._loop_s + samples / w.rate_hz, paused_s)
        return np.rint(clock_s * (1e9 if w.time_type == "uint64" and not w.bare else 1e6)).astype(np.int64)

    def _frame(self) -> DatagramTable:
        if isinstance(self._messages, BareRows):
            return self._messages.frame()
        return self._messages.frame(self.workload.fragment_bytes)


def _loop_messages(w: Workload) -> int:
    """The messages in a loop: about a second's worth if they fit, as a power of ten for round frequencies."""
    wanted = max(w.rate_hz / (w.rows * w.elements), 100)
    return 10 ** int(math.log10(max(min(wanted, _LOOP_BYTES / w.message_bytes), 1)))


def _wave(signal: Signal, number: int, samples: int, random: np.random.Generator) -> Array:
    """A noisy sine that any type can hold: within ±101 or, if unsigned, from 9 to 111."""
    phase = np.linspace(0, 2 * np.pi * (1 + number % 4), samples, endpoint=False) - number
    sine = np.sin(phase) * (50 if signal.dtype.kind == "u" else 100) + random.uniform(-1, 1, samples)
    return quantise(signal, sine + 60 * (signal.dtype.kind == "u"))


def _faulty_order(count: int, w: Workload, random: np.random.Generator) -> Ints:
    """The order in which a bad network delivers `count` datagrams."""
    lost, late, repeated = random.random((3, count)) < [[w.loss], [w.reorder], [w.duplicate]]
    order = np.argsort(np.arange(count) + 1.5 * late, kind="stable")
    return order.repeat((~lost * (1 + repeated))[order])
