"""A damaged history file is never served as whole, and loses no more than what is damaged."""

import errno
import os
import stat
import threading
from pathlib import Path

import numpy as np
import pytest
from history_rig import T0, Rig, S, batch_of, reference_file, scalars

from streamhub.formats.history.reader import read_history
from streamhub.formats.history.shist import HistoryFileError

X, XY = scalars("x"), scalars("x", "y")
MS = S // 1000
COUNT = 50_000


def offset(pair):
    return 64 + 16 * pair


def zero(path, start, stop):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(stop - start))


def fill(root, **options):
    with Rig(root, stream_ns=1, **options) as rig:
        rig.stream(XY, np.tile(np.arange(COUNT), (2, 1)), 1000, batch_s=10)
    return root / "s/x.shist"


@pytest.mark.parametrize(
    ("spoil", "lost"),
    [
        (lambda path: os.truncate(path, offset(30_000) + 9), range(30_000, COUNT)),
        (lambda path: os.truncate(path, 0), range(COUNT)),
        (lambda path: zero(path, 0, offset(COUNT)), range(COUNT)),
        (lambda path: zero(path, offset(0), offset(COUNT)), range(COUNT)),
        (lambda path: zero(path, offset(0), offset(1000)), range(1000)),
        (lambda path: zero(path, offset(20_000), offset(20_256)), range(20_000, 20_256)),
        (lambda path: zero(path, offset(10_000), offset(COUNT)), range(10_000, COUNT)),
    ],
    ids=["cut", "empty", "zeros", "zeros after the header", "first block", "middle block", "last blocks"],
)
def test_a_damaged_archive_keeps_its_other_samples_and_shows_the_loss(tmp_path, spoil, lost):
    path = fill(tmp_path, trend_days=0)
    spoil(path)
    try:
        offline = read_history(path)
        assert len(offline.v) < COUNT
        assert not offline.exact
    except HistoryFileError:
        pass
    kept = [n for n in range(COUNT) if n not in lost]
    for is_first_start in (True, False):
        with Rig(tmp_path, trend_days=0) as rig:
            assert not is_first_start or "x.shist" in rig.state().damage
            trace = rig.zoom(t0_ns=T0, t1_ns=T0 + (COUNT - 1) * MS, points=COUNT)
            assert (trace.v.tolist(), trace.exact) == (kept, False)
            ((before_ns, after_ns),) = trace.gaps_ns
            assert before_ns < T0 + lost[0] * MS + 120 and T0 + lost[-1] * MS - 120 < after_ns
            if kept:
                assert rig.exact_values("s:x", *[T0 + kept[0] * MS] * 2) == kept[:1]
            assert rig.exact_values("s:y") == list(range(COUNT))
    with Rig(tmp_path, trend_days=0) as rig:
        rig.stream(X, [1, 2], 1, t0_ns=T0 + 60 * S)
        assert rig.exact_values(t0_ns=T0 + 60 * S) == [1, 2]
    assert not read_history(path).exact


def test_a_cut_in_a_wrapped_archive_keeps_the_samples_on_both_sides(tmp_path):
    os.truncate(fill(tmp_path, span_s=40, trend_days=0), offset(25_000))
    with Rig(tmp_path) as rig:
        assert rig.zoom(points=COUNT).v.tolist() == [*range(10_000, 25_000), *range(40_000, COUNT)]


def test_a_cut_that_took_only_unused_room_loses_nothing(tmp_path):
    os.truncate(fill(tmp_path), offset(COUNT))
    with Rig(tmp_path) as rig:
        assert rig.exact_values() == list(range(COUNT))


def test_retained_batches_make_a_cut_archive_whole_again(tmp_path):
    os.truncate(fill(tmp_path), offset(30_000))
    fill(tmp_path)
    with Rig(tmp_path) as rig:
        assert (rig.exact_values(), len(rig.zoom().gaps_ns)) == (list(range(COUNT)), 0)


def test_the_trend_stands_in_for_an_empty_archive(tmp_path):
    os.truncate(fill(tmp_path, span_s=10), 0)
    with Rig(tmp_path) as rig:
        trace = rig.zoom()
        assert (trace.v[0], trace.v[-1] > 40_000, trace.exact) == (0, True, False)


def test_damage_under_a_running_hub_is_found_by_the_read_that_meets_it(tmp_path):
    path = fill(tmp_path)
    with Rig(tmp_path) as rig:
        zero(path, offset(20_000), offset(20_256))
        assert rig.exact_values() is None
        rig.settle()
        assert rig.exact_values(t0_ns=T0 + 20_256 * MS) == list(range(20_256, COUNT))
        assert rig.state().damage


