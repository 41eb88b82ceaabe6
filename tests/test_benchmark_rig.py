"""The benchmarks' verdicts can be trusted."""

import sys
from pathlib import Path

import numpy as np
import pytest

from streamhub.formats.recording.sidecar import Origin
from streamhub.formats.recording.writer import RecordingWriter
from streamhub.signals.batch import NO_GAPS, PACKET, Batch, Block
from streamhub.signals.timeaxis import TimeAxis
from streamhub.sim.workload import Workload

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

from rig.load import Load, Sent, check_recordings
from rig.search import Search
from rig.trial import Outcome


def record(directory, layout, values):
    packets = np.zeros(values.shape[1], PACKET)
    packets["rows"], packets["time_ns"] = 1, np.arange(len(packets))
    batch = Batch(layout, packets, [Block(values, TimeAxis(packets["time_ns"].copy()))], NO_GAPS)
    directory.mkdir()
    for name, part in (("a.bin", batch.cut(0, 1234)), ("b.bin", batch.cut(1234, len(packets)))):
        with RecordingWriter(directory / name, layout, Origin(source="s0", run=1)) as writer:
            writer.write(part)
    return directory


def test_one_wrong_or_missing_sample_fails_a_recording(tmp_path):
    (generator,) = Load(Workload(signals=2, loss=0.01)).generators(2.5)
    datagrams = [datagram for chunk in generator.chunks(2.5) for datagram in chunk.datagrams.tolist()]
    values = np.array([np.frombuffer(datagram[-8:], "<f4") for datagram in datagrams]).T.copy()

    def problems(name, values):
        return list(
            check_recordings(record(tmp_path / name, generator.layout, values), {"s0": Sent(generator, 2.5)})
        )

    assert problems("whole", values) == []
    assert problems("short", values[:, 1:]) == [
        f"s0's recording has {len(datagrams) - 1} of {len(datagrams)} rows"
    ]
    values[1, 2000] += 0.001
    assert problems("wrong", values) == ["s0's recording is wrong from row 2000"]


@pytest.mark.parametrize(("probe_limit", "limit"), [(20, 20), (300, 300), (100, 80)])
def test_the_search_ends_just_below_the_rate_that_full_runs_hold(probe_limit, limit):
    def trial(msps, seconds, verify):
        return Outcome(msps, seconds, problems=["lost"] * (msps > (limit if verify else probe_limit)))

    outcome = Search().highest(trial, 100)
    assert (outcome.lossless, outcome.seconds) == (True, 10)
    assert 0.9 * limit < outcome.msps <= limit
