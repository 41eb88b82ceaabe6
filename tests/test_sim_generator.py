import socket
import threading
import time

import numpy as np
import pytest
from harness import Process, free_port, streamhub

from streamhub.formats.datagrams import udps
from streamhub.signals.layout import Signal
from streamhub.sim.datagrams import quantise
from streamhub.sim.demo import DEMO_SOURCES
from streamhub.sim.generator import Generator
from streamhub.sim.player import play
from streamhub.sim.workload import Workload


def generate(seconds, **fields):
    generator = Generator(Workload(**fields))
    chunks = [(chunk.datagrams.tolist(), chunk.due_s) for chunk in generator.chunks(seconds)]
    return (
        generator,
        [d for datagrams, _ in chunks for d in datagrams],
        np.concatenate([c[1] for c in chunks]),
    )


def read(layout, datagrams):
    """The clock readings and each signal's values, a packet at a time."""
    payloads, data = {}, udps.DataFormat(layout)
    for header, payload in map(udps.decode_datagram, datagrams):
        payloads[header.counter] = payloads.get(header.counter, b"") + payload
    columns = [[] for _ in layout.signals]
    for payload in payloads.values():
        rows = int.from_bytes(payload[8:12], "little") if layout.accumulate else 1
        assert len(payload) == data.size(rows)
        places = zip(layout.signals, columns, data.counts(rows), data.offsets(rows), strict=True)
        for signal, column, count, offset in places:
            column.append(np.frombuffer(payload, signal.wire_dtype, count, offset))
    return [int.from_bytes(p[:8], "little") for p in payloads.values()], [np.concatenate(c) for c in columns]


@pytest.mark.parametrize(
    "fields",
    [
        {"signals": 10, "types": udps.TYPES},
        {"rows": 5, "min_rows": 1, "fragment_bytes": 40, "quant": "int8"},
        {"elements": 5, "time_mode": "FULL_ARRAY", "fragment_bytes": 33},
    ],
)
def test_every_signal_repeats_its_wave(fields):
    generator, datagrams, _ = generate(1.2, **fields)
    _, columns = read(generator.layout, datagrams)
    for index, wave in generator.waves.items():
        assert len(columns[index]) > len(wave)
        assert np.ptp(wave.astype(float)) > 90
        assert np.array_equal(columns[index], np.resize(wave, len(columns[index])))


@pytest.mark.parametrize(
    ("mode", "times_us"),
    [("FIRST_SAMPLE", [1000, 3000]), ("LAST_SAMPLE", [2000, 4000]), ("FULL_ARRAY", [1000, 2000, 3000, 4000])],
)
def test_the_time_signal_follows_its_mode(mode, times_us):
    generator, datagrams, _ = generate(0.004, elements=2, time_mode=mode, time_type="uint32")
    hrt, columns = read(generator.layout, datagrams)
    assert (hrt, columns[0].tolist()) == ([2_000_000, 4_000_000], times_us)


@pytest.mark.parametrize(
    ("fields", "due_s", "hrt"),
    [
        ({"pulse_s": 2, "pause_s": 2}, [1, 2, 5], [10, 20, 50]),
        ({"pulse_s": 2, "pause_s": 2, "clock_pauses": True}, [1, 2, 5], [10, 20, 30]),
        ({"drift_ppm": -1e5}, [1, 2, 3, 4, 5], [9, 18, 27, 36, 45]),
        ({"rewind_s": 3}, [1, 2, 3, 4, 5], [10, 20, 0, 10, 20]),
    ],
)
def test_pulses_drift_and_rewinds_shape_the_clock(fields, due_s, hrt):
    generator, datagrams, due = generate(5, rate_hz=1, hrt_freq=10, **fields)
    assert (due.tolist(), read(generator.layout, datagrams)[0]) == (due_s, hrt)


def test_the_step_comes_on_its_sample_in_every_run():
    generator = Generator(Workload(step_s=1.5))
    for _ in range(2):
        datagrams = [d for chunk in generator.chunks(2.5) for d in chunk.datagrams.tolist()]
        assert np.flatnonzero(read(generator.layout, datagrams)[1][0] == 127).tolist() == list(
            range(1500, 2500)
        )


def test_faults_come_at_their_chances_and_follow_the_seed():
    faults = {"loss": 0.1, "reorder": 0.05, "duplicate": 0.02}
    _, datagrams, due_s = generate(5, **faults)
    counters = np.array([udps.decode_header(datagram).counter for datagram in datagrams])
    assert len(set(counters)) == pytest.approx(4500, abs=80)
    assert (np.diff(counters) == 0).sum() == pytest.approx(90, abs=30)
    assert (np.diff(counters) < 0).sum() == pytest.approx(200, abs=50)
    assert (np.diff(due_s) >= 0).all()
    assert datagrams == generate(5, **faults)[1] != generate(5, **faults, seed=1)[1]


def test_bare_rows_begin_with_a_counter_and_microseconds():
    generator, datagrams, _ = generate(1.5, bare=True, signals=1)
    rows = np.frombuffer(b"".join(datagrams), "<u4,<u4,<f4")
    assert rows[-1].tolist() == (1499, 1_500_000, generator.waves[2][499])


@pytest.mark.parametrize("quant", udps.QUANT_TYPES[1:])
def test_quantising_is_the_inverse_of_the_physical_value(quant):
    signal = Signal("a", quant=quant, range_min=-3.0, range_max=7.0)
    assert signal.physical(quantise(signal, np.array([-9, -3, 1, 7, 9]))) == pytest.approx(
        [-3, -3, 1, 7, 7], abs=0.02
    )


def test_nothing_is_sent_early_and_stop_ends_a_long_pause():
    sent_s, stop = [], threading.Event()

    class Outlet:
        def send_burst(self, data, width):
            sent_s.append(time.monotonic())
            if len(sent_s) == 3:
                threading.Timer(0.01, stop.set).start()

    start_s = time.monotonic()
    play([(Outlet(), Generator(Workload(rate_hz=100, pulse_s=0.03, pause_s=999)).chunks())], stop)
    assert (np.array(sent_s) - start_s >= [0.01, 0.02, 0.03]).all()


def test_the_demo_serves_each_source_on_its_own_port_until_sigterm():
    port = free_port(len(DEMO_SOURCES))
    sim = Process("sim", "--demo", "--port", port)
    try:
        for index, (_, label) in enumerate(DEMO_SOURCES):
            assert sim.line() == f"127.0.0.1:{port + index} {label}"
            with socket.socket(type=socket.SOCK_DGRAM) as hub:
                hub.settimeout(20)
                hub.sendto(udps.CONNECT, ("127.0.0.1", port + index))
                layout = udps.decode_config(udps.decode_datagram(hub.recv(65536))[1]).layout
                assert layout.signals[0].unit
                assert np.isfinite(read(layout, [hub.recv(65536)])[1][0]).all()
        busy = streamhub("sim", "--port", port)
        assert (busy.returncode, busy.stderr.count("\n")) == (2, 1)
        assert f"127.0.0.1:{port}: Address already in use" in busy.stderr
    finally:
        assert sim.stop() == 0


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"signals": 10**9}, "4096"),
        ({"elements": 10**9}, "limit of 16777216"),
        ({"elements": 10**5, "bare": True}, "limit of 65507"),
        ({"rate_hz": float("nan")}, "rate"),
        ({"loss": 5}, "from 0 to 1"),
        ({"fragment_bytes": 70000}, "65490"),
    ],
)
def test_an_impossible_workload_is_refused_with_its_cause(fields, cause):
    with pytest.raises(ValueError, match=cause):
        Generator(Workload(**fields))