@pytest.mark.parametrize("size", [0, offset(0), offset(20)])
def test_a_cut_trend_shows_what_the_archive_cannot_make_again(tmp_path, size):
    os.truncate(fill(tmp_path, span_s=10).with_suffix(".trend"), size)
    with Rig(tmp_path) as rig:
        assert ((rig.zoom().gaps_ns - T0 - 25 * S).prod(axis=1, dtype=float) < 0).any()
        assert rig.exact_values(t0_ns=T0 + 40 * S) == list(range(40_000, COUNT))


@pytest.mark.parametrize(
    "spoil", [lambda path: os.truncate(path, 0), lambda path: zero(path, offset(1), 200)]
)
def test_lost_gaps_are_found_again_from_the_archive(tmp_path, spoil):
    with Rig(tmp_path) as rig:
        for pulse in range(4):
            rig.stream(X, np.arange(100), 100, t0_ns=T0 + pulse * 5 * S, after_gap=True)
        gaps = rig.zoom().gaps_ns.tolist()
    spoil(tmp_path / "s/x.gaps")
    with Rig(tmp_path) as rig:
        assert (len(gaps), rig.zoom().gaps_ns.tolist(), len(rig.exact_values())) == (3, gaps, 400)


def test_empty_notes_keep_the_samples_but_not_their_claim_to_be_exact(tmp_path):
    fill(tmp_path).with_suffix(".notes").touch()
    with Rig(tmp_path) as rig:
        assert (len(rig.zoom(points=COUNT).v), rig.exact_values()) == (COUNT, None)


@pytest.mark.parametrize("name", ["s/x.shist.sum", ".history.positions"])
@pytest.mark.parametrize("start", [0, offset(100)])
def test_files_that_can_be_made_again_lose_nothing(tmp_path, name, start):
    fill(tmp_path)
    zero(tmp_path / name, start, start + 4096)
    with Rig(tmp_path) as rig:
        assert rig.exact_values() == list(range(COUNT))
        assert (np.diff(rig.zoom(points=100).v) < 2500).all()


def test_another_hub_s_jittering_times_are_no_damage(tmp_path):
    times = T0 / S + np.arange(1000) / 1000
    times[[1, 500, 998]] += -0.005, 0.005, 0.005
    slots = np.column_stack([times, np.arange(1000)])
    reference_file(tmp_path / "s/x.shist", slots, head=0, count=1000, oldest=times[0], newest=times[-1])
    with Rig(tmp_path) as rig:
        assert (rig.exact_values(t0_ns=T0), rig.state().damage) == (list(range(1000)), None)


def test_an_archive_that_a_full_disk_keeps_from_being_repaired_is_not_served_as_empty(tmp_path, monkeypatch):
    def pwrite(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    os.truncate(fill(tmp_path), 0)
    monkeypatch.setattr(os, "pwrite", pwrite)
    with Rig(tmp_path) as rig:
        trace = rig.zoom(t0_ns=T0, t1_ns=T0 + COUNT * MS, points=COUNT)
        assert (trace.exact, len(trace.gaps_ns)) == (False, 1)
        monkeypatch.undo()
        rig.stream(X, [1, 2], 1, t0_ns=T0 + 60 * S)
        assert rig.exact_values(t0_ns=T0 + 60 * S) == [1, 2]


def test_no_sample_is_repeated_when_the_saved_positions_are_lost(tmp_path):
    with Rig(tmp_path, stream_ns=T0) as rig:
        rig.stream(X, np.arange(100), 100)
    (positions,) = tmp_path.glob(".*.positions")
    os.truncate(positions, 5)
    with Rig(tmp_path, stream_ns=T0) as rig:
        rig.stream(X, np.arange(200), 100)
        assert (rig.exact_values(), rig.state().problem) == (list(range(200)), None)


def test_files_are_synced_each_flush_interval_though_directories_cannot_be(tmp_path, monkeypatch):
    synced = []

    def fsync(fd):
        assert threading.current_thread() is not threading.main_thread()
        if stat.S_ISDIR(os.fstat(fd).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        synced.append(Path(f"/proc/self/fd/{fd}").readlink().name)

    monkeypatch.setattr(os, "fsync", fsync)
    with Rig(tmp_path, flush_interval_s=5) as rig:
        for second in range(21):
            rig.give(batch_of(X, [1, 2], T0 + second * S, 2))
            rig.step(1)
        assert synced.count("x.shist") == 5
        assert rig.state().problem is None
        rig.give(batch_of(X, [1, 2], T0 + 21 * S, 2))
    assert synced.count("x.shist") == 6


def test_a_file_that_cannot_be_synced_is_a_problem_and_is_still_written(tmp_path, monkeypatch):
    def fsync(fd):
        raise OSError(errno.EIO, "Input/output error")

    with Rig(tmp_path) as rig:
        next_ns = rig.stream(X, [1, 2], 1)
        monkeypatch.setattr(os, "fsync", fsync)
        rig.stream(X, [3, 4], 1, t0_ns=next_ns)
        assert ("cannot be synced" in rig.state().problem, rig.exact_values()) == (True, [1, 2, 3, 4])
