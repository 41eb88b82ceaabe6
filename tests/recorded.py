"""Batches with known values and times, for the tests and benchmarks of recordings."""

import numpy as np

from streamhub.formats.recording_writer import RecordingWriter
from streamhub.formats.sidecar import Origin
from streamhub.signals.batch import NO_GAPS, PACKET, Batch, Block
from streamhub.signals.timeaxis import TimeAxis

T0_NS = 1_800_000_000_000_000_000
CYCLE_NS = 1_000_003


def random_batch(layout, packets, *, first_packet=0, rows=1, gaps=NO_GAPS):
    """Any bits as values. `rows` is a number, or one for each packet."""
    table = np.zeros(packets, PACKET)
    table["time_ns"] = T0_NS + np.arange(first_packet, first_packet + packets) * CYCLE_NS
    table["rows"] = rows
    starts = table["time_ns"].copy()
    random = np.random.default_rng(first_packet)
    blocks = []
    for group in layout.groups:
        counts = table["rows"].astype(np.int64) if group.elements == 1 else np.full(packets, group.elements)
        axis = TimeAxis(starts, np.full(packets, CYCLE_NS), counts)
        if layout.signals[group.members[0]].time_mode == "FULL_ARRAY":
            axis = TimeAxis(axis.times() + (layout.signals[group.members[0]].time_signal or 0))
        size = len(group.members) * len(axis) * group.dtype.itemsize
        values = np.frombuffer(random.bytes(size), group.dtype).reshape(len(group.members), len(axis))
        blocks.append(Block(values, axis))
    return Batch(layout, table, blocks, gaps)


def plain_rows(batch, names=None):
    """The FileWriter rows of a batch, made one value at a time."""
    rows = []
    for packet in range(len(batch.packets)):
        for row in range(batch.first_rows[packet], batch.first_rows[packet + 1]):
            for name, (signal, group, member, _) in batch.layout.places.items():
                if names is None or name in names:
                    first = row if signal.elements == 1 else packet * signal.elements
                    sent = batch.blocks[group].values[member, first : first + signal.elements]
                    rows.append(signal.native(sent).tobytes())
    return b"".join(rows)


def write_recording(path, batches, names=None, **origin):
    origin = Origin(**{"source": "rig", "run": T0_NS, **origin})
    with RecordingWriter(path, batches[0].layout, origin, names) as writer:
        for batch in batches:
            writer.write(batch, direct=True)
    return path
