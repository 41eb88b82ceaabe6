"""The recorder actor: it records what the plan asks for, one run at a time."""

import logging
import math
import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...bus.actor import Actor, Link
from ...bus.errors import Refused
from ...bus.messages.base import Failure, Message, Request
from ...bus.messages.files import ReadFile
from ...bus.messages.plan import Change, Plan
from ...bus.messages.reads import AnyRead
from ...bus.messages.recorder import (
    AutoStartRecording,
    AwaitRecorder,
    CheckRecorder,
    GetRecorder,
    ListRuns,
    RecorderStatus,
    StopRecording,
)
from ...bus.messages.recording_plan import RecordingPlan
from ...bus.messages.samples import Position
from ...bus.read_service import ReadService
from ...bus.settings import Settings
from ...formats.recording.names import recordings_by_source
from ...signals.batch import Batch
from .disk import check_free_mb, describe_error
from .listing import RunListing
from .recovery import cut_to_whole_rows
from .run import ActiveRun, RunPhase, Workers
from .signal_announcer import SignalAnnouncer

PROGRESS_S = 1.0  # between announcements when only the counters have changed
CHANGE_S = 0.1  # between announcements of new files and dropped rows
RETRY_S = 0.5
CLOSE_TIMEOUT_S = 1.0  # the longest that `close` waits for the disk
LATE_STOP_S = 60.0  # no receiver retains anything of a run that was stopped longer ago

log = logging.getLogger(__name__)


