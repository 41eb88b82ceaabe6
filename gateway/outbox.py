"""The bounded send queue of one client. A slow client loses live frames and gets a `dropped` message."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from websockets.asyncio.server import ServerConnection

from .large_pushes import MODEST_PUSH_BYTES
from .pacer import Pacer
from .read_budget import ReadBudget

MAX_LIVE_BYTES = 32 << 20  # most frames share their memory with other clients' queues
MAX_LIVE_AGE_S = 1.0  # older frames are dropped
TEXT_BACKLOG = 64  # past this, a new state replaces the unsent ones of its type
TEXT_BACKLOG_BYTES = 4 << 20
LARGE_REPLY_BYTES = 4 << 20  # a longer one is sent in fragments, so that it is never copied whole
FRAGMENT_BYTES = 512 << 10
_BULK_BYTES = 128 << 10  # sending more waits for the pacer

Json = dict[str, Any]  # NaN and the infinities in it are sent as null, and numpy arrays as lists
encode_json = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode


class Encoded:
    """A value in a reply that is JSON already, in parts."""

    def __init__(self, parts: list[bytes]) -> None:
        self.parts = parts


def encode_parts(message: Json) -> deque[bytes]:
    """Encode a message that may contain `Encoded` values. Their parts are moved out, not copied."""
    values: list[Encoded] = []

    def encode_other(value: Any) -> Any:
        if not isinstance(value, Encoded):
            return value.tolist()
        values.append(value)
        return msgspec.Raw(b"\0")  # JSON has this byte nowhere else

    first, *rest = msgspec.json.encode(message, enc_hook=encode_other).split(b"\0")
    parts = deque([first])
    for value, after in zip(values, rest, strict=True):
        parts += [*value.parts, after]
        value.parts.clear()
    return parts


def _fragments(parts: deque[bytes]) -> Iterator[bytes]:
    """Join parts into fragments, and free each once it has been taken."""
    while parts:
        group, size = [], 0
        while parts and size < FRAGMENT_BYTES:
            group.append(parts.popleft())
            size += len(group[-1])
        yield b"".join(group)


def missing_field(missing: Iterable[str]) -> Json:
    """Return the `missing` field of a reply, or no field if every actor answered."""
    return {"missing": reasons} if (reasons := list(dict.fromkeys(missing))) else {}


class _Text(NamedTuple):
    data: bytes
    state: str | None = None
    sent: asyncio.Future[None] | None = None


class LiveFrame(NamedTuple):
    make: Callable[[], bytes]  # called only when it is sent, so until then all clients share its traces
    nbytes: int
    t0_s: float  # the Unix seconds that it covers
    t1_s: float


class _Live(NamedTuple):
    frame: LiveFrame
    is_large: bool
    queued_at: float


class Outbox:
    def __init__(self, socket: ServerConnection, pacer: Pacer, budget: ReadBudget) -> None:
        self._budget = budget
        self._is_pushing_large = False
        self._pacer = pacer
        self._sending_large = asyncio.Lock()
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
        """Send a message that is never dropped, as `send_parts` does."""
        await self.send_parts(encode_parts(message))

    async def send_parts(self, parts: deque[bytes]) -> None:
        """Send an encoded message, and wait until it is sent. Raises `ConnectionClosed`.

        The wait stops a client that does not read its replies from running more commands.
        """
        if sum(map(len, parts)) > LARGE_REPLY_BYTES:
            async with self._sending_large:  # so that the queued messages go between two large ones
                return await self._socket.send(self._paced(_fragments(parts)), text=True)
        sent = asyncio.get_running_loop().create_future()
        self._texts.append(_Text(b"".join(parts), sent=sent))
        parts.clear()
        self._not_empty.set()
        await sent

    async def send_frames(self, frames: Iterable[bytes]) -> None:
        """Send binary frames at the client's pace, between its other messages. Raises `ConnectionClosed`."""
        async for frame in self._paced(frames):
            await self._socket.send(frame)

    async def _paced(self, pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
        for piece in pieces:
            if len(piece) > _BULK_BYTES:
                await self._pacer.turn()
            yield piece

    def put_live(self, frame: LiveFrame, large_push_bytes: float | None) -> None:
        """Queue a live frame. Old frames are dropped if the client lags.

        For a frame of a large push, `large_push_bytes` is how much this client may have queued before it.
        """
        now = time.monotonic()
        max_bytes = MAX_LIVE_BYTES if large_push_bytes is None else min(large_push_bytes, MAX_LIVE_BYTES)
        while self._live and (self._live_bytes > max_bytes or self._live[0].queued_at < now - MAX_LIVE_AGE_S):
            self.drop_live(self._take_live())
        self._live.append(_Live(frame, large_push_bytes is not None, now))
        self._live_bytes += frame.nbytes
        self._not_empty.set()

    def drop_live(self, frame: LiveFrame) -> None:
        """Tell the client that it does not get this frame."""
        _, _, t0_s, t1_s = frame
        note = self._dropped = self._dropped or {"type": "dropped", "frames": 0, "t0": t0_s, "t1": t1_s}
        note["frames"] += 1
        note["t0"], note["t1"] = min(note["t0"], t0_s), max(note["t1"], t1_s)
        self._not_empty.set()

    def _take_live(self) -> LiveFrame:
        frame = self._live.popleft().frame
        self._live_bytes -= frame.nbytes
        return frame

    async def run(self, tasks: asyncio.TaskGroup) -> None:
        """Send queued messages, text first, until the connection closes and `ConnectionClosed` is raised.

        A large push waits for its turn in one of `tasks`, so that replies and states do not wait with it.
        """
        while True:
            if self._texts:
                text = self._texts.popleft()
                await self._socket.send(text.data, text=True)
                if text.sent and not text.sent.done():
                    text.sent.set_result(None)
                del text  # or an idle client would keep its last reply
            elif self._dropped and not self._live:
                await self._send_dropped()
            elif not self._live or self._is_pushing_large:
                self._not_empty.clear()
                await self._not_empty.wait()
            elif self._live[0].is_large:
                self._is_pushing_large = True
                tasks.create_task(self._push_large())
            else:
                await self._send_live()

    async def _push_large(self) -> None:
        """Send the oldest frame, and in the same turn those after it while they are small together."""
        nbytes = max(self._live[0].frame.nbytes, min(self._live_bytes, MODEST_PUSH_BYTES))
        await self._budget.reserve_push(self._socket, nbytes)
        while self._live:
            nbytes -= self._live[0].frame.nbytes
            await self._send_live()
            if self._live and self._live[0].frame.nbytes > nbytes:
                break
        self._is_pushing_large = False
        self._not_empty.set()

    async def _send_live(self) -> None:
        """Send the oldest frame, after the `dropped` message for those that were lost."""
        frame = self._take_live()
        await self._send_dropped()
        if frame.nbytes > _BULK_BYTES:
            await self._pacer.turn()
        data = frame.make()
        del frame
        await self._socket.send(data)

    async def _send_dropped(self) -> None:
        note, self._dropped = self._dropped, None
        if note:
            await self._socket.send(encode_json(note), text=True)
