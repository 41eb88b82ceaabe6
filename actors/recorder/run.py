"""One run on the actor's thread: from finding where to start, through gathering batches, to closed files."""

import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import Executor, Future
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ...bus.actor import Link
from ...bus.messages.base import Failure
from ...bus.messages.recording_order import RecordingOrder
from ...bus.messages.samples import Fetch, Position, Retained
from ...bus.settings import MB, RecorderSettings
from ...signals.batch import Batch
from .choice import Choice
from .disk import sync_recordings
from .intake import Intake
from .scribe import Scribe
from .track import Piece

GATHER_S = 0.03  # with the receiver's own wait, this keeps what a kill loses under 0.2 s
GATHER_BYTES = 2 << 20
SETTLE_S = 0.1  # by then the receiver has stopped waiting for packets that were overtaken before a stop
PATIENCE_S = 3.0  # with a receiver that does not hand over a stopped run's last rows
_OVERHEAD_BYTES = 512  # of the Python objects around a batch

Result = TypeVar("Result")


class Phase(Enum):
    RECORDING = auto()
    SETTLING = auto()  # stopped; the receivers are publishing its last rows
    DRAINING = auto()  # reading up to where the receivers said they were
    CLOSING = auto()
    DONE = auto()


class Workers(NamedTuple):
    """One thread each, so that neither a slow sync nor a download holds up the writes."""

    writer: Executor
    syncer: Executor
    reader: Executor


