"""The history files of all signals. Unless a method says otherwise, only the writer thread may call it."""

import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...bus.clock import HostClock
from ...bus.messages.history import SignalHistory
from ...bus.messages.reads import AnyRead
from ...bus.messages.samples import Position
from ...bus.settings import MB, Settings
from ...bus.throttled_log import ThrottledLog
from ...formats.atomic import DRAFTS
from ...formats.history.files import ARCHIVE, Notes, archive_path, key_of_path
from ...formats.history.shist import PAIR_BYTES, HistoryFileError, to_nanoseconds, to_seconds
from ...signals.arrays import Floats
from ...signals.layout import split_key
from ...signals.range_reader import LossReader, RangeReader
from .accumulator import PendingWrite
from .capture_fetcher import CapturePart
from .files import DAY_S, Shared, SignalFiles
from .incidents import Incidents
from .reader import SignalReader
from .repair import load_files, load_notes, verify_files
from .room import Room
from .saved_state import SavedState
from .sizing import WITH_SUMMARIES, Limits, budget_pairs
from .space import default_total_bytes, lack_of_space
from .sync import UnsyncedFiles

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
    needs_upkeep: bool = False  # files remain to be verified, resized or summarised
    own_limits: Mapping[str, int] = {}  # by key, where an archive may be larger than `limits` says
    room_taken: str | None = None
    damage: str | None = None


