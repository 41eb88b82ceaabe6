"""What recording costs beside a bare interleave and write, and how fast exports are beside a copy."""

import argparse
import io
import os
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from recorded import SteppedRecorder, random_batch, write_recording

from streamhub.cli.export import export
from streamhub.formats.recording.reader import read_recording
from streamhub.signals.layout import Layout, Signal

MB = 1 << 20
ROUNDS = 3


def scalars(count, accumulate=True, **kind):
    return Layout(tuple(Signal(f"ch{i}", **kind) for i in range(count)), accumulate)


# name: layout, packets a batch, rows a packet
SHAPES = {
    "8 float32, 42 rows a packet": (scalars(8), 1500, 42),
    "8 int16": (scalars(8, type="int16"), 1500, 84),
    "8 quantised": (scalars(8, quant="int16", range_min=-10.0, range_max=10.0), 1500, 84),
    "2000 scalars": (scalars(2000, False), 33, 1),
    "a 64 K-sample waveform": (Layout((Signal("wave", shape=(65536,)),)), 8, 1),
}


def best(job, clock):
    """The least of a few rounds, each in a new directory."""
    times = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as directory:
            began = clock()
            job(Path(directory))
            times.append(clock() - began)
    return min(times)


def interleave_and_write(directory, batch, count):
    """The baseline, which has its values in their native type already and ends on the disk as a run does."""
    signal = batch.layout.signals[0]
    values = signal.native(batch.blocks[0].values)
    rows = np.empty(values.shape[::-1], values.dtype)
    with (directory / "plain.bin").open("wb", buffering=0) as file:
        for _ in range(count):
            rows[...] = values.T
            data = rows.data.cast("B")
            for start in range(0, len(data), MB):
                file.write(data[start : start + MB])
        os.fdatasync(file.fileno())


def record(directory, batch, count, sources=("rig",)):
    with SteppedRecorder(directory, sources) as recorder:
        recorder.start()
        for _ in range(count):
            for source in sources:
                recorder.send(batch, source)
            recorder.step(0.1 if len(sources) > 1 else 0)
        assert recorder.stop().sources[sources[0]].rows == count * batch.rows


def recording(megabytes):
    print("CPU ns a sample: recorder, interleave and write, ratio (target: at most 1.5)")
    for name, (layout, packets, rows) in SHAPES.items():
        batch = random_batch(layout, packets, rows=rows)
        samples = batch.blocks[0].values.size
        count = megabytes * MB // (samples * layout.signals[0].dtype.itemsize)
        ours, plain = (
            best(lambda directory, job=job, b=batch, n=count: job(directory, b, n), time.process_time)
            for job in (record, interleave_and_write)
        )
        scale = 1e9 / (count * samples)
        print(f"  {name:32} {ours * scale:6.2f} {plain * scale:6.2f} {ours / plain:6.2f}")
    sources = tuple(f"s{i}" for i in range(256))
    batch = random_batch(scalars(8, False), 1)
    cpu_s = best(lambda directory: record(directory, batch, 50, sources), time.process_time)
    print(f"  256 sources at 10 Hz for 5 s, opening and closing included: {cpu_s / 5:.2f} cores")


def quietly_export(path, output, **options):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        export([path], output, **options)


def exporting(megabytes):
    print(f"MB/s of {megabytes} MB: to HDF5, copied, ratio (target: at least 0.5); batches(); to CSV")
    for name, (layout, packets, rows) in SHAPES.items():
        size = packets * rows * sum(s.dtype.itemsize * s.elements for s in layout.signals)
        count = megabytes * MB // size
        with tempfile.TemporaryDirectory() as directory:
            batches = (
                random_batch(layout, packets, first_packet=i * packets, rows=rows) for i in range(count)
            )
            path = write_recording(Path(directory, "rig.bin"), batches)
            small = write_recording(Path(directory, "small.bin"), [random_batch(layout, packets, rows=rows)])
            hdf5, copy, read, text = (
                best(job, time.perf_counter)
                for job in (
                    lambda out, path=path: quietly_export(path, out / "out.h5"),
                    lambda out, path=path: shutil.copyfile(path, out / "copy.bin"),
                    lambda _, path=path: sum(batch.rows for batch in read_recording(path).batches()),
                    lambda out, small=small: quietly_export(small, out / "out.csv"),
                )
            )
        total = count * size / MB
        print(
            f"  {name:32} {total / hdf5:6.0f} {total / copy:6.0f} {copy / hdf5:6.2f}"
            f" {total / read:6.0f} {size / MB / text:6.1f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["recording", "exporting"])
    parser.add_argument("--megabytes", type=int, default=512)
    arguments = parser.parse_args()
    for part in (recording, exporting):
        if arguments.part in (None, part.__name__):
            part(arguments.megabytes)
