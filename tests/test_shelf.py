import contextlib
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
from fakes import FakeLink
from harness import DATA, PATIENCE_S, wait_until
from recorded import T0_NS, random_batch

from streamhub.actors.store import shelf_backlog
from streamhub.actors.store.shelf import Shelf
from streamhub.bus.errors import Refused
from streamhub.bus.messages.captures import Share, Window
from streamhub.bus.messages.files import ReadFile
from streamhub.bus.messages.shelf import GetCaptureKeys, LabelCapture, ListCaptures
from streamhub.bus.settings import MB, RecorderSettings, Settings
from streamhub.formats.recording import read_recording
from streamhub.signals.layout import Layout, Signal

LAYOUT = Layout((Signal("count", "uint64"), Signal("wave", "int16", (100,))))
BATCH = random_batch(LAYOUT, 1000)  # a fifth of a megabyte
ID = T0_NS // 1000


@pytest.fixture
def open_shelf(tmp_path):
    with contextlib.ExitStack() as shelves:

        def open_(name="store", min_free_mb=0, **settings):
            recorder = RecorderSettings(min_free_mb=min_free_mb)
            shelf = Shelf(FakeLink(name), Settings(data_dir=str(tmp_path), recorder=recorder, **settings))
            return shelves.enter_context(contextlib.closing(shelf))

        yield open_


def put(shelf, number, batches=(BATCH,), source="a"):
    window = Window(ID + 1000 * number, T0_NS, T0_NS - 5, T0_NS + 5)
    shelf.put(window, {source: Share(1000, True, T0_NS, T0_NS, False)}, {source: batches})
    return window.id


def ask(shelf, request):
    return shelf.on_request(request).result(PATIENCE_S)


def listed(shelf):
    wait_until(lambda: not shelf._backlog._waiting)
    return ask(shelf, ListCaptures())


