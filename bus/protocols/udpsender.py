"""Stock MARTe2 `UDPSender` sources. They send rows with no header, so the configuration gives the layout."""

import logging
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...formats.cfg import values
from ...formats.cfg.application import DEFAULT_PORT, Sender, find_senders
from ...formats.cfg.application_file import ApplicationFile, digest_of
from ...formats.cfg.descriptions import read_descriptions
from ...formats.cfg.row_formats import (
    ClockOptions,
    annotated_row,
    clocked_row,
    describe_clock,
    with_clock_keys,
    written_row,
)
from ...formats.cfg.tree import Block, CfgError, Node, excerpt, suggestion
from ...formats.datagrams.udpsender import RowFormat
from ...signals.descriptions import described
from ...signals.layout import Layout
from .base import COMMON_KEYS, MAX_SOURCES, Configured, NetworkSource, configured_id

log = logging.getLogger(__name__)

_CLOCK_KEYS = ("TimeSignal", "CounterSignal", "TimeUnit")
_KEYS = (*COMMON_KEYS, *_CLOCK_KEYS, "CounterStep", "TimeBase", "Clock")


class RowSource(NetworkSource, frozen=True, kw_only=True, tag="UDPSender"):
    receiver_module = "row_stream"
    implied_by = ("Application", "Signals")
    listens = counts_cycles = True

    row: RowFormat
    interface: str | None = None  # the local address or interface name to join a multicast `addr` on
    application: ApplicationFile | None = None  # where `row` was read from, for the receiver to follow

    @classmethod
    def from_block(cls, block: Block, cache: dict[str, Any]) -> Configured:
        if application := block.leaf("Application"):
            block.allow_only((*_KEYS, "Application", "DataSource"))
            if (path := values.path(application)) not in cache:
                if not Path(path).is_file():
                    raise application.error(f"there is no file {path}")
                cache[path] = find_senders(values.read_tree(Path(path)))
            return _with_clock_keys(_application_source(block, path, cache), block)
        block.allow_only((*_KEYS, "DatagramBytes", "DatagramsPerRow", "Application"))
        if (signals := block.block("Signals")) is None:
            raise block.error("a UDPSender source needs an Application, or its Signals written out")
        port = block.integer("Port", 1, 65535, default=DEFAULT_PORT)
        row = written_row(block, signals)
        source = _row_source(block, row, values.host(block.required("Addr")), port)
        return _with_clock_keys(Configured(source, block), block)

    def describe(self, cycle_hz: float | None) -> Iterator[str]:
        row = self.row
        yield f"listens on {self.addr}:{self.port}" + (f", on {self.interface}" if self.interface else "")
        size = f"datagrams of {row.size} bytes"
        if row.datagrams_per_row > 1:
            size += f", of which the last of each {row.datagrams_per_row} is the row"
        if cycle_hz:
            rate = values.readable_bytes(cycle_hz * row.size * row.datagrams_per_row)
            size += f"; {cycle_hz:g} cycles a second, {rate}/s"
        yield size
        yield describe_clock(row)
        if row.timer and not row.unix_time:
            yield f"shares its time base with the other sources on the clock {row.timer}"
        yield f"{'offset':>6}  {'type':<14}  signal"
        for offset, signal in zip(row.offsets, self.known_layout().signals, strict=True):
            type_ = signal.type + "".join(f"[{size}]" for size in signal.shape)
            unit = f" ({signal.unit})" if signal.unit else ""
            rate = f"at {signal.sampling_rate:.10g} S/s" if signal.sampling_rate else "spread over one cycle"
            kind = f", {signal.elements} channels" if signal.has_channels else f", a waveform {rate}"
            yield f"{offset:>6}  {type_:<14}  {signal.name}{unit}" + (kind if signal.shape else "")

    def describe_clock(self) -> str:
        return describe_clock(self.row)

    def known_layout(self) -> Layout:
        return described(self.row.layout, self.descriptions)


def application_sources(root: Block, clock: ClockOptions) -> tuple[list[Configured], list[CfgError]]:
    """A source for each sender that this host can receive and decode, and why the others are skipped.

    If none is aimed at this host, its address may not be up yet, so all that can be decoded are taken.
    """
    senders = find_senders(root)
    if not senders:
        raise root.error(f"has no UDPSender. {_how_to_add_sender(senders)}")
    if len(senders) > MAX_SOURCES:
        raise root.error(f"has more senders than the limit of {MAX_SOURCES} sources")
    found, skipped = _usable(senders, only_local=True)
    if not found and (waiting := _usable(senders, only_local=False)[0]):
        for error in skipped:
            log.warning("no sender is usable yet: %s", error)
        found, skipped = waiting, []
    names = {name for *_, row in found for name in row.layout.places}
    sources = []
    for sender, addr, port, row in found:
        # A named signal applies to the senders that have it. It is an error only if none has it.
        elsewhere = names - row.layout.places.keys()
        time, counter = (None if leaf and leaf.text() in elsewhere else leaf for leaf in clock[:2])
        row = clocked_row(row, ClockOptions(time, counter, clock.unit))
        source = RowSource(id=configured_id(sender.block, sender.name), addr=addr, port=port, row=row)
        sources.append(_from_sender(source, sender.block, sender))
    return sources, skipped


