"""The history files of all signals. Only `readers` and `describe` may be called off the writer thread."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...bus.clock import HostClock
from ...bus.messages.history import SignalHistory
from ...bus.messages.reads import AnyRead
from ...bus.settings import Settings
from ...bus.throttled_log import ThrottledLog
from ...formats.atomic import DRAFTS
from ...formats.history.files import ARCHIVE, archive_path
from ...formats.history.shist import PAIR_BYTES, HistoryFileError, to_nanoseconds, to_seconds
from ...signals.arrays import Floats
from ...signals.layout import split_key
from .accumulator import PendingWrite
from .capture_fetcher import CapturePart
from .files import DAY_S, SignalFiles, load_notes
from .reader import SignalReader
from .sizing import Limits, limits_within
from .space import lack_of_space, total_bytes

_UPKEEP_S = 0.05  # no upkeep starts after this long in a job, so writes wait for about one file
_TREND_EVERY = 12  # a signal's trend is updated once in this many writes

log = logging.getLogger(__name__)


class ArchivePlan(NamedTuple):
    """What the plan and the roster ask of the archive."""

    budget_mpts: float
    span_s: float
    planned: frozenset[str]  # the sources that may send more
    only: frozenset[str]  # if not empty, this actor keeps the files of these sources only
    others: frozenset[str]  # the sources whose files another history actor keeps

    def owns(self, source: str) -> bool:
        return source in self.only if self.only else source not in self.others


class ArchiveStatus(NamedTuple):
    limits: Limits
    plan: ArchivePlan | None = None  # the plan that has been applied
    revision: int = 0  # changes when files are added, dropped or resized
    paused: bool = False
    problem: str | None = None
    resizing: bool = False
    needs_upkeep: bool = False  # files remain to be resized or summarised


class Archive:
    def __init__(self, root: Path, settings: Settings, clock: HostClock) -> None:
        self._clock = clock
        self._root = root
        self._settings = settings
        self._throttled_log = ThrottledLog(log)
        self._signals: dict[str, SignalFiles] = {}
        self._upkeep_queue: dict[str, SignalFiles] = {}
        self._plan: ArchivePlan | None = None
        self._total_bytes: float | None = None
        self._limits = Limits(0, 0, 0, 0)
        self._revision = self._write_count = 0
        self._problem: str | None = None

    def work(
        self,
        plan: ArchivePlan,
        writes: Sequence[PendingWrite],
        captures: Sequence[CapturePart],
        *,
        upkeep: bool = True,
    ) -> ArchiveStatus:
        """Run one job: apply the plan, write, and spend a little time on resizing and summarising."""
        if writes:
            self._problem = None
        old, self._plan = self._plan, plan
        if old is None or (old.only, old.others) != (plan.only, plan.others):
            self._discover(plan.owns)
        writes = [write for write in writes if plan.owns(split_key(write.keys[0])[0])]
        if pause := lack_of_space(self._root, self._settings):
            self._throttled_log.warn("pause", pause)
            for key in {key for write in writes for key in write.keys} & self._signals.keys():
                self._signals[key].continuous = False
            writes, captures = [], []
        if self._assign_files(writes) or plan != old:
            self._choose_limits(plan)
        self._write(writes)
        for part in captures:
            self._write_capture(part)
        if upkeep and not pause:
            self._do_upkeep()
        needs_upkeep = bool(self._upkeep_queue) and not pause
        resizing = needs_upkeep and any(files.needs_resize for files in self._upkeep_queue.values())
        return ArchiveStatus(
            self._limits, plan, self._revision, bool(pause), pause or self._problem, resizing, needs_upkeep
        )

    @contextmanager
    def _catch_errors(self, key: str) -> Iterator[None]:
        """Keep one signal's file error from affecting the others. Its next samples try the files again."""
        try:
            yield
        except (OSError, HistoryFileError) as error:
            self._note_problem(type(error), f"the history of {key} cannot be kept: {error}")
            self._upkeep_queue.pop(key, None)
            if files := self._signals.get(key):
                files.continuous = False
                if isinstance(error, FileNotFoundError | HistoryFileError):
                    self._forget(key)

    def _note_problem(self, kind: object, problem: str) -> None:
        self._problem = self._problem or problem
        self._throttled_log.warn(str(kind), problem)

    # Finding and sizing the files

    def _discover(self, owns: Callable[[str], bool]) -> None:
        for key in [key for key in self._signals if not owns(split_key(key)[0])]:
            self._forget(key)
        folders: set[Path] = set()
        for path in sorted(self._root.glob(f"*/[!.]*{ARCHIVE}")):
            with self._catch_errors(str(path)):
                notes = load_notes(path)
                if notes.key not in self._signals and owns(split_key(notes.key)[0]):
                    folders.add(path.parent)
                    files = SignalFiles(path, notes, self._settings.history, self._clock.time_ns())
                    if files.archive.header.capacity:
                        self._signals[notes.key] = files
        for folder in folders:
            with self._catch_errors(str(folder)):
                for draft in folder.glob(DRAFTS):  # left by a killed process
                    draft.unlink()

    def _forget(self, key: str) -> None:
        self._signals.pop(key)
        self._upkeep_queue.pop(key, None)
        self._revision += 1

    def _assign_files(self, writes: Sequence[PendingWrite]) -> bool:
        """Open the files of each signal to be written. Return whether any is new or needs another size."""
        changed = False
        for write in writes:
            for row, key in enumerate(write.keys):
                files = self._signals.get(key)
                if files is None or key not in write.continued:
                    t_ns = write.columns.t_ns
                    files = self._open_files(key, float(to_seconds(t_ns[row % len(t_ns), -1])))
                if files and files.span_samples != write.span_samples:
                    files.span_samples, changed = write.span_samples, True
        return changed

    def _open_files(self, key: str, newest_s: float) -> SignalFiles | None:
        with self._catch_errors(key):
            files = self._signals.get(key)
            if files and files.is_ahead_of(max(newest_s, float(to_seconds(self._clock.time_ns())))):
                log.warning("the history of %s ends in the future, so its files are set aside", key)
                files.set_aside()
                self._forget(key)
            if key not in self._signals:
                path, now_ns = archive_path(self._root, key), self._clock.time_ns()
                self._signals[key] = SignalFiles(path, load_notes(path), self._settings.history, now_ns)
            return self._signals[key]

    def _choose_limits(self, plan: ArchivePlan) -> None:
        if self._total_bytes is None:
            self._total_bytes = total_bytes(self._root, self._settings)
        removed = {key for key in self._signals if split_key(key)[0] not in plan.planned}
        demand = [files.demand(removed=key in removed) for key, files in self._signals.items()]
        table = np.array(demand, np.float64).reshape(-1, len(Limits._fields))
        trend_s = self._settings.history.trend_days * DAY_S
        self._limits = limits_within(self._total_bytes / PAIR_BYTES, table, plan.budget_mpts, trend_s)
        for files in self._signals.values():
            files.fit(self._limits, plan.span_s)
        self._upkeep_queue = {key: files for key, files in self._signals.items() if files.needs_upkeep}
        self._revision += 1

    def _do_upkeep(self) -> None:
        deadline = self._clock.now() + _UPKEEP_S
        while self._upkeep_queue and self._clock.now() < deadline:
            key, files = self._upkeep_queue.popitem()
            with self._catch_errors(key):
                files.upkeep()
            self._revision += 1

    # Writing

    def _write(self, writes: Sequence[PendingWrite]) -> None:
        self._write_count += bool(writes)
        for write in writes:
            t_s, gaps = to_seconds(write.columns.t_ns), to_seconds(write.gaps_ns)
            pairs = np.empty((t_s.shape[1], 2))
            for row, key in enumerate(write.keys):
                if files := self._signals.get(key):
                    pairs[:, 0] = t_s[row % len(t_s)]
                    pairs[:, 1] = write.signals[row].physical(write.columns.values[row])
                    with self._catch_errors(key):
                        self._write_signal(key, files, write, pairs, gaps)

    def _write_signal(
        self, key: str, files: SignalFiles, write: PendingWrite, pairs: Floats, gaps: Floats
    ) -> None:
        files.continuous &= key in write.continued
        replay = files.may_have(write.stream)
        if files.write(pairs, gaps, write.decimation, replay=replay) and not replay:
            self._note_problem("late", f"samples of {key} are older than its history, so they are left out")
        if (self._write_count + hash(key)) % _TREND_EVERY == 0:  # the hash staggers the signals
            files.trend.catch_up()

    def _write_capture(self, part: CapturePart) -> None:
        t0_s, t1_s = to_seconds(np.array([part.window.t0_ns, part.window.t1_ns]))
        for key in part.keys:
            if files := self._signals.get(key):
                with self._catch_errors(key):
                    files.write_capture(t0_s, t1_s, *part.pairs(key))

    # From any thread

    def readers(self, request: AnyRead, newest_ns: Mapping[str, int | None]) -> list[SignalReader]:
        """Return a reader for each key with files. `newest_ns` is its newest sample, on disk or not."""
        found = (
            (key, self._signals.get(key), self._signals.get(key.rpartition("[")[0])) for key in request.keys
        )
        return [
            SignalReader(key, files, request.t0_ns, request.t1_ns, newest_ns[key], is_view=own is None)
            for key, own, array in found
            if (files := own or array)
        ]

    def describe(self) -> dict[str, SignalHistory]:
        """Return each signal's time range and size, without touching the disk."""
        found = [(key, files, files.archive.header) for key, files in self._signals.copy().items()]
        found = [(key, files, header) for key, files, header in found if header.capacity]
        times = [(h.oldest_s, h.newest_s, files.oldest_kept_s if h.length else 0.0) for _, files, h in found]
        rows = zip(found, to_nanoseconds(np.array(times)).tolist(), strict=True)
        return {
            key: SignalHistory(t0_ns, t1_ns, reach_ns, header.length, header.capacity, files.bucket)
            for (key, files, header), (t0_ns, t1_ns, reach_ns) in rows
        }
