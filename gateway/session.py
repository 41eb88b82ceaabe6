"""The connected WebSocket clients: what each has asked for, and the ways to send to it."""

import asyncio
from collections.abc import Iterable
from typing import Any, NamedTuple

from websockets.asyncio.server import ServerConnection

from ..bus.messages.plan import DEFAULT_WINDOW_S
from ..bus.messages.sources import SetLiveWindow
from ..bus.settings import Settings
from ..client.connection import Connection
from .outbox import Outbox, encode_json


class Subscription(NamedTuple):
    keys: frozenset[str] | None  # None: all signals, without the `name[i]` views
    points: int  # for each signal and push


class Session:
    def __init__(self, sessions: "Sessions", socket: ServerConnection, *, may_change: bool) -> None:
        self.sessions = sessions
        self.client = sessions.client
        self.settings = sessions.settings
        self.sending_capture = asyncio.Lock()  # so that the frames of two captures are not mixed
        self.may_change = may_change
        self.address: str = (socket.remote_address or ["unknown"])[0]
        self.name = self.address  # what `changedBy` shows
        self.subscription = Subscription(None, self.settings.max_push_points)
        self.window_s = DEFAULT_WINDOW_S
        self.outbox = Outbox(socket)
        self._socket = socket

    def send_live(self, frame: bytes, t0: float, t1: float) -> None:
        """Queue a frame that covers these Unix seconds. It is dropped, and reported, if the client lags."""
        self.outbox.put_live(frame, t0, t1)

    async def send_bulk(self, frames: Iterable[bytes]) -> None:
        """Send binary frames at the client's pace, with its other messages in between.

        Raises `websockets.ConnectionClosed` if it leaves.
        """
        for frame in frames:
            await self._socket.send(frame)

    async def send_json(self, message: dict[str, Any]) -> None:
        """Send a message in order with replies and state, never dropping it, and wait until it has gone."""
        await self.outbox.put_reply(encode_json(message))


class Sessions(set[Session]):
    """All connected clients, and what they share."""

    def __init__(self, client: Connection, settings: Settings) -> None:
        self.client = client
        self.settings = settings
        self.any_connected = asyncio.Event()

    async def report_window(self) -> None:
        """Have the rings hold the widest span that is displayed. A viewer changes nothing for others."""
        widest_s = max((session.window_s for session in self if session.may_change), default=DEFAULT_WINDOW_S)
        if widest_s != self.client.plan.live_window_s:
            await self.client.change(SetLiveWindow(widest_s))
