"""Splits a layout's groups by kind, since history keeps each channel of an array as a signal of its own."""

from typing import NamedTuple

from msgspec.structs import replace

from ...signals.arrays import Ints
from ...signals.batch import Batch, Block
from ...signals.layout import Layout, Signal


class GroupPart(NamedTuple):
    """The members of a group that are arrays of channels, or those that are not."""

    group: int
    rows: tuple[int, ...]
    channels: bool

    def take(self, batch: Batch) -> tuple[Block, Ints | None]:
        """Return its samples with a row for each signal, and those that follow a gap if there is any."""
        block, packets = batch.blocks[self.group], batch.gaps["packet"] if len(batch.gaps) else None
        is_whole = len(self.rows) == len(block.values)
        if self.channels:
            return batch.by_element(self.group, slice(None) if is_whole else list(self.rows)), packets
        if not is_whole:
            block = replace(block, values=block.values[list(self.rows)])
        return block, None if packets is None else batch.first_samples(self.group, packets)


def split_by_kind(layout: Layout) -> dict[GroupPart, tuple[Signal, ...]]:
    """Return each part with the signals of its rows."""
    parts = {}
    for number, group in enumerate(layout.groups):
        members = [layout.signals[index] for index in group.members]
        for channels in (False, True):
            if rows := tuple(row for row, signal in enumerate(members) if signal.has_channels == channels):
                signals = [members[row] for row in rows]
                if channels:
                    signals = [channel for signal in signals for channel in signal.channels]
                parts[GroupPart(number, rows, channels)] = tuple(signals)
    return parts
