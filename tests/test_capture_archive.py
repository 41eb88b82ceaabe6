import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from fakes import FakeLink
from harness import DATA, PATIENCE_S, wait_until
from recorded import T0_NS, random_batch

from streamhub import Hub
from streamhub.actors.store.capture_archive import CaptureArchive
from streamhub.actors.store.capture_queue import DEFAULT_LIMIT, WriteRateLimit
from streamhub.bus.errors import Refused
from streamhub.bus.messages.capture_archive import GetCaptureKeys, LabelCapture, ListCaptures
from streamhub.bus.messages.captures import SourceCoverage, Window
from streamhub.bus.messages.files import ReadFile
from streamhub.bus.messages.reads import GetCoverage
from streamhub.bus.settings import MB, RecorderSettings, Settings
from streamhub.formats.recording.index import IndexedFile
from streamhub.formats.recording.library import IndexCache
from streamhub.formats.recording.names import recording_name
from streamhub.formats.recording.reader import read_recording
from streamhub.signals.coverage import Detail
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.range_reader import FinestReader

LAYOUT = Layout((Signal("count", "uint64"), Signal("wave", "int16", (100,))))
BATCH = random_batch(LAYOUT, 1000)  # a fifth of a megabyte
ID = T0_NS // 1000


@pytest.fixture
def open_archive(tmp_path):
    with contextlib.ExitStack() as archives:

        def open_(name="store", min_free_mb=0, rate_limit=DEFAULT_LIMIT, **settings):
            recorder = RecorderSettings(min_free_mb=min_free_mb)
            archive = CaptureArchive(
                FakeLink(name), Settings(data_dir=str(tmp_path), recorder=recorder, **settings), rate_limit
            )
            return archives.enter_context(contextlib.closing(archive))

        yield open_


def put(archive, number, batches=(BATCH,), source="a", forced=False):
    window = Window(ID + 1000 * number, T0_NS + number, T0_NS - 5, T0_NS + 2 * 10**9, forced=forced)
    archive.put(window, {source: SourceCoverage(1000, True, T0_NS, T0_NS, False)}, {source: batches})
    return window.id


def ask(archive, request):
    return archive.on_request(request).result(PATIENCE_S)


def listed(archive):
    return wait_until(lambda: not (found := ask(archive, ListCaptures())).queued and found)


