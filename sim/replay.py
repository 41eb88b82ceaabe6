"""Recordings as a UDPS source: the same rows, in the same messages, with the same gaps."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from ..formats.datagrams import udps
from ..formats.recording.filewriter import BadRecording
from ..formats.recording.reader import Recording
from ..signals.arrays import Floats, Ints
from ..signals.batch import Batch, Cause
from ..signals.layout import Layout, Signal
from ..signals.timeaxis import SECOND_NS, TimeAxis
from .player import ScheduledDatagrams
from .server import UdpsServer

DEFAULT_RATE_HZ = 1000.0  # for rows that have no times
_BATCH_BYTES = 2**20  # reading more at a time would cause visible pauses


class Segment:
    """Rows that share a layout and a clock. Raises `BadRecording` if UDPS cannot carry them."""

    def __init__(self, recording: Recording, speed: float, rate_hz: float | None) -> None:
        self.recording, self._speed = recording, speed
        first = next((batch for batch in recording.batches(_BATCH_BYTES) if len(batch.packets)), None)
        if first is None:
            raise BadRecording(f"{recording.files[0].path} holds no whole message")
        times_ns = first.packets["time_ns"]
        stands_still = recording.clock == "application" and len(times_ns) > 1 and not np.ptp(times_ns)
        self.undated = recording.clock == "none" or stands_still
        self.rate_hz = rate_hz or (DEFAULT_RATE_HZ if self.undated else None)
        self._first_ns = int(times_ns[0])
        if self.rate_hz:
            self.cycle_s = first.rows / len(times_ns) / self.rate_hz / speed
        else:
            steps_ns = np.diff(times_ns) if len(times_ns) > 1 else [SECOND_NS / DEFAULT_RATE_HZ]
            self.cycle_s = float(np.median(steps_ns)) / SECOND_NS / speed
        places = recording.files[-1].layout.places  # it has the units that were added during the run
        signals = (self._retimed(first, place.signal, place.group) for place in places.values())
        self.layout = Layout(tuple(signals), first.layout.accumulate)
        try:
            udps.decode_config(udps.encode_config(self.layout, SECOND_NS))
        except udps.UdpsError as error:
            raise BadRecording(f"{recording.files[0].path} does not fit UDPS: {error}") from None

    def _retimed(self, first: Batch, signal: Signal, group: int) -> Signal:
        """The signal as replayed. Values are never changed, so at another speed `hrt` gives its times."""
        timer = signal.time_signal
        if signal.has_channels:
            return replace(signal, time_mode="PACKET", sampling_rate=0.0, time_signal=None)
        if timer is not None and timer < len(first.layout.signals) and self._speed == 1 and not self.rate_hz:
            return signal
        if self.rate_hz or signal.time_mode == "FULL_ARRAY":
            return _spread(signal)
        if signal.sampling_rate:
            return replace(signal, sampling_rate=signal.sampling_rate * self._speed, time_signal=None)
        if signal.elements > 1 and self.cycle_s and _starts_at_its_packet(first, first.blocks[group].axis):
            rate_hz = signal.elements / self.cycle_s
            return replace(signal, time_mode="FIRST_SAMPLE", sampling_rate=rate_hz, time_signal=None)
        return _spread(signal) if signal.time_mode == "PACKET" else replace(signal, time_signal=None)

    def batches(self) -> Iterator[tuple[Batch, Floats]]:
        """Each with the times of its packets, in seconds of replay from the start of the segment."""
        rows = 0
        for batch in self.recording.batches(_BATCH_BYTES):
            if self.rate_hz:
                yield batch, (rows + batch.first_rows[1:]) / self.rate_hz / self._speed
            else:
                recorded_s = (batch.packets["time_ns"] - self._first_ns) / SECOND_NS
                yield batch, self.cycle_s + recorded_s / self._speed
            rows += batch.rows


def _spread(signal: Signal) -> Signal:
    """The signal with its samples spread between packets. A short waveform must not turn into channels."""
    spread = replace(signal, time_mode="PACKET", sampling_rate=0.0, time_signal=None, kind=None)
    return replace(spread, time_mode="LAST_SAMPLE") if spread.has_channels else spread


def _starts_at_its_packet(batch: Batch, axis: TimeAxis) -> bool:
    """Whether arrays start at their packet's time, as a UDPSender's do. UDPS needs a rate to say so."""
    return np.array_equal(axis.start_ns, batch.packets["time_ns"])


def split_segments(recordings: Sequence[Recording], speed: float, rate_hz: float | None) -> list[Segment]:
    parts = [part for recording in recordings for part in recording.segments() if part.rows]
    if not parts:
        raise BadRecording(f"{recordings[0].files[0].path} has no rows")
    return [Segment(part, speed, rate_hz) for part in parts]


def replay_chunks(
    segments: Sequence[Segment], server: UdpsServer, *, loop: bool = False
) -> Iterator[ScheduledDatagrams]:
    """The segments' datagrams, one after another. The counter and the clock continue through every loop."""
    end_s, lost_after = 0.0, 0
    while True:
        for segment in segments:
            start_s = end_s
            if segment.layout != server.layout:
                server.set_layout(segment.layout)
            for batch, times_s in segment.batches():
                lost = _lost_messages(batch)
                lost[0] += lost_after
                lost_after = int(lost[-1])
                if len(times_s):
                    due_s = start_s + times_s
                    columns = [batch.blocks[p.group].values[p.row] for p in batch.layout.places.values()]
                    hrt = np.rint(due_s * server.hrt_freq)
                    datagrams = server.encode(columns, hrt, rows=batch.packets["rows"], lost=lost[:-1])
                    yield ScheduledDatagrams(datagrams, due_s[datagrams.message])
                    end_s = float(due_s[-1])
        if not loop:
            return


def _lost_messages(batch: Batch) -> Ints:
    """How many are missing before each packet, and after the last. An unknown number becomes one."""
    losses = batch.gaps[batch.gaps["cause"] != Cause.SILENCE]
    lost = np.zeros(len(batch.packets) + 1, np.int64)
    # A hub would take a jump of half the counter's range for a step back.
    np.add.at(lost, losses["packet"], losses["messages"].clip(1, udps.COUNTER_MODULUS // 4))
    return lost
