"""What a simulated source sends, how fast, and with which faults."""

import math

import msgspec

from ..formats.datagrams import udps
from ..formats.datagrams.udpsender import MAX_DATAGRAM_BYTES
from ..signals.layout import (
    DEFAULT_MAX_CHANNELS,
    MAX_SIGNALS,
    Layout,
    QuantType,
    Signal,
    SignalType,
    TimeMode,
)
from ..signals.timeaxis import SECOND_NS

STEP_LEVEL = 127.0  # above every wave, and within every type


class Workload(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `streamhub sim`. Raises `ValueError` for an impossible combination."""

    signals: int = 4  # named ch0, ch1, …
    types: tuple[SignalType, ...] = ("float32",)  # taken in turn
    quant: QuantType | None = None
    rate_hz: float = 1000.0  # samples a second, of each signal
    elements: int = 1  # over 1: each signal is an array of consecutive samples
    rows: int = 1  # over 1: ACCUMULATE mode, with this many rows a message
    min_rows: int | None = None  # the count varies at random, from this up to `rows`
    time_mode: TimeMode = "PACKET"  # any other adds a signal `Time`
    time_type: SignalType = "uint64"
    hrt_freq: int = SECOND_NS
    fragment_bytes: int = udps.ETHERNET_PAYLOAD_BYTES
    bare: bool = False  # a stock UDPSender's rows, which begin with `Counter` and `Time`
    pulse_s: float = math.inf  # send for this long,
    pause_s: float = 0.0  # then nothing for this long
    clock_pauses: bool = False  # between pulses
    step_s: float = math.inf  # after sending for this long, ch0 stays at STEP_LEVEL
    drift_ppm: float = 0.0
    rewind_s: float = math.inf  # the clock goes back to 0 when it reaches this
    loss: float = 0.0  # the chance of each, for a datagram
    reorder: float = 0.0
    duplicate: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        most = MAX_SIGNALS - len(self._clocks())
        chances = (self.loss, self.reorder, self.duplicate)
        plain = self.rows == 1 and self.quant is None and self.time_mode == "PACKET"
        for holds, rule in (
            (1 <= self.signals <= most, f"there must be from 1 to {most} signals"),
            (0 < self.rate_hz < math.inf, "the rate must be above 0"),
            (min(self.elements, self.rows) == 1, "one of rows and elements must be 1, and neither below 1"),
            (self.min_rows is None or 1 <= self.min_rows <= self.rows, "min_rows must be from 1 to rows"),
            (all(0 <= chance <= 1 for chance in chances), "loss, reorder and duplicate are from 0 to 1"),
            (self.loss < 1, "a source that loses everything sends nothing: loss must be under 1"),
            (self.pulse_s > 0 and self.rewind_s > 0, "pulse and rewind times must be above 0"),
            (0 <= self.pause_s < math.inf, "the pause must not be negative"),
            (abs(self.drift_ppm) < 1e6, "the drift must be under a million ppm"),
            (0 <= self.hrt_freq <= 10**12, "the clock's frequency must be from 0 to 1e12"),
            (self.seed >= 0, "the seed must not be negative"),
            (plain or not self.bare, "a UDPSender has no ACCUMULATE mode, quantisation or time mode"),
        ):
            if not holds:
                raise ValueError(rule)
        limit = MAX_DATAGRAM_BYTES if self.bare else udps.MAX_MESSAGE_BYTES
        if self.message_bytes > limit:
            raise ValueError(f"a message of {self.message_bytes} bytes is over the limit of {limit}")

    @property
    def message_bytes(self) -> int:
        data = udps.DataFormat(self.layout)
        return data.size(self.rows) - self.bare * data.prefix_bytes

    @property
    def layout(self) -> Layout:
        clocks = self._clocks()
        timed = self.time_mode != "PACKET"
        # Without a rate, the hub would take a short array for channels.
        has_rate = timed or 1 < self.elements <= DEFAULT_MAX_CHANNELS
        waves = [
            Signal(
                f"ch{index}",
                self.types[index % len(self.types)],
                (self.elements,) if self.elements > 1 else (),
                quant=self.quant,
                range_min=-128.0 if self.quant else 0.0,
                range_max=128.0 if self.quant else 0.0,
                time_mode="FIRST_SAMPLE" if self.bare and self.elements > 1 else self.time_mode,
                sampling_rate=self.rate_hz if has_rate else 0.0,
                time_signal=0 if timed else None,
            )
            for index in range(self.signals)
        ]
        return Layout((*clocks, *waves), accumulate=self.rows > 1)

    def _clocks(self) -> list[Signal]:
        if self.bare:
            return [Signal("Counter", "uint32"), Signal("Time", "uint32")]
        if self.time_mode == "PACKET":
            return []
        shape = (self.elements,) if self.time_mode == "FULL_ARRAY" and self.elements > 1 else ()
        return [Signal("Time", self.time_type, shape, "ns" if self.time_type == "uint64" else "us")]
