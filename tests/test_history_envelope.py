import itertools

import numpy as np
import pytest
from history_rig import T0, batch_of, scalars
from hypothesis import given
from hypothesis import strategies as st

from streamhub.actors.history.envelope import STEP_BYTES, EnvelopeBuilder
from streamhub.actors.history.sizing import archive_size, limits_within
from streamhub.actors.history.thinning import cell_to_fit, thin


@pytest.mark.parametrize("step", [1000, 5], ids=["one stage", "two stages"])
@given(
    st.lists(st.integers(1, 15), min_size=1, max_size=8),
    st.sampled_from([3, 10, 25]),
    st.sampled_from([1, 4]),
)
def test_cells_keep_their_extremes_however_the_stream_is_cut(step, sizes, cell, rows):
    values = np.random.default_rng(sum(sizes)).normal(size=(2, sum(sizes) * rows))
    envelope = EnvelopeBuilder(STEP_BYTES // step)
    envelope.set_cell(cell)
    for start, stop in itertools.pairwise(np.cumsum([0, *sizes]) * rows):
        envelope.add(
            batch_of(scalars("a", "b"), values[:, start:stop], T0 + start, 1e9, rows=rows).blocks[0], []
        )
        envelope.reduce()
    envelope.reduce(close=True)
    t_ns, kept = envelope.take()
    for row, signal in enumerate(values):
        cells = {first: signal[first : first + cell] for first in range(0, len(signal), cell)}
        at = [first + i for first, part in cells.items() for i in sorted([part.argmin(), part.argmax()])]
        assert (t_ns[row] - T0).tolist() == at
        assert kept[row].tolist() == signal[at].tolist()


@given(st.integers(1, 20_000), st.integers(4, 3000), st.integers(0, 500))
def test_thinned_pairs_fit_their_room_and_keep_the_extremes(count, room, silences):
    random = np.random.default_rng(count)
    steps = np.ones(count)
    steps[random.integers(count, size=silences)] = 1e6
    pairs = np.column_stack([steps.cumsum(), random.normal(size=count)])
    kept = thin(pairs, cell_to_fit(count, room))
    assert len(kept) <= room
    assert (kept[:, 1].min(), kept[:, 1].max()) == (pairs[:, 1].min(), pairs[:, 1].max())


@pytest.mark.parametrize(
    ("span_samples", "decimation", "shape"),
    [
        (10, 1, (1000, 1)),
        (3_600_000, 1, (3_600_000, 1)),
        (3_600_000, 10, (360_000, 10)),
        (16_000_001, 1, (16_000_000, 3)),
        (3.6e9, 1, (16_000_000, 450)),
        (3.6e9, 10, (16_000_000, 450)),
    ],
)
def test_the_bucket_is_the_narrowest_with_which_the_span_fits(span_samples, decimation, shape):
    assert archive_size(span_samples, 16_000_000, decimation) == shape


def test_slow_signals_leave_their_share_of_the_total_to_fast_ones():
    assert limits_within(1e6, np.array([np.inf] + [100] * 100), 16_000_000, 0).archive > 500_000
    assert limits_within(1e6, np.array([np.inf] * 101), 16_000_000, 0).archive < 10_000
