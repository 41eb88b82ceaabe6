"""The sources that a hub's file, `--source` and `--marte` describe."""

import logging
import socket
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ..bus.sources import MAX_ID_BYTES, MAX_SOURCES, RowSource, UdpsSource, check_source_id
from ..formats.cfg.application import DEFAULT_PORT, Sender, find_senders
from ..formats.cfg.row_formats import annotated_row, clocked_row, written_row
from ..formats.cfg.tree import Block, CfgError, Leaf, Node, excerpt, suggestion
from ..formats.datagrams.udpsender import RowFormat
from . import configuration_values as values

log = logging.getLogger(__name__)

_COMMON_KEYS = ("Protocol", "Label", "Addr", "Port", "Interface")
_UDPS_KEYS = (*_COMMON_KEYS, "MulticastGroup", "DataPort")
_ROW_KEYS = (*_COMMON_KEYS, "Signals", "TimeSignal", "CounterSignal", "TimeUnit")
_APPLICATION_KEYS = (*_ROW_KEYS, "Application", "DataSource")
_WRITTEN_KEYS = (*_ROW_KEYS, "DatagramBytes", "DatagramsPerRow")


class Configured(NamedTuple):
    source: UdpsSource | RowSource
    where: Node
    cycle_hz: float | None = None  # where an application's file gives it


class ClockOptions(NamedTuple):
    time: Leaf | None = None
    counter: Leaf | None = None
    unit: Leaf | None = None

    def refuse_without_application(self) -> None:
        if stray := self.time or self.counter or self.unit:
            raise stray.error(
                "is for an application; a hub's file has TimeSignal, CounterSignal and TimeUnit"
            )


class _AimedElsewhere(CfgError):
    """A sender whose datagrams never come to this host."""


def read_tree(path: Path) -> Block:
    from ..formats.cfg.parser import read_cfg  # lark is slow to import, and a hub may have no file

    return read_cfg(path)


def file_sources(sources: Block) -> list[Configured]:
    if len(sources.entries) > MAX_SOURCES:
        raise sources.error(f"has more sources than the limit of {MAX_SOURCES}")
    senders_of = cache(lambda path: find_senders(read_tree(Path(path))))
    found, skipped = [], []
    for node in sources.entries.values():
        block = node.as_block()
        try:
            if not _is_row_source(block):
                found.append(Configured(_udps_source(block), block))
            elif application := block.leaf("Application"):
                block.allow_only(_APPLICATION_KEYS)
                path = values.path(application)
                if not Path(path).is_file():
                    raise application.error(f"there is no file {path}")
                found.append(_application_source(block, senders_of(path)))
            else:
                found.append(Configured(_written_source(block), block))
        except _AimedElsewhere as error:
            skipped.append(CfgError(f"{error}. If the receiver runs on that host, give {block.key} an Addr"))
    return _usable(found, skipped)


def option_source(option: Leaf) -> Configured:
    addr, port = values.host_and_port(option, option.text())
    source_id = f"{addr.replace(':', '-')}_{port}"[-MAX_ID_BYTES:]
    return Configured(UdpsSource(id=source_id, label=option.text(), addr=addr, port=port), option)


def application_sources(root: Block, clock: ClockOptions) -> list[Configured]:
    """A source for each sender of an application that this host can hear and decode."""
    senders = find_senders(root)
    if not senders:
        raise root.error(f"has no UDPSender. {_sender_to_add(set())}")
    if len(senders) > MAX_SOURCES:
        raise root.error(f"has more senders than the limit of {MAX_SOURCES} sources")
    found, skipped = [], []
    for sender in senders:
        try:
            found.append((sender, _own_address(sender, senders), sender.port, sender.row))
        except CfgError as error:
            skipped.append(error)
    names = {name for *_, row in found for name in row.layout.places}
    sources = []
    for sender, addr, port, row in found:
        # A signal that only some senders have is for those; one that none has is a mistake.
        time, counter = (
            None if leaf and leaf.text() in names and leaf.text() not in row.layout.places else leaf
            for leaf in (clock.time, clock.counter)
        )
        row = clocked_row(row, time=time, counter=counter, unit=clock.unit)
        source = RowSource(id=_checked_id(sender.block, sender.name), addr=addr, port=port, row=row)
        sources.append(_from_sender(source, sender.block, sender))
    return _usable(sources, skipped)


def check_together(configured: list[Configured]) -> None:
    if len(configured) > MAX_SOURCES:
        raise configured[MAX_SOURCES].where.error(f"is past the limit of {MAX_SOURCES} sources")
    for index, (source, where, _) in enumerate(configured):
        for other, *_ in configured[:index]:
            if other.id == source.id:
                raise where.error(f"another source already has the id {source.id}")
            if isinstance(source, RowSource) and isinstance(other, RowSource) and _clash(source, other):
                raise where.error(
                    f"{other.id} already listens on {other.addr}:{other.port}; use another Port"
                )


def _clash(one: RowSource, other: RowSource) -> bool:
    """Bare rows do not say whose they are, so two sources must never hear the same datagrams."""
    if one.port != other.port:
        return False
    if values.is_multicast(one.addr) and values.is_multicast(other.addr):
        return (one.addr, one.interface) == (other.addr, other.interface)
    return one.addr == other.addr or "0.0.0.0" in (one.addr, other.addr)


