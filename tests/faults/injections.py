"""The faults. Each takes the bench, its own random numbers and a duration, and undoes itself."""

import signal
import time
from functools import partial

from faults.deployment import ACTORS
from faults.injected_faults import FaultKind, noted
from faults.sources import UdpsSource


def _udps(bench):
    return [source for source in bench.sources if isinstance(source, UdpsSource)]


def _set_for(seconds, source, name, value, usual=0.0):
    setattr(source, name, value)
    time.sleep(seconds)
    setattr(source, name, usual)


def loss(bench, random, seconds):
    source = random.choice(bench.sources)
    with noted(source.injected_faults, FaultKind.OTHER):
        _set_for(seconds, source, "loss", random.choice([0.01, 0.2, 1]))


def reordering(bench, random, seconds):
    _set_for(seconds, random.choice(bench.sources), "swaps", 0.2)


def duplicates(bench, random, seconds):
    """Not for a UDPSender, whose repeated row is a row."""
    _set_for(seconds, random.choice(_udps(bench)), "repeats", 0.2)


def drift(bench, random, seconds):
    _set_for(seconds, random.choice(bench.sources), "clock_rate", random.choice([0, 0.5, 0.99, 1.01, 2]), 1.0)


def clock_step(bench, random, seconds):
    source = random.choice(bench.sources)
    with source.lock:
        source.clock_ns = abs(source.clock_ns + int(1e9 * random.choice([-3600, -3, -0.05, 1, 3600])))


def silence(bench, random, seconds):
    source = random.choice(bench.sources)
    with source.lock, noted(source.injected_faults, FaultKind.OTHER):
        time.sleep(seconds)


def config_change(bench, random, seconds):
    random.choice(_udps(bench)).change_layout(announce=random.random() < 0.7)


def source_restart(bench, random, seconds):
    random.choice(bench.sources).restart(random.choice([0, seconds]))


def slow_disk(bench, random, seconds):
    with bench.disk.stalled():
        time.sleep(seconds)


def full_disk(bench, random, seconds):
    with bench.disk.full():
        time.sleep(seconds)


def slow_client(bench, random, seconds):
    def stall(ws):
        ws.ask("subscribe", signals="all", points=100_000)
        time.sleep(2 * seconds)

    bench.clients.visit(stall, max_queue=1)


def new_run(bench, random, seconds):
    bench.clients.visit(lambda ws: ws.ask("recStart", label=f"run {random.random()}"))


def _end(target, signal, bench, random, seconds):
    bench.hub.end(target, signal, random.choice([0, seconds / 2]))


def _pause(target, bench, random, seconds):
    bench.hub.pause(target, seconds)


AROUND_THE_HUB = {
    fault.__name__: fault
    for fault in (
        *(loss, reordering, duplicates, drift, clock_step, silence, config_change, source_restart),
        *(slow_disk, full_disk, slow_client, new_run),
    )
}
AT_PROCESSES = {
    f"{verb} {target}": fault
    for target in (*ACTORS, "hub")
    for verb, fault in (
        ("kill", partial(_end, target, signal.SIGKILL)),
        ("pause", partial(_pause, target)),
    )
} | {
    f"terminate {target}": partial(_end, target, signal.SIGTERM) for target in ("receiver", "recorder", "hub")
}
FAULTS = AROUND_THE_HUB | AT_PROCESSES
