"""History takes room only when what is stored does not fit, from the oldest samples, and says so."""

import random
import shutil
import threading

import numpy as np
import pytest
from history_rig import T0, Rig, S, batch_of, reference_file, scalars

from streamhub.bus.actor import SAVE_DELAY_S
from streamhub.bus.settings import MB

X = scalars("x")
MS = S // 1000


def many(count):
    return scalars(*(f"ch{n}" for n in range(count)))


def used_bytes(root):
    return sum(path.stat().st_blocks * 512 for path in root.glob("*/*"))


@pytest.mark.parametrize("guest_hz", [1, 1000])
def test_a_guest_changes_neither_the_stored_samples_nor_the_next(tmp_path, guest_hz):
    with Rig(tmp_path, total_mb=120, sources="sg") as rig:
        next_ns = rig.stream(X, np.arange(50_000), 1000, batch_s=10)
        rig.stream(many(50), np.ones((50, 3 * guest_hz)), guest_hz, t0_ns=next_ns, source="g")
        next_ns = rig.stream(X, np.arange(50_000, 53_000), 1000, t0_ns=next_ns)
    with Rig(tmp_path, total_mb=120, sources="sg") as rig:
        rig.stream(many(50), np.ones((50, 3 * guest_hz)), guest_hz, t0_ns=next_ns, source="g")
        rig.stream(X, np.arange(53_000, 56_000), 1000.1, t0_ns=next_ns)
        assert rig.exact_values() == list(range(56_000))
        assert rig.state().room_taken is None


def test_many_slow_signals_leave_a_new_fast_one_its_every_sample(tmp_path):
    with Rig(tmp_path, total_mb=750, sources="sg") as rig:
        rig.stream(many(100), np.ones((100, 2)), 1, source="g")
        rig.stream(X, np.arange(3000), 1000)
        assert rig.exact_values() == list(range(3000))


def test_samples_that_fit_a_lower_budget_stay_exact_beside_the_envelope_that_follows(tmp_path):
    with Rig(tmp_path, mpts=4) as rig:
        next_ns = rig.stream(X, np.arange(320_000), 1000, batch_s=80)
        rig.replan(history_mpts=2)
        assert (rig.file().capacity, rig.file().count, rig.file().exact) == (2_000_000, 320_000, True)
        rig.stream(X, np.arange(4000), 1000, t0_ns=next_ns)
        assert (rig.state().signals["s:x"].bucket, rig.state().room_taken) == (4, None)
    with Rig(tmp_path, mpts=2) as rig:
        assert rig.exact_values(t0_ns=T0, t1_ns=next_ns - MS) == list(range(320_000))
        assert rig.exact_values(t0_ns=next_ns) is None


def test_a_budget_that_is_too_low_thins_only_the_oldest_and_says_so(tmp_path, caplog):
    with Rig(tmp_path) as rig:
        rig.stream(X, np.arange(100_000), 1000, batch_s=50)
        rig.replan(history_mpts=0.09)
        assert rig.exact_values(t0_ns=T0 + 12 * S) == list(range(12_000, 100_000))
        assert (rig.exact_values(t1_ns=T0 + 11 * S), rig.file().v[0], rig.file().count) == (None, 0, 90_000)
        assert "needed room from s:x" in rig.state().room_taken
    assert "needed room from s:x" in caplog.text


def test_a_full_archive_thins_its_exact_samples_before_it_gives_up_any_of_the_span(tmp_path):
    with Rig(tmp_path, span_s=100) as rig:
        next_ns = rig.stream(X, np.arange(9000), 1000)
        rig.replan(history_mpts=0.01)
        rig.stream(X, np.arange(9000, 90_000), 1000, t0_ns=next_ns, batch_s=9)
        assert (rig.file().v[0], rig.file().v[-1]) == (0, 89_999)


@pytest.mark.parametrize("total_mb", [None, 100])
def test_another_hub_s_file_stays_whole_though_it_is_over_the_budget(tmp_path, monkeypatch, total_mb):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=10 * MB))
    slots = np.column_stack([T0 / S + np.arange(200_000) / 1000, np.arange(200_000)])
    ends = {"oldest": slots[0, 0], "newest": slots[179_999, 0]}
    path = reference_file(tmp_path / "s/x.shist", slots, head=180_000, count=180_000, **ends)
    before = path.read_bytes()
    with Rig(tmp_path, mpts=0.16, span_s=190, total_mb=total_mb, sources="sg") as rig:
        rig.stream(X, np.arange(2000), 1000, source="g")
        assert path.read_bytes() == before
    with Rig(tmp_path, mpts=0.16, span_s=190, total_mb=total_mb) as rig:
        rig.stream(X, np.arange(180_000, 182_000), 1000, t0_ns=T0 + 180 * S)
        assert (rig.exact_values(), rig.state().room_taken) == (list(range(182_000)), None)


