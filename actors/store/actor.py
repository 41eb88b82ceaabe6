"""The store: its sources' recent samples and held captures, and every read of them."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from ...bus.actor import Actor, Link
from ...bus.messages.base import Event, Message, Request
from ...bus.messages.captures import Fired, Harvested, Reaches
from ...bus.messages.plan import Plan
from ...bus.messages.reads import Zoom, check_points
from ...bus.messages.samples import Feeds, Position
from ...bus.messages.store import Analyse, GetFresh, ReadCapture
from ...bus.settings import MB, Settings
from ...signals.batch import Batch
from ...signals.layout import split_key
from . import answers
from .budget import Budget
from .fresh import Pusher
from .holds import Capture, Holds
from .memory import Memory
from .recall import Recall
from .shelf import Shelf

REACH_S = 0.25
_UNCHECKED_BYTES = 4 * MB  # may come in before the total is checked again
_QUICK_POINTS = 100_000  # a zoom for more waits apart, so that it holds up no small one


class Store(Actor):
    role = "store"
    listens_to = (Fired, Feeds)

    def __init__(self, link: Link, settings: Settings) -> None:
        super().__init__(link, settings)
        self._memories: dict[str, Memory] = {}
        self._budget = Budget(settings)
        self._holds = Holds(self._memories, self._budget.captures_bytes, self._on_harvested)
        self._pusher = Pusher(settings.decimator)
        self._shelf = Shelf(link, settings)
        self._recall = Recall(self._shelf)
        self._quick = ThreadPoolExecutor(1, "store-zoom")
        self._bulk = ThreadPoolExecutor(2, "store-bulk")
        self._slow = ThreadPoolExecutor(2, "store-analysis")
        self._unchecked_bytes = 0
        self._reach_at = math.inf

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        for source in self._memories.keys() - owned:
            self._holds.forget(source, now)
            del self._memories[source]
        for source in owned - self._memories.keys():
            self._memories[source] = Memory()
        self.link.follow(dict.fromkeys(owned, 0))
        self._budget.follow(plan)
        self._review(now)

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        ring = self._memories[source].take(batch, after)
        if len(batch.packets):
            self._holds.note_batch(source, ring.last_ns, now)
            ring.trim(self._budget.quota)
        self._reach_at = min(self._reach_at, now + REACH_S)
        self._unchecked_bytes += batch.nbytes
        if self._unchecked_bytes > min(_UNCHECKED_BYTES, self._budget.total_bytes // 16):
            self._enforce(now)

    def on_event(self, sender: str, event: Event, now: float) -> None:
        if isinstance(event, Fired):
            self._holds.begin(event.window, now)
        elif isinstance(event, Feeds):
            (self._budget.hurried.add if event.hurried else self._budget.hurried.discard)(sender)

    def _on_harvested(self, capture: Capture) -> None:
        batches = {source: memory.batches() for source, memory in capture.memories.items()}
        self._shelf.put(capture.window, capture.shares, batches)
        self.link.publish(Harvested(capture.window, capture.shares))

    def tick(self, now: float) -> float:
        if now >= min(self._reach_at, self._recall.forget_at):
            self._review(now)
        return min(self._holds.tick(now), self._reach_at, self._recall.forget_at)

    def _review(self, now: float) -> None:
        self._reach_at = math.inf
        self._enforce(now)
        self.link.announce(Reaches(self._budget.reaches(self._memories)))

    def _enforce(self, now: float) -> None:
        self._unchecked_bytes = 0
        held_bytes = self._holds.nbytes
        held_bytes += self._recall.fit(self._budget.captures_bytes - held_bytes, now)
        self._budget.enforce(self._memories, held_bytes, now)

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        match request:
            case GetFresh():
                return self._pusher.read(self._memories, request)
            case Zoom():
                check_points(request.points, len(request.keys))
                pool = self._quick if request.points * len(request.keys) <= _QUICK_POINTS else self._bulk
                return self._read(request, partial(answers.zoom, request), pool, now)
            case Analyse():
                if request.spectrum_points is not None:
                    check_points(request.spectrum_points, len(request.keys))
                return self._read(request, partial(answers.analyse, request), self._slow, now)
            case ReadCapture():
                self._recall.note_use(now)
                return self._bulk.submit(self._page, request, self._holds.held.get(request.capture))
        return self._shelf.on_request(request) or super().on_request(request, now)

    def _read(
        self,
        request: Zoom | Analyse,
        answer: Callable[[list[answers.Found]], Message],
        pool: ThreadPoolExecutor,
        now: float,
    ) -> Message | Future[Message]:
        held = self._holds.held
        if request.capture is None:
            places = [self._memories, *(capture.memories for capture in reversed(held.values()))]
        elif request.capture in held:
            places = [held[request.capture].memories]
        else:
            self._recall.note_use(now)
            recall = partial(self._recall.read, request.capture, {split_key(key)[0] for key in request.keys})
            pool = self._bulk if pool is self._quick else pool
            return pool.submit(lambda: answer(answers.find(request, [recall()])))
        found = answers.find(request, places)
        if isinstance(request, Zoom) and answers.is_brief(request, found):
            return answer(found)
        return pool.submit(answer, found)

    def _page(self, request: ReadCapture, held: Capture | None) -> Message:
        memories = held.memories if held else self._recall.read(request.capture, [request.source])
        memory = memories.get(request.source)
        return answers.page_of(memory.batches() if memory else [], request.page)

    def close(self) -> None:
        for pool in (self._quick, self._bulk, self._slow):
            pool.shutdown(wait=False, cancel_futures=True)
        self._shelf.close()
