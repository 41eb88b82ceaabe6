"""One run, on the actor's thread: finding where to start, buffering batches, and closing the files."""

import math
from collections.abc import Callable, Collection
from concurrent.futures import Executor, Future
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ...bus.actor import Link
from ...bus.messages.base import Failure
from ...bus.messages.recording_plan import RecordingPlan
from ...bus.messages.samples import Flush, Head, Position
from ...bus.settings import MB, RecorderSettings
from ...signals.batch import Batch
from .disk import sync_recordings
from .packet_filter import PacketFilter
from .run_writer import RunWriter
from .signal_choice import SignalChoice
from .source_writer import PositionedBatch

BUFFER_S = 0.03  # with the receiver's own wait, this keeps what a kill loses under 0.2 s
BUFFER_BYTES = 2 << 20
SETTLE_S = 0.1  # after a stop, the receiver has given up waiting for reordered packets by then
DRAIN_TIMEOUT_S = 3.0  # for a receiver to deliver a stopped run's last rows
_OVERHEAD_BYTES = 512  # of the Python objects around a batch

Result = TypeVar("Result")


class RunPhase(Enum):
    RECORDING = auto()
    SETTLING = auto()  # stopped; the receivers are publishing its last rows
    DRAINING = auto()  # reading up to the positions that the receivers reported
    CLOSING = auto()
    DONE = auto()


class Workers(NamedTuple):
    """One thread each, so that neither a slow sync nor a download delays the writes."""

    writer: Executor
    syncer: Executor
    reader: Executor


