"""The store: its sources' recent samples and captures, and every read of them."""

import math
from concurrent.futures import Future
from functools import partial
from typing import Any

from ...bus.actor import Actor, Link
from ...bus.messages.base import Event, Message, Request
from ...bus.messages.capture_archive import CaptureKeys, GetCaptureKeys
from ...bus.messages.captures import BufferedRanges, CancelCaptures, EventInCapture, Fired, StopCollecting
from ...bus.messages.live import GetLiveSamples, GetNewestTime, NewestTime
from ...bus.messages.plan import Plan
from ...bus.messages.reads import AnyRead, Zoom
from ...bus.messages.samples import Position
from ...bus.read_service import ReadService
from ...bus.settings import MB, Settings
from ...signals.batch import Batch
from ...signals.coverage import MAX_TIME_NS
from ...signals.layout import names_by_source
from .budget import MemoryBudget
from .buffer_reader import buffer_readers
from .capture_archive import CaptureArchive
from .held_captures import HeldCapture, HeldCaptures
from .live import LiveReader
from .source_buffer import SourceBuffer

ANNOUNCE_S = 0.25  # between two announcements of what is in memory
_UNCHECKED_BYTES = 4 * MB  # may arrive before the memory budget is checked again
_QUICK_POINTS = 4000


class Store(Actor):
    role = "store"
    listens_to = (Fired, StopCollecting, CancelCaptures, EventInCapture)

    def __init__(self, link: Link, settings: Settings) -> None:
        super().__init__(link, settings)
        self._buffers: dict[str, SourceBuffer] = {}
        self._budget = MemoryBudget(settings)
        self._captures = HeldCaptures(link, self._buffers, self._budget.captures_bytes, self._store_capture)
        self._archive = CaptureArchive(link, settings)
        self._live = LiveReader(settings.decimator)
        self._reads = ReadService(link, self.role)
        self._unchecked_bytes = 0
        self._announce_at = math.inf

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        for source in self._buffers.keys() - owned:
            self._captures.stop_collecting(source)
            del self._buffers[source]
        for source in owned - self._buffers.keys():
            self._buffers[source] = SourceBuffer()
        self.link.follow(dict.fromkeys(owned, 0))
        self._budget.follow(plan)
        self._announce_ranges()

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        ring = self._buffers[source].take(batch, after, now)
        if len(batch.packets):
            self._captures.on_batch(source)
            ring.trim(self._budget.quota)
        self._announce_at = min(self._announce_at, now + ANNOUNCE_S)
        self._unchecked_bytes += batch.nbytes
        if self._unchecked_bytes > min(_UNCHECKED_BYTES, self._budget.total_bytes // 16):
            self._enforce_budget()

    def on_event(self, sender: str, event: Event, now: float) -> None:
        match event:
            case Fired():
                self._captures.begin(event.window)
            case StopCollecting():
                for source, capture in event.captures.items():
                    self._captures.stop_collecting(source, capture)
            case CancelCaptures():
                self._captures.cancel()
            case EventInCapture():
                self._archive.note_event(event.id)

    def _store_capture(self, capture: HeldCapture) -> None:
        batches = {source: buffer.batches() for source, buffer in capture.buffers.items()}
        self._archive.put(capture.window, capture.coverages, batches)

    def tick(self, now: float) -> float:
        if now >= self._announce_at:
            self._announce_ranges()
        return min(self._captures.tick(now), self._announce_at)

    def _announce_ranges(self) -> None:
        self._announce_at = math.inf
        self._enforce_budget()
        self.link.announce(BufferedRanges(self._budget.ranges(self._buffers)))

    def _enforce_budget(self) -> None:
        self._unchecked_bytes = 0
        self._budget.enforce(self._buffers, self._captures.nbytes)

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        if isinstance(request, GetLiveSamples):
            return self._live.read(self._buffers, request)
        if isinstance(request, GetNewestTime):
            ring = buffer.newest if (buffer := self._buffers.get(request.source)) else None
            return NewestTime(ring.last_ns if ring else 0)
        if isinstance(request, AnyRead):
            return self._read(request)
        if isinstance(request, GetCaptureKeys) and (held := self._captures.held.get(request.id)):
            layouts = [(id_, ring.layout) for id_, buffer in held.buffers.items() for ring in buffer.rings]
            return CaptureKeys([f"{source}:{name}" for source, layout in layouts for name in layout.listed])
        return self._archive.on_request(request) or super().on_request(request, now)

    def _read(self, request: AnyRead) -> Message | Future[Message]:
        held = self._captures.held
        if request.capture is None:
            places = [self._buffers, *(capture.buffers for capture in reversed(held.values()))]
        elif request.capture in held:
            places = [held[request.capture].buffers]
        else:
            return self._reads.submit(request, partial(self._archive.readers, request.capture, request))
        readers = buffer_readers(places, request.keys, request.t0_ns, request.t1_ns)
        buffers = map(self._buffers.get, names_by_source(request.keys))
        raw_from_ns = max((each.raw_from_ns if each else MAX_TIME_NS for each in buffers), default=0)
        if request.capture is None and request.t0_ns < raw_from_ns:
            until_ns = min(request.t1_ns, raw_from_ns - 1)
            stored = partial(self._archive.readers_before, request, until_ns)
            return self._reads.submit(request, lambda: [*readers, *stored()])
        if isinstance(request, Zoom) and _is_quick(request):
            return self._reads.answer(request, readers)
        return self._reads.submit(request, lambda: readers)

    def close(self) -> None:
        self._reads.close()
        self._archive.close()


def _is_quick(zoom: Zoom) -> bool:
    """Whether answering takes no longer than handing it to a worker. A `name[i]` view has no pyramid."""
    points = len(zoom.keys) * max(zoom.points, _QUICK_POINTS // 4)
    return zoom.points > 0 and points <= _QUICK_POINTS and not any(key.endswith("]") for key in zoom.keys)
