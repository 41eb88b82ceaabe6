import itertools
import time

import numpy as np
import pytest
from fakes import FakeLink
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from streamhub.actors.registry.rules import apply_change
from streamhub.actors.trigger.actor import Trigger
from streamhub.actors.trigger.states import Armed, Idle, InvalidTransition, advance
from streamhub.bus.clock import HostClock
from streamhub.bus.errors import Refused
from streamhub.bus.messages.captures import (
    AwaitedSource,
    BufferedRange,
    BufferedRanges,
    CancelCaptures,
    Captured,
    Collected,
    Collecting,
    Fired,
    SourceCoverage,
    StopCollecting,
)
from streamhub.bus.messages.members import Member, Roster
from streamhub.bus.messages.plan import Plan
from streamhub.bus.messages.samples import Condition, Feed, Feeds, Position
from streamhub.bus.messages.trigger import (
    ArmTrigger,
    Fill,
    ForceTrigger,
    GetTrigger,
    SetTrigger,
    StopTrigger,
    TriggerStatus,
)
from streamhub.bus.settings import Settings
from streamhub.bus.sources import DerivedSource
from streamhub.signals.batch import NO_GAPS, PACKET, Batch, Block, Cause, make_gap
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.timeaxis import TimeAxis

T0, MS = 1_800_000_000 * 10**9, 10**6
LAYOUT = Layout((Signal("x"),))
SHARE = SourceCoverage(10, True, T0, T0, False)
SPLIT = Roster((Member("store"), Member("store", ("b",))))


