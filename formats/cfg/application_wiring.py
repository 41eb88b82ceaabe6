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


class Origin(NamedTuple):
    """Where a signal's values come from, before the GAMs that only copy it."""

    data_source: str
    signal: str
    cycles: int  # the product of the `Samples` on the way: the origin's cycles for each value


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

    def origin(self, data_source: str, signal: str) -> Origin:
        """Follow a signal back through `IOGAM`s, to a DataSource that no GAM writes or to another GAM."""
        cycles, seen = 1, set()
        while (data_source, signal) not in seen:
            seen.add((data_source, signal))
            routes = self._routes.get(data_source, [])
            writers = [
                (gam, block) for gam, _, alias, block in routes if alias == signal and gam in self.running
            ]
            if len(writers) != 1 or not (copied := self._copied_input(*writers[0])):
                break
            data_source, _, signal, block = copied
            samples = block.entries.get("Samples")
            cycles *= (
                int(str(samples.value)) if isinstance(samples, Leaf) and str(samples.value).isdecimal() else 1
            )
        return Origin(data_source, signal, cycles)

    def is_timer(self, data_source: str) -> bool:
        return any(path_in(block, self.data) == data_source for block in instances(self.data, "LinuxTimer"))

    def _copied_input(self, gam: Block, output: Block) -> tuple[str, str, str, Block] | None:
        """The input that an `IOGAM` copies to this output, if its inputs and outputs pair up."""
        inputs, outputs = gam.block("InputSignals"), gam.block("OutputSignals")
        if not (inputs and outputs and _is_instance(gam, "IOGAM")):
            return None
        default = self.data.text("DefaultDataSource")
        sources, targets = (list(_route(side, default, "", "")) for side in (inputs, outputs))
        return (
            sources[[block for *_, block in targets].index(output)] if len(sources) == len(targets) else None
        )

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
    return (child for child in descendants(block) if _is_instance(child, class_))


def _is_instance(block: Block, class_: str) -> bool:
    leaf = block.entries.get("Class")
    return isinstance(leaf, Leaf) and str(leaf.value).rpartition("::")[2] == class_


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
