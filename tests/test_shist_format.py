import os
import struct

import numpy as np
import pytest
from harness import DATA
from history_rig import reference_file
from hypothesis import given
from hypothesis import strategies as st

from streamhub.formats.history.reader import read_history
from streamhub.formats.history.shist import HistoryFileError, RingFile, to_nanoseconds, to_seconds


def pairs_at(times):
    return np.column_stack([times, np.arange(len(times))]).astype(np.float64)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("source") / "x.shist"


def test_a_wrapped_file_has_the_documented_bytes(path):
    RingFile.create(path, 4, 10, [np.array([[1.0, 10], [2, 20], [3, 30], [4, 40], [5, 50]])])
    header = b"SHR1" + struct.pack("<5I2d", 1, 4, 1, 4, 10, 2.0, 5.0) + bytes(24)
    assert path.read_bytes() == header + struct.pack("<8d", 5, 50, 2, 20, 3, 30, 4, 40)


def test_a_new_file_has_its_full_size_and_takes_no_room(path):
    RingFile.create(path, 16_000_000)
    assert path.stat().st_size == 64 + 16 * 16_000_000
    assert path.stat().st_blocks * 512 < 1 << 20


class Killed(Exception):
    pass


def pwrite_killed_after(left):
    """Return an `os.pwrite` that dies after `left` bytes of data. A header counts as 8, and is atomic."""
    pwrite = os.pwrite

    def write(fd, data, offset):
        nonlocal left
        if offset and left < len(data):
            pwrite(fd, data[:left], offset)
        left -= len(data) if offset else 8
        if left < 0:
            raise Killed
        return pwrite(fd, data, offset)

    return write


@pytest.mark.parametrize("times", [np.arange(1.0, 18), np.full(17, 5.0)], ids=["rising", "equal"])
def test_a_kill_at_any_write_leaves_consecutive_pairs_up_to_the_last_flushed(path, times):
    pairs = pairs_at(times)
    for left in range(0, 150, 4):
        RingFile.create(path, 8, 1, [pairs[:11]])
        with RingFile(path, writable=True) as ring, pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "pwrite", pwrite_killed_after(left))
            try:
                ring.append(pairs[11:])
            except Killed:
                assert left < 144
        kept = read_history(path).v
        assert len(kept) >= 6
        assert kept[-1] >= 10
        assert (np.diff(kept) == 1).all()


@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 1000]), st.integers(1, 900)), min_size=1, max_size=8), st.data()
)
def test_search_agrees_with_numpy_on_uneven_and_repeated_times(path, runs, data):
    times = 1 + np.concatenate([np.full(count, step) for step, count in runs]).cumsum()
    RingFile.create(path, 3000, 1, [pairs_at(times)])
    times = times[-3000:]
    t = data.draw(st.sampled_from(times.tolist())) + data.draw(st.sampled_from([-1e7, -0.5, 0, 0.5, 1e7]))
    with RingFile(path) as ring:
        assert [ring.search(t, side) for side in ("left", "right")] == [
            times.searchsorted(t, side) for side in ("left", "right")
        ]


@given(st.integers(0, 2**31 * 10**9 - 10**9))
def test_times_come_back_within_half_a_step_of_float64(t_ns):
    assert abs(int(to_nanoseconds(to_seconds(t_ns))) - t_ns) <= 120


def test_a_reference_file_reads_by_range_and_in_chunks(tmp_path):
    slots = [[14, 4], [15, 5], [11, 1], [12, 2], [13, 3]]
    path = reference_file(tmp_path / "psu/I.shist", slots, head=2, count=5, oldest=11, newest=15)
    history = read_history(str(path))
    assert (history.key, len(history), history.t0, history.t1, history.exact) == ("psu:I", 5, 11, 15, True)
    assert history.v.tolist() == [1, 2, 3, 4, 5]
    assert history.read(12, 14).t_ns.tolist() == [12 * 10**9, 13 * 10**9, 14 * 10**9]
    assert [chunk.v.tolist() for chunk in history.chunks(size=2)] == [[1, 2], [3, 4], [5]]
    assert not len(history.read(20, 30).t)


@pytest.mark.parametrize(
    ("slots", "kept"),
    [
        ([[16, 6], [12, 2], [13, 3], [14, 4], [15, 5]], [2, 3, 4, 5]),
        ([[11, 1], [12, 2], [13, 3], [0, 0], [0, 0]], [1, 2, 3]),
    ],
    ids=["data ahead of the header", "header ahead of the data"],
)
def test_only_the_ordered_part_is_read_where_header_and_data_disagree(path, slots, kept):
    reference_file(path, slots, head=0, count=5, oldest=11, newest=15)
    assert read_history(path).v.tolist() == kept


def test_chunks_leave_out_what_a_writer_overwrites_meanwhile(path):
    pairs = pairs_at(np.arange(1.0, 18))
    RingFile.create(path, 12, 1, [pairs[:12]])
    chunks = read_history(path).chunks(size=3)
    first = next(chunks)
    with RingFile(path, writable=True) as ring:
        ring.append(pairs[12:])
    assert [*first.v, *(v for chunk in chunks for v in chunk.v)] == [0, 1, 2, 5, 6, 7, 8, 9, 10, 11]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda raw: b"", "SHR1"),
        (lambda raw: b"SHR2" + raw[4:], "SHR1"),
        (lambda raw: raw[:4] + b"\2" + raw[5:], "version is 2"),
        (lambda raw: raw[:16] + b"\xff" + raw[17:], "past its capacity"),
        (lambda raw: raw[:-1], "has 191 bytes"),
        (lambda raw: raw[:64] + b"\xff" * 128, "out of order"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(path, spoil, cause):
    RingFile.create(path, 8, 1, [pairs_at(np.arange(1, 9))])
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(HistoryFileError, match=cause):
        read_history(path)


def test_the_files_of_version_1_open():
    folder = DATA / "stored/history-v1/psu"
    archive = read_history(folder / "I%2Fout.shist")
    assert (archive.key, archive.exact, archive.v.tolist()) == ("psu:I/out", False, [2, 3, 4, 5, 6, 7, 8, 9])
    assert archive.gaps.tolist() == [[1700000004, 1700000015]]
    assert read_history(folder / "I%2Fout.trend").v.tolist() == [0, 4]
    capture = read_history(folder / "I%2Fout.cap")
    assert (capture.exact, capture.v.tolist()) == (True, [6, 7])