class Bench:
    """The actor, a registry, and a source `a` that sends a sample each millisecond."""

    def __init__(self, roster=None, **setup):
        self.plan = Plan(sources=(DerivedSource(id="a"), DerivedSource(id="b")))
        self.now, self.sent = 0.0, 0
        self.restart(roster)
        defaults = {"signal": "a:x", "threshold": 0.5, "window_s": 0.01, "pre_percent": 50, "holdoff_s": 0.02}
        self.set(**defaults | setup)

    def restart(self, roster=None):
        self.link = FakeLink("trigger", roster)
        self.actor = Trigger(self.link, Settings())
        self.adopt(self.plan)

    def adopt(self, plan):
        self.plan = plan
        self.actor.on_plan(plan, frozenset(), self.now)
        self.wait(0)

    def set(self, **fields):
        self.adopt(apply_change(self.plan, SetTrigger(fields=fields, by="ada"), time.time_ns()))

    def arm(self, armed=True):
        self.adopt(apply_change(self.plan, ArmTrigger(armed=armed, by="bo"), time.time_ns()))
        return self

    def stop(self, stopped):
        self.adopt(apply_change(self.plan, StopTrigger(stopped=stopped), time.time_ns()))

    def wait(self, seconds):
        self.now += seconds
        self.actor.tick(self.now)
        if self.link.requests:
            self.adopt(apply_change(self.plan, self.link.requests.pop()[1], time.time_ns()))

    def send(self, values, *, layout=LAYOUT, gaps=NO_GAPS, arrival_ns=None, wait_s=0.05):
        elements = layout.signals[0].elements
        packets = np.zeros(len(values) // elements, PACKET)
        starts = T0 + (self.sent + np.arange(len(packets))) * MS
        packets["time_ns"], packets["rows"], packets["arrival_ns"] = starts, 1, arrival_ns or time.time_ns()
        axis = TimeAxis(starts, np.full(len(starts), MS), np.full(len(starts), elements))
        batch = Batch(layout, packets, [Block(np.array([values], layout.signals[0].wire_dtype), axis)], gaps)
        self.sent += len(packets)
        if "a" in self.link.followed:
            self.actor.on_batch("a", batch, Position(1, 0, self.sent, T0 + (self.sent - 1) * MS), self.now)
        self.wait(wait_s)

    def collect(self, coverages=None, store="store", window=None):
        collected = Collected(window or self.fired[-1], {"a": SHARE} if coverages is None else coverages)
        self.actor.on_event(store, collected, self.now)
        self.wait(0)

    def report(self, idle_s, capture=None):
        """The store says that it waits for `a`. Returns what the trigger tells it to stop waiting for."""
        awaited = AwaitedSource(capture or self.fired[-1].id, idle_s, 0)
        self.actor.on_event("store", Collecting({"a": awaited}), self.now)
        return event.captures if isinstance(event := self.link.events[-1], StopCollecting) else None

    def buffered(self, oldest_ms, newest_ms, *, whole=False, exact_s=None):
        buffered = BufferedRange(T0 + oldest_ms * MS, T0 + newest_ms * MS, whole, exact_s)
        self.actor.on_event("store", BufferedRanges({"a": buffered}), self.now)
        self.wait(0)

    def receiver_says(self, *condition):
        feeds = Feeds({"a": Feed(Condition(*condition), None, Position(1, 0, 0, 0))} if condition else {})
        self.actor.on_event("receiver", feeds, self.now)
        self.wait(0)

    @property
    def status(self):
        return self.actor.on_request(GetTrigger(), self.now)

    @property
    def fired(self):
        return [event.window for event in self.link.events if isinstance(event, Fired)]

    @property
    def fired_ms(self):
        return [(window.trigger_ns - T0) / MS for window in self.fired]

    @property
    def phases(self):
        phases = (event.phase for event in self.link.events if isinstance(event, TriggerStatus))
        return [phase for phase, _ in itertools.groupby(phases)]


def test_a_single_shot_goes_through_every_state_and_reads_only_while_armed():
    bench = Bench(mode="single")
    assert not bench.link.followed
    assert list(bench.arm().link.followed) == ["a"]
    bench.send([0, 0, 1, *[0] * 50, 1])
    (window,) = bench.fired
    assert (window.t0_ns, window.trigger_ns, window.t1_ns) == (T0 - 3 * MS, T0 + 2 * MS, T0 + 7 * MS)
    assert not bench.link.followed
    bench.collect()
    bench.wait(60)
    assert bench.phases == ["idle", "armed", "collecting", "triggered"]
    assert bench.link.states[Captured] == Captured(window, {"a": SHARE})
    assert (bench.status.edges, bench.status.changed_by) == (1, "bo")
    bench.arm().send([0, 1])
    assert bench.fired_ms == [2, 55]


def test_the_window_stays_latched_while_the_settings_are_edited():
    bench = Bench().arm()
    bench.send([0, 1])
    bench.set(window_s=5)
    assert (bench.status.phase, bench.status.window) == ("collecting", bench.fired[0])
    assert bench.plan.trigger.window_s == 5


def test_normal_mode_rearms_on_the_clock_of_the_data():
    bench = Bench().arm()
    bench.send([0, 1, *[0] * 10], wait_s=0)
    bench.collect()
    bench.send([*[0] * 13, 1], wait_s=0)  # 25 ms: one short of the window's end and the hold-off
    assert bench.status.phase == "triggered"
    bench.send([0], wait_s=0)
    assert bench.status.phase == "armed"
    bench.send([1])
    assert bench.fired_ms == [1, 27]


def test_a_source_that_falls_silent_after_its_pulse_leaves_the_trigger_armed():
    bench = Bench().arm()
    bench.send([0, 1])
    bench.collect()
    bench.wait(0.03)
    assert bench.phases[-2:] == ["triggered", "armed"]


@given(st.sampled_from(["normal", "auto"]), st.sampled_from([0, 0.004, 0.05]), st.integers(0, 2**32))
def test_the_same_samples_fire_however_the_stream_is_cut(mode, holdoff_s, seed):
    random = np.random.default_rng(seed)
    values = (np.arange(40) % 2).repeat(random.choice([1, 3, 20, 150], 40, p=[0.4, 0.3, 0.2, 0.1]))
    dead, ready, last, edges = 5 + round(holdoff_s * 1000), 0, None, 0
    for i in range(1, len(values)):
        overdue = mode == "auto" and i > ready + 100
        if overdue or (i >= ready and values[i] > values[i - 1]):
            last, ready, edges = i, i + dead, edges + (not overdue)
    bench = Bench(mode=mode, holdoff_s=holdoff_s).arm()
    for piece in np.split(values, np.sort(random.integers(0, len(values), random.choice([0, 3, 30])))):
        bench.send(piece)
    assert (bench.status.edges, bench.fired_ms[-1]) == (edges, last)


def test_with_no_hold_off_every_edge_counts_and_the_newest_is_captured_at_push_rate():
    bench = Bench(holdoff_s=0, pre_percent=100).arm()
    for _ in range(10):
        bench.send([0, 1] * 5000, wait_s=0.001)
    bench.wait(0.04)
    assert bench.fired_ms == [9999, 99_999]
    assert (bench.status.edges, bench.status.skipped) == (50_000, 49_998)


def test_auto_mode_fires_without_an_edge_and_says_so():
    bench = Bench(mode="auto").arm()
    bench.send([0] * 150)
    assert (bench.fired_ms, bench.status.forced, bench.status.edges) == ([101], True, 0)


def test_stopping_pauses_the_rearming_and_resuming_goes_on():
    bench = Bench().arm()
    bench.stop(True)
    bench.send([0, 1, *[0] * 50, 1])
    bench.collect()
    bench.wait(1)
    assert (bench.status.phase, bench.fired_ms, bench.link.followed) == ("triggered", [1], {})
    bench.stop(False)
    assert bench.status.phase == "armed"
    assert bench.plan.trigger.fired_window is None


def test_disarming_abandons_the_capture():
    bench = Bench().arm()
    bench.send([0, 1])
    bench.arm(False).collect()
    assert bench.status.phase == "idle"
    assert Captured not in bench.link.states
    assert CancelCaptures() in bench.link.events


def test_samples_from_before_arming_never_fire_but_show_where_the_signal_is():
    bench = Bench().arm()
    bench.send([0, 1, 0], arrival_ns=time.time_ns() - 10**10)
    bench.send([1])
    assert bench.fired_ms == [3]


@pytest.mark.parametrize("cause", [Cause.SILENCE, Cause.SOURCE_RESTART, Cause.HUB_RESTART])
def test_a_silence_or_a_restart_is_no_edge_and_is_noted(cause):
    bench = Bench().arm()
    bench.send([0, 1, 0, 1], gaps=make_gap(cause, T0, T0, packet=1))
    assert (bench.fired_ms, bench.fired[0].in_gap) == ([3], False)
    assert "paused or restarted" in bench.status.notes[0]


@pytest.mark.parametrize("cause", [Cause.LOST, Cause.SKIPPED, Cause.OVERFLOW, Cause.BUS])
def test_a_crossing_in_lost_rows_fires_and_its_window_says_so(cause):
    bench = Bench().arm()
    bench.send([0])
    bench.send([], gaps=make_gap(cause, T0, T0))
    bench.send([1])
    assert (bench.fired_ms, bench.fired[0].in_gap) == ([1], True)


def test_it_says_until_the_next_arming_that_it_did_not_get_some_samples():
    bench = Bench().arm()
    bench.send([0], gaps=make_gap(Cause.BUS, T0, T0), arrival_ns=time.time_ns() - 10**10)
    assert bench.status.problem is None
    bench.send([0], gaps=make_gap(Cause.BUS, T0, T0))
    bench.send([0])
    assert "may have missed an event" in bench.status.problem
    assert bench.arm().status.problem is None


@pytest.mark.parametrize(
    "change", [{"pre_percent": 10}, {"window_s": 1}, {"holdoff_s": 0}, {"mode": "single"}]
)
@pytest.mark.parametrize(
    ("kind", "rest", "expected_ms"),
    [({}, [0, 1], 4), ({"kind": "pulse"}, [1, 0], 4), ({"kind": "dropout", "timeout_s": 0.005}, [1] * 9, 7)],
)
def test_a_setting_that_the_detector_does_not_use_leaves_its_event_pending(change, kind, rest, expected_ms):
    bench = Bench(**kind).arm()
    bench.send([0, 1, 1] if kind else [0, 0, 0])
    arrival_ns = time.time_ns()  # these packets are still on their way when the setting changes
    bench.set(**change)
    bench.send(rest, arrival_ns=arrival_ns)
    assert bench.fired_ms == [expected_ms]


def test_a_new_level_does_not_fire_on_samples_that_were_examined_already():
    bench = Bench(threshold=5).arm()
    arrival_ns = time.time_ns()
    bench.send([0, 1, 0], arrival_ns=arrival_ns)
    bench.set(threshold=0.5)
    bench.sent = 0
    bench.send([0, 1, 0], arrival_ns=arrival_ns)
    bench.send([1])
    assert bench.fired_ms == [3]


@pytest.mark.parametrize(
    ("fields", "signal", "words"),
    [
        ({"threshold": 300}, Signal("x", "uint8"), "a:x is uint8, so it can never rise through 300"),
        ({"threshold": 0, "edge": "both"}, Signal("x", "uint64"), "can never rise through 0"),
        ({"kind": "pulse", "hysteresis": 0.5}, Signal("x", "bool"), "with a hysteresis of 0.5"),
        ({"kind": "window", "threshold_high": 0.7}, Signal("x", "int8"), "never enter the band"),
        ({"kind": "dropout", "timeout_s": 1, "threshold": 1e39}, Signal("x"), "is float32"),
        ({"threshold": 2}, Signal("x", quant="uint8", range_max=1.0), "quantised from 0.0 to 1.0"),
        ({"kind": "dropout", "timeout_s": 1}, Signal("x"), "it starts at the next edge"),
    ],
)
def test_it_says_why_it_cannot_fire(fields, signal, words):
    bench = Bench(**fields).arm()
    bench.send([0, 0], layout=Layout((signal,)))
    assert (bench.status.phase, bench.status.waiting) == ("armed", False)
    assert words in bench.status.problem


def test_nan_is_a_problem_while_it_lasts_and_a_note_afterwards():
    bench = Bench().arm()
    bench.send([0, np.nan])
    assert "NaN or infinite now" in bench.status.problem
    bench.send([1])
    assert (bench.fired, bench.status.problem) == ([], None)
    assert "NaN" in bench.status.notes[0]


@pytest.mark.parametrize(
    ("fields", "signal", "words"),
    [
        ({"hysteresis": 0.5}, Signal("x"), "hysteresis"),
        ({"kind": "pulse", "edge": "falling"}, Signal("x"), "start was not seen"),
        ({"threshold": 1.2}, Signal("x", quant="uint8", range_max=255.0), "no value between 1 and 2"),
    ],
)
def test_an_event_that_did_not_fire_is_noted(fields, signal, words):
    bench = Bench(**fields).arm()
    bench.send([0, 1], layout=Layout((signal,)))
    (note,) = bench.status.notes
    assert not bench.fired
    assert words in note


def test_a_crossing_within_the_hysteresis_is_noted_after_each_arming():
    bench = Bench(hysteresis=0.5).arm()
    for _ in range(2):
        bench.send([0, 1])
        assert "hysteresis" in "".join(bench.status.notes)
        assert bench.arm().status.notes == ()


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        (("disconnected", "no answer"), "a is disconnected (no answer)"),
        (("connecting",), "a is connecting"),
        ((), "not running"),
    ],
)
def test_it_says_that_it_waits_for_a_source_that_is_not_connected(condition, words):
    bench = Bench()
    bench.receiver_says(*condition)
    bench.arm()
    first = next(each for each in bench.link.events if getattr(each, "phase", "") == "armed")
    assert first.waiting
    assert "waits for its signal" in first.problem
    assert words in first.problem
    bench.receiver_says("connected")
    assert (bench.status.phase, bench.status.waiting, bench.status.problem) == ("armed", False, None)