class Archive:
    def __init__(
        self, settings: Settings, clock: HostClock, state: SavedState, earlier: Mapping[str, Position]
    ) -> None:
        """`earlier` is how far the previous run had written each source."""
        self.unsynced = UnsyncedFiles()
        self.read_failed = False  # set from any thread, so that the next job looks for damage
        self._clock = clock
        self._root = settings.history_dir
        self._settings = settings
        self._state = state
        self._earlier = self._positions = earlier
        self._incidents = Incidents(clock)
        self._shared = Shared(settings.history, clock, self.unsynced, self._incidents)
        self._throttled_log = ThrottledLog(log)
        self._signals: dict[str, SignalFiles] = {}
        self._unopened: set[str] = set()  # keys whose files could not be opened or repaired
        self._upkeep_queue: dict[str, SignalFiles] = {}
        self._plan: ArchivePlan | None = None
        self._total_bytes: float | None = None
        self._room = Room({}, (), 0, 0, 0)
        self._own_limits: dict[str, int] = {}
        self._revision = self._write_count = 0
        self._problem: str | None = None

    def work(
        self,
        plan: ArchivePlan,
        writes: Sequence[PendingWrite],
        captures: Sequence[CapturePart],
        positions: Mapping[str, Position],
        *,
        upkeep: bool = True,
    ) -> ArchiveStatus:
        """Run one job: apply the plan, write, and spend a little time on upkeep.

        `positions` are how far each source has been written once these `writes` are.
        """
        if writes:
            self._problem = None
        old, self._plan = self._plan, plan
        if old is None or (old.only, old.others) != (plan.only, plan.others):
            self._discover(plan.owns)
        writes = [write for write in writes if plan.owns(split_key(write.keys[0])[0])]
        if pause := lack_of_space(self._root, self._settings):
            self._throttled_log.warn("pause", pause)
            for key in {key for write in writes for key in write.keys} & self._signals.keys():
                self._signals[key].was_interrupted = True
            writes, captures = [], []
        lowered = old is not None and budget_pairs(plan.budget_mpts) < budget_pairs(old.budget_mpts)
        if self._assign_files(writes) or plan != old:
            self._share_room(plan, lowered=lowered)
        self._write(writes)
        self._save_positions(plan, positions)
        for part in captures:
            self._write_capture(part)
        if (writes or captures) and self._room.excess() > 0:
            self._share_room(plan)
        if self.read_failed:
            self.read_failed = False
            self._queue_upkeep()
        if upkeep and not pause:
            self._do_upkeep()
        needs_upkeep = bool(self._upkeep_queue) and not pause
        return ArchiveStatus(
            limits=self._room.limits,
            plan=plan,
            revision=self._revision,
            paused=bool(pause),
            problem=pause or self._problem,
            resizing=needs_upkeep and any(files.needs_resize for files in self._upkeep_queue.values()),
            needs_upkeep=needs_upkeep,
            own_limits=self._own_limits,
            room_taken=self._incidents.room_taken,
            damage=self._incidents.damage,
        )

    def _save_positions(self, plan: ArchivePlan, positions: Mapping[str, Position]) -> None:
        known = {**self._positions, **positions}
        positions = {source: each for source, each in known.items() if source in plan.planned}
        if positions != self._positions:
            self._positions = positions
            with self._catch_errors(str(self._root)):
                self._state.save_positions(positions)
                self.unsynced.add_new(self._state.positions_path)

    @contextmanager
    def _catch_errors(self, key: str) -> Iterator[None]:
        """Keep one signal's file error from affecting the others. Its next samples try the files again."""
        try:
            yield
        except (OSError, HistoryFileError) as error:
            self._note_problem(type(error), f"the history of {key} cannot be kept: {error}")
            self._upkeep_queue.pop(key, None)
            if files := self._signals.get(key):
                files.was_interrupted = True
                if isinstance(error, FileNotFoundError):
                    self._forget(key)
                elif isinstance(error, HistoryFileError):
                    files.is_verified = False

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
                key = key_of_path(path)
                if key is not None and not owns(split_key(key)[0]):
                    continue
                notes = self._load_notes(path, key)
                if notes.key not in self._signals and owns(split_key(notes.key)[0]):
                    folders.add(path.parent)
                    self._signals[notes.key] = self._load(path, notes)
        for folder in folders:
            with self._catch_errors(str(folder)):
                for draft in folder.glob(DRAFTS):  # left by a killed process
                    draft.unlink()

    @contextmanager
    def _opening(self, key: str | None) -> Iterator[None]:
        """Note a failure, as of a repair on a full disk, so that reads do not take the signal for empty."""
        try:
            yield
        except (OSError, HistoryFileError):
            self._unopened.update([key] if key else [])
            raise

    def _load_notes(self, path: Path, key: str | None) -> Notes:
        with self._opening(key):
            return load_notes(path, key, self._incidents)

    def _load(self, path: Path, notes: Notes) -> SignalFiles:
        files = SignalFiles(path, notes, self._shared)
        with self._opening(notes.key):
            load_files(files)
        self._unopened.discard(notes.key)
        files.is_verified |= not any(map(len, files.tiers))
        return files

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
                    is_lost = files is None and key in write.continued
                    files = self._open_files(key, float(to_seconds(t_ns[row % len(t_ns), -1])))
                    if files and is_lost:
                        files.was_interrupted = True
                if files and files.writer.span_samples != write.span_samples:
                    files.writer.span_samples, changed = write.span_samples, True
        return changed

    def _open_files(self, key: str, newest_s: float) -> SignalFiles | None:
        with self._catch_errors(key):
            files = self._signals.get(key)
            if files and files.is_ahead_of(max(newest_s, float(to_seconds(self._clock.time_ns())))):
                log.warning("the history of %s ends in the future, so its files are set aside", key)
                files.set_aside()
                self._forget(key)
            if key not in self._signals:
                path = archive_path(self._root, key)
                self._signals[key] = self._load(path, self._load_notes(path, key))
            return self._signals[key]

    def _find_total_bytes(self) -> float:
        if (total_mb := self._settings.history.total_mb) is not None:
            return total_mb * MB or float(shutil.disk_usage(self._root).total)
        stored = sum(files.size for files in self._signals.values()) * PAIR_BYTES * WITH_SUMMARIES
        total_bytes = default_total_bytes(self._root, stored, self._state.read_total_bytes())
        with self._catch_errors(str(self._root)):
            self._state.save_total_bytes(total_bytes)
        return total_bytes

    def _share_room(self, plan: ArchivePlan, *, lowered: bool = False) -> None:
        """Choose the target size of every file, and take room if what is stored does not fit."""
        self._total_bytes = self._total_bytes or self._find_total_bytes()
        self._forget_deleted(plan)
        budget, trend_s = budget_pairs(plan.budget_mpts), self._settings.history.trend_days * DAY_S
        self._room = Room(self._signals, plan.planned, self._total_bytes, budget, trend_s)
        limits = self._room.limits
        for files in self._signals.values():
            files.fit(limits, budget, plan.span_s, lowered=lowered)
        for key in self._room.take():
            with self._catch_errors(key):
                self._signals[key].delete()
                self._forget(key)
        self._own_limits = {
            key: files.writer.limit
            for key, files in self._signals.items()
            if files.writer.limit > limits.archive
        }
        self._queue_upkeep()
        self._revision += 1

    def _forget_deleted(self, plan: ArchivePlan) -> None:
        """Forget the signals of sources that are gone, if they have no files or their folder was deleted."""
        has_folder: dict[str, bool] = {}
        for key, files in list(self._signals.items()):
            if (source := split_key(key)[0]) not in plan.planned:
                if source not in has_folder:
                    has_folder[source] = files.archive.path.parent.exists()
                if not (has_folder[source] and files.archive.header.capacity):
                    self._forget(key)

    def _queue_upkeep(self) -> None:
        self._upkeep_queue = {key: files for key, files in self._signals.items() if files.needs_upkeep}

    def _do_upkeep(self) -> None:
        deadline = self._clock.now() + _UPKEEP_S
        while self._upkeep_queue and self._clock.now() < deadline:
            key, files = self._upkeep_queue.popitem()
            before = [tier.header for tier in files.tiers]
            with self._catch_errors(key):
                if not files.is_verified:
                    verify_files(files)
                files.upkeep()
            self._revision += before != [tier.header for tier in files.tiers]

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
        earlier, continued = self._earlier.get(split_key(key)[0]), key in write.continued
        replay = not files.has_grown and _has_stored_from(write.stream, files, earlier)
        if earlier and replay and not files.has_resumed:
            continued &= files.writer.ends_between(float(to_seconds(earlier.time_ns)), pairs[0, 0])
        try:
            skipped = files.write(pairs, gaps, write.decimation, continued=continued, replay=replay)
        except HistoryFileError:
            verify_files(files)
            files.write(pairs, gaps, write.decimation, continued=False, replay=True)
            skipped = 0
        if skipped and not replay:
            self._note_problem("late", f"samples of {key} are older than its history, so they are left out")
        if (self._write_count + hash(key)) % _TREND_EVERY == 0:  # the hash staggers the signals
            try:
                files.trend.catch_up()
            except HistoryFileError:
                verify_files(files)

    def _write_capture(self, part: CapturePart) -> None:
        t0_s, t1_s = to_seconds(np.array([part.window.t0_ns, part.window.t1_ns]))
        for key in part.keys:
            if files := self._signals.get(key):
                with self._catch_errors(key):
                    files.write_capture(t0_s, t1_s, *part.pairs(key))

    # From any thread

    def readers(self, request: AnyRead, newest_ns: Mapping[str, int | None]) -> list[RangeReader]:
        """Return a reader for each key with files. `newest_ns` is its newest sample, on disk or not."""
        readers: list[RangeReader] = []
        ends_ns = request.t0_ns, request.t1_ns
        for key in request.keys:
            if own := self._signals.get(key):
                readers.append(SignalReader(key, own, *ends_ns, newest_ns[key], self._on_failed_read))
            elif key in self._unopened:
                readers.append(LossReader({key: ends_ns}, *ends_ns))
            # An array may have been a waveform at some times, and channels at others.
            if array := self._signals.get(key.rpartition("[")[0]):
                newest = None if own else newest_ns[key]
                readers.append(SignalReader(key, array, *ends_ns, newest, self._on_failed_read, is_view=True))
        return readers

    def _on_failed_read(self, files: SignalFiles) -> None:
        files.is_verified, self.read_failed = False, True

    def describe(self) -> dict[str, SignalHistory]:
        """Return each signal's time range and size, without touching the disk."""
        found = [(key, files, files.archive.header) for key, files in self._signals.copy().items()]
        found = [(key, files, header) for key, files, header in found if header.capacity]
        times = [(h.oldest_s, h.newest_s, max(files.oldest_kept_s, 0.0)) for _, files, h in found]
        rows = zip(found, to_nanoseconds(np.array(times)).tolist(), strict=True)
        return {
            key: SignalHistory(t0_ns, t1_ns, reach_ns, header.length, header.capacity, files.writer.bucket)
            for (key, files, header), (t0_ns, t1_ns, reach_ns) in rows
        }


def _has_stored_from(stream: int, files: SignalFiles, earlier: Position | None) -> bool:
    """Whether the previous run wrote from this stream. `earlier` is its saved position, which may be lost.

    Without it, the archive tells by ending after the stream's id, which is the time at which that began.
    """
    if earlier:
        return earlier.stream == stream
    return files.archive.header.newest_s >= float(to_seconds(stream))
