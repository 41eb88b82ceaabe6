import numpy as np
import pytest
from harness import DATA, Process, streamhub, wait_until
from recorded import CYCLE_NS, random_batch, write_recording

from streamhub.formats.datagrams import udps
from streamhub.formats.recording.reader import read_recording, read_recordings
from streamhub.signals.batch import Cause, make_gap
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.replay import replay_chunks, split_segments
from streamhub.sim.server import UdpsServer

ONE = Layout((Signal("a"),))
TIMED = Layout(
    (
        Signal("Time", "uint64"),
        Signal("big", "int64"),
        Signal("wave", "float32", (500,), time_mode="FIRST_SAMPLE", sampling_rate=1e6, time_signal=0),
    ),
    accumulate=True,
)


def replayed(paths, count=None, speed=1, rate_hz=None):
    """The counter, clock and layout of each message. With a count, it loops."""
    segments = split_segments(read_recordings(paths), speed, rate_hz)
    found = []
    with UdpsServer(segments[0].layout, fragment_bytes=udps.MAX_PAYLOAD_BYTES) as server:
        for datagrams, due_s in replay_chunks(segments, server, loop=bool(count)):
            for (header, payload), at_s in zip(
                map(udps.decode_datagram, datagrams.tolist()), due_s, strict=True
            ):
                found.append((header.counter, int.from_bytes(payload[:8], "little"), server.layout))
                assert found[-1][1] == round(at_s * 1e9)
            if count and len(found) >= count:
                break
    return map(list, zip(*found, strict=True))


def test_gaps_keep_their_length_and_losses_their_count(tmp_path):
    batches = [
        random_batch(ONE, 3, gaps=make_gap(Cause.LOST, 0, 0, packet=3, rows=4, messages=4)),
        random_batch(ONE, 2, first_packet=7),
        random_batch(ONE, 1, first_packet=5000, gaps=make_gap(Cause.SILENCE, 0, 0)),
    ]
    counters, hrt, _ = replayed([write_recording(tmp_path / "a.bin", batches)])
    assert counters == [0, 1, 2, 7, 8, 9]
    assert np.diff(hrt).tolist() == [n * CYCLE_NS for n in (1, 1, 5, 1, 4992)]


def test_speed_scales_the_clock_and_the_rates_and_a_loop_runs_on(tmp_path):
    path = write_recording(tmp_path / "a.bin", [random_batch(TIMED, 3)])
    counters, hrt, layouts = replayed([path], 9, speed=4)
    assert counters == list(range(9))
    assert np.diff(hrt) == pytest.approx(CYCLE_NS / 4, abs=1)
    assert (layouts[0].signals[2].sampling_rate, layouts[0].signals[2].time_signal) == (4e6, None)
    assert list(replayed([path]))[2][0] == TIMED


def test_runs_with_other_signals_follow_under_a_new_config(tmp_path):
    write_recording(tmp_path / "a.bin", [random_batch(ONE, 2)])
    write_recording(tmp_path / "b.bin", [random_batch(TIMED, 1)], run=1)
    counters, _, layouts = replayed([tmp_path])
    assert (counters, layouts) == ([0, 1, 2], [ONE, ONE, TIMED])


def test_a_real_file_is_paced_by_its_time_signal_or_by_the_rate():
    path = DATA / "udpsender/array_1000.bin"
    recording = read_recording(path)
    _, hrt, layouts = replayed([path])
    assert np.diff(hrt).tolist() == (np.diff(recording["Time"]) * 1000).tolist()
    assert [s.time_mode for s in layouts[0].signals if s.elements > 1] == ["FIRST_SAMPLE"]
    assert set(np.diff(list(replayed([path], rate_hz=50))[1])) == {20_000_000}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["header_only.bin"], "has no rows"),
        (["absent.bin"], "cannot read absent.bin"),
        (["scalars.bin", "--speed", "0"], "--speed must be above 0"),
    ],
)
def test_what_cannot_be_replayed_is_refused_in_one_line(arguments, cause):
    result = streamhub("replay", *arguments, cwd=DATA / "filewriter")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr


def test_recording_a_replay_gives_the_same_files(plant, tmp_path):
    rows = np.random.default_rng(0).integers(1, 9, 40)
    ours = write_recording(tmp_path / "ours.bin", [random_batch(TIMED, 40, rows=rows)])
    originals = {"ours": ours, "real": DATA / "filewriter/arrays.bin"}
    replays = {name: Process("replay", path, "--port", 0, "--speed", 2) for name, path in originals.items()}
    plant.processes += replays.values()
    sources = " ".join(
        '{} = {{ Addr = "{}" Port = {} }}'.format(name, *replay.line().split(":"))
        for name, replay in replays.items()
    )
    plant.up(config=f"Recorder = {{ AutoStart = 1 }} Sources = {{ {sources} }}")
    client = plant.connect()
    assert [replay.popen.wait(30) for replay in replays.values()] == [0, 0]
    total = sum(read_recording(path).rows for path in originals.values())
    wait_until(lambda: sum(source["rowsWritten"] for source in client.call("recInfo")["perSource"]) == total)
    client.call("recStop")
    for name, path in originals.items():
        (copy,) = (plant.data_dir / "recordings").glob(f"{name}_*.bin")
        assert copy.read_bytes() == path.read_bytes()
