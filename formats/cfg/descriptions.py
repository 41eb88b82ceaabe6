"""The keys of a source's `Signals` block that describe a signal, whatever its protocol."""

from typing import get_args

from ...signals.descriptions import Description, kind_problem
from ...signals.layout import ArrayKind, Layout
from .application_signals import is_group, signal_blocks
from .tree import Block

DESCRIPTION_KEYS = ("Kind", "Unit")
_KINDS: dict[str, ArrayKind] = {kind.title(): kind for kind in get_args(ArrayKind)}


def read_descriptions(source: Block, layout: Layout | None) -> tuple[Description, ...]:
    """Read the descriptions in a source's block, or raise `CfgError`.

    Without a `layout`, the source defines its own signals, so the block may hold no other key.
    """
    if (signals := source.block("Signals")) is None:
        return ()
    refuse_stray_values(signals)
    found = []
    for name, block in signal_blocks(signals):
        if layout is None:
            block.allow_only(DESCRIPTION_KEYS)
        leaf, unit = block.leaf("Kind"), block.leaf("Unit")
        description = Description(name, leaf and _KINDS[leaf.choice(_KINDS)], unit and unit.text())
        place = layout.places.get(name) if layout else None
        if leaf and place and (problem := kind_problem(place.signal, description.kind)):
            raise leaf.error(problem)
        if leaf or unit:
            found.append(description)
    return tuple(found)


def only_describes(signals: Block) -> bool:
    """Whether a `Signals` block describes signals and defines none."""
    keys = [block.entries.keys() for _, block in signal_blocks(signals)]
    return bool(keys) and all(each and each <= set(DESCRIPTION_KEYS) for each in keys)


def refuse_stray_values(group: Block) -> None:
    """Refuse a plain value in the place of a signal's block, which would otherwise be silently ignored."""
    for node in group.entries.values():
        if node.name != "Locked" and is_group(node.as_block()):
            refuse_stray_values(node.as_block())
