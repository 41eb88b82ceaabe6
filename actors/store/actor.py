"""The store: its sources' recent samples and held captures, and every read of them."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from ...bus.actor import Actor, Link
from ...bus.messages.base import Event, Message, Request
from ...bus.messages.captures import BufferedRanges, Collected, Fired
from ...bus.messages.live import Analyse, GetLiveSamples, ReadCapture
from ...bus.messages.plan import Plan
from ...bus.messages.reads import Zoom, check_points
from ...bus.messages.samples import Feeds, Position
from ...bus.settings import MB, Settings
from ...signals.batch import Batch
from ...signals.layout import split_key
from . import answers
from .budget import MemoryBudget
from .capture_archive import CaptureArchive
from .capture_cache import CaptureCache
from .held_captures import HeldCapture, HeldCaptures
from .live import LiveReader
from .source_buffer import SourceBuffer

REACH_S = 0.25
_UNCHECKED_BYTES = 4 * MB  # may come in before the total is checked again
_QUICK_POINTS = 100_000  # a zoom for more waits apart, so that it holds up no small one


class Store(Actor):
    role = "store"
    listens_to = (Fired, Feeds)

    def __init__(self, link: Link, settings: Settings) -> None:
        super().__init__(link, settings)
        self._buffers: dict[str, SourceBuffer] = {}
        self._budget = MemoryBudget(settings)
        self._captures = HeldCaptures(self._buffers, self._budget.captures_bytes, self._on_collected)
        self._live = LiveReader(settings.decimator)
        self._archive = CaptureArchive(link, settings)
        self._cache = CaptureCache(self._archive)
        self._quick = ThreadPoolExecutor(1, "store-zoom")
        self._bulk = ThreadPoolExecutor(2, "store-bulk")
        self._slow = ThreadPoolExecutor(2, "store-analysis")
        self._unchecked_bytes = 0
        self._buffered_at = math.inf

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        for source in self._buffers.keys() - owned:
            self._captures.forget(source, now)
            del self._buffers[source]
        for source in owned - self._buffers.keys():
            self._buffers[source] = SourceBuffer()
        self.link.follow(dict.fromkeys(owned, 0))
        self._budget.follow(plan)
        self._review(now)

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        ring = self._buffers[source].take(batch, after)
        if len(batch.packets):
            self._captures.note_batch(source, ring.last_ns, now)
            ring.trim(self._budget.quota)
        self._buffered_at = min(self._buffered_at, now + REACH_S)
        self._unchecked_bytes += batch.nbytes
        if self._unchecked_bytes > min(_UNCHECKED_BYTES, self._budget.total_bytes // 16):
            self._enforce(now)

    def on_event(self, sender: str, event: Event, now: float) -> None:
        if isinstance(event, Fired):
            self._captures.begin(event.window, now)
        elif isinstance(event, Feeds):
            (self._budget.hurried.add if event.hurried else self._budget.hurried.discard)(sender)

    def _on_collected(self, capture: HeldCapture) -> None:
        batches = {source: buffer.batches() for source, buffer in capture.buffers.items()}
        self._archive.put(capture.window, capture.coverages, batches)
        self.link.publish(Collected(capture.window, capture.coverages))

    def tick(self, now: float) -> float:
        if now >= min(self._buffered_at, self._cache.forget_at):
            self._review(now)
        return min(self._captures.tick(now), self._buffered_at, self._cache.forget_at)

    def _review(self, now: float) -> None:
        self._buffered_at = math.inf
        self._enforce(now)
        self.link.announce(BufferedRanges(self._budget.ranges(self._buffers)))

    def _enforce(self, now: float) -> None:
        self._unchecked_bytes = 0
        held_bytes = self._captures.nbytes
        held_bytes += self._cache.fit(self._budget.captures_bytes - held_bytes, now)
        self._budget.enforce(self._buffers, held_bytes, now)

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        match request:
            case GetLiveSamples():
                return self._live.read(self._buffers, request)
            case Zoom():
                check_points(request.points, len(request.keys))
                pool = self._quick if request.points * len(request.keys) <= _QUICK_POINTS else self._bulk
                return self._read(request, partial(answers.zoom, request), pool, now)
            case Analyse():
                if request.spectrum_points is not None:
                    check_points(request.spectrum_points, len(request.keys))
                return self._read(request, partial(answers.analyse, request), self._slow, now)
            case ReadCapture():
                self._cache.note_use(now)
                return self._bulk.submit(self._page, request, self._captures.held.get(request.capture))
        return self._archive.on_request(request) or super().on_request(request, now)

    def _read(
        self,
        request: Zoom | Analyse,
        answer: Callable[[list[answers.Found]], Message],
        pool: ThreadPoolExecutor,
        now: float,
    ) -> Message | Future[Message]:
        held = self._captures.held
        if request.capture is None:
            places = [self._buffers, *(capture.buffers for capture in reversed(held.values()))]
        elif request.capture in held:
            places = [held[request.capture].buffers]
        else:
            self._cache.note_use(now)
            cache = partial(self._cache.read, request.capture, {split_key(key)[0] for key in request.keys})
            pool = self._bulk if pool is self._quick else pool
            return pool.submit(lambda: answer(answers.find(request, [cache()])))
        found = answers.find(request, places)
        if isinstance(request, Zoom) and answers.is_brief(request, found):
            return answer(found)
        return pool.submit(answer, found)

    def _page(self, request: ReadCapture, held: HeldCapture | None) -> Message:
        buffers = held.buffers if held else self._cache.read(request.capture, [request.source])
        buffer = buffers.get(request.source)
        return answers.page_of(buffer.batches() if buffer else [], request.page)

    def close(self) -> None:
        for pool in (self._quick, self._bulk, self._slow):
            pool.shutdown(wait=False, cancel_futures=True)
        self._archive.close()
