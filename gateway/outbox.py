"""What waits to be sent to one client. It is bounded: a slow client loses live frames, and is told so."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from websockets.asyncio.server import ServerConnection

LIVE_BYTES = 32 << 20  # most of it is shared with the other clients
LIVE_AGE_S = 1.0  # older frames are no longer live
TEXT_BACKLOG = 64  # past this, a new state replaces the unsent ones of its type
TEXT_BACKLOG_BYTES = 4 << 20

Json = dict[str, Any]  # NaN and the infinities in it are sent as null, and numpy arrays as lists
encode_json = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode


def missing_field(missing: Iterable[str]) -> Json:
    """The `missing` field of a reply, which is left out when every actor has answered."""
    return {"missing": reasons} if (reasons := list(dict.fromkeys(missing))) else {}


class _Text(NamedTuple):
    data: bytes
    state: str | None = None
    sent: asyncio.Future[None] | None = None


class _Live(NamedTuple):
    frame: bytes
    t0: float
    t1: float
    queued_at: float


class Outbox:
    def __init__(self, socket: ServerConnection) -> None:
        self._socket = socket
        self._texts: deque[_Text] = deque()
        self._live: deque[_Live] = deque()
        self._live_bytes = 0
        self._dropped: dict[str, Any] | None = None
        self._waiting = asyncio.Event()

    def put_state(self, type_: str, data: bytes) -> None:
        if len(self._texts) > TEXT_BACKLOG or len(self._texts) * len(data) > TEXT_BACKLOG_BYTES:
            self._texts = deque(text for text in self._texts if text.state != type_)
        self._texts.append(_Text(data, type_))
        self._waiting.set()

    async def put_reply(self, data: bytes) -> None:
        """Returns once it is sent, so a client that reads no replies has no more commands run."""
        sent = asyncio.get_running_loop().create_future()
        self._texts.append(_Text(data, sent=sent))
        self._waiting.set()
        await sent

    def put_live(self, frame: bytes, t0: float, t1: float) -> None:
        now = time.monotonic()
        while self._live and (self._live_bytes > LIVE_BYTES or self._live[0].queued_at < now - LIVE_AGE_S):
            oldest = self._take_live()
            self.note_dropped(oldest.t0, oldest.t1)
        self._live.append(_Live(frame, t0, t1, now))
        self._live_bytes += len(frame)
        self._waiting.set()

    def note_dropped(self, t0: float, t1: float) -> None:
        note = self._dropped = self._dropped or {"type": "dropped", "frames": 0, "t0": t0, "t1": t1}
        note.update(frames=note["frames"] + 1, t0=min(note["t0"], t0), t1=max(note["t1"], t1))

    def _take_live(self) -> _Live:
        live = self._live.popleft()
        self._live_bytes -= len(live.frame)
        return live

    async def run(self) -> None:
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
                self._waiting.clear()
                await self._waiting.wait()
