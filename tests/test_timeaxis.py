import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ramps import ramp

from streamhub.signals.batch import Batch, Cause, concat_batches, concat_tables, make_gap
from streamhub.signals.layout import Layout, Signal, distinct_names
from streamhub.signals.timeaxis import TimeAxis

RUNS = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 40), st.integers(1, 7)), min_size=1, max_size=6)


@given(RUNS, st.integers(0, 45), st.integers(0, 45))
def test_runs_behave_like_the_times_that_they_stand_for(runs, start, stop):
    times, starts = [], []
    for pause, span, count in runs:
        starts.append((times[-1] if times else 100) + pause)
        times += [starts[-1] + k * span // count for k in range(count)]
    _, spans, counts = np.array(runs).T
    axis = TimeAxis(np.array(starts), spans, counts)
    assert axis.times(start, stop).tolist() == times[start:stop]
    assert axis.at(np.arange(len(axis))).tolist() == times
    assert (axis.first_ns, axis.last_ns) == (times[0], times[-1])
    probes = np.arange(90, times[-1] + 50)
    for side in ("left", "right"):
        assert axis.search(probes, side).tolist() == np.searchsorted(times, probes, side).tolist()


@pytest.mark.parametrize("at", range(4))
def test_cutting_a_batch_and_joining_it_again_keeps_each_sample_and_gap_once(at):
    whole = concat_batches([ramp(0, 2), ramp(2, 5), ramp(7, 1)])
    gaps = concat_tables([make_gap(Cause.LOST, 0, 0, packet=packet) for packet in range(4)])
    whole = Batch(whole.layout, whole.packets, whole.blocks, gaps)
    joined = concat_batches([whole.cut(0, at), whole.cut(at, 3)])
    assert joined.blocks[0].values.tolist() == [list(range(8))]
    assert joined.blocks[0].axis.times().tolist() == whole.blocks[0].axis.times().tolist()
    assert joined.gaps["packet"].tolist() == [0, 1, 2, 3]


def test_empty_and_repeated_names_become_distinct_and_the_rest_stay():
    assert distinct_names(["a", "", "a", "a_2", "µ:/"]) == ["a", "signal_1", "a_2_", "a_2", "µ:/"]


def test_a_real_name_wins_over_an_element_view():
    layout = Layout((Signal("x", shape=(3,)), Signal("x[0]"), Signal("y")))
    assert layout.locate("x[0]").element is None
    assert layout.locate("x[2]").element == 2
    assert [layout.locate(name) for name in ("x[3]", "x[01]", "y[0]", "z")] == [None] * 4


def test_a_quantised_value_is_rounded_and_clipped_to_its_own_type():
    signal = Signal("q", "int64", quant="int8", range_min=-1e30, range_max=1e30)
    assert signal.native(np.array([-127, 0, 127], np.int8)).tolist() == [-(2**63), 0, 2**63 - 1]
