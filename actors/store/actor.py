"""The store: it keeps its sources' samples and captures in memory, and answers every read of them."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ...bus.actor import Actor, Link
from ...bus.memory import ring_total_bytes
from ...bus.messages.base import Event, Message, Request
from ...bus.messages.captures import Fired, Harvested
from ...bus.messages.plan import Plan
from ...bus.messages.reads import Zoom
from ...bus.messages.samples import Position
from ...bus.messages.store import ReadCapture, ReadFresh
from ...bus.settings import Settings
from ...signals.batch import Batch
from ...signals.layout import split_key
from . import budget, reads
from .fresh import fresh
from .harvest import Harvest
from .holds import Hold, Holds, hold_of
from .memory import Memory
from .shelf import Shelf

REACH_INTERVAL_S = 0.5
MAX_OPEN_HARVESTS = 256


class Store(Actor):
    role = "store"
    listens_to = (Fired,)

    def __init__(self, link: Link, settings: Settings) -> None:
        super().__init__(link, settings)
        self._memories: dict[str, Memory] = {}
        self._quota = budget.quota_for(settings, Plan())
        self._total_bytes = ring_total_bytes(settings)
        self._ring_bytes = 0
        self._harvests: list[Harvest] = []
        self._holds = Holds()
        self._loaded: Hold | None = None  # the capture that was last read from disk
        self._shelf = Shelf(link, settings)
        # Apart, so that a zoom never queues behind a long measurement or the disk.
        self._zooms = ThreadPoolExecutor(1, "store-zoom")
        self._analyses = ThreadPoolExecutor(1, "store-analysis")
        self._loads = ThreadPoolExecutor(1, "store-load")
        self._reach_at = 0.0
        self._reach_changed = False

    @property
    def nbytes(self) -> int:
        """Of the rings and the held captures. What they share counts twice, as the rings will roll on."""
        return self._ring_bytes + self._holds.nbytes + (self._loaded.nbytes if self._loaded else 0)

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        self._quota = budget.quota_for(self.settings, plan)
        self._memories = {source: self._memories.get(source) or Memory() for source in sorted(owned)}
        self._ring_bytes = sum(memory.nbytes for memory in self._memories.values())
        self._reach_changed = True
        self.link.follow(dict.fromkeys(owned, 0))

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        memory = self._memories[source]
        self._ring_bytes -= memory.nbytes
        memory.append(batch, self._quota, now)
        self._ring_bytes += memory.nbytes
        self._reach_changed = True
        for harvest in self._harvests:
            harvest.on_progress(source, now)
        self._keep_within_total()

    def _keep_within_total(self) -> None:
        while self.nbytes > self._total_bytes:
            if self._loaded:
                self._loaded = None
            elif not self._holds.drop_oldest():
                if not (freed := budget.shed_largest(self._memories)):
                    return
                self._ring_bytes -= freed

    def on_event(self, sender: str, event: Event, now: float) -> None:
        if isinstance(event, Fired):
            self._harvests.append(Harvest(event.window, self._memories, now))
            if len(self._harvests) > MAX_OPEN_HARVESTS:
                self._harvests[0].give_up()

    def tick(self, now: float) -> float:
        for harvest in list(self._harvests):
            harvest.tick(now)
            if not harvest.awaited:
                self._harvests.remove(harvest)
                self._deliver(harvest.hold)
        if self._reach_changed and now >= self._reach_at:
            self._reach_changed, self._reach_at = False, now + REACH_INTERVAL_S
            self.link.announce(budget.reaches(self._memories, self._quota, self._total_bytes))
        reach_at = self._reach_at if self._reach_changed else math.inf
        return min([reach_at, *(harvest.due_at for harvest in self._harvests)])

    def _deliver(self, hold: Hold) -> None:
        hold.shrink(int(budget.HOLD_SHARE * self._total_bytes))
        shares = {source: hold.share(source) for source in hold.rings}
        batches = {source: hold.batches(source) for source, share in shares.items() if share.samples}
        self._holds.add(hold, empty=not batches)
        self._shelf.put(hold.window, shares, batches)
        self._keep_within_total()
        self.link.publish(Harvested(hold.window, shares))

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        if isinstance(request, ReadFresh):
            return fresh(self._memories, request, self.settings.decimator)
        if isinstance(request, reads.Read):
            return self._read(request)
        if isinstance(request, ReadCapture):
            hold = self._find(request.capture, {request.source})
            return self._analyses.submit(lambda: reads.page(request, hold.result().batches(request.source)))
        return self._shelf.on_request(request) or super().on_request(request, now)

    def _read(self, request: reads.Read) -> Future[Any]:
        reads.check(request)
        workers = self._zooms if isinstance(request, Zoom) else self._analyses
        if request.capture is None:
            gathered = reads.gather(request, self._memories, reversed(self._holds.held.values()))
            return workers.submit(reads.answer, request, gathered)
        hold = self._find(request.capture, {split_key(key)[0] for key in request.keys})
        workers = workers if hold.done() else self._loads
        return workers.submit(lambda: reads.answer(request, reads.gather(request, {}, [hold.result()])))

    def _find(self, capture: int, sources: set[str]) -> Future[Hold]:
        if (hold := self._holds.find(capture) or self._cached(capture, sources)) is None:
            return self._loads.submit(self._load, capture, sources)
        found = Future[Hold]()
        found.set_result(hold)
        return found

    def _cached(self, capture: int, sources: set[str]) -> Hold | None:
        hold = self._loaded
        return hold if hold and hold.window.id == capture and sources <= hold.rings.keys() else None

    def _load(self, capture: int, sources: set[str]) -> Hold:
        hold = hold_of(capture, dict.fromkeys(sources, ()) | self._shelf.load(capture, sources).result())
        self.link.call_soon(lambda: self._cache(hold))
        return hold

    def _cache(self, hold: Hold) -> None:
        self._loaded = hold
        self._keep_within_total()

    def close(self) -> None:
        for workers in (self._zooms, self._analyses, self._loads):
            workers.shutdown(wait=False, cancel_futures=True)
        self._shelf.close()
