"""The faults. Each takes the scenario, its own random generator and a duration, and undoes itself."""

import contextlib
import signal
import time
from functools import partial

from faults.audit import SCRIPT_LABEL
from faults.deployment import ACTORS
from faults.injected_faults import FaultKind, record_period
from faults.sources import UdpsSource

from streamhub import Hub, HubError


def _udps(scenario):
    return [source for source in scenario.sources if isinstance(source, UdpsSource)]


def _set_for(seconds, source, name, value, usual=0.0):
    setattr(source, name, value)
    time.sleep(seconds)
    setattr(source, name, usual)


def loss(scenario, random, seconds):
    source = random.choice(scenario.sources)
    with record_period(source.injected_faults, FaultKind.OTHER):
        _set_for(seconds, source, "loss", random.choice([0.01, 0.2, 1]))


def reordering(scenario, random, seconds):
    _set_for(seconds, random.choice(scenario.sources), "swaps", 0.2)


def duplicates(scenario, random, seconds):
    """Duplicate datagrams of a UDPS source.

    A UDPSender is left out, because the hub counts its repeated row as a new row.
    """
    _set_for(seconds, random.choice(_udps(scenario)), "repeats", 0.2)


def drift(scenario, random, seconds):
    _set_for(
        seconds, random.choice(scenario.sources), "clock_rate", random.choice([0, 0.5, 0.99, 1.01, 2]), 1.0
    )


def clock_step(scenario, random, seconds):
    source = random.choice(scenario.sources)
    with source.lock:
        source.clock_ns = abs(source.clock_ns + int(1e9 * random.choice([-3600, -3, -0.05, 1, 3600])))


def silence(scenario, random, seconds):
    source = random.choice(scenario.sources)
    with source.lock, record_period(source.injected_faults, FaultKind.OTHER):
        time.sleep(seconds)


def config_change(scenario, random, seconds):
    random.choice(_udps(scenario)).change_layout(announce=random.random() < 0.7)


def source_restart(scenario, random, seconds):
    random.choice(scenario.sources).restart(random.choice([0, seconds]))


def slow_disk(scenario, random, seconds):
    with scenario.disk.stalled():
        time.sleep(seconds)


def full_disk(scenario, random, seconds):
    with scenario.disk.full():
        time.sleep(seconds)


def slow_client(scenario, random, seconds):
    def stall(ws):
        ws.ask("subscribe", signals="all", points=100_000)
        time.sleep(2 * seconds)

    scenario.clients.run_session(stall, max_queue=1)


def new_run(scenario, random, seconds):
    scenario.clients.run_session(lambda ws: ws.ask("recStart", label=f"run {random.random()}"))


def two_scripts(scenario, random, seconds):
    """Record one script's run inside another's. The audit checks each run whose stop did not raise."""

    def record(meanwhile):
        with contextlib.suppress(HubError), Hub(scenario.plant.bus) as hub:
            with hub.record(label=SCRIPT_LABEL) as run:
                firsts = {source.name: source.rows for source in scenario.sources}
                time.sleep(seconds / 2)
                meanwhile()
                sent = {source.name: (firsts[source.name], source.rows) for source in scenario.sources}
            scenario.whole_runs[run.id] = sent

    record(lambda: record(lambda: None))


def _end(target, signal, scenario, random, seconds):
    scenario.hub.end(target, signal, random.choice([0, seconds / 2]))


def _pause(target, scenario, random, seconds):
    scenario.hub.pause(target, seconds)


ENVIRONMENT_FAULTS = {
    fault.__name__: fault
    for fault in (
        *(loss, reordering, duplicates, drift, clock_step, silence, config_change, source_restart),
        *(slow_disk, full_disk, slow_client, new_run, two_scripts),
    )
}
PROCESS_FAULTS = {
    f"{verb} {target}": fault
    for target in (*ACTORS, "hub")
    for verb, fault in (
        ("kill", partial(_end, target, signal.SIGKILL)),
        ("pause", partial(_pause, target)),
    )
} | {
    f"terminate {target}": partial(_end, target, signal.SIGTERM) for target in ("receiver", "recorder", "hub")
}
FAULTS = ENVIRONMENT_FAULTS | PROCESS_FAULTS
