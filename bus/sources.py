"""The kinds of source, as users describe them."""

import ipaddress
import re
from operator import attrgetter
from typing import Any, ClassVar

import msgspec

from ..formats.datagrams.udpsender import RowFormat

MAX_SOURCES = 256
MAX_ID_BYTES = 100  # an id is part of file names, and of a frame with a one-byte length


class _Source(msgspec.Struct, frozen=True, kw_only=True, tag_field="protocol"):
    """What every protocol has. Other modules ask a source for these, and never test its class."""

    from_tool: ClassVar[bool] = False  # a tool on the bus publishes it, and no receiver does
    has_heartbeat: ClassVar[bool] = False  # it answers while it is idle, so "disconnected" is certain
    counts_cycles: ClassVar[bool] = False  # its losses are reported as missing cycles

    id: str
    label: str = ""

    def __post_init__(self) -> None:
        check_source_id(self.id)

    @property
    def protocol(self) -> str:
        return str(self.__struct_config__.tag)

    def api_fields(self) -> dict[str, Any]:
        """Its address, as the WebSocket API's `sources` message gives it."""
        return {"addr": getattr(self, "addr", None), "port": getattr(self, "port", None)}

    def same_stream(self, other: "_Source") -> bool:
        """Whether `other` would receive the same samples, so that the hub must not have both."""
        return False


class UdpsSource(_Source, frozen=True, kw_only=True, tag="UDPS"):
    has_heartbeat = True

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

    def api_fields(self) -> dict[str, Any]:
        group = {"multicastGroup": self.multicast_group, "dataPort": self.data_port}
        return super().api_fields() | (group if self.multicast_group else {})

    def same_stream(self, other: _Source) -> bool:
        address = attrgetter("addr", "port", "multicast_group")
        return isinstance(other, UdpsSource) and address(self) == address(other)


class RowSource(_Source, frozen=True, kw_only=True, tag="UDPSender"):
    counts_cycles = True

    addr: str  # where the hub listens; a multicast address is joined
    port: int
    row: RowFormat
    interface: str | None = None


class DerivedSource(_Source, frozen=True, kw_only=True, tag="derived"):
    """Published by a tool on the bus."""

    from_tool = True


Source = UdpsSource | RowSource | DerivedSource


def check_source_id(source: str) -> None:
    if not 0 < len(source.encode()) <= MAX_ID_BYTES:
        raise ValueError(f"a source id has 1 to {MAX_ID_BYTES} bytes, and {source[:120]!r} does not")
    if "/" in source or ":" in source or not source.isprintable():
        raise ValueError(f"a source id holds no '/', ':' or control character, but {source!r} does")
