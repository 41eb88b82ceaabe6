"""Row formats from a source's block: signals written out, units and rates, and the time and counter."""

from collections.abc import Sequence

from msgspec.structs import replace

from ...signals.layout import Layout, Signal, SignalType
from ..datagrams.udpsender import MAX_DATAGRAM_BYTES, RowFormat
from .application_signals import flatten, is_group, signal_blocks
from .tree import Block, Leaf, Node, excerpt, suggestion

TIME_UNITS_NS = {"s": 1_000_000_000, "ms": 1_000_000, "us": 1000, "ns": 1}

_ANNOTATIONS = ("Unit", "SamplingRate")
_SIGNAL_KEYS = ("Type", "NumberOfElements", "NumberOfDimensions", "Offset", *_ANNOTATIONS)


def row_signal(name: str, type_: SignalType, shape: tuple[int, ...]) -> Signal:
    return Signal(name, type_, shape, time_mode="FIRST_SAMPLE" if shape else "PACKET")


def checked_row(where: Node, signals: Sequence[Signal], offsets: Sequence[int], size: int) -> RowFormat:
    if size > MAX_DATAGRAM_BYTES:
        raise where.error(f"a row has {size} bytes, but a datagram holds at most {MAX_DATAGRAM_BYTES}")
    return RowFormat(layout=Layout(tuple(signals)), offsets=tuple(offsets), size=size)


def written_row(source: Block, written: Block) -> RowFormat:
    """The row that a `Signals` block spells out: packed, but for an `Offset` or `DatagramBytes`."""
    _refuse_stray_values(written)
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
    """An application's row, with the units and rates of the `Signals` block beside `Application`."""
    _refuse_stray_values(annotations)
    signals = {signal.name: signal for signal in row.layout.signals}
    for name, block in signal_blocks(annotations):
        if name not in signals:
            raise block.error(f"the sender has no such signal; {suggestion(name, signals)}")
        block.allow_only(_ANNOTATIONS)
        signals[name] = _annotate(signals[name], block)
    return replace(row, layout=Layout(tuple(signals.values())))


def clocked_row(row: RowFormat, *, time: Leaf | None, counter: Leaf | None, unit: Leaf | None) -> RowFormat:
    """Choose the time and counter signals: those named, none for an empty name, or else the usual ones."""
    return replace(
        row,
        time_signal=_scalar(row, time, usual="Time", kinds="iuf"),
        counter_signal=_scalar(row, counter, usual="Counter", kinds="iu"),
        time_unit_ns=TIME_UNITS_NS[unit.choice(TIME_UNITS_NS) if unit else "us"],
    )


def describe_clock(row: RowFormat) -> str:
    signals = row.layout.signals
    unit = next(name for name, ns in TIME_UNITS_NS.items() if ns == row.time_unit_ns)
    time = "no time signal, so a row's time is its arrival"
    if row.time_signal is not None:
        time = f"time signal {signals[row.time_signal].name} ({unit})"
    if row.counter_signal is None:
        return f"{time}; no counter signal, so missing cycles are not counted"
    return f"{time}; counter signal {signals[row.counter_signal].name}"


def _scalar(row: RowFormat, chosen: Leaf | None, *, usual: str, kinds: str) -> int | None:
    signals = row.layout.signals
    fitting = {s.name: i for i, s in enumerate(signals) if s.elements == 1 and s.dtype.kind in kinds}
    if chosen is None:
        return fitting.get(usual)
    name = chosen.text()
    if not name or name in fitting:
        return fitting.get(name)
    if name in row.layout.places:
        raise chosen.error(f"{excerpt(name)} is not a scalar{'' if 'f' in kinds else ' of an integer type'}")
    raise chosen.error(f"there is no signal {excerpt(name)}; {suggestion(name, row.layout.places)}")


def _annotate(signal: Signal, block: Block) -> Signal:
    rate = block.leaf("SamplingRate")
    return replace(signal, unit=block.text("Unit"), sampling_rate=rate.number(0, 1e12) if rate else 0.0)


def _refuse_stray_values(group: Block) -> None:
    """A value where a signal belongs would otherwise be left out of the row without a word."""
    for node in group.entries.values():
        if node.name != "Locked" and is_group(node.as_block()):
            _refuse_stray_values(node.as_block())
