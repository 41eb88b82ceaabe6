"""How a MARTe2 application is wired: which GAM writes what, and which threads run it."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ..datagrams.udpsender import MAX_DATAGRAM_BYTES
from .application_signals import Structures, checked_name, is_group
from .tree import Block, Leaf, excerpt


class Output(NamedTuple):
    """One of a GAM's output signals, before its structure is expanded."""

    gam: Block
    name: str
    alias: str  # its name in the DataSource
    block: Block
    samples: int


class Wiring:
    def __init__(self, block: Block, structures: Structures) -> None:
        self.block = block
        self.structures = structures
        self.data = block.block("Data") or block
        self._functions = block.block("Functions") or block

    def outputs(self, data_source: str) -> list[Output]:
        return [
            Output(gam, name, alias, block, block.integer("Samples", 1, MAX_DATAGRAM_BYTES, default=1))
            for gam, name, alias, block in self._routes.get(data_source, [])
        ]

    @cached_property
    def states(self) -> list[list[list[Block]]]:
        """The GAMs of each thread of each state. Without states, all are taken to run in one thread."""
        states = [
            [self._gams_of(thread) for thread in instances(state, "RealTimeThread")]
            for state in instances(self.block, "RealTimeState")
        ]
        return states or [[list(_gams(self._functions))]]

    @cached_property
    def running(self) -> set[Block]:
        return {gam for state in self.states for thread in state for gam in thread}

    @cached_property
    def _routes(self) -> dict[str, list[tuple[Block, str, str, Block]]]:
        routes: dict[str, list[tuple[Block, str, str, Block]]] = {}
        default = self.data.text("DefaultDataSource")
        for gam in _gams(self._functions):
            if signals := gam.block("OutputSignals"):
                for target, name, alias, block in _route(signals, default, "", ""):
                    routes.setdefault(target, []).append((gam, name, alias, block))
        return routes

    @cached_property
    def _by_path(self) -> dict[str, Block]:
        blocks = [block for block in descendants(self._functions) if "Class" in block.entries]
        return {b.bare_name: b for b in blocks} | {path_in(b, self._functions): b for b in blocks}

    def _gams_of(self, thread: Block) -> list[Block]:
        """A thread may name a GAM, or a group or container that stands for all the GAMs in it."""
        functions = thread.required("Functions")
        gams = []
        for name in dict.fromkeys(functions.texts()):
            if name not in self._by_path:
                raise functions.error(f"there is no GAM or group {excerpt(name)}")
            gams += _gams(self._by_path[name])
        return gams


def _route(
    signals: Block, target: str, prefix: str, alias_prefix: str
) -> Iterator[tuple[str, str, str, Block]]:
    """Each signal's DataSource, name, name there and block. Groups pass on their DataSource and Alias."""
    for block in signals.blocks():
        name = checked_name(prefix + block.name, block)
        alias = checked_name(block.text("Alias", alias_prefix + block.name), block)
        if is_group(block):
            yield from _route(block, block.text("DataSource", target), name + ".", alias + ".")
        else:
            yield block.text("DataSource", target), name, alias, block


def descendants(block: Block) -> Iterator[Block]:
    for child in block.blocks():
        yield child
        yield from descendants(child)


def instances(block: Block, class_: str) -> Iterator[Block]:
    """The objects of a class, which may be written with its library: `UDP::UDPSender`."""
    for child in descendants(block):
        leaf = child.entries.get("Class")
        if isinstance(leaf, Leaf) and str(leaf.value).rpartition("::")[2] == class_:
            yield child


def _gams(block: Block) -> Iterator[Block]:
    if block.block("InputSignals") or block.block("OutputSignals"):
        yield block
    for child in block.blocks():
        if child.name != child.bare_name:
            yield from _gams(child)


def path_in(block: Block, container: Block) -> str:
    """The dotted name by which the rest of the application refers to a block in that container."""
    if block.parent is None or block.parent is container:
        return block.bare_name
    return checked_name(f"{path_in(block.parent, container)}.{block.bare_name}", block)