def numbers(archive):
    return sorted({(each.window.id - ID) // 1000 for each in listed(archive).captures})


def assert_stored(archive, capture, batch, source="a"):
    keys = tuple(f"{source}:{name}" for name in batch.layout.places)
    reader = FinestReader(archive.readers(capture, GetCoverage(keys, 0, 1 << 62)))
    for key, place in zip(keys, batch.layout.places.values(), strict=True):
        (stretch,) = reader.coverage()[key]
        pages, (values, axis, _) = list(reader.pages(key, stretch.t0_ns, stretch.t1_ns)), batch.column(place)
        assert np.array_equal(np.concatenate([page.values for page in pages]), values)
        assert np.array_equal(np.concatenate([page.times() for page in pages]), axis.times())


def test_a_capture_comes_back_exactly_after_a_restart(open_archive, tmp_path):
    other = random_batch(Layout((Signal("new", "int64"),)), 10, first_packet=1000)
    first = open_archive()
    capture = put(first, 0, [BATCH, other], "../a")
    first.close()
    archive = open_archive()
    assert_stored(archive, capture, BATCH, "../a")
    assert_stored(archive, capture, other, "../a")
    assert ask(archive, GetCaptureKeys(capture)).keys == ["../a:count", "../a:wave", "../a:new"]
    (entry,) = listed(archive).captures
    name = min(entry.files)
    assert ask(archive, ReadFile(name)).size == entry.files[name]
    assert np.array_equal(read_recording(tmp_path / "captures" / name)["count"], BATCH.blocks[0].values[0])


def test_the_oldest_unlabelled_captures_go_first(open_archive, tmp_path):
    archive = open_archive(captures_mb=1)
    ask(archive, LabelCapture(put(archive, 0), "<b>arc</b>"))
    for number in range(1, 9):
        put(archive, number)
        listed(archive)
    assert numbers(archive) == [0, 6, 7, 8]
    assert sum(path.stat().st_size for path in (tmp_path / "captures").glob("a_*")) <= MB
    with pytest.raises(Refused, match="no capture"):
        assert_stored(archive, ID + 1000, BATCH)
    ask(archive, LabelCapture(ID, ""))
    put(archive, 9)
    assert numbers(archive) == [6, 7, 8, 9]


def test_a_capture_that_cannot_fit_is_counted_and_prunes_nothing(open_archive):
    archive = open_archive(captures_mb=1)
    put(archive, 0)
    put(archive, 1, [random_batch(LAYOUT, 6000)])
    assert (numbers(archive), listed(archive).skipped) == ([0], 1)
    assert "CapturesMB" in listed(archive).problem


def test_captures_leave_the_last_of_the_disk_to_the_recorder(open_archive):
    archive = open_archive(min_free_mb=1e12)
    put(archive, 0)
    assert numbers(archive) == []
    assert "free" in listed(archive).problem


def test_of_captures_that_come_too_fast_the_newest_is_kept_and_the_rest_are_counted(open_archive):
    archive = open_archive(rate_limit=WriteRateLimit(burst_bytes=0))
    for number in range(200):
        put(archive, number)
    assert numbers(archive)[-1] == 199
    assert 0 < listed(archive).skipped == 200 - listed(archive).total


def test_a_label_gets_a_waiting_capture_written_ahead_of_the_rate_limit(open_archive):
    archive = open_archive(rate_limit=WriteRateLimit(bytes_per_s=1, burst_bytes=0))
    put(archive, 0)
    capture = put(archive, 1)
    assert_stored(archive, capture, BATCH)
    ask(archive, LabelCapture(capture, "keep"))
    assert [each.label for each in ask(archive, ListCaptures(1, capture, capture)).captures] == ["keep"]


def test_stores_share_a_directory_and_its_budget(open_archive, tmp_path):
    one, two = open_archive(captures_mb=1), open_archive("store@b", captures_mb=1)
    for number in range(5):
        put(one, number)
        listed(one)  # each reserves more than it will need, so two at once would prune more
        put(two, number, source="b")
        listed(two)
    assert numbers(one) == numbers(two) == [3, 4]
    assert len(list((tmp_path / "captures").glob("*.bin"))) == 4


KILLED_WHILE_WRITING = """
import os, sys
from test_capture_archive import *
settings = Settings(data_dir=sys.argv[1], recorder=RecorderSettings(min_free_mb=0))
archive = CaptureArchive(FakeLink("store"), settings)
put(archive, 0), listed(archive)
def die_in_the_rows(fd, data, offset, pwrite=os.pwrite):
    return os._exit(9) if len(data) > 100_000 else pwrite(fd, data, offset)
os.pwrite = die_in_the_rows
put(archive, 1, [BATCH, BATCH]), listed(archive)
"""


def test_a_kill_leaves_whole_captures_and_no_stray_file(open_archive, tmp_path):
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path], cwd=DATA.parent, check=False
    )
    assert (killed.returncode, len(list(tmp_path.glob("captures/a_*")))) == (9, 4)
    assert numbers(open_archive()) == [0]
    assert len(list(tmp_path.glob("captures/a_*"))) == 2


def test_it_goes_on_after_the_directory_is_deleted(open_archive, tmp_path):
    archive = open_archive()
    put(archive, 0)
    listed(archive)
    shutil.rmtree(tmp_path / "captures")
    put(archive, 1)
    assert numbers(archive) == [1]


def test_an_index_of_a_later_version_is_reported_and_left_alone(open_archive, tmp_path):
    index = tmp_path / "captures" / ".index.sqlite"
    index.parent.mkdir()
    with contextlib.closing(sqlite3.connect(index)) as db:
        db.execute("PRAGMA user_version = 2")
    before, archive = index.read_bytes(), open_archive()
    put(archive, 0)
    with pytest.raises(Refused, match="format is 2"):
        listed(archive)
    assert index.read_bytes() == before


def test_captures_stored_by_the_first_version_open(open_archive, tmp_path):
    shutil.copytree(DATA / "stored" / "captures-1", tmp_path / "captures")
    archive = open_archive()
    (entry,) = listed(archive).captures
    assert (entry.label, entry.window.trigger_ns) == ("first light", T0_NS)
    (batch,) = read_recording(tmp_path / "captures" / min(entry.files)).batches()
    for got, sent in zip(batch.blocks, random_batch(LAYOUT, 3).blocks, strict=True):
        assert np.array_equal(got.values, sent.values)
        assert np.array_equal(got.axis.times(), sent.axis.times())
    archive.close()
    (tmp_path / "captures" / ".index.sqlite").unlink()
    assert listed(open_archive()).captures == (entry,)


