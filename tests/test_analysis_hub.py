"""Measurements and spectra as `Hub` and the WebSocket API give them."""

import time

import numpy as np
import pytest
from analysed import seconds, sine
from harness import wait_until

from streamhub import Hub

BIG = 2343141149457253134


@pytest.fixture(scope="module")
def publish(shared_plant):
    """Publishes values at 1 kHz. Returns a function that gives `Hub`'s and the WebSocket's answer."""
    shared_plant.up()
    ws = shared_plant.connect()

    def publish(source, values):
        key, origin = f"{source}:x", int(time.time()) - 10
        t_ns = origin * 10**9 + np.arange(len(values)) * 10**6
        hub.publish(source, {"x": ""}, dtype=values.dtype.name).send(t_ns, {"x": values})
        wait_until(lambda: hub.measure(key, t_ns[0], t_ns[-1])[key].count == len(values))
        ws.state("sources", lambda state: any(s["id"] == source and s["signals"] for s in state["sources"]))
        return lambda command: (
            getattr(hub, command)(key, t_ns[0], t_ns[-1])[key],
            ws.call(command, signals=[key], origin=origin, t0=0, t1=(len(values) - 1) / 1000)["signals"][key],
        )

    with Hub(shared_plant.bus) as hub:
        yield publish


def test_64_bit_extremes_keep_every_digit(publish):
    found, reply = publish("big", BIG + np.arange(100, dtype=np.uint64))("measure")
    assert (found.min, found.max, found.peak_to_peak, found.exact) == (BIG, BIG + 99, 99, True)
    assert [reply[name] for name in ("min", "max", "peakToPeak", "exact")] == [BIG, BIG + 99, 99, True]


def test_a_null_has_its_reason_and_a_spectrum_its_resolution(publish):
    ask = publish("fast", sine(seconds(2000), 401))
    found, reply = ask("measure")
    assert (found.frequency_hz, reply["frequency"]) == (None, None)
    assert set(reply["problems"]) == {"frequency", "riseTime"}
    assert reply["problems"]["frequency"] == found.problems["frequency_hz"]
    assert "fewer than 4 samples a period" in found.problems["frequency_hz"]
    found, reply = ask("spectrum")
    assert found.f_hz[found.amplitude.argmax()] == pytest.approx(401, abs=0.1)
    assert (found.resolution_hz, reply["resolution"], reply["bands"]) == (0.5, 0.5, [[0, 0.5]])