class Recorder(Actor):
    role = "recorder"

    def __init__(self, link: Link, settings: Settings) -> None:
        super().__init__(link, settings)
        directory = settings.recordings_dir.absolute()
        self._config = replace(settings.recorder, directory=str(directory))
        self._reads = ReadService(link, self.role)
        self._listing = RunListing(self._config, link.clock, self._reads.check_open)
        self._signals = SignalAnnouncer(link, self._listing)
        self._workers = Workers(*(ThreadPoolExecutor(1, f"recorder-{job}") for job in Workers._fields))
        self._plan = RecordingPlan()
        self._owned: frozenset[str] = frozenset()
        self._known_sources: set[str] = set()
        self._run: ActiveRun | None = None
        self._failed: ActiveRun | None = None  # the last run whose failure was reported
        self._waiting: list[Future[RecorderStatus]] = []
        self._change: Change | None = None  # to send to the registry
        self._change_at = self._announce_at = math.inf
        self._announced_at = -math.inf
        self._summary: tuple[object, ...] = ()
        self._change_count = 0
        if self._config.enabled:
            self._prepare(directory)

    def _prepare(self, directory: Path) -> None:
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Refused(f"the recorder {describe_error(error, self._config)}") from error
        if not os.access(directory, os.W_OK | os.X_OK):
            raise Refused(f"the recorder may not write to {directory}")
        self._workers.writer.submit(_repair_files, directory)
        if self._config.auto_start:
            self._change, self._change_at = AutoStartRecording(self.link.clock.launched_ns), 0.0

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        self._plan, self._owned = plan.recording, owned
        self._known_sources = {source.id for source in plan.sources}
        self._reconcile(now)
        if self._run and self._run.phase is RunPhase.RECORDING:
            self._run.set_sources(owned, self._known_sources)

    def _reconcile(self, now: float) -> None:
        plan, run = self._plan, self._run
        if run and (run.plan.run != plan.run or not plan.on):
            run.stop(now)
        is_next = run is None or (run.phase is RunPhase.DONE and run.plan.run != plan.run)
        # A run that was stopped while the recorder was down can still be completed.
        just_stopped = not plan.problem and self.link.clock.time_ns() - plan.stopped_ns < LATE_STOP_S * 1e9
        if self._config.enabled and is_next and (plan.on or just_stopped):
            self._run = ActiveRun(plan, self.link, self._config, self._workers)
            self._run.set_sources(self._owned, self._known_sources)
            self._reconcile(now)

    @property
    def accepts_batches(self) -> bool:
        return self._run is None or self._run.accepts_batches

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        if self._run:
            self._run.take(source, batch, after, now)
            self._announce_at = min(self._announce_at, now + PROGRESS_S)

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        if isinstance(request, AnyRead):
            return self._reads.submit(request, partial(self._listing.readers, request))
        match request:
            case GetRecorder():
                return self._status()
            case CheckRecorder():
                return self._workers.reader.submit(self._check, self._status())
            case AwaitRecorder():
                self._waiting.append(Future())
                return self._waiting[-1]
            case ListRuns():
                self._signals.is_stale = True  # somebody may have copied recordings in
                return self._workers.reader.submit(self._listing.runs)
            case ReadFile():
                return self._workers.reader.submit(self._listing.read, request)
        return super().on_request(request, now)

    def _check(self, status: RecorderStatus) -> RecorderStatus:
        if not self._config.enabled:
            raise Refused("the recorder is turned off by Recorder.Enabled = 0")
        try:
            Path(self._config.directory).mkdir(parents=True, exist_ok=True)
            check_free_mb(self._config)
        except OSError as error:
            raise Refused(f"the recorder {describe_error(error, self._config)}") from error
        return status

    def tick(self, now: float) -> float:
        self._reconcile(now)
        wake_at = self._run.tick(now) if self._run else math.inf
        self._announce_status(now)
        if self._change and now >= self._change_at:
            self._change_at = math.inf
            self.link.request("registry", self._change, self._on_changed)
        return min(wake_at, self._announce_at, self._change_at, self._signals.tick(now))

    def _announce_status(self, now: float) -> None:
        run = self._run
        is_settled = run is None or run.is_settled
        summary = (self._plan, self._owned, is_settled, run and run.phase is RunPhase.DONE)
        if run and run.writer.change_count != self._change_count:
            self._change_count, self._signals.is_stale = run.writer.change_count, True
            self._announce_at = min(self._announce_at, self._announced_at + CHANGE_S)
        if summary != self._summary or now >= self._announce_at:
            self._summary, self._announced_at = summary, now
            # Rows that are still queued for the disk need one more announcement.
            self._announce_at = now + PROGRESS_S if run and run.busy else math.inf
            self.link.announce(self._status())
            self._stop_if_failed(now)
        while is_settled and self._waiting:
            self._waiting.pop().set_result(self._status())

    def _stop_if_failed(self, now: float) -> None:
        run = self._run
        if run and run.phase is RunPhase.DONE and (problem := run.writer.problem) and run is not self._failed:
            self._failed = run
            log.error("%s", problem)
            if len(self.link.roster.of(self.role)) <= 1:  # with several, the other recorders continue
                self._change = StopRecording(run=run.plan.run, by="recorder", problem=problem)
                self._change_at = now

    def _on_changed(self, reply: Plan | Failure) -> None:
        if isinstance(reply, Failure) and reply.unavailable:
            self._change_at = self.link.clock.now() + RETRY_S
        elif isinstance(reply, Failure):
            log.error("the registry refused %s: %s", type(self._change).__name__, reply.message)

    def _status(self) -> RecorderStatus:
        plan, run = self._plan, self._run
        status = RecorderStatus(
            enabled=self._config.enabled,
            run=plan.run,
            label=plan.label,
            changed_by=plan.changed_by,
            problem=plan.problem,
        )
        if run is None:
            return status
        recording = run.phase is not RunPhase.DONE and (run.plan.on or plan.on)
        problem = plan.problem or run.problem
        return replace(status, recording=recording, problem=problem, sources=run.writer.progress())

    def close(self) -> None:
        synced = [self._run.suspend()] if self._run else []
        self._reads.close()
        self._signals.close()
        self._workers.reader.shutdown(wait=False, cancel_futures=True)
        self._workers.syncer.shutdown(wait=False)
        self._workers.writer.shutdown()
        wait(synced, CLOSE_TIMEOUT_S)


def _repair_files(directory: Path) -> None:
    """Repair each source's last two files. A kill can truncate the newest, and a power cut both."""
    cut_to_whole_rows(path for paths in recordings_by_source(directory).values() for path in paths[-2:])
