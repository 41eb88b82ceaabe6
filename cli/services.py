"""Each actor, the broker and the demo as something that the supervisor can run."""

import importlib
import socket as net
import threading
from collections.abc import Callable, Sequence
from functools import partial

from ..bus.broker import Broker
from ..bus.loop import ActorLoop, member_here
from ..bus.messages.members import SPLIT_ROLES
from ..bus.settings import Settings
from ..bus.sockets import Bus
from ..bus.sources import UdpsSource
from .supervisor import Service, ServiceSpec

# Imported when they are run, so that a process loads only its own.
_ACTORS = {
    "registry": ("registry.actor", "Registry"),
    "receiver": ("receiver.actor", "Receiver"),
    "store": ("store.actor", "Store"),
    "trigger": ("trigger.actor", "Trigger"),
    "history": ("history.actor", "History"),
    "recorder": ("recorder.actor", "Recorder"),
    "stats": ("stats", "Stats"),
}
_STAGES = {"receiver": 0, "gateway": 0, "registry": 2, "demo": 2, "broker": 3}


def part(name: str, start: Callable[[], Service]) -> ServiceSpec:
    return ServiceSpec(name, start, _STAGES.get(name, 1))


def actor_part(role: str, bus: Bus, settings: Settings, only: tuple[str, ...] = ()) -> ServiceSpec:
    module, name = _ACTORS[role]
    kind = getattr(importlib.import_module(f"..actors.{module}", __package__), name)
    member = member_here(role, only if role in SPLIT_ROLES else ())
    return part(role, lambda: ActorLoop(bus, member, lambda link: kind(link, settings)))


def broker_part(bus: Bus, local: Sequence[Bus]) -> ServiceSpec:
    bound = [Broker(bus, local)]  # now, so that a busy port stops the command before anything starts
    return part("broker", lambda: bound.pop() if bound else Broker(bus, local))


def demo_sources() -> tuple[UdpsSource, ...]:
    from ..sim.demo import DEMO_SOURCES

    probes = [net.socket(net.AF_INET, net.SOCK_DGRAM) for _ in DEMO_SOURCES]
    for probe in probes:
        probe.bind(("127.0.0.1", 0))
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    sources = zip(DEMO_SOURCES, ports, strict=True)
    return tuple(
        UdpsSource(id=id_, label=label, addr="127.0.0.1", port=port) for (id_, label), port in sources
    )


def demo_part(ports: Sequence[int]) -> ServiceSpec:
    return part("demo", partial(_Demo, ports))


class _Demo:
    def __init__(self, ports: Sequence[int]) -> None:
        self._ports = ports
        self._stopped = threading.Event()

    def run(self, on_ready: Callable[[], None]) -> None:
        from ..sim.demo import run_demo

        on_ready()
        run_demo(self._ports, self._stopped)

    def stop(self) -> None:
        self._stopped.set()
