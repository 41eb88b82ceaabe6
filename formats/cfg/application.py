"""The `UDPSender`s of a MARTe2 application, and the row that each one sends."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, islice
from typing import NamedTuple

from msgspec.structs import replace

from ...signals.layout import MAX_SIGNALS, Signal, SignalType, dtype_of
from ..datagrams.udpsender import MAX_DATAGRAM_BYTES, RowFormat
from .application_signals import Declared, expand, flatten
from .application_wiring import Output, Wiring, descendants, instances, path_in
from .numbers import to_float
from .row_formats import checked_row, row_signal
from .tree import Block, Leaf, excerpt

DEFAULT_PORT = 44488


class _Write(NamedTuple):
    signal: Declared
    output: Output


def find_senders(root: Block) -> list["Sender"]:
    """Every `UDPSender` of every application in a parsed file."""
    structures = {block.bare_name: block for block in instances(root, "IntrospectionStructure")}
    applications = [Wiring(block, structures) for block in instances(root, "RealTimeApplication")]
    return [
        Sender(block, application, qualified=len(applications) > 1)
        for application in applications
        for block in instances(application.block, "UDPSender")
    ]


def is_application(root: Block) -> bool:
    return any(instances(root, "RealTimeApplication"))


class Sender:
    """One `UDPSender`. Its properties are read lazily and raise `CfgError`, so a bad one spoils no other."""

    def __init__(self, block: Block, application: Wiring, *, qualified: bool) -> None:
        self.block = block
        self._application = application
        self._path = path_in(block, application.data)
        self.name = f"{application.block.bare_name}.{self._path}" if qualified else self._path

    @property
    def port(self) -> int:
        return self.block.integer("Port", 1, 65535, default=DEFAULT_PORT)

    @property
    def written_port(self) -> str:
        """`Port` as text, which need not be a valid port."""
        return str(leaf.value if (leaf := self.block.leaf("Port")) else DEFAULT_PORT)

    @cached_property
    def row(self) -> RowFormat:
        """The datagram, with no time or counter signal chosen yet."""
        buffers = self.block.integer("NumberOfBuffers", 1, MAX_DATAGRAM_BYTES, default=1)
        if self._independent and buffers != 1:
            raise self.block.error("MARTe2 takes NumberOfBuffers only with ExecutionMode = RealTimeThread")
        signals, slots = [], []
        for declared in self._declared:
            signal = _merge(declared, self._writes[declared.name])
            slots.append(signal.elements * signal.dtype.itemsize * buffers)
            samples = self._samples(declared, buffers)
            shape = signal.shape if samples == 1 else (signal.elements * samples,)
            signals.append(row_signal(signal.name, signal.type, shape, sampled=samples > 1))
        *offsets, size = accumulate(slots, initial=0)
        row = checked_row(self.block, signals, offsets, size)
        return replace(row, datagrams_per_row=self._datagrams_per_row())

    def with_stamp_datagram(self, row: RowFormat) -> RowFormat:
        """Return `row` with `stamp_datagram` set. Its time and counter signals must be chosen already."""
        if (index := row.stamp_signal) is None:
            return row
        name = row.layout.signals[index].name
        stamp_writers = {write.output.gam for write in self._writes[name]}
        orders = ([gam in stamp_writers for gam in gams if gam in self._writers] for gams in self._threads())
        positions = {order.index(True) for order in orders if any(order)} or {0}
        if len(positions) > 1:
            raise self.block.error(f"the GAM that writes {name} has a different place in different states")
        return replace(row, stamp_datagram=positions.pop())

    def with_timer(self, row: RowFormat, file: str) -> RowFormat:
        """Return `row` with the timer and the counter's step that the wiring shows.

        Its time and counter signals must be chosen already. `file` tells this application from others.
        """
        application, signals = self._application, row.layout.signals
        if row.time_signal is not None:
            origin = application.origin(self._path, signals[row.time_signal].name)
            if origin.data_source != self._path:
                name = f"{application.block.bare_name}.{origin.data_source}.{origin.signal}"
                row = replace(row, timer=f"{name} of {file}")
        if row.counter_signal is not None and not self._independent:
            origin = application.origin(self._path, signals[row.counter_signal].name)
            if origin.cycles > 1 and application.is_timer(origin.data_source):
                row = replace(row, counter_step=origin.cycles)
        return row

    @property
    def cycle_hz(self) -> float | None:
        """The `Frequency` that paces the sending thread, where the file gives it as a number."""
        rates = (
            to_float(str(leaf.value))
            for thread in self._threads()
            for gam in thread
            for block in descendants(gam)
            if isinstance(leaf := block.entries.get("Frequency"), Leaf) and "Signals." in block.key
        )
        return next((rate for rate in rates if rate and rate > 0), None)

    def warnings(self) -> Iterator[str]:
        """Mistakes that do not affect the layout, but keep MARTe2 from sending what the author expects."""
        if not any(self._threads()):
            yield "no GAM that a thread runs writes to it, so it sends nothing"
        first = self.row.layout.signals[0]
        if self._independent:
            if (first.name, first.type) != ("Trigger", "uint8"):
                yield "MARTe2 starts it only with a uint8 Trigger first, or ExecutionMode = RealTimeThread"
            for key in ("NumberOfPreTriggers", "NumberOfPostTriggers"):
                if not (leaf := self.block.leaf(key)) or str(leaf.value) != "0":
                    yield f"with ExecutionMode = IndependentThread, MARTe2 needs {key} = 0"
        for signal in self.row.layout.signals:
            others = {write.signal.type for write in self._writes[signal.name]} - {None, signal.type}
            if others:
                yield f"{signal.name} is read as {signal.type}, but a GAM writes it as {others.pop()}"

    @property
    def _independent(self) -> bool:
        mode = self.block.leaf("ExecutionMode")
        return mode is None or mode.choice(("IndependentThread", "RealTimeThread")) == "IndependentThread"

    @cached_property
    def _declared(self) -> list[Declared]:
        signals = self.block.block("Signals")
        if signals is None:
            raise self.block.error("Signals is missing")
        return flatten(signals, self._application.structures)

    @cached_property
    def _outputs(self) -> list[Output]:
        return self._application.outputs(self._path)

    @cached_property
    def _writes(self) -> dict[str, list[_Write]]:
        """What the GAMs write to each of the sender's signals."""
        writes: dict[str, list[_Write]] = {declared.name: [] for declared in self._declared}
        for output in self._outputs:
            aliases = output.block.block("MemberAliases")
            members = expand(output.name, output.block, self._application.structures)
            for member in islice(members, MAX_SIGNALS + 1):
                name = output.alias + member.name.removeprefix(output.name)
                name = aliases.text(member.name, name) if aliases else name
                if name not in writes:
                    raise output.block.error(f"{excerpt(name)} is not among the Signals of {self.name}")
                writes[name].append(_Write(member, output))
        return writes

    @cached_property
    def _writers(self) -> set[Block]:
        """The GAMs that write to the sender and that some thread runs."""
        return {output.gam for output in self._outputs} & self._application.running

    def _threads(self) -> Iterator[list[Block]]:
        return (gams for state in self._application.states for gams in state if self._writers & set(gams))

    def _samples(self, declared: Declared, buffers: int) -> int:
        outputs = (write.output for write in self._writes[declared.name])
        counts = {output.samples for output in outputs if output.gam in self._writers} or {1}
        if len(counts) > 1:
            raise declared.block.error(f"GAMs write it with different Samples: {sorted(counts)}")
        samples = counts.pop()
        if samples > buffers:
            raise declared.block.error(
                f"a GAM writes Samples = {samples}, which overwrite what follows in the datagram;"
                f" set NumberOfBuffers = {samples} on the sender"
            )
        return samples

    def _datagrams_per_row(self) -> int:
        counts = set()
        for state in self._application.states:
            sending = [count for gams in state if (count := sum(gam in self._writers for gam in gams))]
            if len(sending) > 1 or (self._independent and sum(sending) > 1):
                raise self.block.error("several threads send its datagram, so no datagram is a whole row")
            counts.update(sending)
        if len(counts) > 1:
            raise self.block.error(
                f"the number of GAMs that write to it differs between states ({sorted(counts)}),"
                " and a datagram does not say which state sent it"
            )
        return counts.pop() if counts else 1


def _merge(declared: Declared, writes: list[_Write]) -> Signal:
    """The sender's declaration of a signal, with what it omits taken from the GAMs that write it."""
    sides = [declared, *(write.signal for write in writes)]
    types: list[SignalType] = [side.type for side in sides if side.type]
    shapes = [side.shape for side in sides if side.shape is not None]
    if not types:
        raise declared.block.error("has no Type, here or in a GAM that writes it")
    if len({dtype_of(type_).itemsize for type_ in types}) > 1:
        raise declared.block.error(f"is declared with types of different sizes: {', '.join(types)}")
    if len(sizes := {math.prod(shape) for shape in shapes}) > 1:
        raise declared.block.error(f"is declared with different NumberOfElements: {sorted(sizes)}")
    return Signal(declared.name, types[0], shapes[0] if shapes else ())
