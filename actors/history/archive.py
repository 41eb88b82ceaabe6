"""Every signal's files. Only `readers` and `describe` may be called off the writer's thread."""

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

_TIDY_S = 0.05  # the slow work that is begun in one turn; writes wait no longer than for one file
_TREND_EVERY = 12  # of a signal's writes

log = logging.getLogger(__name__)


class ArchivePlan(NamedTuple):
    """What the plan and the roster ask of the archive."""

    budget_mpts: float
    span_s: float
    planned: frozenset[str]  # the sources that may send more
    only: frozenset[str]  # if any, the sources whose files are ours
    others: frozenset[str]  # those whose files are another history actor's

    def owns(self, source: str) -> bool:
        return source in self.only if self.only else source not in self.others


class ArchiveStatus(NamedTuple):
    limits: Limits
    orders: ArchivePlan | None = None  # those that it follows
    revision: int = 0  # changes when files are added, dropped or resized
    paused: bool = False
    problem: str | None = None
    resizing: bool = False
    untidy: bool = False  # there is slow work left


class Archive:
    def __init__(self, root: Path, settings: Settings, clock: HostClock) -> None:
        self._clock = clock
        self._root = root
        self._settings = settings
        self._throttled_log = ThrottledLog(log)
        self._signals: dict[str, SignalFiles] = {}
        self._untidy: dict[str, SignalFiles] = {}
        self._orders: ArchivePlan | None = None
        self._total_bytes: float | None = None
        self._limits = Limits(0, 0, 0, 0)
        self._revision = self._writes = 0
        self._problem: str | None = None

    def work(
        self,
        orders: ArchivePlan,
        chunks: Sequence[PendingWrite],
        captures: Sequence[CapturePart],
        *,
        tidy: bool = True,
    ) -> ArchiveStatus:
        """One turn: follow the orders, write, and do some of the slow work."""
        if chunks:
            self._problem = None
        old, self._orders = self._orders, orders
        if old is None or (old.only, old.others) != (orders.only, orders.others):
            self._discover(orders.owns)
        chunks = [chunk for chunk in chunks if orders.owns(split_key(chunk.keys[0])[0])]
        if pause := lack_of_space(self._root, self._settings):
            self._throttled_log.warn("pause", pause)
            self._skip(chunks)
            chunks, captures = [], []
        if self._admit(chunks) or orders != old:
            self._fit(orders)
        self._write(chunks)
        for part in captures:
            self._write_capture(part)
        if tidy and not pause:
            self._tidy()
        untidy = bool(self._untidy) and not pause
        resizing = untidy and any(files.misfit for files in self._untidy.values())
        return ArchiveStatus(
            self._limits, orders, self._revision, bool(pause), pause or self._problem, resizing, untidy
        )

    @contextmanager
    def _guard(self, key: str) -> Iterator[None]:
        """One signal's trouble is its own. Its files are taken up afresh when it next has samples."""
        try:
            yield
        except (OSError, HistoryFileError) as error:
            self._complain(type(error), f"the history of {key} cannot be kept: {error}")
            self._untidy.pop(key, None)
            if files := self._signals.get(key):
                files.continuous = False
                if isinstance(error, FileNotFoundError | HistoryFileError):
                    self._forget(key)

    def _complain(self, kind: object, problem: str) -> None:
        self._problem = self._problem or problem
        self._throttled_log.warn(str(kind), problem)

    # Which signals there are, and how large

    def _discover(self, owns: Callable[[str], bool]) -> None:
        for key in [key for key in self._signals if not owns(split_key(key)[0])]:
            self._forget(key)
        folders: set[Path] = set()
        for path in sorted(self._root.glob(f"*/[!.]*{ARCHIVE}")):
            with self._guard(str(path)):
                notes = load_notes(path)
                if notes.key not in self._signals and owns(split_key(notes.key)[0]):
                    folders.add(path.parent)
                    files = SignalFiles(path, notes, self._settings.history, self._clock.time_ns())
                    if files.archive.header.capacity:
                        self._signals[notes.key] = files
        for folder in folders:
            with self._guard(str(folder)):
                for draft in folder.glob(DRAFTS):  # a kill left it
                    draft.unlink()

    def _forget(self, key: str) -> None:
        self._signals.pop(key)
        self._untidy.pop(key, None)
        self._revision += 1

    def _admit(self, chunks: Sequence[PendingWrite]) -> bool:
        """Find each signal its files. Say whether any is new, or needs another size."""
        changed = False
        for chunk in chunks:
            for row, key in enumerate(chunk.keys):
                files = self._signals.get(key)
                if files is None or key not in chunk.follows:
                    t_ns = chunk.columns.t_ns
                    files = self._take_up(key, float(to_seconds(t_ns[row % len(t_ns), -1])))
                if files and files.need != chunk.need:
                    files.need, changed = chunk.need, True
        return changed

    def _take_up(self, key: str, newest_s: float) -> SignalFiles | None:
        with self._guard(key):
            files = self._signals.get(key)
            if files and files.is_ahead_of(max(newest_s, float(to_seconds(self._clock.time_ns())))):
                log.warning("the history of %s ends in the future, so its files are set aside", key)
                files.set_aside()
                self._forget(key)
            if key not in self._signals:
                path = archive_path(self._root, key)
                self._signals[key] = SignalFiles(
                    path, load_notes(path), self._settings.history, self._clock.time_ns()
                )
            return self._signals[key]

    def _fit(self, orders: ArchivePlan) -> None:
        if self._total_bytes is None:
            self._total_bytes = total_bytes(self._root, self._settings)
        wants = [
            files.wants(gone=split_key(key)[0] not in orders.planned) for key, files in self._signals.items()
        ]
        table = np.array(wants, np.float64).reshape(-1, len(Limits._fields))
        trend_s = self._settings.history.trend_days * DAY_S
        self._limits = limits_within(self._total_bytes / PAIR_BYTES, table, orders.budget_mpts, trend_s)
        for files in self._signals.values():
            files.fit(self._limits, orders.span_s)
        self._untidy = {key: files for key, files in self._signals.items() if files.untidy}
        self._revision += 1

    def _tidy(self) -> None:
        deadline = self._clock.now() + _TIDY_S
        while self._untidy and self._clock.now() < deadline:
            key, files = self._untidy.popitem()
            with self._guard(key):
                files.tidy()
            self._revision += 1

    # Writing

    def _skip(self, chunks: Sequence[PendingWrite]) -> None:
        for key in {key for chunk in chunks for key in chunk.keys} & self._signals.keys():
            self._signals[key].continuous = False

    def _write(self, chunks: Sequence[PendingWrite]) -> None:
        self._writes += bool(chunks)
        for chunk in chunks:
            t_s, gaps = to_seconds(chunk.columns.t_ns), to_seconds(chunk.gaps_ns)
            pairs = np.empty((t_s.shape[1], 2))
            for row, key in enumerate(chunk.keys):
                if files := self._signals.get(key):
                    pairs[:, 0] = t_s[row % len(t_s)]
                    pairs[:, 1] = chunk.signals[row].physical(chunk.columns.values[row])
                    with self._guard(key):
                        self._write_signal(key, files, chunk, pairs, gaps)

    def _write_signal(
        self, key: str, files: SignalFiles, chunk: PendingWrite, pairs: Floats, gaps: Floats
    ) -> None:
        files.continuous &= key in chunk.follows
        replay = files.may_have(chunk.stream)
        if files.write(pairs, gaps, chunk.decimation, replay=replay) and not replay:
            self._complain("late", f"samples of {key} are older than its history, and are not added to it")
        if (self._writes + hash(key)) % _TREND_EVERY == 0:  # each signal in its own turn
            files.trend.catch_up()

    def _write_capture(self, part: CapturePart) -> None:
        t0_s, t1_s = to_seconds(np.array([part.window.t0_ns, part.window.t1_ns]))
        for key in part.keys:
            if files := self._signals.get(key):
                with self._guard(key):
                    files.write_capture(t0_s, t1_s, *part.pairs(key))

    # From any thread

    def readers(self, request: AnyRead, newest_ns: Mapping[str, int | None]) -> list[SignalReader]:
        """`newest_ns` has the newest sample that was received of each key, which may not be on disk yet."""
        found = (
            (key, self._signals.get(key), self._signals.get(key.rpartition("[")[0])) for key in request.keys
        )
        return [
            SignalReader(key, files, request.t0_ns, request.t1_ns, newest_ns[key], is_view=own is None)
            for key, own, array in found
            if (files := own or array)
        ]

    def describe(self) -> dict[str, SignalHistory]:
        """From memory alone."""
        found = [(key, files, files.archive.header) for key, files in self._signals.copy().items()]
        found = [(key, files, header) for key, files, header in found if header.capacity]
        times = [(h.oldest_s, h.newest_s, files.reach_s if h.length else 0.0) for _, files, h in found]
        rows = zip(found, to_nanoseconds(np.array(times)).tolist(), strict=True)
        return {
            key: SignalHistory(t0_ns, t1_ns, reach_ns, header.length, header.capacity, files.bucket)
            for (key, files, header), (t0_ns, t1_ns, reach_ns) in rows
        }