@pytest.mark.parametrize(("interval_s", "silent_s"), [(0.001, 2), (5, 50)])
def test_a_connected_source_is_silent_after_ten_of_its_intervals(interval_s, silent_s):
    bench = Bench().arm()
    bench.receiver_says("connected")
    for packet in range(3):
        bench.send([0], arrival_ns=T0 + round(packet * interval_s * 1e9), wait_s=0)
    bench.wait(silent_s - 0.1)
    assert not bench.status.waiting
    bench.wait(0.2)
    assert bench.status.problem == "the trigger waits for its signal: a is silent"
    bench.send([0])
    assert not bench.status.waiting


def test_a_restarted_trigger_notes_that_it_was_down():
    bench = Bench().arm()
    bench.restart()
    assert "not running" in bench.status.notes[0]


@pytest.mark.parametrize(("signal", "expected_ms"), [("a:x", 0.25), ("a:x[2]", 1)])
def test_an_array_fires_as_a_waveform_or_by_one_element(signal, expected_ms):
    bench = Bench(signal=signal).arm()
    bench.send([0, 1, 0, 0, 0, 0, 1, 0], layout=Layout((Signal("x", shape=(4,), kind="waveform"),)))
    assert bench.fired_ms == [expected_ms]


def test_a_trigger_whose_array_turns_out_to_be_channels_says_so():
    bench = Bench().arm()
    bench.send([0, 1, 0, 0, 0, 0, 1, 0], layout=Layout((Signal("x", shape=(4,)),)))
    assert (bench.fired_ms, "a:x[i]" in bench.status.problem) == ([], True)


