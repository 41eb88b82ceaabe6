"""The history actor. It gathers samples in memory; one thread writes the files, and others read them."""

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
from ...bus.messages.plan import Plan
from ...bus.messages.reads import AnyRead
from ...bus.messages.samples import Position
from ...bus.read_service import ReadService
from ...bus.settings import Settings
from ...formats.filenames import escape_name
from ...formats.lockfile import LockFile
from ...signals.batch import Batch
from ...signals.layout import split_key
from .accumulator import PendingWrite, SizingSettings, SourceAccumulator
from .archive import Archive, ArchivePlan, ArchiveStatus
from .capture_fetcher import CaptureFetcher
from .envelope import ScratchBuffer
from .schedule import WriteSchedule
from .sizing import LEAST_CAPACITY, Limits

WRITE_EARLY_BYTES = 48 << 20
MOST_HELD_BYTES = 96 << 20  # while the disk stalls; the reader then catches up from the retained batches

_WINDOW_HEADROOM = 1.25  # a capture is read back a window after its first sample was written
_DISCOVERY_WAIT_S = 0.25
# The time between two announcements: the least, and that for each signal.
_CHANGE_PACE_S = 0.1, 0.0005
_FILL_PACE_S = 5.0, 0.02


class History(Actor):
    role = "history"
    listens_to = (Captured,)

    def __init__(self, link: Link, settings: Settings, writer: Executor | None = None) -> None:
        """`writer` runs the disk work, one job at a time; by default on a thread of its own."""
        super().__init__(link, settings)
        options = settings.history
        self._claim = ExitStack()
        if options.enabled:
            self._claim.callback(_claim_directory(settings.history_dir, link.name).close)
        self._archive = Archive(settings.history_dir, settings, link.clock)
        self._writer = writer or ThreadPoolExecutor(1, "history-writer")
        self._reads = ReadService(link, self.role)
        self._terms = SizingSettings(options.decimation, options.flush_interval_s, options.span_s)
        self._scratch = ScratchBuffer()
        self._captures = CaptureFetcher(link, options.flush_interval_s)
        self._accumulators: dict[str, SourceAccumulator] = {}
        self._ended: list[PendingWrite] = []  # the last of a layout or a source
        self._held_bytes = 0  # gathered since the last write
        self._orders: ArchivePlan | None = None
        self._job: Future[ArchiveStatus] | None = None
        self._report = self._announced = ArchiveStatus(Limits(LEAST_CAPACITY, 0, LEAST_CAPACITY, 0))
        self._signal_count = 0
        self._schedule = WriteSchedule(options.flush_interval_s)
        self._announced_at = -math.inf
        self._filled = False
        link.announce(Archived(()))
        link.announce(self._state())

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        options = self.settings.history
        if not options.enabled:
            return
        if options.follow_window:
            self._terms.span_s = max(options.span_s, plan.window_s) * _WINDOW_HEADROOM
        for source in self._accumulators.keys() - owned:
            self._end(source, now)
        # From the oldest retained batch: the files themselves tell which samples they already have.
        self.link.follow(dict.fromkeys(owned, 0))
        claims = {member.name: frozenset(member.only) for member in self.link.roster.of(self.role)}
        only = claims.pop(self.link.name, frozenset())
        self._orders = ArchivePlan(
            plan.history_mpts, self._terms.span_s, owned, only, frozenset().union(*claims.values())
        )
        if self._job is None and self._report.orders is None:
            # So that a hub that says it is ready knows its history.
            wait([self._start_job(self._orders, now)], _DISCOVERY_WAIT_S)

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        accumulator = self._accumulators.get(source)
        if accumulator is None or (accumulator.stream, accumulator.layout.epoch) != (
            after.stream,
            batch.layout.epoch,
        ):
            before, accumulator = (
                accumulator,
                SourceAccumulator(source, after.stream, batch.layout, self._terms, self._scratch),
            )
            if before and before.stream == accumulator.stream:
                accumulator.take_over(before)
            self._end(source, now)
            self._accumulators[source] = accumulator
        self._held_bytes += accumulator.add(batch, now)
        self._schedule.on_batch(now)

    def _end(self, source: str, now: float) -> None:
        if accumulator := self._accumulators.pop(source, None):
            self._ended += accumulator.take(now, close=True)

    def on_event(self, sender: str, event: Event, now: float) -> None:
        if isinstance(event, Captured):
            self._captures.offer(event)

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        if isinstance(request, GetHistory):
            return self._state()
        if isinstance(request, AnyRead):
            newest_ns = {key: self._newest_ns(*split_key(key)) for key in request.keys}
            return self._reads.submit(request, partial(self._archive.readers, request, newest_ns))
        return super().on_request(request, now)

    def _newest_ns(self, source: str, name: str) -> int | None:
        return accumulator.newest_ns(name) if (accumulator := self._accumulators.get(source)) else None

    @property
    def hungry(self) -> bool:
        return self._held_bytes < MOST_HELD_BYTES or self._job is None

    def tick(self, now: float) -> float:
        if self._job and self._job.done():
            self._report, self._job = self._job.result(), None
            self._terms.limit = self._report.limits.archive
        if self._job or self._orders is None:
            return self._announce_when_due(now)
        fetch_at = self._captures.advance(self._accumulators, self._report.limits.capture, now)
        write = now >= self._schedule.due_at or self._held_bytes > WRITE_EARLY_BYTES
        behind = self._report.untidy or self._report.orders != self._orders
        if write or behind or self._ended or self._captures.parts:
            self._start_job(self._orders, now, write=write)
            return self._announce_when_due(now)
        return min(fetch_at, self._schedule.due_at, self._announce_when_due(now))

    def _start_job(self, orders: ArchivePlan, now: float, *, write: bool = False) -> Future[ArchiveStatus]:
        chunks, self._ended = self._ended, []
        if write:
            chunks += [
                chunk for accumulator in self._accumulators.values() for chunk in accumulator.take(now)
            ]
            more = not all(
                group.empty for accumulator in self._accumulators.values() for group in accumulator.groups
            )
            self._held_bytes = 0
            self._schedule.on_write(now, sum(len(chunk.keys) for chunk in chunks), more=more)
        self._filled |= bool(chunks)
        parts, self._captures.parts = self._captures.parts, []
        self._job = self._writer.submit(self._archive.work, orders, chunks, parts)
        self._job.add_done_callback(lambda _: self.link.call_soon(lambda: None))  # for the tick that follows
        return self._job

    def _state(self) -> HistoryState:
        report = self._report
        return HistoryState(
            enabled=self.settings.history.enabled,
            paused=report.paused,
            problem=report.problem,
            resizing=report.resizing or self._orders != report.orders,
            signals=self._archive.describe(),
        )

    def _announce_when_due(self, now: float) -> float:
        changed = self._report != self._announced
        if not changed and (not self._filled or self._job):
            return math.inf
        least_s, signal_s = _CHANGE_PACE_S if changed else _FILL_PACE_S
        due_at = self._announced_at + max(least_s, signal_s * self._signal_count)
        if now < due_at:
            return due_at
        state = self._state()
        self._signal_count = len(state.signals)
        self._announced, self._announced_at, self._filled = self._report, now, self._job is not None
        self.link.announce(Archived(tuple(sorted(state.signals))))
        self.link.announce(state)
        return math.inf

    def close(self) -> None:
        self._reads.close()
        with self._claim, self._writer:
            if self._orders:
                for source in list(self._accumulators):
                    self._end(source, math.inf)
                self._writer.submit(self._archive.work, self._orders, self._ended, [], tidy=False).result()


def _claim_directory(root: Path, actor: str) -> LockFile:
    """A hub's actors may share it, as they have names and sources of their own. Two hubs may not."""
    try:
        return LockFile(root / f".{escape_name(actor)}.lock")
    except BlockingIOError:
        raise Refused(f"another {actor} is writing to {root}, and two hubs cannot share it") from None
    except OSError as error:
        raise Refused(f"cannot write to the history directory {root}: {error.strerror}") from error
