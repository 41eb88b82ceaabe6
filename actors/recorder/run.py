"""One run, on the actor's thread: finding where to start, buffering batches, and closing the files."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor, Future
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from ...bus.actor import Link
from ...bus.messages.recorder import SourceProgress
from ...bus.messages.recording_plan import RecordingPlan
from ...bus.messages.samples import Position
from ...bus.settings import MB, RecorderSettings
from ...bus.sources import Source
from ...signals.batch import Batch
from .directory import RecordingDirectory
from .disk import sync_recordings
from .last_rows import RESTARTED, LastRows
from .packet_filter import PacketFilter
from .run_writer import RunWriter
from .signal_choice import SignalChoice
from .source_writer import PositionedBatch

BUFFER_S = 0.03  # with the receiver's own wait, this keeps what a kill loses under 0.2 s
BUFFER_BYTES = 2 << 20
SETTLE_S = 0.1  # after a stop, the receiver has given up waiting for reordered packets by then
DRAIN_TIMEOUT_S = 3.0  # a stop is answered once the receivers have delivered no last rows for this long
LATE_STOP_S = 3600.0  # the longest time after its stop in which a run is still completed
_OVERHEAD_BYTES = 512  # of the Python objects around a batch

Result = TypeVar("Result")


class RunPhase(Enum):
    RECORDING = auto()
    SETTLING = auto()  # stopped; the receivers are publishing its last rows
    DRAINING = auto()  # reading up to the positions that the receivers reported
    OVERDUE = auto()  # the same, after a receiver has been out of reach for `DRAIN_TIMEOUT_S`
    CLOSING = auto()
    DONE = auto()


class Workers(NamedTuple):
    """One thread each, so that no slow sync, download or list delays the writes or a start."""

    writer: Executor
    syncer: Executor
    reader: Executor
    lister: Executor
    checker: Executor


class ActiveRun:
    def __init__(
        self,
        plan: RecordingPlan,
        link: Link,
        settings: RecorderSettings,
        workers: Workers,
        directory: RecordingDirectory,
        on_opened: Callable[[], None],
    ) -> None:
        """`on_opened` is called whenever it has found where some sources start, and has their `filters`."""
        self.plan = plan
        self._after_open = on_opened
        self.phase = RunPhase.RECORDING
        self._link = link
        self._settings = settings
        self._workers = workers
        self._choice = SignalChoice(settings.signals if plan.signals is None else plan.signals)
        self.writer = RunWriter(plan, self._choice, settings, link.clock, directory)
        self._sources: set[str] = set()
        self._known: Mapping[str, Source] = {}
        self.filters: dict[str, PacketFilter] = {}  # of the sources that it records
        self._incomplete: dict[str, str] = {}  # by source, why it may lack rows
        self._pending_opens = 0
        self._buffered: dict[str, list[PositionedBatch]] = {}
        self._buffered_bytes = self._staged_bytes = 0
        self._last_rows: LastRows | None = None  # once it is draining
        self._stopped_ns = plan.stopped_ns
        self._until_ns = None if plan.on else plan.stopped_ns  # set if the receivers were not asked in time
        self._is_continued = False
        self._give_up_at = math.inf
        self._write_at = self._sync_at = self._phase_timeout_at = math.inf
        self._syncing = False

    @property
    def accepts_batches(self) -> bool:
        """Not while it finds where to start, since batches that went to other runs would be read again."""
        return not self.is_opening and self._staged_bytes < self._settings.staging_mb * MB

    @property
    def is_opening(self) -> bool:
        return self._pending_opens > 0

    @property
    def is_reading(self) -> bool:
        return self.phase not in (RunPhase.CLOSING, RunPhase.DONE)

    @property
    def busy(self) -> bool:
        return self._staged_bytes > 0

    @property
    def is_recording(self) -> bool:
        """Whether users see it as going on, which lasts until its files are complete or overdue."""
        return self.plan.on and self._until_ns is None

    @property
    def is_settled(self) -> bool:
        if self.phase is RunPhase.OVERDUE:
            return self._phase_timeout_at == self._sync_at == math.inf and not self._syncing
        return self.phase is RunPhase.DONE or (self.phase is RunPhase.RECORDING and not self._pending_opens)

    @property
    def _awaited(self) -> Collection[str]:
        return self._last_rows.awaited if self._last_rows else ()

    @property
    def problem(self) -> str | None:
        if self.writer.problem:
            return self.writer.problem
        if self.phase is RunPhase.OVERDUE and self._awaited:
            sources = _some(sorted(self._awaited))
            return f"the last rows of {sources} are out of reach, and are added when the receiver is back"
        absent = self._choice.absent
        return f"not recorded, as no source sends it: {_some(absent)}" if absent else None

    def progress(self) -> dict[str, SourceProgress]:
        return {
            source: replace(
                each,
                incomplete=each.incomplete or self._incomplete.get(source),
                awaited=source in self._awaited,
            )
            for source, each in self.writer.progress().items()
        }

    def set_sources(self, owned: Collection[str], known: Mapping[str, Source]) -> None:
        """Record the chosen sources among `owned`, this recorder's share of the hub's `known` sources."""
        self._known = known
        self._choice.note_sources(known)
        sources = self._choice.sources(owned)
        added, removed, self._sources = sources - self._sources, self._sources - sources, sources
        if removed:
            self._write()
            for source in removed:
                if (dropped := self.filters.pop(source, None)) and dropped.at and source not in known:
                    self._incomplete[source] = "the source was removed"
            self._submit(partial(self.writer.close, removed, finished=True))
        if added:
            self._pending_opens += 1
            self._submit(partial(self.writer.open, sorted(added)), self._on_opened)

    def _on_opened(self, starts: dict[str, Position | int]) -> None:
        self._pending_opens -= 1
        for source in starts.keys() & self._sources:
            self.filters[source] = PacketFilter(source, starts[source], self._choice, self._until_ns)
        self._after_open()

    def take(self, source: str, batch: Batch, after: Position, before: Position | int, now: float) -> None:
        """Buffer the run's part of a batch. `before` is as in `PacketFilter.take`."""
        if source in self._awaited:
            self.postpone_timeout(now)
        if entry := self.filters[source].take(batch, after, before):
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
        self.postpone_timeout(self._link.clock.now())

    def postpone_timeout(self, now: float) -> None:
        """Wait longer for the last rows before a stop is answered without them."""
        if self.phase in (RunPhase.DRAINING, RunPhase.OVERDUE):
            self._phase_timeout_at = now + DRAIN_TIMEOUT_S

    def stop(self, now: float, stopped_ns: int, *, is_late: bool = False) -> None:
        """Begin to end the run. If it `is_late`, packets that arrived after `stopped_ns` are left out."""
        if self.phase is RunPhase.RECORDING:
            self._settle(now)
            self._stopped_ns, self._give_up_at = stopped_ns, now + LATE_STOP_S
            if is_late:
                self._end_at_stop()

    def dismiss(self, now: float, *, is_continued: bool) -> None:
        """End a run that has left the plan, without waiting for a receiver that is out of reach.

        If it `is_continued`, the rows that it does not get are left to the next run.
        """
        self._give_up_at, self._is_continued = now, is_continued
        if self.phase is RunPhase.RECORDING:
            self._settle(now)

    def _settle(self, now: float) -> None:
        self.phase, self._phase_timeout_at = RunPhase.SETTLING, now + SETTLE_S

    def _end_at_stop(self) -> None:
        self._until_ns = self._stopped_ns
        for each in self.filters.values():
            each.until_ns = self._stopped_ns

    def tick(self, now: float) -> float:
        if not self.is_reading:
            return math.inf
        if now >= self._write_at:
            self._write()
        if now >= self._sync_at and not self._syncing:
            self._sync()
        if self._pending_opens:
            return self._write_at
        if self.phase is RunPhase.SETTLING and now >= self._phase_timeout_at:
            from_tools = {source for source in self.filters if self._known[source].from_tool}
            self._last_rows = LastRows(self._link, self.filters, from_tools, self.plan.since_ns)
            self.phase, self._phase_timeout_at = RunPhase.DRAINING, now + DRAIN_TIMEOUT_S
        drain_at = self._drain(self._last_rows, now) if self._last_rows else math.inf
        if self.writer.problem or (self._last_rows and not self._awaited):
            self._finish()
        sync_at = math.inf if self._syncing else self._sync_at
        return min(self._write_at, sync_at, self._phase_timeout_at, drain_at)

    def _drain(self, last_rows: LastRows, now: float) -> float:
        """Go on waiting for the last rows, and return when to call again."""
        ask_at = last_rows.tick(now)
        if not self._is_continued:  # otherwise reading goes on, so that the next run's rows stay retained
            for source in self.filters.keys() - last_rows.awaited.keys():
                self.filters[source].ended = True
        if now >= self._phase_timeout_at and last_rows.awaited:
            if self._staged_bytes:  # the disk is slow, not the receiver
                self.postpone_timeout(now)
            elif now < self._give_up_at:
                self.phase, self._phase_timeout_at = RunPhase.OVERDUE, math.inf
                self._end_at_stop()
                self._sync_at = now
            else:
                self._phase_timeout_at = math.inf
        if self._phase_timeout_at == math.inf and now >= self._give_up_at:
            self._give_up(last_rows)
        return min(ask_at, self._give_up_at) if now < self._give_up_at else ask_at

    def _give_up(self, last_rows: LastRows) -> None:
        for source in list(last_rows.awaited):
            last_rows.give_up(source, "its receiver did not hand over the last rows in time")

    def _finish(self) -> None:
        self._write()
        if last_rows := self._last_rows:
            self._give_up(last_rows)
            self._incomplete |= last_rows.incomplete
            for source, (rows, until_ns) in last_rows.unfetched.items():
                if not self._is_continued:
                    self._submit(partial(self.writer.note_unfetched, source, rows, until_ns))
        for source, each in self.filters.items():
            if each.missed_end:
                self._incomplete[source] = RESTARTED
            if each.missed_start:
                self._incomplete[source] = (
                    "its first rows were no longer retained when the recorder came to them"
                )
        self.phase, self.filters, self._phase_timeout_at = RunPhase.CLOSING, {}, math.inf
        self._submit(self.writer.finish)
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


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
