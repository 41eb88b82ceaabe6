"""Any bytes are history files that can be read and added to, or a HistoryFileError.

uv run --group fuzz python tests/fuzz/fuzz_shist.py -max_total_time=60 "$(mktemp -d)" tests/data/stored
"""

import contextlib
import logging
import shutil
import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["streamhub"]):
    from streamhub.actors.history.files import Shared, SignalFiles
    from streamhub.actors.history.incidents import Incidents
    from streamhub.actors.history.reader import SignalReader
    from streamhub.actors.history.repair import load_files, load_notes, verify_files
    from streamhub.actors.history.sizing import Limits
    from streamhub.actors.history.sync import UnsyncedFiles
    from streamhub.bus.clock import HostClock
    from streamhub.bus.settings import HistorySettings
    from streamhub.formats.history.reader import read_history
    from streamhub.formats.history.shist import HistoryFileError


def use_as_the_hub_does(path):
    shared = Shared(HistorySettings(), HostClock(), UnsyncedFiles(), Incidents(HostClock()))
    files = SignalFiles(path, load_notes(path, "s:x", shared.incidents), shared)
    load_files(files)
    for points in (2, 100):
        trace = SignalReader("s:x", files, -(2**62), 2**62, None, lambda _: None).traces(points, "minmax")[
            "s:x"
        ]
        assert len(trace.t_ns) == len(trace.v) <= points
        assert (trace.t_ns[1:] >= trace.t_ns[:-1]).all()
    verify_files(files)
    files.writer.span_samples = 10.0
    files.fit(Limits(1000, 100, 100, 100), 1000, 10.0, lowered=True)
    files.write(np.array([[1.8e9, 1.0]]), np.zeros((0, 2)), 1, continued=False, replay=False)
    files.upkeep()
    files.trend.catch_up()


def read(data):
    path = FOLDER / "s/x.shist"
    for suffixes in ([".shist"], [".shist", ".gaps", ".trend", ".cap"], [".notes"]):
        path.parent.mkdir()
        for suffix in suffixes:
            path.with_suffix(suffix).write_bytes(data)
        with contextlib.suppress(HistoryFileError, FileNotFoundError):
            history = read_history(path)
            assert len(history.t) <= history.count <= history.capacity
        use_as_the_hub_does(path)
        shutil.rmtree(path.parent)


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as directory:
        FOLDER = Path(directory)
        atheris.Setup(sys.argv, read)
        atheris.Fuzz()
