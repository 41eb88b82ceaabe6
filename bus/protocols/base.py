"""What every source has, and the interface that each protocol implements."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import msgspec

from ...formats.cfg.tree import Block, Node
from ...formats.cfg.values import is_multicast
from ...signals.descriptions import Description
from ...signals.layout import Layout

MAX_SOURCES = 256
MAX_ID_BYTES = 100  # an id is part of file names, and of a frame with a one-byte length
COMMON_KEYS = ("Protocol", "Label", "Addr", "Port", "Interface", "Signals")


class BaseSource(msgspec.Struct, frozen=True, kw_only=True, tag_field="protocol"):
    """Any source. Other modules ask it for these properties, and never test its class."""

    from_tool: ClassVar[bool] = False  # a tool on the bus publishes it, not a receiver
    has_heartbeat: ClassVar[bool] = False  # it answers while it is idle, so "disconnected" is certain
    counts_cycles: ClassVar[bool] = False  # its losses are reported as missing cycles
    in_sources_file: ClassVar[bool] = False  # `saveSources` writes it to the SourcesFile

    id: str
    label: str = ""
    descriptions: tuple[Description, ...] = ()  # from the hub's file

    def __post_init__(self) -> None:
        check_source_id(self.id)

    @property
    def protocol(self) -> str:
        return str(self.__struct_config__.tag)

    def configured(self, name: str) -> Description:
        """What the hub's file says about a signal."""
        return next((each for each in self.descriptions if each.name == name), Description(name))

    def api_fields(self) -> dict[str, Any]:
        """Its address, as the WebSocket API's `sources` message gives it."""
        return {"addr": getattr(self, "addr", None), "port": getattr(self, "port", None)}

    def same_stream(self, other: "BaseSource") -> bool:
        """Whether `other` would receive the same samples, so that the hub must not have both."""
        return False


class NetworkSource(BaseSource, frozen=True, kw_only=True):
    """A source that a receiver reads. Each protocol is a subclass, tagged with its `Protocol` name."""

    receiver_module: ClassVar[str]  # the module of actors/receiver/ whose `connect` receives it
    implied_by: ClassVar[tuple[str, ...]] = ()  # keys that select it in a block with no `Protocol`
    listens: ClassVar[bool] = False  # the hub binds `addr` and `port`, rather than connecting to them

    addr: str
    port: int

    @classmethod
    def from_block(cls, block: Block, cache: dict[str, Any]) -> "Configured":
        """Read one block of `Sources`, or raise `CfgError`. A protocol's blocks all get the same `cache`."""
        raise NotImplementedError

    def describe(self, cycle_hz: float | None) -> Iterator[str]:
        """The lines that `streamhub check` prints for it. The first says where its data comes from."""
        raise NotImplementedError

    def describe_clock(self) -> str | None:
        """Which signals time it, if the configuration decides that. This is logged at start-up."""

    def known_layout(self) -> Layout | None:
        """Its signals, if they are known before it sends. `check` estimates memory and disk from them."""

    def clashes_with(self, other: "NetworkSource") -> bool:
        """Whether both would get the same datagrams, which do not say which source they belong to."""
        if not (self.listens and other.listens and self.port == other.port):
            return False
        if is_multicast(self.addr) and is_multicast(other.addr):
            same_interface = getattr(self, "interface", None) == getattr(other, "interface", None)
            return self.addr == other.addr and same_interface
        return self.addr == other.addr or "0.0.0.0" in (self.addr, other.addr)


class Configured(NamedTuple):
    source: NetworkSource
    where: Node  # the block or option that defines it, for error messages
    cycle_hz: float | None = None  # rows a second, if the configuration gives that


def check_source_id(source: str) -> None:
    """Raise `ValueError` unless this can be a source's id."""
    if not 0 < len(source.encode()) <= MAX_ID_BYTES:
        raise ValueError(f"a source id has 1 to {MAX_ID_BYTES} bytes, and {source[:120]!r} does not")
    if "/" in source or ":" in source or not source.isprintable():
        raise ValueError(f"a source id holds no '/', ':' or control character, but {source!r} does")


def configured_id(where: Node, source_id: str) -> str:
    """Return `source_id`, or raise a `CfgError` at `where` if it cannot be an id."""
    source_id = where.decoded(source_id)
    try:
        check_source_id(source_id)
    except ValueError as error:
        raise where.error(str(error)) from None
    return source_id
