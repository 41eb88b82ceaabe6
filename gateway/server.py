"""The gateway as a service: its listening socket, its bus connection and its background tasks."""

import asyncio
import contextlib
import errno
import logging
import os
import socket as net
import ssl
from collections.abc import Callable
from typing import Any

from websockets.asyncio.server import ServerConnection, serve

from ..bus.errors import Refused
from ..bus.loop import member_here
from ..bus.settings import GatewaySettings, Settings
from ..bus.sockets import Bus
from ..client.connection import Connection
from .access import Access
from .captures import CapturePusher
from .gateway import Gateway
from .http import Routes
from .live import LivePusher

MAX_COMMAND_BYTES = 1 << 20
HTTP_REQUEST_TIMEOUT_S = 10.0  # for a new connection to send its HTTP request
CLOSE_TIMEOUT_S = 0.3
UNSENT_BYTES = 128 << 10

# The websockets library logs a traceback for every port scan and dropped connection.
_library_log = logging.getLogger(f"{__name__}.websockets")
_library_log.setLevel(logging.CRITICAL)


class Listener:
    """The listening socket and its access rules. It stays open while the gateway restarts."""

    def __init__(self, settings: Settings) -> None:
        gateway = settings.gateway
        self.tls = _tls(gateway)
        self.access = Access(settings)
        family = net.AF_INET6 if ":" in gateway.listen else net.AF_INET
        try:
            self.socket = net.create_server((gateway.listen, gateway.port), family=family, backlog=512)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            where = f"{gateway.listen}:{gateway.port}"
            raise Refused(
                f"the gateway cannot listen on {where}: {cause}; see --port and --listen"
            ) from error
        host = net.gethostname() if gateway.listen in ("0.0.0.0", "::") else gateway.listen
        host = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if self.tls else 'http'}://{host}:{self.socket.getsockname()[1]}/"


def _log_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Skip ENOTCONN, which asyncio logs as a bug if a client leaves just before its socket is half-closed."""
    if getattr(context.get("exception"), "errno", None) != errno.ENOTCONN:
        loop.default_exception_handler(context)


class GatewayService:
    def __init__(self, bus: Bus, settings: Settings, listener: Listener) -> None:
        self._bus = bus
        self._settings = settings
        self._listener = listener
        self._runner = asyncio.Runner()
        self._loop = self._runner.get_loop()
        self._loop.set_exception_handler(_log_loop_error)
        self._stopped = asyncio.Event()

    def run(self, on_ready: Callable[[], None]) -> None:
        with self._runner:
            self._runner.run(self._serve(on_ready))

    def stop(self) -> None:
        with contextlib.suppress(RuntimeError):  # it has ended already
            self._loop.call_soon_threadsafe(self._stopped.set)

    async def _serve(self, on_ready: Callable[[], None]) -> None:
        with contextlib.closing(Connection(self._bus, member_here("gateway"))) as client:
            coroutines = self._serve_clients(client, on_ready), self._stopped.wait()
            jobs = [asyncio.create_task(each) for each in coroutines]
            done, _ = await asyncio.wait([*jobs, client.failure], return_when=asyncio.FIRST_COMPLETED)
            for job in jobs:
                job.cancel()
            await asyncio.wait(jobs, timeout=2 * CLOSE_TIMEOUT_S)
            for job in done:
                job.result()

    async def _serve_clients(self, client: Connection, on_ready: Callable[[], None]) -> None:
        gateway = Gateway(client, self._settings)
        access = self._listener.access

        async def serve_client(socket: ServerConnection) -> None:
            assert socket.request
            await gateway.serve_client(socket, may_change=access.may_change(socket.request))

        async with serve(
            serve_client,
            sock=self._listener.socket.dup(),
            ssl=self._listener.tls,
            process_request=Routes(gateway, access).respond,
            create_connection=_TimedConnection,
            compression=None,  # compressing costs forty times as much as the rest of a push
            max_size=MAX_COMMAND_BYTES,
            open_timeout=None,  # it would end long downloads; see _TimedConnection
            ping_interval=None,
            close_timeout=CLOSE_TIMEOUT_S,
            server_header=None,
            logger=_library_log,
            backlog=512,
        ):
            await client.until(lambda: client.ready, None)
            await client.open()
            on_ready()
            workers = LivePusher(gateway.sessions), CapturePusher(gateway.sessions), gateway.sessions.budget
            await asyncio.gather(gateway.keep_window_reported(), *(each.run() for each in workers))


class _TimedConnection(ServerConnection):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.loop.call_later(HTTP_REQUEST_TIMEOUT_S, lambda: self.request or self.transport.abort())
        if hasattr(net, "TCP_NOTSENT_LOWAT"):
            # Keep the kernel's queue short: frames in it cannot be dropped or overtaken by a reply.
            transport.get_extra_info("socket").setsockopt(
                net.IPPROTO_TCP, net.TCP_NOTSENT_LOWAT, UNSENT_BYTES
            )


def _tls(gateway: GatewaySettings) -> ssl.SSLContext | None:
    if not gateway.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(gateway.tls_cert, gateway.tls_key or None, password=b"")
    except OSError as error:
        raise Refused(f"cannot use the certificate {gateway.tls_cert} and its key: {error}") from error
    return context
