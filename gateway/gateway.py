"""Handles each WebSocket client from connection to disconnection."""

import asyncio
import contextlib

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from ..bus.errors import HubError
from ..bus.settings import Settings
from ..client.connection import Connection
from .broadcasts import Broadcaster
from .dispatch import Dispatcher
from .session import Session, Sessions

PING_INTERVAL_S = 20.0
PONG_TIMEOUT_S = 120.0
WINDOW_REPORT_S = 1.0


class Gateway:
    def __init__(self, client: Connection, settings: Settings) -> None:
        self.client = client
        self.sessions = Sessions(client, settings)
        self.dispatcher = Dispatcher()
        self._broadcaster = Broadcaster(client, self.sessions)

    async def serve_client(self, socket: ServerConnection, *, may_change: bool) -> None:
        """Serve one client until it disconnects. `may_change` is False for a view-only client."""
        session = Session(self.sessions, socket, may_change=may_change)
        self._broadcaster.send_initial_states(session)
        self.sessions.add(session)
        self.sessions.any_connected.set()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(session.outbox.run(tasks))
                tasks.create_task(_keep_alive(socket))
                await self.dispatcher.serve(session, socket, tasks)
        except* ConnectionClosed:
            pass
        finally:
            self.sessions.discard(session)
            if not self.sessions:
                self.sessions.any_connected.clear()

    async def keep_window_reported(self) -> None:
        """Report the live window regularly, since clients come and go and the registry may restart."""
        while True:
            await asyncio.sleep(WINDOW_REPORT_S)
            with contextlib.suppress(HubError):
                await self.sessions.report_window()


async def _keep_alive(socket: ServerConnection) -> None:
    """Drop a client that does not answer pings.

    The library's own timeout starts only once the ping is sent, which never happens if the buffer is full.
    """
    while True:
        await asyncio.sleep(PING_INTERVAL_S)
        try:
            async with asyncio.timeout(PONG_TIMEOUT_S):
                await (await socket.ping())
        except TimeoutError:
            socket.protocol.fail(CloseCode.INTERNAL_ERROR, "no answer to pings")
            socket.transport.abort()
