"""A recording that is cut while the hub reads it must not end the process."""

import multiprocessing
import os
from contextlib import suppress

from recorded import T0_NS, random_batch, write_recording

from streamhub.formats.recording.library import IndexCache, RecordingFolder
from streamhub.formats.recording.names import recording_name
from streamhub.signals.layout import Layout, Signal

ROWS = 200_000


def open_reader(directory):
    return IndexCache().readers(RecordingFolder(directory).files(T0_NS), ["rig:n"], 0, 2 * T0_NS)[0]


def read_often(directory, opened):
    reader = open_reader(directory)
    opened.set()
    for _ in range(200):
        with suppress(OSError):
            list(reader.pages("rig:n", 0, 2 * T0_NS))
    for _ in range(10):
        open_reader(directory)  # which indexes it again


def test_a_reader_outlives_the_cutting_of_its_file(tmp_path):
    batch = random_batch(Layout((Signal("n", "uint64"),)), ROWS)
    path = write_recording(tmp_path / recording_name("rig", T0_NS // 1000), [batch])
    size, context = path.stat().st_size, multiprocessing.get_context("spawn")
    opened = context.Event()
    reader = context.Process(target=read_often, args=(tmp_path, opened))
    reader.start()
    assert opened.wait(30)
    while reader.is_alive():
        os.truncate(path, size // 2)
        os.truncate(path, size)
    assert reader.exitcode == 0
