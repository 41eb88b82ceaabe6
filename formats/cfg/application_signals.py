"""Blocks of signals, flattened as MARTe2 does it: depth first, structures included, to dotted names."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple, get_args

from ...signals.layout import MAX_SIGNALS, SignalType
from ..datagrams.udpsender import MAX_DATAGRAM_BYTES
from .tree import MAX_DEPTH, Block, Leaf, excerpt, suggestion

MAX_NAME_LENGTH = 1000
TYPES: dict[str, SignalType] = {name: name for name in get_args(SignalType)}

Structures = Mapping[str, Block]  # the IntrospectionStructure blocks of a file, by type name


class Declared(NamedTuple):
    """A signal of a plain type, as one block declares it. What the block omits is None."""

    name: str
    type: SignalType | None
    shape: tuple[int, ...] | None
    block: Block


def checked_name(name: str, block: Block) -> str:
    """Limit a dotted name. Each member repeats its group's name, so a small file could fill the memory."""
    if len(name) > MAX_NAME_LENGTH:
        raise block.error(f"its full name is longer than the limit of {MAX_NAME_LENGTH} characters")
    return name


def signal_blocks(signals: Block, prefix: str = "") -> Iterator[tuple[str, Block]]:
    """Each block that declares a signal, with its dotted name. The others only group signals."""
    for block in signals.blocks():
        name = checked_name(prefix + block.decoded(block.name), block)
        if is_group(block):
            yield from signal_blocks(block, name + ".")
        else:
            yield name, block


def is_group(block: Block) -> bool:
    return not isinstance(block.entries.get("Type"), Leaf) and any(block.blocks())


def flatten(signals: Block, structures: Structures) -> list[Declared]:
    """Every plain signal of a `Signals` block. Raises `CfgError` for none, too many or a repeated name."""
    found = (d for name, block in signal_blocks(signals) for d in expand(name, block, structures))
    declared = list(islice(found, MAX_SIGNALS + 1))
    if not declared:
        raise signals.error("declares no signal; write each as Name = { Type = float32 }")
    if len(declared) > MAX_SIGNALS:
        raise signals.error(f"has more signals than the limit of {MAX_SIGNALS} a source")
    first: dict[str, Declared] = {}
    for signal in declared:
        if not signal.name or first.setdefault(signal.name, signal) is not signal:
            raise signal.block.error(f"the signal name {excerpt(signal.name)} is empty or already used")
    return declared


def expand(name: str, block: Block, structures: Structures, depth: int = 0) -> Iterator[Declared]:
    """The signal itself, or the members of its structure."""
    leaf = block.leaf("Type")
    shape = _shape(block)
    if leaf is None and depth:
        raise block.error("Type is missing")
    if leaf is None or leaf.text() in TYPES:
        yield Declared(name, TYPES[leaf.text()] if leaf else None, shape, block)
        return
    structure = _structure(leaf, structures, depth)
    count = math.prod(shape or ())
    for prefix in (f"{name}[{index}]" for index in range(count)) if count > 1 else (name,):
        for member in structure.blocks():
            member_name = checked_name(f"{prefix}.{member.decoded(member.bare_name)}", member)
            yield from expand(member_name, member, structures, depth + 1)


def _shape(block: Block) -> tuple[int, ...] | None:
    leaf = block.leaf("NumberOfElements")
    if leaf is None:
        return None
    if len(leaf.texts()) > 3:
        raise leaf.error("has more than three dimensions")
    return tuple(size for size in leaf.integers(1, MAX_DATAGRAM_BYTES) if size > 1)


def _structure(type_: Leaf, structures: Structures, depth: int) -> Block:
    name = type_.text()
    if name == "string":
        raise type_.error("a string signal is sent as a pointer, not as text; use an array of char8")
    if name not in structures:
        raise type_.error(
            f"{excerpt(name)} is neither a plain type nor an IntrospectionStructure of this file"
            f" ({suggestion(name, [*TYPES, *structures])}). The file does not describe the padding of a"
            " compiled C++ struct: write its members out in the hub's Signals, each with its Offset"
        )
    if depth >= MAX_DEPTH:
        raise type_.error(f"{excerpt(name)} contains itself, or is nested deeper than {MAX_DEPTH}")
    if not any(structures[name].blocks()):
        raise structures[name].error("the structure has no members")
    return structures[name]
