"""The recorder actor: it records the runs that the plan asks for."""

import logging
import math
import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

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
    RunStatus,
    StopRecording,
)
from ...bus.messages.recording_plan import RecordingPlan
from ...bus.messages.samples import Position
from ...bus.publisher import PLAN_DELAY_S
from ...bus.read_service import ReadService
from ...bus.settings import Settings
from ...signals.batch import Batch
from .directory import RecordingDirectory
from .disk import check_free_mb, describe_error
from .listing import RunListing
from .packet_filter import PacketFilter
from .run import LATE_STOP_S, ActiveRun, RunPhase, Workers
from .signal_announcer import SignalAnnouncer
from .source_follower import SourceFollower
from .writer_progress import WriterProgress

PROGRESS_S = 1.0  # between announcements when only the counters have changed
CHANGE_S = 0.1  # between announcements of new files and dropped rows
RETRY_S = 0.5
CLOSE_TIMEOUT_S = 1.0  # the longest that `close` waits for the disk
ABSENCE_S = 2.0  # the loop ticks more often than this, unless the process is paused

log = logging.getLogger(__name__)


class Recorder(Actor):
    role = "recorder"

    def __init__(self, link: Link, settings: Settings) -> None:
        super().__init__(link, settings)
        directory = settings.recordings_dir.absolute()
        self._config = replace(settings.recorder, directory=str(directory))
        self._reads = ReadService(link, self.role, settings)
        self._listing = RunListing(self._config, link.clock, self._reads.check_open)
        self._signals = SignalAnnouncer(link, self._listing)
        self._workers = Workers(*(ThreadPoolExecutor(1, f"recorder-{job}") for job in Workers._fields))
        self._progress = WriterProgress(self._workers.writer)
        self._directory = RecordingDirectory(self._config, link.clock)
        self._follower = SourceFollower(link)
        self._plan = Plan()
        self._planned: dict[int, RecordingPlan] = {}  # the plan's runs
        self._owned: frozenset[str] | None = None
        self._runs: dict[int, ActiveRun] = {}  # those whose files are not complete yet
        self._done: dict[int, RunStatus] = {}  # the plan's others, as they ended
        self._filters: dict[str, list[PacketFilter]] = {}
        self._waiting: list[tuple[AwaitRecorder, Future[RecorderStatus]]] = []
        self._changes: list[Change] = []  # to send to the registry
        self._change_at = self._announce_at = math.inf
        self._announced_at = -math.inf
        self._summary: tuple[object, ...] = ()
        self._change_count = 0
        self._ticked_at, self._resumed_at = math.inf, -math.inf
        if self._config.enabled:
            self._prepare(directory)

    def _prepare(self, directory: Path) -> None:
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Refused(f"the recorder {describe_error(error, self._config)}") from error
        if not os.access(directory, os.W_OK | os.X_OK):
            raise Refused(f"the recorder may not write to {directory}") from PermissionError()
        self._workers.writer.submit(self._directory.repair)
        if self._config.auto_start:
            self._send(AutoStartRecording(self.link.clock.launched_ns), 0.0)

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        if self._owned is not None and owned - self._owned:  # another recorder may have written their files
            self._workers.writer.submit(self._directory.scan)
        self._plan, self._planned, self._owned = plan, plan.runs, owned
        self._done = {run: status for run, status in self._done.items() if run in self._planned}
        for id_, run in self._runs.items():
            if (planned := self._planned.get(id_)) is None:
                run.dismiss(now, is_continued=any(id_ in each.continues for each in self._planned.values()))
            elif not planned.on:
                run.stop(now, planned.stopped_ns, is_late=self._is_late(planned, now))
            elif run.phase is RunPhase.RECORDING:
                self._set_sources(run)
        self._start_runs(now)
        self._follow()

    def _is_late(self, stopped: RecordingPlan, now: float) -> bool:
        """Whether this recorder was paused or cut off when a run was stopped.

        The stop's time alone does not tell, since the registry's clock may differ from this host's.
        """
        self._note_tick(now)
        was_absent = now < max(self._resumed_at, self.link.connected_at) + PLAN_DELAY_S
        return was_absent and self.link.clock.time_ns() - stopped.stopped_ns > ABSENCE_S * 1e9

    def _note_tick(self, now: float) -> None:
        if now - self._ticked_at > ABSENCE_S:
            self._resumed_at = now
        self._ticked_at = now

    def _set_sources(self, run: ActiveRun) -> None:
        run.set_sources(self._owned or (), {source.id: source for source in self._plan.sources})

    def _start_runs(self, now: float) -> None:
        for id_, plan in self._planned.items():
            if id_ not in self._runs and id_ not in self._done and self._is_due(plan):
                self._runs[id_] = run = ActiveRun(
                    plan, self.link, self._config, self._workers, self._directory, self._follow
                )
                self._set_sources(run)
                if not plan.on:
                    run.stop(now, plan.stopped_ns)

    def _is_due(self, plan: RecordingPlan) -> bool:
        # A run that was stopped while the recorder was down can still be completed.
        just_stopped = not plan.problem and self.link.clock.time_ns() - plan.stopped_ns < LATE_STOP_S * 1e9
        return self._config.enabled and (plan.on or just_stopped) and not self._awaits_predecessor(plan)

    def _awaits_predecessor(self, plan: RecordingPlan) -> bool:
        return any(id_ in plan.continues and run.is_reading for id_, run in self._runs.items())

    def _follow(self) -> None:
        """Follow what the runs need, once all of them know where they start."""
        filters: dict[str, list[PacketFilter]] = {}
        for run in self._runs.values():
            for source, packet_filter in run.filters.items():
                if not packet_filter.ended:
                    filters.setdefault(source, []).append(packet_filter)
        if filters != self._filters and not any(run.is_opening for run in self._runs.values()):
            self._filters = filters
            self._follower.follow(filters)

    @property
    def accepts_batches(self) -> bool:
        return all(run.accepts_batches for run in self._runs.values())

    def saved_until(self, now: float) -> float:
        return super().saved_until(self._progress.done_until(now))

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        before = self._follower.advance(source, batch, after)
        for run in self._runs.values():
            if run.filters.get(source) in self._filters[source]:
                run.take(source, batch, after, before, now)
        self._announce_at = min(self._announce_at, now + PROGRESS_S)

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        if isinstance(request, AnyRead):
            return self._reads.submit(request, partial(self._listing.readers, request))
        match request:
            case GetRecorder():
                return self._status()
            case CheckRecorder():
                return self._workers.checker.submit(self._check, self._status())
            case AwaitRecorder():
                if request.run in self._runs:  # a receiver that was out of reach may just have come back
                    self._runs[request.run].postpone_timeout(now)
                self._waiting.append((request, Future()))
                return self._waiting[-1][1]
            case ListRuns():
                self._signals.is_stale = True  # somebody may have copied recordings in
                return self._workers.lister.submit(self._listing.runs, request)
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
        self._note_tick(now)
        if not self.accepts_batches:
            for run in self._runs.values():
                run.postpone_timeout(now)
        wake_at = min([run.tick(now) for run in self._runs.values()], default=math.inf)
        for run in [run for run in self._runs.values() if run.phase is RunPhase.DONE]:
            self._retire(run, now)
        self._start_runs(now)
        self._follow()
        self._announce_status(now)
        self._answer_waiting()
        if now >= self._change_at:
            self._change_at = math.inf
            while self._changes:
                change = self._changes.pop()
                self.link.request("registry", change, partial(self._on_changed, change))
        return min(wake_at, self._announce_at, self._change_at, self._signals.tick(now))

    def _retire(self, run: ActiveRun, now: float) -> None:
        id_ = run.plan.run
        self._done[id_] = self._run_status(run.plan)
        del self._runs[id_]
        self._signals.is_stale = True
        if problem := run.writer.problem:
            log.error("%s", problem)
            if len(self.link.roster.of(self.role)) <= 1:  # with several, the other recorders continue
                self._send(StopRecording(run=id_, by="recorder", problem=problem), now)

    def _announce_status(self, now: float) -> None:
        runs = self._runs.values()
        summary = (self._plan, self._owned, [(run.plan.run, run.is_settled) for run in runs])
        if (change_count := sum([run.writer.change_count for run in runs])) != self._change_count:
            self._change_count, self._signals.is_stale = change_count, True
            self._announce_at = min(self._announce_at, self._announced_at + CHANGE_S)
        if summary != self._summary or now >= self._announce_at:
            self._summary, self._announced_at = summary, now
            # Rows that are still queued for the disk need one more announcement.
            self._announce_at = now + PROGRESS_S if any(run.busy for run in runs) else math.inf
            self.link.announce(self._status())

    def _answer_waiting(self) -> None:
        for request, reply in list(self._waiting):
            ids = [*self._runs, *self._planned] if request.run is None else [request.run]
            if self._plan.version >= request.plan_version and all(map(self._is_settled, ids)):
                self._waiting.remove((request, reply))
                reply.set_result(self._status(request.run))

    def _is_settled(self, id_: int) -> bool:
        if run := self._runs.get(id_):
            return run.is_settled
        return id_ not in self._planned or not self._awaits_predecessor(self._planned[id_])

    def _send(self, change: Change, at: float) -> None:
        self._changes.append(change)
        self._change_at = min(self._change_at, at)

    def _on_changed(self, change: Change, reply: Plan | Failure) -> None:
        if isinstance(reply, Failure) and reply.unavailable:
            self._send(change, self.link.clock.now() + RETRY_S)
        elif isinstance(reply, Failure):
            log.error("the registry refused %s: %s", type(change).__name__, reply.message)

    def _run_status(self, plan: RecordingPlan) -> RunStatus:
        problem, sources = None, {}
        if run := self._runs.get(plan.run):
            problem, sources = run.problem, run.progress()
        elif done := self._done.get(plan.run):
            problem, sources = done.problem, done.sources
        problem = plan.problem or problem
        return RunStatus(
            run=plan.run, label=plan.label, changed_by=plan.changed_by, problem=problem, sources=sources
        )

    def _is_recording(self, plan: RecordingPlan) -> bool:
        run = self._runs.get(plan.run)
        return run.is_recording if run else self._awaits_predecessor(plan)

    def _status(self, run: int | None = None) -> RecorderStatus:
        """Return the status of a run, by default of the plan's main one."""
        plan = self._plan.main_run if run is None else self._planned.get(run, RecordingPlan(run=run))
        return RecorderStatus(
            enabled=self._config.enabled,
            recording=self._is_recording(plan),
            runs=tuple(self._run_status(each) for each in self._planned.values() if self._is_recording(each)),
            **asdict(self._run_status(plan)),
        )

    def close(self) -> None:
        synced = [run.suspend() for run in self._runs.values()]
        self._reads.close()
        self._signals.close()
        for worker in (self._workers.reader, self._workers.lister, self._workers.checker):
            worker.shutdown(wait=False, cancel_futures=True)
        self._workers.syncer.shutdown(wait=False)
        self._workers.writer.shutdown()
        wait(synced, CLOSE_TIMEOUT_S)