def _usable(
    senders: list[Sender], *, only_local: bool
) -> tuple[list[tuple[Sender, str, int, RowFormat]], list[CfgError]]:
    found, skipped = [], []
    for sender in senders:
        try:
            addr = values.host(sender.block.required("Address"))
            if only_local and not _can_listen_on(addr):
                raise sender.block.error(
                    f"sends to {addr}, which is not this host. {_how_to_add_sender(senders)}"
                )
            found.append((sender, addr, sender.port, sender.row))
        except CfgError as error:
            skipped.append(error)
    return found, skipped


def _application_source(block: Block, path: str, cache: dict[Any, Any]) -> Configured:
    senders = cache[path]
    sender = _chosen_sender(block, senders)
    # A sender that two sources name runs twice, and each copy of the application has its own timer.
    copy = cache[sender] = cache.get(sender, 0) + 1
    addr = values.host(block.leaf("Addr") or sender.block.required("Address"))
    port = leaf.integer(1, 65535) if (leaf := block.leaf("Port")) else sender.port
    row = annotated_row(sender.row, signals) if (signals := block.block("Signals")) else sender.row
    return _from_sender(_row_source(block, row, addr, port), block, sender, copy)


def _from_sender(source: RowSource, where: Node, sender: Sender, copy: int = 1) -> Configured:
    for warning in sender.warnings():
        log.warning("%s", sender.block.error(warning))
    file = sender.block.file + (f", copy {copy}" if copy > 1 else "")
    row = sender.with_timer(sender.with_stamp_datagram(source.row), file)
    return Configured(replace(source, row=row, application=_file_of(sender, where)), where, sender.cycle_hz)


def _file_of(sender: Sender, where: Node) -> ApplicationFile | None:
    """The file to follow, unless it can be read only once, as a pipe can."""
    path = Path(sender.block.file).absolute()
    if not path.is_file():
        return None
    own = where.entries if isinstance(where, Block) and where is not sender.block else {}
    port = None if "Port" in own else sender.written_port
    return ApplicationFile(path=str(path), digest=digest_of(str(path)), sender=sender.name, port=port)


def _with_clock_keys(configured: Configured, block: Block) -> Configured:
    source = configured.source
    assert isinstance(source, RowSource)
    row, file = with_clock_keys(source.row, block), source.application
    if file and block.leaf("CounterStep"):
        file = replace(file, counter_step=row.counter_step)
    return configured._replace(source=replace(source, row=row, application=file))


def _row_source(block: Block, row: RowFormat, addr: str, port: int) -> RowSource:
    return RowSource(
        id=configured_id(block, block.bare_name),
        label=block.text("Label"),
        descriptions=read_descriptions(block, row.layout),
        addr=addr,
        port=port,
        row=clocked_row(row, ClockOptions(*map(block.leaf, _CLOCK_KEYS))),
        interface=block.text("Interface") or None,
    )


def _chosen_sender(block: Block, senders: list[Sender]) -> Sender:
    by_name = {sender.name: sender for sender in senders}
    if not senders:
        raise block.required("Application").error(f"has no UDPSender. {_how_to_add_sender(senders)}")
    if leaf := block.leaf("DataSource"):
        name = leaf.text().removeprefix("+")
        if name not in by_name:
            raise leaf.error(f"the application has no UDPSender {excerpt(name)}; {suggestion(name, by_name)}")
        return by_name[name]
    if len(senders) > 1 and block.bare_name not in by_name:
        raise block.error(f"DataSource is missing; the application has {', '.join(by_name)}")
    return by_name.get(block.bare_name, senders[0])


def _can_listen_on(addr: str) -> bool:
    if not values.is_multicast(addr):
        try:
            with socket.socket(socket.AF_INET6 if ":" in addr else socket.AF_INET, socket.SOCK_DGRAM) as udp:
                udp.bind((addr, 0))
        except OSError:
            return False
    return True


def _how_to_add_sender(senders: list[Sender]) -> str:
    taken = {sender.written_port for sender in senders}
    port = next(port for port in range(DEFAULT_PORT, 65536) if str(port) not in taken)
    return (
        "To watch its signals, add to the application's +Data, and write to it from one IOGAM:"
        f' +ToHub = {{ Class = UDP::UDPSender Address = "<this host>" Port = {port}'
        " ExecutionMode = RealTimeThread"
        " Signals = { Counter = { Type = uint32 } Time = { Type = uint32 } … } }"
    )
