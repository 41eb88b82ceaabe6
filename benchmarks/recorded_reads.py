"""Reads of recordings through `Hub`: a zoom anywhere in a run of 1 GB and of 10 GB, and the other reads.

uv run python benchmarks/recorded_reads.py [SHAPE…]
"""

import contextlib
import os
import sys
import time

import numpy as np
import rig  # noqa: F401 (it puts the harness on the path)
from harness import Plant
from rig.machine import isolate, scratch

from streamhub import Hub
from streamhub.formats.recording.names import recording_name
from streamhub.formats.recording.sidecar import Checkpoint, Origin, RunTotals
from streamhub.formats.recording.writer import RecordingWriter
from streamhub.signals.batch import NO_GAPS, PACKET, Batch, Block
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.timeaxis import TimeAxis

T0_NS = 1_700_000_000 * 10**9
FILE_BYTES = 256 << 20
KEY = "rig:s0"


def scalars(count, type_="float32"):
    return tuple(Signal(f"s{n}", type_) for n in range(count))


# For each shape: its layout, the rows in a packet, the packets in a batch, and the time between packets.
SHAPES = {
    "8-signals": (Layout(scalars(8), accumulate=True), 42, 3000, 42_000),
    "waveform": (Layout((Signal("s0", "int16", (16384,), time_mode="FIRST_SAMPLE"),)), 1, 100, 10**6),
    "40-scalars": (Layout(scalars(40, "float64")), 1, 300, 100_000),
    "2000-scalars": (Layout(scalars(2000)), 1, 30, 10**6),
}


def write_run(directory, shape, nbytes):
    """Write noise as the recorder would, and return the time after it."""
    layout, rows, count, step_ns = SHAPES[shape]
    (group,), written, packet, total = layout.groups, 0, 0, 0
    per_packet = rows * group.elements
    noise = np.random.default_rng(0).normal(0, 1000, (7, len(group.members), count * per_packet))
    noise = noise.astype(group.dtype)
    directory.mkdir(parents=True)
    while written < nbytes:
        origin = Origin(
            source="rig", run=T0_NS, before=RunTotals(total), checkpoint=Checkpoint(1, 0, total, 0)
        )
        with RecordingWriter(
            directory / recording_name("rig", T0_NS // 1000 + packet), layout, origin
        ) as writer:
            while writer.size < min(FILE_BYTES, nbytes - written):
                packets, starts = np.zeros(count, PACKET), T0_NS + (packet + np.arange(count)) * step_ns
                packets["time_ns"], packets["rows"] = starts, rows
                spread = (np.full(count, step_ns), np.full(count, per_packet)) if per_packet > 1 else ()
                block = Block(noise[packet // count % 7], TimeAxis(starts, *spread))
                writer.write(Batch(layout, packets, [block], NO_GAPS), direct=True)
                packet += count
            written, total = written + writer.size, total + writer.rows
    return T0_NS + packet * step_ns


def timed(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    return (time.perf_counter() - start) * 1e3, result


class RecordedRun:
    """A hub whose only data is one run, which it has indexed."""

    def __init__(self, closing, shape, gigabytes):
        plant = closing.enter_context(contextlib.closing(Plant(closing.enter_context(scratch()))))
        end_ns = write_run(plant.data_dir / "recordings", shape, gigabytes * 10**9)
        self.span_ns, self.process = end_ns - T0_NS, plant.up()
        with contextlib.closing(plant.connect()) as ws:
            ws.state("recorded", lambda message: KEY in message["signals"])
        self.hub = closing.enter_context(Hub(plant.bus))
        cold_ms, _ = timed(self.hub.zoom, KEY, T0_NS, end_ns)
        index_bytes = sum(path.stat().st_size for path in plant.data_dir.glob("recordings/.index/*"))
        share = index_bytes / gigabytes / 1e7
        print(f"{shape}, {gigabytes} GB: indexed in {cold_ms / 1e3:.1f} s; the index is {share:.1f} % of it")

    def zoom_ms(self, random, power):
        """Time a zoom of 1 / 3**power of the run, at a random place."""
        width_ns = self.span_ns // 3**power
        t0_ns = T0_NS + int(random.integers(0, self.span_ns - width_ns + 1))
        return timed(self.hub.zoom, KEY, t0_ns, t0_ns + width_ns)[0]


def run(shape):
    with contextlib.ExitStack() as closing:
        runs, random = [RecordedRun(closing, shape, size) for size in (1, 10)], np.random.default_rng(1)
        os.sync()
        for power in range(14):
            # The two take turns, so that the machine's drift affects both alike.
            times_ms = np.array([[each.zoom_ms(random, power) for each in runs] for _ in range(30)])
            (small, large), worst = np.median(times_ms, axis=0), times_ms.max()
            print(f"  1/3^{power:<2}: {small:5.2f} ms at 1 GB, {large:5.2f} at 10 GB, {worst:5.2f} at worst")
        resident_mb = [each.process.family()[0].memory_full_info().uss // 10**6 for each in runs]
        hub, end_ns = runs[0].hub, T0_NS + runs[0].span_ns
        samples = hub.measure(KEY, T0_NS, end_ns)[KEY].count
        rates = (
            f"{name} {samples / timed(getattr(hub, name), KEY, T0_NS, end_ns)[0] / 1e3:.1f}"
            for name in ("measure", "spectrum", "read")
        )
        print(f"  over 1 GB, in million samples a second: {', '.join(rates)}; the hubs have {resident_mb} MB")


if __name__ == "__main__":
    isolate()
    for shape in sys.argv[1:] or SHAPES:
        run(shape)
