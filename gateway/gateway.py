"""The connected clients, and the life of each."""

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

PING_S = 20.0
PONG_S = 120.0
WINDOW_REPORT_S = 1.0


class Gateway:
    def __init__(self, client: Connection, settings: Settings) -> None:
        self.client = client
        self.sessions = Sessions(client, settings)
        self.dispatcher = Dispatcher()
        self._broadcaster = Broadcaster(client, self.sessions)

    async def attend(self, socket: ServerConnection, *, may_change: bool) -> None:
        session = Session(self.sessions, socket, may_change=may_change)
        self._broadcaster.greet(session)
        self.sessions.add(session)
        self.sessions.any_connected.set()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(session.outbox.run())
                tasks.create_task(_keep_alive(socket))
                await self.dispatcher.serve(session, socket, tasks)
        except* ConnectionClosed:
            pass
        finally:
            self.sessions.discard(session)
            if not self.sessions:
                self.sessions.any_connected.clear()

    async def keep_window_reported(self) -> None:
        """For clients that come and go, and for a registry that restarts."""
        while True:
            await asyncio.sleep(WINDOW_REPORT_S)
            with contextlib.suppress(HubError):
                await self.sessions.report_window()


async def _keep_alive(socket: ServerConnection) -> None:
    """The library's keep-alive starts its clock once the ping is sent, which a full buffer never allows."""
    while True:
        await asyncio.sleep(PING_S)
        try:
            async with asyncio.timeout(PONG_S):
                await (await socket.ping())
        except TimeoutError:
            socket.protocol.fail(CloseCode.INTERNAL_ERROR, "no answer to pings")
            socket.transport.abort()
