"""What a publisher keeps for readers that are down, stalled or cut off, on a stepped bus."""

import contextlib
import gc
import threading
import tracemalloc

import numpy as np
import pytest
from harness import wait_until
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from ramps import ramp
from stepped_bus import Collector, SteppedBus, rows_at_1_khz

from streamhub import read_history, read_recording
from streamhub.actors.history.actor import History
from streamhub.actors.history.archive import Archive
from streamhub.actors.recorder.actor import Recorder
from streamhub.actors.recorder.run_writer import RunWriter
from streamhub.actors.registry.rules import apply_change
from streamhub.actors.trigger.actor import Trigger
from streamhub.bus.fetch_window import FETCH_TIMEOUT_S, MAX_FETCHES, FetchWindow
from streamhub.bus.messages.members import Member
from streamhub.bus.messages.recorder import GetRecorder, StartRecording, StopRecording
from streamhub.bus.messages.samples import Fetch
from streamhub.bus.messages.trigger import GetTrigger
from streamhub.bus.messages.trigger_plan import TriggerPlan, TriggerSetup
from streamhub.bus.settings import MB, HistorySettings, RecorderSettings
from streamhub.signals.batch import Batch, Cause, empty_batch, make_gap

OUTAGE_S = 600
USUAL_S = pytest.approx(5, abs=0.5)  # the default RetainSec


def is_whole(values, rows):
    return np.array_equal(values, np.arange(rows))


def ask_registry(bus, change):
    bus.change(recording=apply_change(bus.plan, change, bus.time_ns).recording)


@pytest.fixture
def bus(tmp_path):
    history, recorder = HistorySettings(min_free_mb=0, total_mb=4096), RecorderSettings(min_free_mb=0)
    bus = SteppedBus(data_dir=str(tmp_path), history=history, recorder=recorder)
    yield bus
    for reader in bus.readers.values():
        reader.actor.close()


def recorded(bus):
    """Step until the recorder has every row, and return those in its files."""

    def has_all():
        bus.step(0.2)
        progress = bus.readers["recorder"].actor.on_request(GetRecorder(), bus.now).sources.get("a")
        return progress and progress.rows + progress.dropped_rows

    wait_until(lambda: has_all() == bus.rows["a"] - bus.recorded_from)
    return read_recording(bus.settings.recordings_dir)["n19"] - bus.recorded_from


def start_recording(bus):
    bus.recorded_from = bus.rows["a"]
    ask_registry(bus, StartRecording())


@pytest.mark.parametrize("outage", ["paused", "restarted", "cut off"])
def test_a_recording_and_history_are_whole_after_ten_minutes(bus, outage):
    start_recording(bus)
    readers = [bus.start("recorder", Recorder), bus.start("history", History)]
    bus.run(10)
    if outage == "cut off":
        bus.cut_link()
    for reader in readers:
        reader.running = outage == "cut off"
        if outage == "restarted":
            reader.actor.close()
    bus.run(OUTAGE_S)
    bus.restore_link()
    if outage == "restarted":
        readers = [bus.start("recorder", Recorder), bus.start("history", History)]
    for reader in readers:
        reader.running = True
    bus.run(2)
    assert is_whole(recorded(bus), 612_000)

    def archived():
        bus.step(0.2)
        with contextlib.suppress(FileNotFoundError):
            return is_whole(read_history(bus.settings.history_dir / "a/n19.shist").v, 612_000)

    wait_until(archived)
    wait_until(lambda: bus.run(1) or bus.retained_s() == USUAL_S)


@pytest.mark.parametrize("outage", ["recorder", "link"])
def test_a_recording_that_starts_during_an_outage_has_its_first_row(bus, outage):
    recorder = bus.start("recorder", Recorder)
    bus.run(20)
    if outage == "link":
        bus.cut_link()
    recorder.running = outage == "link"
    bus.run(20)
    start_recording(bus)
    bus.run(60)
    bus.restore_link()
    recorder.running = False
    bus.run(2)
    bus.publisher.on_plan(bus.plan)  # a repeated state comes this late at worst
    bus.run(10)
    recorder.running = True
    assert is_whole(recorded(bus), 72_000)