def _usable(found: list[Configured], skipped: list[CfgError]) -> list[Configured]:
    if skipped and not found:
        raise CfgError(f"no usable sender: {' '.join(f'{error}.' for error in skipped)}")
    for error in skipped:
        log.warning("skipped %s", error)
    return found


def _checked_id(where: Node, source_id: str) -> str:
    try:
        check_source_id(where.decoded(source_id))
    except CfgError:
        raise
    except ValueError as error:
        raise where.error(str(error)) from None
    return source_id


def _is_row_source(block: Block) -> bool:
    if protocol := block.leaf("Protocol"):
        return protocol.choice(("UDPS", "UDPSender")) == "UDPSender"
    return "Application" in block.entries or block.block("Signals") is not None


def _udps_source(block: Block) -> UdpsSource:
    block.allow_only(_UDPS_KEYS)
    addr = values.host(block.required("Addr"))
    if values.is_multicast(addr):
        raise block.required("Addr").error("is the source's own address; a group goes in MulticastGroup")
    group = block.text("MulticastGroup") or None
    if group and not values.is_multicast(group):
        raise block.required("MulticastGroup").error(f"{excerpt(group)} is not in 224.0.0.0/4")
    if not group and block.integer("DataPort", 0, 65535, default=0):
        raise block.required("DataPort").error("is for multicast, but MulticastGroup is missing")
    return UdpsSource(
        id=_checked_id(block, block.bare_name),
        label=block.text("Label"),
        addr=addr,
        port=block.required("Port").integer(1, 65535),
        multicast_group=group,
        data_port=block.required("DataPort").integer(1, 65535) if group else None,
        interface=block.text("Interface") or None,
    )


def _written_source(block: Block) -> RowSource:
    block.allow_only([*_WRITTEN_KEYS, "Application"])
    signals = block.block("Signals")
    if signals is None:
        raise block.error("a UDPSender source needs an Application, or its Signals written out")
    port = block.integer("Port", 1, 65535, default=DEFAULT_PORT)
    return _row_source(block, written_row(block, signals), values.host(block.required("Addr")), port)


def _application_source(block: Block, senders: list[Sender]) -> Configured:
    sender = _chosen_sender(block, senders)
    addr = values.host(leaf) if (leaf := block.leaf("Addr")) else _own_address(sender, senders)
    port = leaf.integer(1, 65535) if (leaf := block.leaf("Port")) else sender.port
    row = annotated_row(sender.row, signals) if (signals := block.block("Signals")) else sender.row
    return _from_sender(_row_source(block, row, addr, port), block, sender)


def _from_sender(source: RowSource, where: Node, sender: Sender) -> Configured:
    for warning in sender.warnings():
        log.warning("%s", sender.block.error(warning))
    return Configured(replace(source, row=sender.stamped(source.row)), where, sender.cycle_hz)


def _row_source(block: Block, row: RowFormat, addr: str, port: int) -> RowSource:
    time, counter, unit = map(block.leaf, ("TimeSignal", "CounterSignal", "TimeUnit"))
    return RowSource(
        id=_checked_id(block, block.bare_name),
        label=block.text("Label"),
        addr=addr,
        port=port,
        row=clocked_row(row, time=time, counter=counter, unit=unit),
        interface=block.text("Interface") or None,
    )


def _chosen_sender(block: Block, senders: list[Sender]) -> Sender:
    by_name = {sender.name: sender for sender in senders}
    if not senders:
        raise block.required("Application").error(f"has no UDPSender. {_sender_to_add(set())}")
    if chosen := block.leaf("DataSource"):
        name = chosen.text().removeprefix("+")
        if name not in by_name:
            raise chosen.error(
                f"the application has no UDPSender {excerpt(name)}; {suggestion(name, by_name)}"
            )
        return by_name[name]
    if len(senders) > 1 and block.bare_name not in by_name:
        raise block.error(f"DataSource is missing; the application has {', '.join(by_name)}")
    return by_name.get(block.bare_name, senders[0])


def _own_address(sender: Sender, senders: list[Sender]) -> str:
    addr = values.host(sender.block.required("Address"))
    if values.is_multicast(addr) or _is_local(addr):
        return addr
    raise _AimedElsewhere(
        str(
            sender.block.error(
                f"sends to {addr}, which is not this host. {_sender_to_add(set(_ports(senders)))}"
            )
        )
    )


def _ports(senders: list[Sender]) -> Iterator[str]:
    return (str(leaf.value) if (leaf := s.block.leaf("Port")) else str(DEFAULT_PORT) for s in senders)


def _is_local(addr: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in addr else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((addr, 0))
    except OSError:
        return False
    return True


def _sender_to_add(taken_ports: set[str]) -> str:
    port = next(port for port in range(DEFAULT_PORT, 65536) if str(port) not in taken_ports)
    return (
        "To watch its signals, add to the application's +Data, and write to it from one IOGAM:"
        f' +ToHub = {{ Class = UDP::UDPSender Address = "<this host>" Port = {port}'
        " ExecutionMode = RealTimeThread"
        " Signals = { Counter = { Type = uint32 } Time = { Type = uint32 } … } }"
    )
