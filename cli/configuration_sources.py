"""The sources that a hub's file, `--source` and `--marte` describe. Each function raises `CfgError`."""

import logging
from collections import defaultdict

from ..bus.protocols.base import MAX_ID_BYTES, MAX_SOURCES, Configured, NetworkSource
from ..bus.protocols.udpsender import application_sources
from ..bus.sources import PROTOCOLS, UdpsSource
from ..formats.cfg import values
from ..formats.cfg.descriptions import only_describes
from ..formats.cfg.row_formats import ClockOptions
from ..formats.cfg.tree import Block, CfgError, Leaf, Node

log = logging.getLogger(__name__)


def file_sources(sources: Block) -> list[Configured]:
    if len(sources.entries) > MAX_SOURCES:
        raise sources.error(f"has more sources than the limit of {MAX_SOURCES}")
    caches = defaultdict(dict)
    blocks = [(_protocol_of(block), block) for block in map(Node.as_block, sources.entries.values())]
    return [protocol.from_block(block, caches[protocol]) for protocol, block in blocks]


def _protocol_of(block: Block) -> type[NetworkSource]:
    if leaf := block.leaf("Protocol"):
        return PROTOCOLS[leaf.choice(PROTOCOLS)]
    keys = {node.bare_name for node in block.entries.values()}
    if (signals := block.block("Signals")) and only_describes(signals):
        keys.discard("Signals")
    return next((kind for kind in PROTOCOLS.values() if keys.intersection(kind.implied_by)), UdpsSource)


def option_source(option: Leaf) -> Configured:
    addr, port = values.host_and_port(option, option.text())
    source_id = f"{addr.replace(':', '-')}_{port}"[-MAX_ID_BYTES:]
    return Configured(UdpsSource(id=source_id, label=option.text(), addr=addr, port=port), option)


def marte_sources(application: Block, clock: ClockOptions) -> list[Configured]:
    found, skipped = application_sources(application, clock)
    if skipped and not found:
        raise CfgError(f"no usable sender: {' '.join(f'{error}.' for error in skipped)}")
    for error in skipped:
        log.warning("skipped %s", error)
    return found


def check_conflicts(configured: list[Configured]) -> None:
    if len(configured) > MAX_SOURCES:
        raise configured[MAX_SOURCES].where.error(f"is past the limit of {MAX_SOURCES} sources")
    for index, (source, where, _) in enumerate(configured):
        for old, *_ in configured[:index]:
            if old.id == source.id:
                raise where.error(f"another source already has the id {source.id}")
            if source.clashes_with(old):
                raise where.error(f"{old.id} already listens on {old.addr}:{old.port}; use another Port")