def numbers(shelf):
    return sorted({(each.window.id - ID) // 1000 for each in listed(shelf).captures})


def assert_same(loaded, batch):
    for got, sent in zip(loaded.blocks, batch.blocks, strict=True):
        assert np.array_equal(got.values, sent.values)
        assert np.array_equal(got.axis.times(), sent.axis.times())


def test_a_capture_comes_back_exactly_after_a_restart(open_shelf, tmp_path):
    other = random_batch(Layout((Signal("new", "int64"),)), 10, first_packet=1000)
    first = open_shelf()
    capture = put(first, 0, [BATCH, other], "../a")
    first.close()
    shelf = open_shelf()
    for loaded, batch in zip(
        shelf.load(capture, ["../a", "b"]).result()["../a"], [BATCH, other], strict=True
    ):
        assert_same(loaded, batch)
    assert ask(shelf, GetCaptureKeys(capture)).keys == ["../a:count", "../a:wave", "../a:new"]
    (entry,) = listed(shelf).captures
    name = min(entry.files)
    assert ask(shelf, ReadFile(name)).size == entry.files[name]
    assert np.array_equal(read_recording(tmp_path / "captures" / name)["count"], BATCH.blocks[0].values[0])


def test_the_oldest_unlabelled_captures_go_first(open_shelf, tmp_path):
    shelf = open_shelf(captures_mb=1)
    ask(shelf, LabelCapture(put(shelf, 0), "<b>arc</b>"))
    for number in range(1, 9):
        put(shelf, number)
        listed(shelf)
    assert numbers(shelf) == [0, 6, 7, 8]
    assert sum(path.stat().st_size for path in (tmp_path / "captures").glob("a_*")) <= MB
    with pytest.raises(Refused, match="no capture"):
        shelf.load(ID + 1000, ["a"]).result()
    ask(shelf, LabelCapture(ID, ""))
    put(shelf, 9)
    assert numbers(shelf) == [6, 7, 8, 9]


def test_a_capture_that_cannot_fit_is_counted_and_prunes_nothing(open_shelf):
    shelf = open_shelf(captures_mb=1)
    put(shelf, 0)
    put(shelf, 1, [random_batch(LAYOUT, 6000)])
    assert (numbers(shelf), listed(shelf).skipped) == ([0], 1)
    assert "CapturesMB" in listed(shelf).problem


def test_captures_leave_the_last_of_the_disk_to_the_recorder(open_shelf):
    shelf = open_shelf(min_free_mb=1e12)
    put(shelf, 0)
    assert numbers(shelf) == []
    assert "free" in listed(shelf).problem


def test_of_captures_that_come_too_fast_the_newest_is_kept_and_the_rest_are_counted(open_shelf, monkeypatch):
    monkeypatch.setattr(shelf_backlog, "BURST_BYTES", 0)
    shelf = open_shelf()
    for number in range(200):
        put(shelf, number)
    assert numbers(shelf)[-1] == 199
    assert 0 < listed(shelf).skipped == 200 - listed(shelf).total


def test_a_label_gets_a_waiting_capture_written_ahead_of_the_pace(open_shelf, monkeypatch):
    monkeypatch.setattr(shelf_backlog, "BURST_BYTES", 0)
    monkeypatch.setattr(shelf_backlog, "BYTES_PER_S", 1)
    shelf = open_shelf()
    put(shelf, 0)
    capture = put(shelf, 1)
    assert_same(shelf.load(capture, ["a"]).result()["a"][0], BATCH)
    ask(shelf, LabelCapture(capture, "keep"))
    assert [each.label for each in ask(shelf, ListCaptures(1, capture, capture)).captures] == ["keep"]


def test_stores_share_a_directory_and_its_budget(open_shelf, tmp_path):
    one, two = open_shelf(captures_mb=1), open_shelf("store@b", captures_mb=1)
    for number in range(5):
        put(one, number)
        listed(one)  # each reserves more than it will need, so two at once would prune more
        put(two, number, source="b")
        listed(two)
    assert numbers(one) == numbers(two) == [3, 4]
    assert len(list((tmp_path / "captures").glob("*.bin"))) == 4


KILLED_WHILE_WRITING = """
import os, sys
from test_shelf import *
shelf = Shelf(FakeLink("store"), Settings(data_dir=sys.argv[1], recorder=RecorderSettings(min_free_mb=0)))
put(shelf, 0), listed(shelf)
spends = iter([lambda: None, lambda: None, lambda: os._exit(9)])
shelf._backlog.spend = lambda _: next(spends)()
put(shelf, 1, [BATCH, BATCH]), listed(shelf)
"""


def test_a_kill_leaves_whole_captures_and_no_stray_file(open_shelf, tmp_path):
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path], cwd=DATA.parent, check=False
    )
    assert (killed.returncode, len(list(tmp_path.glob("captures/a_*")))) == (9, 4)
    assert numbers(open_shelf()) == [0]
    assert len(list(tmp_path.glob("captures/a_*"))) == 2


def test_it_goes_on_after_the_directory_is_deleted(open_shelf, tmp_path):
    shelf = open_shelf()
    put(shelf, 0)
    listed(shelf)
    shutil.rmtree(tmp_path / "captures")
    put(shelf, 1)
    assert numbers(shelf) == [1]


def test_an_index_of_a_later_version_is_reported_and_left_alone(open_shelf, tmp_path):
    index = tmp_path / "captures" / ".index.sqlite"
    index.parent.mkdir()
    with contextlib.closing(sqlite3.connect(index)) as db:
        db.execute("PRAGMA user_version = 2")
    before, shelf = index.read_bytes(), open_shelf()
    put(shelf, 0)
    with pytest.raises(Refused, match="format is 2"):
        listed(shelf)
    assert index.read_bytes() == before


def test_captures_stored_by_the_first_version_open(open_shelf, tmp_path):
    shutil.copytree(DATA / "stored" / "captures-1", tmp_path / "captures")
    shelf = open_shelf()
    (entry,) = listed(shelf).captures
    (batch,) = shelf.load(entry.window.id, ["a"]).result()["a"]
    assert (entry.label, entry.window.trigger_ns) == ("first light", T0_NS)
    assert_same(batch, random_batch(LAYOUT, 3))
