"""Row formats from a source's block: signals written out, units and rates, and the time and counter."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...signals.layout import DEFAULT_MAX_CHANNELS, Layout, Signal, SignalType
from ...signals.pace import TIME_UNITS_NS, unit_name
from ..datagrams.udpsender import MAX_DATAGRAM_BYTES, RowFormat
from .application_signals import flatten, signal_blocks
from .descriptions import DESCRIPTION_KEYS, refuse_stray_values
from .tree import Block, Leaf, Node, excerpt, suggestion

_ANNOTATIONS = (*DESCRIPTION_KEYS, "SamplingRate")
_SIGNAL_KEYS = ("Type", "NumberOfElements", "NumberOfDimensions", "Offset", *_ANNOTATIONS)


class ClockOptions(NamedTuple):
    """The options or keys that name a row's time signal, its counter signal and the unit of its time."""

    time: Leaf | None
    counter: Leaf | None
    unit: Leaf | None


def row_signal(name: str, type_: SignalType, shape: tuple[int, ...], *, sampled: bool = False) -> Signal:
    """A signal of a row. `sampled` says that the application puts several samples of it in each row."""
    is_waveform = sampled or math.prod(shape) > DEFAULT_MAX_CHANNELS
    return Signal(name, type_, shape, time_mode="FIRST_SAMPLE" if is_waveform else "PACKET")


def with_sampling_rate(signal: Signal, rate_hz: float) -> Signal:
    mode = "FIRST_SAMPLE" if rate_hz and signal.shape else signal.time_mode
    return replace(signal, time_mode=mode, sampling_rate=rate_hz)


def checked_row(where: Node, signals: Sequence[Signal], offsets: Sequence[int], size: int) -> RowFormat:
    if size > MAX_DATAGRAM_BYTES:
        raise where.error(f"a row has {size} bytes, but a datagram holds at most {MAX_DATAGRAM_BYTES}")
    return RowFormat(layout=Layout(tuple(signals)), offsets=tuple(offsets), size=size)


def written_row(source: Block, written: Block) -> RowFormat:
    """The row that a `Signals` block lists. It is packed, unless `Offset` or `DatagramBytes` adds padding."""
    refuse_stray_values(written)
    signals, offsets, end = [], [], 0
    for name, type_, shape, block in flatten(written, {}):
        block.allow_only(_SIGNAL_KEYS)
        if type_ is None:
            raise block.error("Type is missing")
        signal = _annotate(row_signal(name, type_, shape or ()), block)
        offset = block.integer("Offset", end, MAX_DATAGRAM_BYTES, default=end)
        end = offset + signal.elements * signal.dtype.itemsize
        signals.append(signal)
        offsets.append(offset)
    size = source.integer("DatagramBytes", end, MAX_DATAGRAM_BYTES, default=end)
    row = checked_row(written, signals, offsets, size)
    return replace(row, datagrams_per_row=source.integer("DatagramsPerRow", 1, 1000, default=1))


def annotated_row(row: RowFormat, annotations: Block) -> RowFormat:
    """An application's row, with the rates of the `Signals` block beside `Application`."""
    refuse_stray_values(annotations)
    signals = {signal.name: signal for signal in row.layout.signals}
    for name, block in signal_blocks(annotations):
        if name not in signals:
            raise block.error(f"the sender has no such signal; {suggestion(name, signals)}")
        block.allow_only(_ANNOTATIONS)
        signals[name] = _annotate(signals[name], block)
    return replace(row, layout=Layout(tuple(signals.values())))


def clocked_row(row: RowFormat, clock: ClockOptions) -> RowFormat:
    """Set the time and counter signals. They default to `Time` and `Counter`; an empty name means none."""
    return replace(
        row,
        time_signal=_scalar_index(row, clock.time, default="Time", kinds="iuf"),
        counter_signal=_scalar_index(row, clock.counter, default="Counter", kinds="iu"),
        time_unit_ns=TIME_UNITS_NS[clock.unit.choice(TIME_UNITS_NS) if clock.unit else "us"],
        learns_time_unit=clock.unit is None,
    )


def with_clock_keys(row: RowFormat, source: Block) -> RowFormat:
    """Apply a source's `CounterStep`, `TimeBase` and `Clock` to a row whose time and counter are chosen."""
    if step := source.leaf("CounterStep"):
        if row.counter_signal is None:
            raise step.error("needs a counter signal; name one with CounterSignal")
        bits = 8 * row.layout.signals[row.counter_signal].dtype.itemsize
        row = replace(row, counter_step=step.integer(1, 2 ** (bits - 1) - 1))
    base, timer = source.leaf("TimeBase"), source.leaf("Clock")
    if (leaf := base or timer) and row.time_signal is None:
        raise leaf.error("needs a time signal; name one with TimeSignal")
    if base and base.choice(("arrival", "unix")) == "unix":
        if timer:
            raise timer.error("has no effect with TimeBase = unix, whose times are published as they are")
        row = replace(row, unix_time=True)
    return replace(row, timer=timer.text() or None) if timer else row


def describe_clock(row: RowFormat) -> str:
    signals = row.layout.signals
    time = "no time signal, so a row's time is its arrival"
    if row.time_signal is not None:
        unit = unit_name(row.time_unit_ns) + ", unless the arrivals show another unit" * row.learns_time_unit
        time = f"time signal {signals[row.time_signal].name} ({unit})"
        time += ", as Unix time" * row.unix_time
    if row.counter_signal is None:
        return f"{time}; no counter signal, so missing cycles are not counted"
    step = f", in steps of {row.counter_step}" if row.counter_step else ""
    return f"{time}; counter signal {signals[row.counter_signal].name}{step}"


def scalar_signals(row: RowFormat, kinds: str) -> dict[str, int]:
    """The index of each scalar whose type is of one of these numpy kinds, by its name."""
    return {s.name: i for i, s in enumerate(row.layout.signals) if s.elements == 1 and s.dtype.kind in kinds}


def _scalar_index(row: RowFormat, chosen: Leaf | None, *, default: str, kinds: str) -> int | None:
    candidates = scalar_signals(row, kinds)
    if chosen is None:
        return candidates.get(default)
    name = chosen.text()
    if not name or name in candidates:
        return candidates.get(name)
    if name in row.layout.places:
        raise chosen.error(f"{excerpt(name)} is not a scalar{'' if 'f' in kinds else ' of an integer type'}")
    raise chosen.error(f"there is no signal {excerpt(name)}; {suggestion(name, row.layout.places)}")


def _annotate(signal: Signal, block: Block) -> Signal:
    rate = block.leaf("SamplingRate")
    return with_sampling_rate(signal, rate.number(0, 1e12) if rate else 0.0)
