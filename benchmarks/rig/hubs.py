"""Starting a hub in each of its placements."""

import contextlib
from pathlib import Path

from harness import Plant, streamhub

from streamhub.bus.messages.members import ROLES

from .machine import scratch

# up: `streamhub up`. tcp: a process for each actor. curve: the same, encrypted.
PLACEMENTS = ("up", "tcp", "curve")
_NAMED_THREADS = {"PYTHONPATH": str(Path(__file__).with_name("site"))}


@contextlib.contextmanager
def running_hub(config="", placement="up", rmem_max=None):
    """A `Plant` whose hub is ready, and its psutil processes by name. Its files are deleted afterwards."""
    env = _NAMED_THREADS | ({"BENCHMARK_RMEM_MAX": str(rmem_max)} if rmem_max else {})
    with scratch() as directory, contextlib.closing(Plant(directory)) as plant:
        if placement == "up":
            first, *children = plant.up(config=config, env=env).family()
            yield plant, {"hub": first} | {f"hub's child {n}": child for n, child in enumerate(children, 1)}
            return
        if placement == "curve":
            streamhub("keys", directory / "keys").check_returncode()
            config += '\nKeys = "keys"\n'
        names = ("broker", *ROLES)
        started = [
            plant.start("run", name, config=config if name == "broker" else None, env=env) for name in names
        ]
        for process in started:
            process.line()
        yield plant, {name: process.family()[0] for name, process in zip(names, started, strict=True)}
