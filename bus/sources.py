"""The kinds of source, as users describe them."""

import ipaddress
import re

import msgspec

from ..formats.udpsender import RowFormat

MAX_SOURCES = 256
MAX_ID_BYTES = 100  # an id is part of file names, and of a frame with a one-byte length


class _Source(msgspec.Struct, frozen=True, kw_only=True, tag_field="protocol"):
    id: str
    label: str = ""

    def __post_init__(self) -> None:
        check_source_id(self.id)


class UdpsSource(_Source, frozen=True, kw_only=True, tag="UDPS"):
    addr: str
    port: int
    multicast_group: str | None = None
    data_port: int | None = None
    interface: str | None = None  # the local address or interface name to join the group on

    def __post_init__(self) -> None:
        check_source_id(self.id)
        if not re.fullmatch(r"[\w.:%-]{1,253}", self.addr, re.ASCII):
            raise ValueError(f"{self.addr[:300]!r} is no host name or IP address")
        for port in (self.port, self.data_port):
            if port is not None and not 0 < port < 65536:
                raise ValueError(f"a port is from 1 to 65535, not {port}")
        if self.multicast_group is not None:
            if not ipaddress.ip_address(self.multicast_group).is_multicast:
                raise ValueError(f"{self.multicast_group} is no multicast address")
            if self.data_port is None:
                raise ValueError("a multicast group needs its data port")


class RowSource(_Source, frozen=True, kw_only=True, tag="UDPSender"):
    addr: str  # where the hub listens; a multicast address is joined
    port: int
    row: RowFormat
    interface: str | None = None


class DerivedSource(_Source, frozen=True, kw_only=True, tag="derived"):
    """Published by a tool on the bus."""


Source = UdpsSource | RowSource | DerivedSource


def check_source_id(source: str) -> None:
    if not 0 < len(source.encode()) <= MAX_ID_BYTES:
        raise ValueError(f"a source id has 1 to {MAX_ID_BYTES} bytes, and {source[:120]!r} does not")
    if "/" in source or ":" in source or not source.isprintable():
        raise ValueError(f"a source id holds no '/', ':' or control character, but {source!r} does")