def test_edges_wait_until_memory_reaches_back_over_the_head():
    bench = Bench(window_s=0.2).arm()
    bench.buffered(0, 42)
    assert bench.status.fill == Fill(0.42, 0.1)
    bench.send([*[0] * 98, 1, 0, 1])
    bench.buffered(0, 100)
    assert (bench.fired_ms, bench.status.fill) == ([100], None)
    assert "an event was ignored" in bench.status.notes[0]


def test_the_gate_never_waits_for_what_the_source_did_not_send():
    bench = Bench(window_s=2).arm()
    bench.buffered(0, 1, whole=True)
    bench.send([0, 0, 1])
    assert bench.fired_ms == [2]


def test_forcing_overrides_the_gate():
    bench = Bench(window_s=2).arm()
    bench.buffered(0, 1)
    reply = bench.actor.on_request(ForceTrigger(), bench.now)
    bench.send([0, 0, 0])
    assert (reply.result(0).phase, bench.status.forced, bench.fired_ms) == ("collecting", True, [2])


def test_forcing_with_no_data_flowing_takes_the_newest_sample_and_does_not_arm():
    bench = Bench()
    bench.buffered(0, 7)
    bench.actor.on_request(ForceTrigger(), bench.now)
    bench.wait(0.2)
    bench.collect()
    bench.wait(1)
    assert (bench.fired_ms, bench.status.phase, bench.link.followed) == ([7], "triggered", {})


