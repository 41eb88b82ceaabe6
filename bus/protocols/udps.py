"""UDPS sources. The hub connects to them, and they send their layout in a CONFIG message."""

import ipaddress
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from ...formats.cfg import values
from ...formats.cfg.descriptions import read_descriptions
from ...formats.cfg.tree import Block, excerpt
from .base import COMMON_KEYS, BaseSource, Configured, NetworkSource, configured_id


class UdpsSource(NetworkSource, frozen=True, kw_only=True, tag="UDPS"):
    """Raises `ValueError` for an invalid id, address or port."""

    receiver_module = "udps_connections"
    has_heartbeat = in_sources_file = True

    multicast_group: str | None = None
    data_port: int | None = None
    interface: str | None = None  # the local address or interface name to join the group on

    def __post_init__(self) -> None:
        super().__post_init__()
        if not values.ADDRESS.fullmatch(self.addr):
            raise ValueError(f"{self.addr[:300]!r} is no host name or IP address")
        for port in (self.port, self.data_port):
            if port is not None and not 0 < port < 65536:
                raise ValueError(f"a port is from 1 to 65535, not {port}")
        if self.multicast_group is not None:
            if not ipaddress.ip_address(self.multicast_group).is_multicast:
                raise ValueError(f"{self.multicast_group} is no multicast address")
            if self.data_port is None:
                raise ValueError("a multicast group needs its data port")

    @classmethod
    def from_block(cls, block: Block, cache: dict[str, Any]) -> Configured:
        block.allow_only((*COMMON_KEYS, "MulticastGroup", "DataPort"))
        addr = values.host(block.required("Addr"))
        if values.is_multicast(addr):
            raise block.required("Addr").error("is the source's own address; a group goes in MulticastGroup")
        group = block.text("MulticastGroup") or None
        if group and not values.is_multicast(group):
            raise block.required("MulticastGroup").error(f"{excerpt(group)} is not in 224.0.0.0/4")
        if not group and block.integer("DataPort", 0, 65535, default=0):
            raise block.required("DataPort").error("is for multicast, but MulticastGroup is missing")
        source = cls(
            id=configured_id(block, block.bare_name),
            label=block.text("Label"),
            descriptions=read_descriptions(block, None),
            addr=addr,
            port=block.required("Port").integer(1, 65535),
            multicast_group=group,
            data_port=block.required("DataPort").integer(1, 65535) if group else None,
            interface=block.text("Interface") or None,
        )
        return Configured(source, block)

    def describe(self, cycle_hz: float | None) -> Iterator[str]:
        group = f", DATA from {self.multicast_group}:{self.data_port}" if self.multicast_group else ""
        interface = f", on {self.interface}" if self.interface else ""
        yield f"connects to {self.addr}:{self.port}{group}{interface}"
        yield "its signals and clocks come with its CONFIG"
        for each in self.descriptions:
            yield f"{each.name}: {', '.join(filter(None, [each.kind, each.unit and f'in {each.unit}']))}"

    def api_fields(self) -> dict[str, Any]:
        group = {"multicastGroup": self.multicast_group, "dataPort": self.data_port}
        return super().api_fields() | (group if self.multicast_group else {})

    def same_stream(self, other: BaseSource) -> bool:
        address = attrgetter("addr", "port", "multicast_group")
        return isinstance(other, UdpsSource) and address(self) == address(other)