class Run:
    def __init__(
        self, order: RecordingOrder, link: Link, settings: RecorderSettings, workers: Workers
    ) -> None:
        self.order = order
        self.phase = Phase.RECORDING
        self._link = link
        self._settings = settings
        self._workers = workers
        self._choice = Choice(settings.signals if order.signals is None else order.signals)
        self.scribe = Scribe(order, self._choice, settings)
        self._sources: set[str] = set()
        self._intakes: dict[str, Intake] = {}
        self._openings = 0
        self._gathered: dict[str, list[Piece]] = {}
        self._gathered_bytes = self._staged_bytes = 0
        self._heads: dict[str, Position | None] = {}  # where each source must get to; None: being asked
        self._write_at = self._sync_at = self._phase_at = math.inf
        self._syncing = False

    @property
    def hungry(self) -> bool:
        return self._staged_bytes < self._settings.staging_mb * MB

    @property
    def busy(self) -> bool:
        return self._staged_bytes > 0

    @property
    def settled(self) -> bool:
        return self.phase is Phase.DONE or (self.phase is Phase.RECORDING and not self._openings)

    @property
    def problem(self) -> str | None:
        if self.scribe.problem or not (absent := self._choice.absent):
            return self.scribe.problem
        more = f" and {len(absent) - 5} more" if len(absent) > 5 else ""
        return f"not recorded, as no source sends it: {', '.join(absent[:5])}{more}"

    def own(self, owned: Collection[str], known: Collection[str]) -> None:
        """`known` are the hub's sources, and `owned` this recorder's share of them."""
        self._choice.note_sources(known)
        sources = self._choice.sources(owned)
        added, removed, self._sources = sources - self._sources, self._sources - sources, sources
        if removed:
            self._write()
            self._intakes = {source: intake for source, intake in self._intakes.items() if source in sources}
            self._follow()
            self._submit(partial(self.scribe.close, removed, finished=True))
        if added:
            self._openings += 1
            self._submit(partial(self.scribe.open, sorted(added)), self._opened)

    def _opened(self, starts: dict[str, Position | int]) -> None:
        self._openings -= 1
        until_ns = None if self.order.on else self.order.stopped_ns
        for source in starts.keys() & self._sources:
            self._intakes[source] = Intake(source, starts[source], self._choice, until_ns)
        self._follow()

    def _follow(self) -> None:
        self._link.follow({source: intake.start for source, intake in self._intakes.items()})

    def take(self, source: str, batch: Batch, after: Position, now: float) -> None:
        if self.phase is Phase.DRAINING and source in self._heads:
            self._phase_at = now + PATIENCE_S
        if piece := self._intakes[source].take(batch, after):
            nbytes = _OVERHEAD_BYTES + sum([block.values.nbytes for block in batch.blocks])
            self._gathered.setdefault(source, []).append(piece)
            self._gathered_bytes += nbytes
            self._staged_bytes += nbytes
            self._write_at = min(self._write_at, now + GATHER_S)
            self._sync_at = min(self._sync_at, now + self._settings.flush_interval_s)
            if self._gathered_bytes >= GATHER_BYTES or not self.hungry:
                self._write()

    def _write(self) -> None:
        pieces, nbytes = self._gathered, self._gathered_bytes
        self._gathered, self._gathered_bytes, self._write_at = {}, 0, math.inf
        if pieces:
            self._submit(partial(self.scribe.write, pieces, nbytes), partial(self._written, nbytes))

    def _written(self, nbytes: int, _: None) -> None:
        self._staged_bytes -= nbytes
        if self.phase is Phase.DRAINING:
            self._phase_at = time.monotonic() + PATIENCE_S

    def stop(self, now: float) -> None:
        if self.phase is Phase.RECORDING:
            self.phase, self._phase_at = Phase.SETTLING, now + SETTLE_S

    def tick(self, now: float) -> float:
        if self.phase in (Phase.CLOSING, Phase.DONE):
            return math.inf
        if now >= self._write_at:
            self._write()
        if now >= self._sync_at and not self._syncing:
            self._sync()
        if self._openings:
            return self._write_at
        if self.phase is Phase.SETTLING and now >= self._phase_at:
            self._ask_heads(now)
        if self.scribe.problem or (self.phase is Phase.DRAINING and self._drained(now)):
            self._finish()
        return min(self._write_at, math.inf if self._syncing else self._sync_at, self._phase_at)

    def _ask_heads(self, now: float) -> None:
        self.phase, self._phase_at = Phase.DRAINING, now + PATIENCE_S
        self._heads = dict.fromkeys(self._intakes)
        for source, intake in self._intakes.items():
            # Before its first batch, a source has something for this run only if a fetch finds it.
            seq = 1 << 62 if intake.at else 0
            fetch = Fetch(source, seq, seq, self.order.since_ns)
            self._link.request(f"receiver/{source}", fetch, partial(self._on_head, source), PATIENCE_S)

    def _on_head(self, source: str, reply: Retained | Failure) -> None:
        intake = self._intakes.get(source)
        if isinstance(reply, Retained) and intake and reply.head.seq and (intake.at or reply.batches):
            self._heads[source] = reply.head
        else:
            del self._heads[source]

    def _drained(self, now: float) -> bool:
        for source, head in list(self._heads.items()):
            if head and self._intakes[source].reached(head):
                del self._heads[source]
        if now >= self._phase_at and self._staged_bytes:  # it is the disk that takes its time
            self._phase_at = now + PATIENCE_S
        return not self._heads or now >= self._phase_at

    def _finish(self) -> None:
        self._write()
        for source, head in self._heads.items():
            if head and (at := self._intakes[source].at) and at.stream == head.stream and at.row < head.row:
                self._submit(partial(self.scribe.note_unfetched, source, head.row - at.row, head.time_ns))
        self.phase, self._intakes, self._phase_at = Phase.CLOSING, {}, math.inf
        self._follow()
        self._submit(partial(self.scribe.close, finished=True))
        self._after(self._submit_sync(), lambda _: setattr(self, "phase", Phase.DONE))

    def _sync(self) -> None:
        self._write()
        self._syncing, self._sync_at = True, math.inf
        self._after(self._submit_sync(), lambda _: setattr(self, "_syncing", False))

    def _submit_sync(self) -> Future[None]:
        """Sync what the writes submitted so far leave in the page cache."""
        unsynced = self._workers.writer.submit(self.scribe.take_unsynced)

        def sync() -> None:
            try:
                sync_recordings(unsynced.result())
            except OSError as error:
                self.scribe.fail(error)

        return self._workers.syncer.submit(sync)

    def suspend(self) -> Future[None]:
        """The actor is closing: write what it has, and leave the run to be resumed."""
        self._write()
        self._workers.writer.submit(self.scribe.close, finished=False)
        return self._submit_sync()

    def _submit(self, job: Callable[[], Result], then: Callable[[Result], None] = lambda _: None) -> None:
        self._after(self._workers.writer.submit(job), then)

    def _after(self, job: Future[Any], then: Callable[[Any], None]) -> None:
        """A fault in the job is raised on the actor's thread, whose restart resumes the run."""
        job.add_done_callback(lambda _: self._link.call_soon(lambda: then(job.result())))