def test_it_says_when_captures_will_be_envelopes():
    bench = Bench(window_s=2).arm()
    bench.buffered(0, 9000, exact_s=3)
    assert bench.status.exact
    bench.set(window_s=4)
    assert not bench.status.exact


def test_an_empty_capture_replaces_nothing():
    bench = Bench(mode="single").arm()
    bench.send([0, 1])
    bench.collect()
    bench.arm().send([0, 1])
    bench.collect({"a": SourceCoverage(0, True, 0, 0, True)})
    assert bench.link.states[Captured].window == bench.fired[0]
    assert bench.status.phase == "triggered"
    assert "empty" in bench.status.problem


def test_a_capture_waits_for_every_store():
    bench = Bench(SPLIT).arm()
    bench.send([0, 1])
    bench.collect()
    assert Captured not in bench.link.states
    bench.collect({"b": SHARE}, "store@b")
    assert bench.link.states[Captured].coverages == {"a": SHARE, "b": SHARE}


def test_a_store_that_never_answers_is_named_and_holds_nothing_up():
    bench = Bench(SPLIT, mode="single").arm()
    bench.send([0, 1])
    bench.collect()
    bench.wait(5)
    assert bench.link.states[Captured].coverages["b"].stalled
    assert (bench.status.phase, bench.status.problem) == (
        "triggered",
        "no store answered for b in the last capture",
    )
    bench.collect({"b": SHARE}, "store@b")
    assert (bench.link.states[Captured].coverages["b"], bench.status.problem) == (SHARE, None)


def test_a_source_on_a_slow_clock_is_waited_for_while_it_advances():
    bench = Bench(mode="single").arm()
    bench.send([0, 1])
    for _ in range(3):
        bench.wait(3)
        assert bench.report(idle_s=0.1) is None
    assert bench.status.phase == "collecting"
    bench.wait(2)
    assert bench.report(idle_s=0.1) == {"a": bench.fired[0].id}


def test_a_silent_source_is_given_up_on_only_once_the_window_is_over():
    bench = Bench(mode="single", window_s=10).arm()
    bench.send([0, 1])
    assert bench.report(idle_s=60) is None
    bench.wait(5.2)
    assert bench.report(idle_s=60) == {"a": bench.fired[0].id}