@pytest.mark.parametrize(
    "options", [{"decimation": 10}, {"span_s": 5}, {"span_s": 1e6}, {"mpts": 0.001}, {"total_mb": 1}]
)
def test_a_restart_with_other_settings_keeps_the_stored_samples(tmp_path, options):
    with Rig(tmp_path) as rig:
        next_ns = rig.stream(X, np.arange(20_000), 1000, batch_s=10)
    with Rig(tmp_path, **options) as rig:
        rig.stream(X, np.arange(2000), 1000, t0_ns=next_ns)
        assert rig.exact_values(t0_ns=T0, t1_ns=next_ns - MS) == list(range(20_000))


def test_a_burst_too_fast_to_keep_whole_leaves_the_earlier_samples_exact(tmp_path):
    with Rig(tmp_path) as rig:
        next_ns = rig.stream(X, np.arange(20_000), 1000, batch_s=10)
        rig.stream(X, np.zeros(300_000), 100_000, t0_ns=next_ns, rows=100)
        assert rig.state().signals["s:x"].bucket > 1
        assert rig.exact_values(t0_ns=T0, t1_ns=next_ns - MS) == list(range(20_000))


def test_an_archive_grows_before_it_would_overwrite_samples_within_the_span(tmp_path):
    with Rig(tmp_path, span_s=20) as rig:
        next_ns = rig.stream(X, np.arange(200), 100)
        rig.stream(X, np.arange(200, 3260), 180, t0_ns=next_ns)
        assert rig.exact_values() == list(range(3260))


def test_the_total_holds_and_the_oldest_samples_give_way(tmp_path):
    with Rig(tmp_path, total_mb=2.6, span_s=100, sources="sg") as rig:
        next_ns = rig.stream(X, np.arange(100_000), 1000, batch_s=10)
        for _ in range(10):
            next_ns = rig.stream(many(7), np.ones((7, 10_000)), 1000, t0_ns=next_ns, batch_s=10, source="g")
            assert used_bytes(tmp_path) <= 2.6 * MB
        assert "needed room from s:x" in rig.state().room_taken
        assert rig.exact_values(t1_ns=T0 + S) is None
        assert rig.exact_values(t0_ns=T0 + 80 * S, t1_ns=T0 + 99_999 * MS) == list(range(80_000, 100_000))
        assert rig.file().v[0] == 0


def test_guests_that_come_and_go_fill_no_more_than_the_total_and_the_oldest_go_first(tmp_path):
    with Rig(tmp_path, total_mb=0.2, span_s=100) as rig:
        for n in range(30):
            rig.sources = frozenset(["s", f"g{n}"])
            rig.replan()
            rig.stream(X, np.arange(n * 10, n * 10 + 10), 10, t0_ns=T0 + n * S)
            rig.stream(many(2), np.ones((2, 500)), 500, t0_ns=T0 + n * S, source=f"g{n}")
        guests = sorted({int(key[1:].partition(":")[0]) for key in rig.state().signals if key != "s:x"})
        assert guests == list(range(guests[0], 30))
        assert 5 < len(guests) == len(list(tmp_path.glob("g*"))) < 25
        assert used_bytes(tmp_path) <= 0.2 * MB
        assert rig.exact_values() == list(range(300))


def test_a_removed_source_is_forgotten_once_its_folder_is_deleted(tmp_path):
    with Rig(tmp_path) as rig:
        rig.stream(X, [1, 2], 1)
        shutil.rmtree(tmp_path / "s")
        rig.sources = frozenset()
        rig.replan()
        assert not rig.state().signals