def test_a_trigger_that_was_armed_while_it_was_down_finds_its_event(bus):
    bus.start("trigger", Trigger).running = False
    bus.run(20)
    setup = TriggerSetup(signal="a:n0", threshold=30_000, mode="single")
    bus.change(trigger=TriggerPlan(setup=setup, armed=True, arm_generation=1, changed_ns=bus.time_ns))
    bus.run(100)
    trigger = bus.start("trigger", Trigger)
    bus.ask = lambda request, ask=bus.ask: ask(request) if hasattr(request, "source") else bus.plan
    bus.run(1)
    status = trigger.actor.on_request(GetTrigger(), bus.now)
    assert status.window.trigger_ns == rows_at_1_khz(30_000, 1).packets["time_ns"][0]


def test_readers_that_keep_up_or_read_nothing_hold_nothing_back(tmp_path):
    bus = SteppedBus(data_dir=str(tmp_path), history=HistorySettings(enabled=False))
    bus.start("store")
    idle = [bus.start("recorder", Recorder), bus.start("history", History), bus.start("trigger", Trigger)]
    bus.start("store", only=("elsewhere",)).running = False
    bus.run(20)
    assert bus.retained_s() == USUAL_S
    for reader in idle:
        reader.running = False
        reader.actor.close()
    bus.run(60)
    assert bus.retained_s() == USUAL_S


def test_a_closing_publisher_waits_for_a_recorder_that_is_down_only_during_a_run(bus):
    bus.set_members(Member("recorder", up=False), Member("history", up=False))
    bus.run(1)
    assert bus.publisher.wait_for_readers(1).result(0) == []
    start_recording(bus)
    bus.publisher.wait_for_readers(1)
    assert [address for address, *_ in bus.link.requests] == ["recorder"]


def test_a_stalled_tool_holds_nothing_back(bus):
    tool = bus.start("store", tool=True)
    bus.run(5)
    tool.running = False
    bus.run(60)
    assert bus.retained_s() == USUAL_S


def test_a_reader_that_is_replaced_hands_its_backlog_on_and_one_that_owns_nothing_releases_it(bus):
    bus.start("history", only=("a",)).running = False
    bus.run(60)
    bus.set_members()
    successor = bus.start("history")
    bus.run(10)
    assert is_whole(successor.actor.values(), 70_000)
    successor.running = False
    bus.run(60)
    bus.set_members(Member("history", ("elsewhere",)))
    bus.run(1)
    assert bus.retained_s() == USUAL_S


def test_runs_in_quick_succession_do_not_hold_back_a_source_that_they_leave_out(bus):
    class Idle(Collector):
        def on_plan(self, plan, owned, now):
            pass

    bus.start("recorder", Idle)
    for _ in range(100):
        for change in (StartRecording(), StopRecording()):
            ask_registry(bus, change)
            bus.run(0.4)
    assert bus.retained_s() < 8


def test_what_a_reader_has_not_saved_is_kept_for_its_successor(bus):
    class Stalled(Collector):
        def saved_until(self, now):
            return min(now, 20)

    bus.start("history", Stalled)
    bus.run(100)
    assert bus.retained_s() == pytest.approx(80.5, abs=0.6)


@pytest.mark.parametrize(
    ("kind", "writer", "method"),
    [(Recorder, RunWriter, "write"), (Recorder, RunWriter, "open"), (History, Archive, "work")],
)
def test_batches_that_wait_for_a_stalled_disk_are_kept_for_a_successor(
    bus, monkeypatch, kind, writer, method
):
    disk_works, write = threading.Event(), getattr(writer, method)
    monkeypatch.setattr(
        writer, method, lambda *args, **options: disk_works.wait() and write(*args, **options)
    )
    start_recording(bus)
    bus.start(kind.role, kind)
    try:
        bus.run(30)
        assert bus.retained_s() == 30
    finally:
        disk_works.set()
    wait_until(lambda: bus.run(1) or bus.retained_s() == USUAL_S)


def test_a_reader_that_is_slow_to_begin_a_source_loses_none_of_its_backlog(bus):
    class Slow(Collector):
        accepts_batches = False

        def on_plan(self, plan, owned, now):
            pass

        def tick(self, now):
            if now > 60:
                self.link.follow({"a": 0})

        def saved_until(self, now):
            return super().saved_until(now) if now > 60 else 0

    reader = bus.start("history", Slow)
    bus.run(70)
    reader.actor.accepts_batches = True
    bus.run(1)
    assert is_whole(reader.actor.values(), 71_000)