class ActiveRun:
    def __init__(self, plan: RecordingPlan, link: Link, settings: RecorderSettings, workers: Workers) -> None:
        self.plan = plan
        self.phase = RunPhase.RECORDING
        self._link = link
        self._settings = settings
        self._workers = workers
        self._choice = SignalChoice(settings.signals if plan.signals is None else plan.signals)
        self.writer = RunWriter(plan, self._choice, settings, link.clock)
        self._sources: set[str] = set()
        self._filters: dict[str, PacketFilter] = {}
        self._pending_opens = 0
        self._buffered: dict[str, list[PositionedBatch]] = {}
        self._buffered_bytes = self._staged_bytes = 0
        self._heads: dict[str, Position | None] = {}  # each source's end position; None: requested
        self._write_at = self._sync_at = self._phase_timeout_at = math.inf
        self._syncing = False

    @property
    def accepts_batches(self) -> bool:
        return self._staged_bytes < self._settings.staging_mb * MB

    @property
    def busy(self) -> bool:
        return self._staged_bytes > 0

    @property
    def is_settled(self) -> bool:
        return self.phase is RunPhase.DONE or (self.phase is RunPhase.RECORDING and not self._pending_opens)

    @property
    def problem(self) -> str | None:
        if self.writer.problem or not (absent := self._choice.absent):
            return self.writer.problem
        more = f" and {len(absent) - 5} more" if len(absent) > 5 else ""
        return f"not recorded, as no source sends it: {', '.join(absent[:5])}{more}"

    def set_sources(self, owned: Collection[str], known: Collection[str]) -> None:
        """Record the chosen sources among `owned`, this recorder's share of the hub's `known` sources."""
        self._choice.note_sources(known)
        sources = self._choice.sources(owned)
        added, removed, self._sources = sources - self._sources, self._sources - sources, sources
        if removed:
            self._write()
            self._filters = {source: each for source, each in self._filters.items() if source in sources}
            self._follow()
            self._submit(partial(self.writer.close, removed, finished=True))
        if added:
            self._pending_opens += 1
            self._submit(partial(self.writer.open, sorted(added)), self._on_opened)

    def _on_opened(self, starts: dict[str, Position | int]) -> None:
        self._pending_opens -= 1
        until_ns = None if self.plan.on else self.plan.stopped_ns
        for source in starts.keys() & self._sources:
            self._filters[source] = PacketFilter(source, starts[source], self._choice, until_ns)
        self._follow()

    def _follow(self) -> None:
        self._link.follow({source: each.start for source, each in self._filters.items()})

    def take(self, source: str, batch: Batch, after: Position, now: float) -> None:
        if self.phase is RunPhase.DRAINING and source in self._heads:
            self._phase_timeout_at = now + DRAIN_TIMEOUT_S
        if entry := self._filters[source].take(batch, after):
            nbytes = _OVERHEAD_BYTES + sum([block.values.nbytes for block in batch.blocks])
            self._buffered.setdefault(source, []).append(entry)
            self._buffered_bytes += nbytes
            self._staged_bytes += nbytes
            self._write_at = min(self._write_at, now + BUFFER_S)
            self._sync_at = min(self._sync_at, now + self._settings.flush_interval_s)
            if self._buffered_bytes >= BUFFER_BYTES or not self.accepts_batches:
                self._write()

    def _write(self) -> None:
        entries, nbytes = self._buffered, self._buffered_bytes
        self._buffered, self._buffered_bytes, self._write_at = {}, 0, math.inf
        if entries:
            self._submit(partial(self.writer.write, entries, nbytes), partial(self._on_written, nbytes))

    def _on_written(self, nbytes: int, _: None) -> None:
        self._staged_bytes -= nbytes
        if self.phase is RunPhase.DRAINING:
            self._phase_timeout_at = self._link.clock.now() + DRAIN_TIMEOUT_S

    def stop(self, now: float) -> None:
        if self.phase is RunPhase.RECORDING:
            self.phase, self._phase_timeout_at = RunPhase.SETTLING, now + SETTLE_S

    def tick(self, now: float) -> float:
        if self.phase in (RunPhase.CLOSING, RunPhase.DONE):
            return math.inf
        if now >= self._write_at:
            self._write()
        if now >= self._sync_at and not self._syncing:
            self._sync()
        if self._pending_opens:
            return self._write_at
        if self.phase is RunPhase.SETTLING and now >= self._phase_timeout_at:
            self._request_heads(now)
        if self.writer.problem or (self.phase is RunPhase.DRAINING and self._drained(now)):
            self._finish()
        return min(self._write_at, math.inf if self._syncing else self._sync_at, self._phase_timeout_at)

    def _request_heads(self, now: float) -> None:
        self.phase, self._phase_timeout_at = RunPhase.DRAINING, now + DRAIN_TIMEOUT_S
        self._heads = dict.fromkeys(self._filters)
        for source in self._filters:
            on_head = partial(self._on_head, source)
            self._link.request(f"receiver/{source}", Flush(source), on_head, DRAIN_TIMEOUT_S)

    def _on_head(self, source: str, reply: Head | Failure) -> None:
        """Wait for the source's last rows, unless it has sent nothing since the run began."""
        taken = self._filters.get(source)
        if isinstance(reply, Head) and taken and (taken.at or reply.arrival_ns > self.plan.since_ns):
            self._heads[source] = reply.position
        else:
            del self._heads[source]

    def _drained(self, now: float) -> bool:
        for source, head in list(self._heads.items()):
            if head and self._filters[source].reached(head):
                del self._heads[source]
        if now >= self._phase_timeout_at and self._staged_bytes:  # the disk is slow, not the receiver
            self._phase_timeout_at = now + DRAIN_TIMEOUT_S
        return not self._heads or now >= self._phase_timeout_at

    def _finish(self) -> None:
        self._write()
        for source, head in self._heads.items():
            at = head and self._filters[source].at
            if head and at and at.stream == head.stream and at.row < head.row:
                self._submit(partial(self.writer.note_unfetched, source, head.row - at.row, head.time_ns))
        self.phase, self._filters, self._phase_timeout_at = RunPhase.CLOSING, {}, math.inf
        self._follow()
        self._submit(partial(self.writer.close, finished=True))
        self._after(self._submit_sync(), lambda _: setattr(self, "phase", RunPhase.DONE))

    def _sync(self) -> None:
        self._write()
        self._syncing, self._sync_at = True, math.inf
        self._after(self._submit_sync(), lambda _: setattr(self, "_syncing", False))

    def _submit_sync(self) -> Future[None]:
        """Sync what the writes submitted so far leave in the page cache."""
        unsynced = self._workers.writer.submit(self.writer.take_unsynced)

        def sync() -> None:
            try:
                sync_recordings(unsynced.result())
            except OSError as error:
                self.writer.fail(error)

        return self._workers.syncer.submit(sync)

    def suspend(self) -> Future[None]:
        """Write what is buffered and leave the run resumable. Return the future of the last sync."""
        self._write()
        self._workers.writer.submit(self.writer.close, finished=False)
        return self._submit_sync()

    def _submit(self, job: Callable[[], Result], then: Callable[[Result], None] = lambda _: None) -> None:
        self._after(self._workers.writer.submit(job), then)

    def _after(self, job: Future[Any], then: Callable[[Any], None]) -> None:
        """Call `then` on the actor's thread. An exception is raised there; a restart resumes the run."""
        job.add_done_callback(lambda _: self._link.call_soon(lambda: then(job.result())))
