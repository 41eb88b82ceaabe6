"""Seeded nonsense on the wire: nothing raises, no time goes back, and good data gets through afterwards."""

import random

import pytest
from traffic import play_rows, play_udps


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("play", [play_udps, play_rows])
def test_any_traffic_is_survived(play):
    for seed in range(60):
        play(random.Random(seed).randbytes(600))
