"""The history actor. It buffers samples in memory; one thread writes the files, and others read them."""

import logging
import math
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from ...bus.actor import Actor, Link
from ...bus.errors import Refused
from ...bus.messages.base import Event, Message, Request
from ...bus.messages.captures import Captured
from ...bus.messages.history import Archived, GetHistory, HistoryState
from ...bus.messages.plan import Plan, Unarchived
from ...bus.messages.reads import AnyRead
from ...bus.messages.samples import Position
from ...bus.read_service import ReadService
from ...bus.settings import Settings
from ...formats.filenames import escape_name
from ...formats.lockfile import LockFile
from ...signals.batch import Batch
from ...signals.layout import split_key
from ...signals.range_reader import LossReader, RangeReader
from .accumulator import PendingWrite, SizingSettings, SourceAccumulator
from .archive import Archive, ArchivePlan, ArchiveStatus
from .capture_fetcher import CaptureFetcher
from .saved_state import SavedState
from .schedule import WriteSchedule
from .sizing import MIN_CAPACITY, Limits

WRITE_EARLY_BYTES = 48 << 20
MAX_BUFFERED_BYTES = 96 << 20  # if the disk stalls; the rest is fetched later from the retained batches

_WINDOW_HEADROOM = 1.25  # a capture is read back a window after its first sample was written
_DISCOVERY_WAIT_S = 0.25
# The minimum time between two announcements: in all, and per signal.
_CHANGE_INTERVAL_S = 0.1, 0.0005
_GROWTH_INTERVAL_S = 5.0, 0.02

log = logging.getLogger(__name__)


