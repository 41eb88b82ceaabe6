"""One WebSocket client: what it has asked for, and the ways to send to it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from websockets.asyncio.server import ServerConnection

from ..bus.messages.plan import DEFAULT_WINDOW_S
from .outbox import Outbox, encode_json

if TYPE_CHECKING:
    from .gateway import Gateway


class Subscription(NamedTuple):
    keys: frozenset[str] | None  # None: all signals, without the `name[i]` views
    points: int  # for each signal and push


class Session:
    def __init__(self, gateway: "Gateway", socket: ServerConnection, *, may_change: bool) -> None:
        self.gateway = gateway
        self.client = gateway.client
        self.settings = gateway.settings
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
