"""Checks a batch from the bus, where any tool may publish, before an actor relies on its shape."""

import numpy as np

from .batch import GAP, PACKET, Batch, Cause
from .timeaxis import TimeAxis


def find_batch_error(batch: Batch) -> str | None:
    """Return what is wrong with a batch's shape, or None if it is valid."""
    packets, gaps, groups = batch.packets, batch.gaps, batch.layout.groups
    if (packets.dtype, packets.ndim, gaps.dtype, gaps.ndim) != (PACKET, 1, GAP, 1):
        return "its packet or gap table has the wrong columns"
    if len(batch.blocks) != len(groups):
        return f"it has {len(batch.blocks)} blocks for {len(groups)} groups"
    for group, block in zip(groups, batch.blocks, strict=True):
        samples = batch.rows if group.elements == 1 else len(packets) * group.elements
        shape = (len(group.members), samples)
        if (block.values.dtype, block.values.shape) != (group.dtype, shape):
            return f"a block is {block.values.dtype} {block.values.shape}, not {group.dtype} {shape}"
        if not _fits(block.axis, len(packets), samples):
            return "a block's times do not match its samples"
    if len(gaps):
        at, causes = gaps["packet"], gaps["cause"]
        if at.min() < 0 or at.max() > len(packets) or causes.min() < 0 or causes.max() >= Cause.UNKNOWN:
            return "a gap lies outside it, or has an unknown cause"
    return None


def _fits(axis: TimeAxis, packets: int, samples: int) -> bool:
    if axis.count is None or axis.span_ns is None:
        columns, length = [axis.start_ns], samples
    else:
        columns, length = [axis.start_ns, axis.span_ns, axis.count], packets
    if any(column.dtype != np.int64 or column.shape != (length,) for column in columns):
        return False
    return len(axis) == samples and (axis.count is None or not packets or axis.count.min() > 0)
