"""Sends each client the newest capture as version 2 frames, at that client's own pace."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence

from websockets.exceptions import ConnectionClosed

from ..bus.errors import HubError
from ..bus.messages.captures import Captured, Window, is_exact
from ..bus.settings import Settings
from ..bus.throttled_log import ThrottledLog
from ..client import captures, catalog, reads
from ..client.connection import Connection
from ..signals.layout import split_key
from ..signals.timeaxis import SECOND_NS
from ..signals.trace import MAX_REPLY_POINTS, Method
from .frames import CAPTURE_POINTS, capture_frames, capture_trace
from .outbox import Json, missing_field
from .read_budget import POINT_BYTES
from .session import Session, Sessions

POINTS_PER_READ = 1_000_000  # encoding more at once would hold up the live pushes
MAX_DELIVERY_POINTS = 16_000_000  # 256 MB, which a slow client keeps in memory
_FRAME_POINT_BYTES = 16


def window_fields(window: Window) -> Json:
    return {
        "trigTime": window.trigger_ns / SECOND_NS,
        "trigTimeNs": str(window.trigger_ns),
        "preSec": (window.trigger_ns - window.t0_ns) / SECOND_NS,
        "postSec": (window.t1_ns - window.trigger_ns) / SECOND_NS,
        "inGap": window.in_gap,
    }


class CaptureDelivery:
    """Sends one capture to clients. Each trace is read and encoded once, when the first client needs it."""

    def __init__(
        self, client: Connection, settings: Settings, captured: Captured, stored_keys: Sequence[str] = ()
    ) -> None:
        self.window, self._coverages = captured.window, captured.coverages
        self._client = client
        self._method: Method = settings.decimator
        self._stored_keys = dict.fromkeys(stored_keys)
        self._traces: dict[tuple[str, int], bytes | None] = {}  # by key and points; None: it is empty
        self._first_ns = {
            source: coverage.first_ns for source, coverage in captured.coverages.items() if coverage.samples
        }
        self._points = 0  # for the first client; others get a power of two, so that few sizes are kept
        self._missing: list[str] = []
        self._reading = asyncio.Lock()

    @property
    def nbytes(self) -> int:
        return sum(len(trace) for trace in self._traces.values() if trace)

    async def send(self, session: Session, missed: int = 0, *, reserve: bool = False) -> None:
        """Send the subscribed traces, then the `capture` message. `missed` counts the captures skipped.

        A delivery that is made for one client must `reserve` its memory. Raises `HubError`.
        """
        wanted = session.subscription.keys
        keys = [*self._stored_keys, *catalog.live_keys(self._client)] if wanted is None else sorted(wanted)
        channels = catalog.channels_of(self._client, keys)
        channels |= catalog.stored_as_channels(keys, self._stored_keys)
        keys = [key for key in catalog.expand(keys, channels) if split_key(key)[0] in self._first_ns]
        points = max(min(CAPTURE_POINTS, MAX_DELIVERY_POINTS // max(len(keys), 1)), 2)
        if self._points and points != self._points:
            points = 1 << points.bit_length() - 1 if points < CAPTURE_POINTS else points
        self._points = self._points or points
        expected = min(points, max([1, *(coverage.samples for coverage in self._coverages.values())]))
        step = min(POINTS_PER_READ // expected, MAX_REPLY_POINTS // points)
        if reserve:
            point_bytes = len(keys) * _FRAME_POINT_BYTES + min(len(keys), step) * POINT_BYTES
            await session.reserve(expected * point_bytes)
        for first in range(0, len(keys), step):
            await self._read(keys[first : first + step], points)
        traces = [trace for key in keys if (trace := self._traces[key, points])]
        fields = window_fields(self.window)
        frames = capture_frames(fields["trigTime"], fields["preSec"], fields["postSec"], traces)
        if reserve:
            session.sessions.budget.begin_sending(self.nbytes)
        async with session.sending_capture:
            await session.outbox.send_frames(frames)
            await session.outbox.send_json(self._message() | {"missed": missed})

    async def _read(self, keys: Sequence[str], points: int) -> None:
        async with self._reading:
            if not (keys := [key for key in keys if (key, points) not in self._traces]):
                return
            read_range = reads.ReadRange(keys, self.window.t0_ns, self.window.t1_ns, self.window.id)
            found = await reads.zoom(self._client, read_range, points, self._method)
            self._missing += found.missing
            read = {key: trace.coverage for key, trace in found.values.items()}
            self._coverages = captures.without_lost(self._coverages, read)
            self._traces |= {(key, points): None for key in keys}
            for key, trace in found.values.items():
                if len(trace.t_ns):
                    self._traces[key, points] = capture_trace(key, trace)
                    # History may have supplied earlier samples than memory had.
                    source = split_key(key)[0]
                    self._first_ns[source] = min(self._first_ns[source], int(trace.t_ns[0]))

    def _starts_late(self, source: str) -> bool:
        """Whether a source starts more than two samples, and two decimated points, into the window."""
        coverage, span_ns = self._coverages[source], self.window.t1_ns - self.window.t0_ns
        intervals = coverage.samples - 1
        step_ns = (coverage.last_ns - coverage.first_ns) / intervals if intervals > 0 else span_ns
        return self._first_ns[source] - self.window.t0_ns > 2 * max(step_ns, span_ns / CAPTURE_POINTS)

    def _message(self) -> Json:
        return {
            "type": "capture",
            "id": self.window.id,
            **window_fields(self.window),
            "exact": is_exact(self._coverages),
            "shortHead": sorted(filter(self._starts_late, self._first_ns)),
            "stalled": sorted(source for source, coverage in self._coverages.items() if coverage.stalled),
            **missing_field(self._missing),
        }


class CapturePusher:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._newest: tuple[int, CaptureDelivery] | None = None  # its sequence number, and the capture
        self._serving: dict[Session, asyncio.Task[None]] = {}
        self._sending: dict[Session, CaptureDelivery] = {}
        self._throttled_log = ThrottledLog(logging.getLogger(__name__))

    async def run(self) -> None:
        client, number, last_id = self._sessions.client, 0, 0
        async with asyncio.TaskGroup() as tasks:
            while True:
                captured = await captures.wait_for_capture(client, last_id, None)
                number, last_id = number + 1, captured.window.id
                self._limit_old_captures()
                self._newest = number, CaptureDelivery(client, self._sessions.settings, captured)
                for gone in self._serving.keys() - self._sessions:
                    self._serving.pop(gone).cancel()
                for session in self._sessions - self._serving.keys():
                    self._serving[session] = tasks.create_task(self._serve(session, number - 1))

    def _limit_old_captures(self) -> None:
        """Disconnect the clients that keep the oldest captures in memory, if those take too much of it.

        The two newest are spared whatever their size, so that a fast client never costs one slow client its
        connection.
        """
        old = sorted(set(self._sending.values()), key=lambda each: each.window.id)
        limit = self._sessions.budget.old_captures_bytes
        while len(old) > 2 and sum(each.nbytes for each in old[:-1]) > limit:
            oldest = old.pop(0)
            for session, delivery in self._sending.items():
                if delivery is oldest:
                    session.socket.transport.abort()

    async def _serve(self, session: Session, last_sent: int) -> None:
        """Send captures until the client has the newest, skipping any that is replaced during a send."""
        last_tried = last_sent
        with contextlib.suppress(ConnectionClosed):
            while self._newest and self._newest[0] > last_tried:
                last_tried, delivery = self._newest
                pause = asyncio.create_task(asyncio.sleep(1 / self._sessions.settings.push_rate_hz))
                self._sending[session] = delivery
                try:
                    await delivery.send(session, last_tried - last_sent - 1)
                    last_sent = last_tried
                except HubError as error:
                    self._throttled_log.warn("read", f"a capture was not sent: {error}")
                finally:
                    del self._sending[session]
                await pause
        del self._serving[session]