def test_forced_captures_are_pruned_and_skipped_before_real_ones(open_archive):
    archive = open_archive(captures_mb=1)
    for number in range(9):
        put(archive, number, forced=number not in (0, 3))
        listed(archive)
    assert numbers(archive) == [0, 3, 7, 8]
    archive.close()
    limited = open_archive(rate_limit=WriteRateLimit(burst_bytes=0))
    for number in range(10, 200):
        put(limited, number, forced=number != 50)
    assert 50 in numbers(limited)


DAMAGE = {
    "emptied": lambda path: os.truncate(path, 0),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "deleted": Path.unlink,
}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_is_made_again_with_the_labels(open_archive, tmp_path, damage, restart):
    archive = open_archive()
    ask(archive, LabelCapture(put(archive, 0), "Lichtbogen µ"))
    put(archive, 1, forced=True)
    before = listed(archive).captures
    if restart:
        archive.close()
    DAMAGE[damage](tmp_path / "captures" / ".index.sqlite")
    archive = open_archive() if restart else archive
    put(archive, 2)
    assert numbers(archive) == [0, 1, 2]
    assert [each for each in listed(archive).captures if each.window.id < ID + 2000] == list(before)
    assert_stored(archive, ID, BATCH)


def test_a_capture_whose_manifest_is_lost_too_is_still_listed_but_not_as_exact(open_archive, tmp_path):
    archive = open_archive()
    ask(archive, LabelCapture(put(archive, 0), "arc"))
    archive.close()
    for path in [*tmp_path.glob("captures/*.json"), tmp_path / "captures/.index.sqlite"]:
        os.truncate(path, 0)
    (found,) = listed(open_archive()).captures
    assert (found.window.id, found.window.trigger_ns, found.label) == (ID, T0_NS, "arc")
    assert (found.coverages["a"].samples, found.coverages["a"].exact) == (1000, False)


@pytest.mark.parametrize("suffix", [".bin", ".sidecar"])
@pytest.mark.parametrize("damage", ["emptied", "cut", "deleted"])
def test_a_damaged_capture_is_not_exact_and_has_a_gap(shared_plant, damage, suffix):
    if not shared_plant.processes:
        shutil.copytree(DATA / "stored/data-0.1.0/captures", shared_plant.data_dir / "captures")
        shared_plant.up()
    (path,) = shared_plant.data_dir.glob(f"captures/Fast*{suffix}")
    content = path.read_bytes()
    with Hub(shared_plant.bus) as hub:
        (stored,) = hub.captures()
        assert hub.capture(stored.window.id).exact
        DAMAGE[damage](path)
        try:
            capture = hub.capture(stored.window.id)
            current, window = capture["Fast:Imeas"], capture.window
            assert (capture.exact, capture.coverages["Slow"].exact) == (False, True)
            assert len(current) < 101
            assert [gap.row for gap in current.gaps] == [len(current)]
            assert not hub.captures()[0].coverages["Fast"].exact
            assert not hub.zoom("Fast:Imeas", window.t0_ns, window.t1_ns, capture=window.id)[
                "Fast:Imeas"
            ].exact
            ws = shared_plant.connect()
            ws.call("getCapture", id=window.id)
            assert ws.message("capture")["exact"] is False
        finally:
            path.write_bytes(content)


def test_a_store_goes_on_if_another_replaces_the_index_while_it_is_opened(
    open_archive, tmp_path, monkeypatch
):
    other, connect = open_archive("store@b"), sqlite3.connect
    put(other, 0, source="b")
    listed(other)

    def connect_and_lose_it(*arguments, **options):
        monkeypatch.undo()
        opened = connect(*arguments, **options)
        (tmp_path / "captures" / ".index.sqlite").unlink()
        listed(other)
        return opened

    monkeypatch.setattr(sqlite3, "connect", connect_and_lose_it)
    archive = open_archive("store@a")
    for number in (1, 2):
        put(archive, number)
    assert (numbers(archive), numbers(other), listed(archive).skipped) == ([0, 1, 2], [0, 1, 2], 0)


