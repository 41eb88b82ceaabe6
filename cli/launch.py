"""What `up` and `run` share: running some actors on a bus until they are told to stop."""

import contextlib
import sys
import tempfile
import uuid
from collections.abc import Collection, Sequence
from functools import partial

from ..bus.settings import Settings
from ..bus.sockets import Bus
from .child import ActorJob, child_service
from .process import tune
from .services import actor_service, broker_service
from .start_failures import passing_failures_as_unavailable
from .supervisor import ServiceSpec, Supervisor


@passing_failures_as_unavailable()
def launch(
    settings: Settings,
    names: Collection[str],
    *,
    only: tuple[str, ...] = (),
    children: Collection[str] = (),
    extra: Sequence[ServiceSpec] = (),
) -> None:
    """Run the named actors as threads, and those in `children` as child processes of the broker's.

    Raises `Refused` if the configuration keeps them from starting, and `Unavailable` if anything else does.
    """
    tune(urgent="receiver" in names and "receiver" not in children)
    bus = Bus(settings.bus, settings.keys)
    services, ready_lines = list(extra), [f"ready: {', '.join(names)}"]
    with contextlib.ExitStack() as closing:
        local = Bus("inproc://hub") if "broker" in names else bus
        if "gateway" in names:
            from ..gateway.server import GatewayService, Listener

            listener = Listener(settings)
            closing.enter_context(listener.socket)
            services.append(ServiceSpec("gateway", partial(GatewayService, local, settings, listener)))
            ready_lines = listener.access.links(listener.url)
        if children:
            private = Bus(_private_url(bus, closing))
            services += [child_service(ActorJob(role, private.url, settings)) for role in children]
            services.append(broker_service(bus, [local, private]))
        elif "broker" in names:
            services.append(broker_service(bus, [local]))
        threads = [role for role in names if role not in ("broker", "gateway", *children)]
        services += [actor_service(role, local, settings, only) for role in threads]
        Supervisor(services).run(lambda: print(*ready_lines, sep="\n", flush=True))
    bus.context.term()  # waits until the last messages have left


def _private_url(bus: Bus, closing: contextlib.ExitStack) -> str:
    """A local socket to the broker for child processes, which saves them the cost of encryption."""
    if sys.platform == "linux" and bus.is_tcp and not bus.keys:
        # An abstract socket is no more exposed than the bus's loopback ports, and a kill leaves no file.
        return f"ipc://@streamhub-{uuid.uuid4().hex}"
    return f"ipc://{closing.enter_context(tempfile.TemporaryDirectory(prefix='streamhub-'))}/bus"
