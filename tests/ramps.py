"""Batches whose every value is its own row number, so that loss and repeats show."""

import numpy as np

from streamhub.signals.batch import NO_GAPS, PACKET, Batch, Block
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.timeaxis import TimeAxis

RAMP = Layout((Signal("row", "int64"),), accumulate=True)
START_NS = 1_800_000_000 * 10**9


def ramp(first, rows, layout=RAMP):
    """One packet, with a row each microsecond."""
    t_ns = START_NS + 1000 * first
    packets = np.array([(t_ns, t_ns, 0, rows, 1, 8 * rows)], PACKET)
    axis = TimeAxis(np.array([t_ns]), np.array([1000 * rows]), np.array([rows]))
    return Batch(layout, packets, [Block(np.arange(first, first + rows)[None], axis)], NO_GAPS)