def test_a_long_backlog_is_taken_at_once_at_its_own_rate(tmp_path):
    layout, values = many(4), np.tile(np.arange(700_000, dtype=float), (4, 1))
    for stop in (2000, 700_000):
        with Rig(tmp_path, stream_ns=2**62) as rig:
            for first in range(0, stop, 2000):
                rig.give(batch_of(layout, values[:, first : first + 2000], T0 + first * MS, 1000))
                rig.step()
            rig.settle()
            assert rig.state().problem is None
    file = rig.file("s/ch3.shist")
    assert (file.capacity, file.exact, len(file.gaps)) == (3_600_000, True, 0)
    np.testing.assert_array_equal(file.v, values[0])
    shutil.rmtree(tmp_path / "s")


@pytest.mark.parametrize("decimation", [1, 5])
@pytest.mark.parametrize(("first_row", "stream", "gaps"), [(100, 7, 0), (101, 7, 1), (0, 6, 1)])
def test_a_restart_has_a_gap_only_if_rows_are_missing(tmp_path, decimation, first_row, stream, gaps):
    with Rig(tmp_path / "killed", stream_ns=7, span_s=100, decimation=decimation) as rig:
        rig.stream(X, np.arange(100), 100)
        shutil.copytree(rig.root, tmp_path / "restarted")
    with Rig(tmp_path / "restarted", stream_ns=stream, span_s=100, decimation=decimation) as rig:
        rig.rows["s"] = first_row
        rig.stream(X, np.arange(100), 100, t0_ns=T0 + 60 * S)
    assert len(rig.file().gaps) == gaps


def test_a_batch_counts_as_saved_only_once_it_is_written(tmp_path):
    with Rig(tmp_path) as rig:
        next_ns, disk = rig.stream(X, [1, 2], 1), threading.Event()
        rig.writer.submit(disk.wait)
        rig.give(batch_of(X, [3], next_ns, 1))
        rig.actor.tick(rig.now + 60)
        saved_until = rig.actor.saved_until(rig.now + 60)
        disk.set()
        assert saved_until == rig.now - SAVE_DELAY_S
        rig.step(60)
        assert (rig.actor.saved_until(rig.now), rig.file().count) == (rig.now - SAVE_DELAY_S, 3)


@pytest.mark.parametrize("seed", range(4))
def test_no_stored_sample_is_lost_while_everything_fits(tmp_path, seed):
    """The model is the stretches that history has once served as exact, and the points in each file."""
    rng = random.Random(seed)
    budgets, sources, now_ns = [0, 0.1, 0.2, 16], {"s0"}, T0
    exact, points = {}, {}

    def start():
        options = {"total_mb": rng.choice([30, 100, None]), "span_s": rng.choice([600, 3600, 86_400])}
        options |= {"decimation": rng.choice([1, 1, 1, 5]), "trend_days": rng.choice([0, 1, 7])}
        return Rig(tmp_path, mpts=rng.choice(budgets), sources=sources, **options)

    rig = start()
    try:
        for _ in range(40):
            action = rng.choice(["send", "send", "send", "join", "leave", "budget", "restart"])
            if action == "send" and sources:
                source, rate_hz = rng.choice(sorted(sources)), rng.choice([1, 10, 1000, 2000])
                names = [f"ch{n}" for n in range(rng.choice([1, 2, 12]))]
                layout = scalars(*names, type_=rng.choice(["float64", "int16"]))
                values, t0_ns = np.tile(np.arange(2 * rate_hz), (len(names), 1)), now_ns
                now_ns = rig.stream(layout, values, rate_hz, t0_ns=t0_ns, source=source, after_gap=True)
                stretch = f"{source}:{rng.choice(names)}", t0_ns, now_ns - S // rate_hz
                if (found := rig.exact_values(*stretch)) is not None:
                    assert found == values[0].tolist()
                    exact[stretch] = found
            elif action in ("join", "leave"):
                sources ^= {f"s{rng.randrange(5)}"} if action == "join" else set(sorted(sources)[:1])
                rig.sources = frozenset(sources)
                rig.replan()
            elif action == "budget":
                rig.replan(history_mpts=rng.choice(budgets))
            elif action == "restart":
                rig.actor.close()
                rig = start()
            rig.settle()
            assert (rig.state().room_taken, rig.state().damage, rig.state().problem) == (None, None, None)
            assert {stretch: rig.exact_values(*stretch) for stretch in exact} == exact
            for path in tmp_path.glob("*/*.shist"):
                before, points[path] = points.get(path, []), rig.file(path).v
                np.testing.assert_array_equal(points[path][: len(before)], before)
    finally:
        rig.actor.close()
    assert points