def test_a_restarted_trigger_ends_the_wait_for_a_capture_that_it_does_not_know():
    bench = Bench(mode="single").arm()
    bench.send([0, 1])
    (window,) = bench.fired
    bench.restart()
    assert bench.report(idle_s=0, capture=window.id) is None
    assert bench.report(idle_s=3, capture=window.id) == {"a": window.id}


def test_a_capture_knows_which_arming_caused_it():
    bench = Bench(mode="single").arm()
    first = bench.plan.trigger.arm_generation
    bench.send([0, 1])
    second = bench.arm().plan.trigger.arm_generation
    bench.send([0, 1])
    bench.arm(False).actor.on_request(ForceTrigger(), bench.now)
    bench.wait(0.2)
    assert [window.arm_generation for window in bench.fired] == [first, second, 0]
    assert 0 < first < second
    assert [window.forced for window in bench.fired] == [False, False, True]


def test_disarming_drops_a_capture_that_an_earlier_arming_is_still_collecting():
    bench = Bench(mode="single").arm()
    bench.send([0, 1])
    bench.arm().arm(False).collect()
    assert CancelCaptures() in bench.link.events
    assert Captured not in bench.link.states


@pytest.mark.parametrize(
    ("state", "transition"), [(Idle(), "finish"), (Armed(), "rearm"), (Idle(), "lose signal")]
)
def test_an_invalid_transition_raises(state, transition):
    with pytest.raises(InvalidTransition, match=f"cannot {transition} while it is {state.phase}"):
        advance(state, transition)


def test_a_week_of_stepped_time_gives_capture_ids_from_the_given_clock():
    bench = Bench().arm()
    for day in range(7):
        bench.link.clock = HostClock(time_ns=lambda day=day: T0 + day * 86_400 * 10**9)
        bench.send([*[0] * 50, 1], wait_s=86_400)
        bench.collect()
    assert [window.id for window in bench.fired] == [T0 // 1000 + day * 86_400 * 10**6 for day in range(7)]


def test_a_dead_store_does_not_keep_the_gate_shut():
    bench = Bench(window_s=2).arm()
    bench.buffered(0, 1)
    bench.link.roster = Roster((Member("store", up=False),))
    bench.wait(0)
    bench.send([0, 1])
    assert bench.fired_ms == [1]


def test_it_is_idle_and_says_why_while_its_signal_is_gone():
    bench = Bench().arm()
    bench.send([0])
    bench.send([1], layout=Layout((Signal("y"),)))
    assert bench.status.phase == "idle"
    assert "does not send a:x" in bench.status.problem
    bench.send([1])
    assert (bench.status.phase, bench.status.problem, bench.fired) == ("armed", None, [])
    bench.adopt(replace(bench.plan, sources=()))
    assert (bench.status.phase, bench.link.followed) == ("idle", {})
    assert "removed" in bench.status.problem


def test_a_restart_keeps_it_armed_but_does_not_rearm_a_spent_shot():
    bench = Bench(mode="single").arm()
    bench.restart()
    bench.send([0, 1])
    (window,) = bench.fired
    bench.restart()
    assert (bench.status.phase, bench.status.window, bench.link.followed) == ("triggered", window, {})
    bench.arm().send([0, 1])
    assert bench.fired[0].id > window.id


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"window_s": 0}, "window must be from"),
        ({"window_s": float("nan")}, "window must be from"),
        ({"pre_percent": 101}, "0 to 100 %"),
        ({"holdoff_s": -1}, "hold-off"),
        ({"hysteresis": -1}, "hysteresis"),
        ({"threshold": float("inf")}, "threshold"),
        ({"edge": "up"}, "'up'"),
        ({"level": 1}, "unknown field `level`"),
        ({"kind": "window"}, "upper threshold"),
        ({"kind": "window", "edge": "both", "threshold_high": 1, "hysteresis": 0.6}, "no room"),
        ({"kind": "pulse", "min_width_s": 2, "max_width_s": 1}, "no pulse"),
        ({"kind": "dropout"}, "timeout"),
    ],
)
def test_settings_that_cannot_work_are_refused_in_words(fields, words):
    with pytest.raises(Refused, match=words):
        apply_change(Plan(), SetTrigger(fields=fields), time.time_ns())


def test_arming_needs_a_signal():
    with pytest.raises(Refused, match="no signal"):
        apply_change(Plan(), ArmTrigger(armed=True), time.time_ns())
