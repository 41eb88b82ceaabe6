"""The store: its sources' recent samples and held captures, and every read of them."""

import math
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from ...bus.actor import Actor, Link
from ...bus.messages.base import Event, Message, Request
from ...bus.messages.captures import Fired, Harvested, Reaches
from ...bus.messages.plan import Plan
from ...bus.messages.reads import Zoom, check_points
from ...bus.messages.samples import Position
from ...bus.messages.store import Analyse, GetFresh, ReadCapture
from ...bus.settings import MB, Settings
from ...signals.batch import Batch
from ...signals.layout import split_key
from . import answers
from .budget import Budget
from .fresh import Pusher
from .holds import Capture, Holds
from .memory import Memory
from .shelf import Shelf

REACH_S = 0.25
_UNCHECKED_BYTES = 4 * MB  # may come in before the total is checked again


class Store(Actor):
    role = "store"
    listens_to = (Fired,)

    def __init__(self, link: Link, settings: Settings) -> None:
        super().__init__(link, settings)
        self._memories: dict[str, Memory] = {}
        self._budget = Budget(settings)
        self._holds = Holds(self._memories, self._budget.total_bytes, self._on_harvested)
        self._pusher = Pusher(settings.decimator)
        self._shelf = Shelf(link, settings)
        self._unshelved: tuple[int, dict[str, Memory]] = 0, {}  # the last capture that was read from disk
        self._quick = ThreadPoolExecutor(1, "store-zoom")
        self._slow = ThreadPoolExecutor(2, "store-analysis")
        self._unchecked_bytes = 0
        self._reach_at = math.inf

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        for source in self._memories.keys() - owned:
            del self._memories[source]
        for source in owned - self._memories.keys():
            self._memories[source] = Memory()
        self.link.follow(dict.fromkeys(owned, 0))
        self._budget.follow(plan)
        self._review(now)

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        ring = self._memories[source].append(batch)
        if len(batch.packets):
            self._holds.note_batch(source, now)
            ring.trim(self._budget.quota)
        self._reach_at = min(self._reach_at, now + REACH_S)
        self._unchecked_bytes += batch.nbytes
        if self._unchecked_bytes > min(_UNCHECKED_BYTES, self._budget.total_bytes // 16):
            self._enforce(now)

    def on_event(self, sender: str, event: Event, now: float) -> None:
        if isinstance(event, Fired):
            self._holds.begin(event.window, now)

    def _on_harvested(self, capture: Capture) -> None:
        batches = {source: memory.batches() for source, memory in capture.memories.items()}
        self._shelf.put(capture.window, capture.shares, batches)
        self.link.publish(Harvested(capture.window, capture.shares))

    def tick(self, now: float) -> float:
        if now >= self._reach_at:
            self._review(now)
        return min(self._holds.tick(now), self._reach_at)

    def _review(self, now: float) -> None:
        self._reach_at = math.inf
        self._enforce(now)
        self.link.announce(Reaches(self._budget.reaches(self._memories)))

    def _enforce(self, now: float) -> None:
        self._unchecked_bytes = 0
        unshelved_bytes = sum(memory.nbytes for memory in self._unshelved[1].values())
        self._budget.enforce(self._memories, self._holds.nbytes + unshelved_bytes, now)

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        match request:
            case GetFresh():
                return self._pusher.read(self._memories, request)
            case Zoom():
                check_points(request.points, len(request.keys))
                return self._read(request, partial(answers.zoom, request), self._quick)
            case Analyse():
                check_points(
                    2 if request.spectrum_points is None else request.spectrum_points, len(request.keys)
                )
                return self._read(request, partial(answers.analyse, request), self._slow)
            case ReadCapture():
                return self._slow.submit(self._page, request, self._holds.held.get(request.capture))
        return self._shelf.on_request(request) or super().on_request(request, now)

    def _read(
        self,
        request: Zoom | Analyse,
        answer: Callable[[list[answers.Found]], Message],
        pool: ThreadPoolExecutor,
    ) -> Future[Message]:
        held = self._holds.held
        if request.capture is None:
            places = [self._memories, *(capture.memories for capture in reversed(held.values()))]
        elif request.capture in held:
            places = [held[request.capture].memories]
        else:
            capture, sources = request.capture, {split_key(key)[0] for key in request.keys}
            return self._slow.submit(
                lambda: answer(answers.find(request, [self._unshelve(capture, sources)]))
            )
        return pool.submit(answer, answers.find(request, places))

    def _page(self, request: ReadCapture, held: Capture | None) -> Message:
        memories = held.memories if held else self._unshelve(request.capture, [request.source])
        memory = memories.get(request.source)
        return answers.page_of(memory.batches() if memory else [], request.page)

    def _unshelve(self, capture: int, sources: Collection[str]) -> Mapping[str, Memory]:
        """On a worker. The cache is replaced whole, so that other threads need no lock."""
        cached, memories = self._unshelved
        memories = memories if cached == capture else {}
        if wanted := set(sources) - memories.keys():
            loaded = self._shelf.load(capture, wanted).result()
            memories = memories | {source: Memory(loaded.get(source, ())) for source in wanted}
            self._unshelved = capture, memories
        return memories

    def close(self) -> None:
        self._quick.shutdown(wait=False, cancel_futures=True)
        self._slow.shutdown(wait=False, cancel_futures=True)
        self._shelf.close()