def test_a_capture_is_listed_once_if_the_index_is_lost_while_it_is_written(
    open_archive, tmp_path, monkeypatch
):
    def sync_and_lose_the_index(_):
        monkeypatch.undo()
        (tmp_path / "captures" / ".index.sqlite").unlink()

    archive = open_archive()
    monkeypatch.setattr(os, "fsync", sync_and_lose_the_index)
    put(archive, 0, forced=True)
    for reopened in (False, True):
        (found,) = listed(open_archive() if reopened else archive).captures
        assert (found.window.forced, found.coverages["a"].exact) == (True, True)
    assert_stored(archive, ID, BATCH)


def test_an_index_that_a_power_cut_set_back_gets_the_newer_label(open_archive, tmp_path):
    archive, index = open_archive(), tmp_path / "captures" / ".index.sqlite"
    ask(archive, LabelCapture(put(archive, 0), "first"))
    older = index.read_bytes()
    ask(archive, LabelCapture(ID, "second"))
    archive.close()
    index.write_bytes(older)
    assert [each.label for each in listed(open_archive()).captures] == ["second"]


@pytest.mark.parametrize("damage", ["emptied", "zeroed", "deleted"])
def test_a_lost_label_is_written_again_from_the_index(open_archive, tmp_path, damage):
    archive, path = open_archive(), tmp_path / "captures" / f"capture_{ID}.label"
    ask(archive, LabelCapture(put(archive, 0), "arc"))
    archive.close()
    DAMAGE[damage](path)
    assert [each.label for each in listed(open_archive()).captures] == ["arc"]
    assert path.read_text() == "arc"


def test_captures_that_the_first_versions_index_has_lost_are_found(open_archive, tmp_path):
    archive, index = open_archive(), tmp_path / "captures" / ".index.sqlite"
    put(archive, 0)
    listed(archive)
    older = index.read_bytes()
    put(archive, 1)
    listed(archive)
    archive.close()
    index.write_bytes(older)
    for manifest in tmp_path.glob("captures/*.json"):
        manifest.unlink()
    assert numbers(open_archive()) == [0, 1]


@pytest.mark.parametrize("intact", [0, 0.9])
def test_a_capture_whose_sidecar_is_zero_filled_has_lost_samples(open_archive, tmp_path, intact):
    archive = open_archive()
    put(archive, 0, [random_batch(LAYOUT, 500, first_packet=first) for first in (0, 500)])
    listed(archive)
    (path,) = tmp_path.glob("captures/*.sidecar")
    content = path.read_bytes()
    path.write_bytes(content[: int(intact * len(content))].ljust(len(content), b"\0"))
    coverage = FinestReader(archive.readers(ID, GetCoverage(("a:count",), 0, 1 << 62))).coverage()
    lost = [stretch for stretch in coverage["a:count"] if stretch.detail == Detail.GONE]
    assert any(stretch.t0_ns < T0_NS + 750_000_000 < stretch.t1_ns for stretch in lost)


def test_a_run_whose_two_files_are_emptied_has_lost_samples(tmp_path):
    path = tmp_path / recording_name("a", time.time_ns() // 1000 - 10**6)
    path.touch()
    path.with_suffix(".sidecar").touch()
    readers = IndexCache().readers({"a": [IndexedFile(path)]}, ["a:count"], 0, 1 << 62)
    assert [stretch.detail for stretch in FinestReader(readers).coverage()["a:count"]] == [Detail.GONE]


def test_an_automatic_capture_with_an_event_outlasts_those_without(plant):
    plant.up(config="CapturesMB = 0.07")
    with Hub(plant.bus) as hub, hub.publish("a", {"x": ""}) as source:
        t_ns = time.time_ns() + np.arange(-200, 1200) * 10**6
        values = np.zeros(len(t_ns))
        source.send(t_ns[:200], {"x": values[:200]})
        hub.arm("a:x", threshold=0.5, window_s=0.1, mode="auto", holdoff_s=0)
        values[340:345] = 1  # just after the first automatic firing
        windows = []
        for first in range(200, len(t_ns), 200):
            source.send(t_ns[first : first + 200], {"x": values[first : first + 200]})
            windows.append(hub.wait_capture(timeout_s=PATIENCE_S).window)
        kept = [each.window for each in hub.captures()]
    assert windows[0].forced
    assert windows[0].t0_ns < t_ns[340] < windows[0].t1_ns
    assert (windows[0] in kept, windows[1] in kept) == (True, False)
