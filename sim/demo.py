"""A made-up plant: a DC supply, a coil that is pulsed from it every two seconds, and their cooling water."""

import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..formats.datagrams.udps import MAX_PAYLOAD_BYTES
from ..signals.arrays import Array, Floats
from ..signals.layout import Layout, Signal
from .datagrams import quantise
from .player import ScheduledDatagrams, play
from .server import UdpsServer

_CHUNK_S = 0.2  # how much is generated at a time
_PULSE_PERIOD_S = 2.0
_GLITCH_EVERY_S = 5.0  # on average

_CURRENT = Signal("Current", shape=(10_000,), unit="A", time_mode="LAST_SAMPLE", sampling_rate=1e6)
_VOLTAGE = Signal("Voltage", "float32", (1000,), "V", "int16", 0.0, 1000.0, "LAST_SAMPLE", 1e5)


def _sine(t_s: Floats, frequency_hz: float) -> Floats:
    return np.sin(2 * np.pi * frequency_hz * t_s)


def _demand(t_s: Floats) -> Floats:
    """The pulse's shape, from 0 to 1: a ramp, a flat top and a slower ramp."""
    return np.interp(t_s % _PULSE_PERIOD_S, [0.5, 0.6, 1.0, 1.2], [0, 1, 1, 0])


@functools.cache
def _ripple() -> Array:
    """A second of a six-pulse rectifier, a 20 kHz chopper and noise."""
    t_s = np.arange(20_000) / _CURRENT.sampling_rate
    cycle = 6 * _sine(t_s, 300) + 1.5 * _sine(t_s, 600) + 8 * np.abs(t_s * 20e3 % 1 - 0.5) - 2
    return np.tile(cycle.astype(np.float32), 50) + 0.3 * np.random.default_rng(0).standard_normal(10**6, "f4")


def _supply(t_s: Floats, random: np.random.Generator) -> list[Array]:
    load = 400 + 120 * _demand(t_s) + 5 * _sine(t_s, 0.07)
    step = _CURRENT.elements // _VOLTAGE.elements
    start = round(t_s[0] / _CHUNK_S) * len(t_s) * step % len(_ripple())
    ripple = _ripple()[start : start + len(t_s) * step]
    current = load.astype(np.float32).repeat(step) + ripple
    if random.random() < _CHUNK_S / _GLITCH_EVERY_S:
        ringing = np.exp(-np.arange(40) / 6) * np.cos(np.arange(40) * 0.9)
        at = random.integers(len(current) - len(ringing))
        current[at : at + len(ringing)] += random.choice([-1, 1]) * random.uniform(150, 250) * ringing
    return [current, quantise(_VOLTAGE, 790 - 0.1 * load + 0.4 * ripple[::step])]


def _coil(t_s: Floats, random: np.random.Generator) -> list[Array]:
    def current_at(t_s: Floats) -> Floats:
        since_top_s = (t_s - 0.6) % _PULSE_PERIOD_S
        return 12 * _demand(t_s - 0.004) + 0.7 * np.exp(-since_top_s / 0.05) * _sine(since_top_s, 25)

    current, noise = current_at(t_s), random.standard_normal((3, len(t_s)))
    voltage = 2.5 * current + 0.8 * (current - current_at(t_s - 0.002)) / 0.002
    pulse = (t_s + _PULSE_PERIOD_S - 0.5) // _PULSE_PERIOD_S
    field = 0.21 * current + 0.003 * noise[2]
    return [current + 0.02 * noise[0], 12 * _demand(t_s), voltage + noise[1], field, pulse]


def _cooling(t_s: Floats, random: np.random.Generator) -> list[Array]:
    noise = random.standard_normal((4, len(t_s)))
    inlet = 18 + 0.4 * _sine(t_s, 1 / 90)
    heating = np.interp(t_s % _PULSE_PERIOD_S, [0.7, 1.3], [0, 1.2], period=_PULSE_PERIOD_S)
    flow = 42 + 1.5 * _sine(t_s, 1 / 23)
    outlet = inlet + 300 / flow + heating
    pressure = flow**2 / 420 + 0.01 * noise[3]
    return [inlet + 0.01 * noise[0], outlet + 0.02 * noise[1], flow + 0.1 * noise[2], pressure]


def _scalars(**units: str) -> tuple[Signal, ...]:
    return tuple(Signal(name, unit=unit) for name, unit in units.items())


class _DemoSource(NamedTuple):
    id: str
    label: str
    layout: Layout
    message_hz: int
    model_hz: int  # the rate of the time points that `model` is given
    model: Callable[[Floats, np.random.Generator], list[Array]]


_COIL = (*_scalars(Current="kA", Reference="kA", Voltage="V", Field="T"), Signal("Pulse", "uint32"))
_COOLING = _scalars(InletTemperature="°C", OutletTemperature="°C", Flow="l/min", Pressure="bar")
_SOURCES = (
    _DemoSource("supply", "Main supply", Layout((_CURRENT, _VOLTAGE)), 100, 100_000, _supply),
    _DemoSource("coil", "Pulsed coil", Layout(_COIL, accumulate=True), 100, 10_000, _coil),
    _DemoSource("cooling", "Cooling water", Layout(_COOLING), 50, 50, _cooling),
)
DEMO_SOURCES: tuple[tuple[str, str], ...] = tuple((source.id, source.label) for source in _SOURCES)


@contextlib.contextmanager
def serve_demo(ports: Sequence[int], host: str) -> Iterator[list[UdpsServer]]:
    """Open a server for each of `DEMO_SOURCES`, one on each port. `play_demo` sends their data."""
    with contextlib.ExitStack() as stack:
        serve = functools.partial(UdpsServer, host=host, fragment_bytes=MAX_PAYLOAD_BYTES)
        yield [stack.enter_context(serve(s.layout, port=p)) for s, p in zip(_SOURCES, ports, strict=True)]


def play_demo(servers: Sequence[UdpsServer], stop: threading.Event, seconds: float = math.inf) -> None:
    pairs = zip(_SOURCES, servers, strict=True)
    play([(server.outlet, _chunks(source, server, seconds)) for source, server in pairs], stop)


def _chunks(source: _DemoSource, server: UdpsServer, seconds: float) -> Iterator[ScheduledDatagrams]:
    random = np.random.default_rng(list(source.id.encode()))
    rates_hz = source.message_hz, source.model_hz
    message_s, model_s = (np.arange(1, round(_CHUNK_S * hz) + 1) / hz for hz in rates_hz)
    for start_s in itertools.takewhile(lambda t_s: t_s < seconds, (n * _CHUNK_S for n in itertools.count())):
        due_s = start_s + message_s
        datagrams = server.encode(source.model(start_s + model_s, random), np.rint(due_s * server.hrt_freq))
        yield ScheduledDatagrams(datagrams, due_s[datagrams.message])
