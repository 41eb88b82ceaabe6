"""The bounded send queue of one client. A slow client loses live frames and gets a `dropped` message."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from websockets.asyncio.server import ServerConnection

MAX_LIVE_BYTES = 32 << 20  # most frames share their memory with other clients' queues
MAX_LIVE_AGE_S = 1.0  # older frames are dropped
TEXT_BACKLOG = 64  # past this, a new state replaces the unsent ones of its type
TEXT_BACKLOG_BYTES = 4 << 20

Json = dict[str, Any]  # NaN and the infinities in it are sent as null, and numpy arrays as lists
encode_json = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode


def missing_field(missing: Iterable[str]) -> Json:
    """Return the `missing` field of a reply, or no field if every actor answered."""
    return {"missing": reasons} if (reasons := list(dict.fromkeys(missing))) else {}


class _Text(NamedTuple):
    data: bytes
    state: str | None = None
    sent: asyncio.Future[None] | None = None


class _Live(NamedTuple):
    frame: bytes
    t0_s: float
    t1_s: float
    queued_at: float


class Outbox:
    def __init__(self, socket: ServerConnection) -> None:
        self._socket = socket
        self._texts: deque[_Text] = deque()
        self._live: deque[_Live] = deque()
        self._live_bytes = 0
        self._dropped: dict[str, Any] | None = None
        self._not_empty = asyncio.Event()

    def put_state(self, type_: str, data: bytes) -> None:
        """Queue an encoded state message. In a backlog it replaces the unsent ones of its type."""
        if len(self._texts) > TEXT_BACKLOG or len(self._texts) * len(data) > TEXT_BACKLOG_BYTES:
            self._texts = deque(text for text in self._texts if text.state != type_)
        self._texts.append(_Text(data, type_))
        self._not_empty.set()

    async def send_json(self, message: Json) -> None:
        """Queue a message that is never dropped, and wait until it is sent.

        The wait stops a client that does not read its replies from running more commands.
        """
        sent = asyncio.get_running_loop().create_future()
        self._texts.append(_Text(encode_json(message), sent=sent))
        self._not_empty.set()
        await sent

    async def send_frames(self, frames: Iterable[bytes]) -> None:
        """Send binary frames at the client's pace, between its other messages. Raises `ConnectionClosed`."""
        for frame in frames:
            await self._socket.send(frame)

    def put_live(self, frame: bytes, t0_s: float, t1_s: float) -> None:
        """Queue a live frame that covers these Unix seconds. Old frames are dropped if the client lags."""
        now = time.monotonic()
        while self._live and (
            self._live_bytes > MAX_LIVE_BYTES or self._live[0].queued_at < now - MAX_LIVE_AGE_S
        ):
            self._drop_oldest()
        self._live.append(_Live(frame, t0_s, t1_s, now))
        self._live_bytes += len(frame)
        self._not_empty.set()

    def _drop_oldest(self) -> None:
        _, t0_s, t1_s, _ = self._take_live()
        note = self._dropped = self._dropped or {"type": "dropped", "frames": 0, "t0": t0_s, "t1": t1_s}
        note["frames"] += 1
        note["t0"], note["t1"] = min(note["t0"], t0_s), max(note["t1"], t1_s)

    def _take_live(self) -> _Live:
        live = self._live.popleft()
        self._live_bytes -= len(live.frame)
        return live

    async def run(self) -> None:
        """Send queued messages, text first, until the connection closes and `ConnectionClosed` is raised."""
        while True:
            if self._texts:
                text = self._texts.popleft()
                await self._socket.send(text.data, text=True)
                if text.sent and not text.sent.done():
                    text.sent.set_result(None)
            elif self._dropped:
                note, self._dropped = self._dropped, None
                await self._socket.send(encode_json(note), text=True)
            elif self._live:
                await self._socket.send(self._take_live().frame)
            else:
                self._not_empty.clear()
                await self._not_empty.wait()
