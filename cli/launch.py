"""What `up` and `run` share: some actors on a bus, until they are told to stop."""

import contextlib
import sys
import tempfile
import uuid
from collections.abc import Collection, Sequence
from functools import partial

from ..bus.settings import Settings
from ..bus.sockets import Bus
from .child import ActorJob, child_part
from .process import tune
from .services import actor_part, broker_part, part
from .supervisor import ServiceSpec, Supervisor


def launch(
    settings: Settings,
    names: Collection[str],
    *,
    only: tuple[str, ...] = (),
    apart: Collection[str] = (),
    extra: Sequence[ServiceSpec] = (),
) -> None:
    """Actors are threads, but for those in `apart`, which need the broker to be among `names`."""
    tune(urgent="receiver" in names and "receiver" not in apart)
    bus = Bus(settings.bus, settings.keys)
    parts, ready_lines = list(extra), [f"ready: {', '.join(names)}"]
    with contextlib.ExitStack() as closing:
        near = Bus("inproc://hub") if "broker" in names else bus
        if "gateway" in names:
            from ..gateway.server import GatewayService, Listener

            listener = Listener(settings)
            closing.enter_context(listener.socket)
            parts.append(part("gateway", partial(GatewayService, near, settings, listener)))
            ready_lines = listener.links()
        if apart:
            private = Bus(_private_url(bus, closing))
            parts += [child_part(ActorJob(role, private.url, settings)) for role in apart]
            parts.append(broker_part(bus, [near, private]))
        elif "broker" in names:
            parts.append(broker_part(bus, [near]))
        threads = [role for role in names if role not in ("broker", "gateway", *apart)]
        parts += [actor_part(role, near, settings, only) for role in threads]
        Supervisor(parts).run(lambda: print(*ready_lines, sep="\n", flush=True))
    bus.context.term()  # waits until the last messages have left


def _private_url(bus: Bus, closing: contextlib.ExitStack) -> str:
    """A way into the broker for child processes, with no encryption to pay for."""
    if sys.platform == "linux" and bus.is_tcp and not bus.keys:
        # As open as the bus's loopback ports are, and it leaves no file behind after a kill.
        return f"ipc://@streamhub-{uuid.uuid4().hex}"
    return f"ipc://{closing.enter_context(tempfile.TemporaryDirectory(prefix='streamhub-'))}/bus"
