"""The actors, the broker and the demo as services that the supervisor can run."""

import importlib
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from ..bus.broker import Broker
from ..bus.loop import ActorLoop, member_here
from ..bus.messages.members import SPLIT_ROLES
from ..bus.settings import Settings
from ..bus.sockets import Bus
from ..bus.sources import UdpsSource
from .supervisor import ServiceSpec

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


def actor_service(role: str, bus: Bus, settings: Settings, only: tuple[str, ...] = ()) -> ServiceSpec:
    module, name = _ACTORS[role]
    kind = getattr(importlib.import_module(f"..actors.{module}", __package__), name)
    member = member_here(role, only if role in SPLIT_ROLES else ())
    return ServiceSpec(role, lambda: ActorLoop(bus, member, lambda link: kind(link, settings)))


def broker_service(bus: Bus, local: Sequence[Bus]) -> ServiceSpec:
    bound = [Broker(bus, local)]  # bind now, so that a busy port fails before anything starts
    return ServiceSpec("broker", lambda: bound.pop() if bound else Broker(bus, local))


def demo_sources() -> tuple[UdpsSource, ...]:
    from ..sim.demo import DEMO_SOURCES

    sources = []
    with ExitStack() as probes:  # they stay open to the end, so that the free ports differ
        for id_, label in DEMO_SOURCES:
            probe = probes.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
            probe.bind(("127.0.0.1", 0))
            sources.append(UdpsSource(id=id_, label=label, addr="127.0.0.1", port=probe.getsockname()[1]))
    return tuple(sources)


def demo_service(ports: Sequence[int]) -> ServiceSpec:
    return ServiceSpec("demo", lambda: _Demo(ports))


class _Demo:
    def __init__(self, ports: Sequence[int]) -> None:
        self._ports = ports
        self._stopped = threading.Event()

    def run(self, on_ready: Callable[[], None]) -> None:
        from ..sim.demo import play_demo, serve_demo

        on_ready()
        with serve_demo(self._ports, "127.0.0.1") as servers:
            play_demo(servers, self._stopped)

    def stop(self) -> None:
        self._stopped.set()