class History(Actor):
    role = "history"
    listens_to = (Captured,)

    def __init__(
        self, link: Link, settings: Settings, writer: Executor | None = None, syncer: Executor | None = None
    ) -> None:
        """`writer` and `syncer` run the disk work, one job at a time; by default each on its own thread."""
        super().__init__(link, settings)
        options = settings.history
        self._directory_lock = ExitStack()
        if options.enabled:
            self._directory_lock.callback(_lock_directory(settings.history_dir, link.name).close)
        state = SavedState(settings.history_dir, link.name)
        self._earlier = state.read_positions() if options.enabled else {}  # of sources that have yet to send
        self._archive = Archive(settings, link.clock, state, dict(self._earlier))
        self._syncer = syncer or ThreadPoolExecutor(1, "history-syncer")
        self._sync_job: Future[str | None] | None = None
        self._sync_at = -math.inf
        self._sync_problem: str | None = None
        self._positions: dict[str, Position] = {}  # after each source's latest batch
        self._writer = writer or ThreadPoolExecutor(1, "history-writer")
        self._reads = ReadService(link, self.role)
        self._sizing = SizingSettings(options.decimation, options.flush_interval_s, options.span_s)
        self._captures = CaptureFetcher(link, options.flush_interval_s)
        # When the oldest sample arrived that is still buffered, and the oldest that the job is writing.
        self._buffered_since = self._writing_since = math.inf
        self._accumulators: dict[str, SourceAccumulator] = {}
        self._last_writes: list[PendingWrite] = []  # of layouts and sources that have ended
        self._buffered_bytes = 0  # since the last write
        self._plan: ArchivePlan | None = None
        self._unarchived: tuple[Unarchived, ...] = ()
        self._job: Future[ArchiveStatus] | None = None
        self._status = self._announced = ArchiveStatus(Limits(MIN_CAPACITY, 0, MIN_CAPACITY, 0))
        self._signal_count = 0
        self._schedule = WriteSchedule(options.flush_interval_s)
        self._announced_at = -math.inf
        self._has_grown = False
        link.announce(Archived(()))
        link.announce(self._state())

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        options = self.settings.history
        if not options.enabled:
            return
        self._unarchived = plan.unarchived
        if options.follow_window:
            self._sizing.span_s = max(options.span_s, plan.window_s) * _WINDOW_HEADROOM
        for source in self._accumulators.keys() - owned:
            self._end_source(source, now)
            del self._positions[source]
        # Start at the oldest retained batch. The files skip the samples that they already have.
        self.link.follow(dict.fromkeys(owned, 0))
        claims = {member.name: frozenset(member.only) for member in self.link.roster.of(self.role)}
        only = claims.pop(self.link.name, frozenset())
        others = frozenset[str]().union(*claims.values())
        self._plan = ArchivePlan(plan.history_mpts, self._sizing.span_s, owned, only, others)
        if self._job is None and self._status.plan is None:
            # Wait for the existing files to be found, so that a hub that reports ready can read them.
            wait([self._start_job(self._plan, now)], _DISCOVERY_WAIT_S)

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        old = self._accumulators.get(source)
        if old is None or (old.stream, old.layout.epoch) != (after.stream, batch.layout.epoch):
            new = SourceAccumulator(source, after.stream, batch.layout, self._sizing)
            if old and old.stream == new.stream:
                new.continue_from(old)
            elif old is None and self._follows_earlier_run(source, batch, after):
                for group in new.groups:
                    group.continued = frozenset(group.keys)
            self._end_source(source, now)
            self._accumulators[source] = new
        self._buffered_bytes += self._accumulators[source].add(batch, now)
        self._positions[source], self._buffered_since = after, min(self._buffered_since, now)
        self._schedule.on_batch(now)

    def _follows_earlier_run(self, source: str, batch: Batch, after: Position) -> bool:
        """Return whether no rows are missing between those that the previous run wrote and a first batch."""
        earlier = self._earlier.pop(source, None)
        return (
            earlier is not None and earlier.stream == after.stream and after.row - batch.rows <= earlier.row
        )

    def saved_until(self, now: float) -> float:
        return super().saved_until(min(now, self._buffered_since, self._writing_since))

    def _end_source(self, source: str, now: float) -> None:
        if accumulator := self._accumulators.pop(source, None):
            self._last_writes += accumulator.take(now, close=True)

    def on_event(self, sender: str, event: Event, now: float) -> None:
        if isinstance(event, Captured):
            self._captures.offer(event)

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        if isinstance(request, GetHistory):
            return self._state()
        if isinstance(request, AnyRead):
            newest_ns = {key: self._newest_ns(*split_key(key)) for key in request.keys}
            return self._reads.submit(request, partial(self._readers, request, newest_ns))
        return super().on_request(request, now)

    def _readers(self, request: AnyRead, newest_ns: dict[str, int | None]) -> list[RangeReader]:
        readers: list[RangeReader] = [*self._archive.readers(request, newest_ns)]
        for lost in self._unarchived:
            if lost.t0_ns <= request.t1_ns and request.t0_ns <= lost.t1_ns:
                keys = (key for key in request.keys if key.startswith(f"{lost.source}:"))
                ranges = dict.fromkeys(keys, (lost.t0_ns, lost.t1_ns))
                readers.append(LossReader(ranges, request.t0_ns, request.t1_ns))
        return readers

    def _newest_ns(self, source: str, name: str) -> int | None:
        return accumulator.newest_ns(name) if (accumulator := self._accumulators.get(source)) else None

    @property
    def accepts_batches(self) -> bool:
        return self._buffered_bytes < MAX_BUFFERED_BYTES or self._job is None

    def tick(self, now: float) -> float:
        if self._job and self._job.done():
            self._status, self._job = self._job.result(), None
            self._writing_since = math.inf
            self._sizing.limit, self._sizing.own_limits = self._status.limits.archive, self._status.own_limits
        return min(self._sync_when_due(now), self._write_when_due(now))

    def _sync_when_due(self, now: float) -> float:
        if self._sync_job and self._sync_job.done():
            problem, self._sync_job = self._sync_job.result(), None
            if problem and not self._sync_problem:
                log.warning("%s", problem)
            self._has_grown |= problem != self._sync_problem  # so that it is announced
            self._sync_problem = problem
        if self._sync_job or not self._archive.unsynced:
            return math.inf
        if now < self._sync_at:
            return self._sync_at
        self._sync_at = now + self.settings.history.flush_interval_s
        self._sync_job = self._syncer.submit(self._archive.unsynced.sync)
        self._sync_job.add_done_callback(self._wake)
        return math.inf

    def _wake(self, _: object) -> None:
        """Have the actor's thread tick. Any thread may call this."""
        self.link.call_soon(lambda: None)

    def _write_when_due(self, now: float) -> float:
        if self._job or self._plan is None:
            return self._announce_when_due(now)
        fetch_at = self._captures.advance(self._accumulators, self._status.limits.capture, now)
        flush = now >= self._schedule.due_at or self._buffered_bytes > WRITE_EARLY_BYTES
        has_work = self._status.needs_upkeep or self._status.plan != self._plan or self._archive.read_failed
        if flush or has_work or self._last_writes or self._captures.parts:
            self._start_job(self._plan, now, flush=flush)
            return self._announce_when_due(now)
        return min(fetch_at, self._schedule.due_at, self._announce_when_due(now))

    def _start_job(self, plan: ArchivePlan, now: float, *, flush: bool = False) -> Future[ArchiveStatus]:
        writes, self._last_writes = self._last_writes, []
        self._writing_since = self._buffered_since
        if flush:
            sources = self._accumulators.values()
            writes += [write for source in sources for write in source.take(now)]
            held_since = (group.held_since for source in sources for group in source.groups)
            self._buffered_since = min(held_since, default=math.inf)
            more = self._buffered_since < math.inf
            self._buffered_bytes = 0
            self._schedule.on_write(now, sum(len(write.keys) for write in writes), more=more)
        self._has_grown |= bool(writes)
        parts, self._captures.parts = self._captures.parts, []
        self._job = self._writer.submit(
            self._archive.work, plan, writes, parts, dict(self._positions) if flush else {}
        )
        self._job.add_done_callback(self._wake)
        return self._job

    def _state(self) -> HistoryState:
        status = self._status
        return HistoryState(
            enabled=self.settings.history.enabled,
            paused=status.paused,
            problem=status.problem or self._sync_problem,
            room_taken=status.room_taken,
            damage=status.damage,
            resizing=status.resizing or self._plan != status.plan,
            signals=self._archive.describe(),
        )

    def _announce_when_due(self, now: float) -> float:
        changed = self._status != self._announced
        if not changed and (not self._has_grown or self._job):
            return math.inf
        min_s, per_signal_s = _CHANGE_INTERVAL_S if changed else _GROWTH_INTERVAL_S
        due_at = self._announced_at + max(min_s, per_signal_s * self._signal_count)
        if now < due_at:
            return due_at
        state = self._state()
        self._signal_count = len(state.signals)
        self._announced, self._announced_at, self._has_grown = self._status, now, self._job is not None
        self.link.announce(Archived(tuple(sorted(state.signals))))
        self.link.announce(state)
        return math.inf

    def close(self) -> None:
        self._reads.close()
        with self._directory_lock, self._syncer, self._writer:
            if self._plan:
                for source in list(self._accumulators):
                    self._end_source(source, math.inf)
                work = partial(self._archive.work, self._plan, self._last_writes, [], self._positions)
                self._writer.submit(work, upkeep=False).result()
                if problem := self._syncer.submit(self._archive.unsynced.sync).result():
                    log.warning("%s", problem)


def _lock_directory(root: Path, actor: str) -> LockFile:
    """Lock the directory by actor name. One hub's history actors may share it, but two hubs may not."""
    try:
        return LockFile(root / f".{escape_name(actor)}.lock")
    except BlockingIOError:
        raise Refused(f"another {actor} is writing to {root}, and two hubs cannot share it") from None
    except OSError as error:
        raise Refused(f"cannot write to the history directory {root}: {error.strerror}") from error