def test_a_fast_source_does_not_push_a_slow_one_out_of_the_budget():
    bus = SteppedBus(("slow", "fast"), retain_mb=16)
    store = bus.start("store")
    bus.run(1)
    store.running = False
    bus.run(40, speeds={"fast": 20})
    store.running = True
    bus.run(1)
    assert is_whole(store.actor.values("slow"), 42_000)
    gaps = [gap for _, batch in store.actor.batches for gap in batch.gaps]
    missing = bus.rows["fast"] - len(store.actor.values("fast"))
    assert [(gap["cause"], gap["rows"]) for gap in gaps] == [(Cause.BUS, missing)]


def test_a_backlog_of_tiny_batches_takes_little_more_than_its_samples_and_comes_in_few():
    bus = SteppedBus(retain_s=0.1)
    store = bus.start("store")
    store.running = False
    tracemalloc.start()
    try:
        bus.run(6, batch_s=0.002)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 1.6 * rows_at_1_khz(0, 6000).nbytes
    finally:
        tracemalloc.stop()
    store.running = True
    bus.run(0.2)
    assert is_whole(store.actor.values(), 6200)
    assert len(store.actor.batches) < 200


def test_many_sources_catch_up_a_few_at_a_time():
    bus = SteppedBus([f"s{number}" for number in range(40)])
    store = bus.start("store")
    bus.run(0.4)
    store.running, store.most_requests = False, 0
    bus.run(10, batch_s=1)
    store.running = True
    bus.run(0.2)
    assert all(is_whole(store.actor.values(source), 10_600) for source in bus.rows)
    assert store.most_requests == MAX_FETCHES


@pytest.mark.parametrize("bytes_per_s", [200e3, 2e6, 1e9])
def test_fetches_grow_to_what_the_link_carries_well_within_their_timeout(bytes_per_s):
    window = FetchWindow()
    for _ in range(12):
        size = window.begin()
        window.end(size / bytes_per_s, filled=True)
    assert min(0.3 * bytes_per_s, 8 * MB) <= size <= FETCH_TIMEOUT_S / 2 * bytes_per_s


def test_large_batches_are_retained_for_the_whole_time():
    bus = SteppedBus(retain_mb=1000)
    batch = ramp(0, int(4.03 * MB) // 8)
    for tenth in range(100):
        bus.publisher.send("a", batch, tenth / 10 + 0.01 * (tenth == 99))
    assert bus.publisher.on_request(Fetch("a", 0)).batches[0].seq == 50


@given(
    st.dictionaries(st.integers(0, 139), st.sampled_from(["before", "after", "only"])), st.integers(0, 139)
)
def test_joined_batches_are_fetched_from_any_number_with_their_gaps_in_place(gaps, seq):
    bus = SteppedBus(retain_s=0)
    bus.start("store").running = False
    for number in range(140):
        batch = rows_at_1_khz(3 * number, 3)
        if kind := gaps.get(number):
            gap = make_gap(Cause.LOST, 0, number, packet=3 * (kind == "after"))
            batch = Batch(batch.layout, batch.packets, batch.blocks, gap)
            batch = empty_batch(batch.layout, gap) if kind == "only" else batch
        bus.publisher.send("a", batch, number)

    def content(samples):
        rows = [samples.first_row + gap for gap in samples.gaps["packet"].tolist()]
        return samples.blocks[0].values[7].tolist(), samples.blocks[0].axis.times().tolist(), rows

    sent, request = bus.link.samples[seq:], Fetch("a", seq)
    plain = bus.ask(request).batches
    assert [(each.seq, each.count, content(each)) for each in plain] == [(s.seq, 1, content(s)) for s in sent]
    joined = bus.ask(replace(request, joined=True)).batches
    assert [each.seq + each.count for each in joined] == [each.seq for each in joined[1:]] + [140]
    for column in range(3):
        found, expected = ([x for each in some for x in content(each)[column]] for some in (joined, sent))
        assert found == expected
