"""A capture at full resolution, for a script."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..bus.messages.captures import Captured, SourceCoverage, Window
from ..signals.layout import split_key
from . import catalog, reads
from .blocks import SignalBlock, blocks_of, join_blocks
from .connection import Connection


@dataclass(frozen=True, eq=False)
class Capture(Mapping[str, SignalBlock]):
    """Each signal's native samples in the window, by key."""

    window: Window
    coverages: Mapping[str, SourceCoverage]  # by source: how far it reaches, and whether it stalled
    blocks: Mapping[str, SignalBlock] = field(repr=False)

    @property
    def id(self) -> int:
        return self.window.id

    @property
    def trigger_ns(self) -> int:
        return self.window.trigger_ns

    @property
    def exact(self) -> bool:
        """False if memory had only an envelope of the window's start. `Hub.zoom` with `capture` shows it."""
        return all(coverage.exact for coverage in self.coverages.values())

    def __getitem__(self, key: str) -> SignalBlock:
        return self.blocks[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.blocks)

    def __len__(self) -> int:
        return len(self.blocks)


async def read_capture(client: Connection, captured: Captured, signals: catalog.Signals) -> Capture:
    window = captured.window
    names: dict[str, list[str]] = defaultdict(list)
    if signals != "all":
        for source, name in map(split_key, await reads.capture_keys(client, signals, window.id)):
            names[source].append(name)
    coverages = {
        source: coverage
        for source, coverage in captured.coverages.items()
        if signals == "all" or source in names
    }
    parts: dict[str, list[SignalBlock]] = defaultdict(list)
    for source in [source for source, coverage in coverages.items() if coverage.samples]:
        async for batch in reads.capture_batches(client, window.id, source):
            for block in blocks_of(source, batch, names.get(source) or batch.layout.places):
                parts[block.key].append(block)
    blocks = {key: join_blocks(each, window.t0_ns, window.t1_ns) for key, each in parts.items()}
    return Capture(window, coverages, blocks)
