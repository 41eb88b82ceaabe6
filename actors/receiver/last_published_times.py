"""How far each source's time had got, kept on disk so that it does not go backward after a restart."""

import logging
import math
import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import msgspec

from ...bus.throttled_log import ThrottledLog
from ...formats.atomic import replace_file
from ...formats.filenames import escape_name
from ...signals.timeaxis import SECOND_NS

VERSION = 1
LEASE_NS = 10 * SECOND_NS
_RENEW_NS = SECOND_NS  # before a lease ends
_RESTART_NS = SECOND_NS // 10  # no killed receiver is back sooner
_GATHER_S = 0.25  # renewals wait this long for those of other sources
_FORGET_NS = 30 * 86_400 * SECOND_NS
_MAX_MARGIN_NS = 5 * SECOND_NS

log = logging.getLogger(__name__)


class TimeBound(msgspec.Struct, frozen=True):
    """A bound that moves on with the host's clock for `lease_ns`, so that it is seldom written."""

    time_ns: int
    noted_ns: int
    lease_ns: int

    def is_leased(self, now_ns: int) -> bool:
        return 0 <= now_ns - self.noted_ns < self.lease_ns

    def at(self, now_ns: int) -> int:
        return self.time_ns + (now_ns - self.noted_ns if self.is_leased(now_ns) else self.lease_ns)


class _SavedBounds(msgspec.Struct):
    version: int
    sources: dict[str, TimeBound]


class LastPublishedTimes:
    """Each receiver writes a file of its own and reads them all, since a source may change hands."""

    def __init__(self, directory: Path, receiver: str, now_ns: int) -> None:
        self._path = directory / f"{escape_name(receiver)}.json"
        self._throttled_log = ThrottledLog(log, 600)
        self._files = {path: _read(path) for path in directory.glob("*.json")}
        self._leaps_path = self._path.with_name(f"leaps-{self._path.name}")
        self._floors, self._leaps = self._own(self._path, now_ns), self._own(self._leaps_path, now_ns)
        self._saved = self._floors.copy()
        self._writer = ThreadPoolExecutor(1, "floors")
        self._writing: Future[None] | None = None
        self._save_at = math.inf

    def _own(self, path: Path, now_ns: int) -> dict[str, TimeBound]:
        found = self._files.get(path, {}).items()
        self._files[path] = {source: floor for source, floor in found if floor.time_ns > now_ns - _FORGET_NS}
        return self._files[path]

    def get(self, source: str, now_ns: int) -> int:
        return max(
            (floors[source].at(now_ns) for floors in self._files.values() if source in floors), default=0
        )

    def note(self, source: str, newest_ns: int, now_ns: int, now: float) -> None:
        """The source is about to publish up to `newest_ns`."""
        if newest_ns > now_ns + _RESTART_NS:
            saved = self._saved.get(source)
            if saved is None or newest_ns > saved.at(now_ns + _RESTART_NS):
                self._note_leap(source, newest_ns, now_ns)
        floor = self._floors.get(source)
        excess_ns = newest_ns - (floor.at(now_ns + _RESTART_NS) if floor else newest_ns)
        if floor is None or excess_ns > 0:
            # A source that outruns the host's clock may go on so while the file is written.
            leased = floor is not None and floor.is_leased(now_ns)
            self._set(
                source,
                TimeBound(newest_ns + leased * min(2 * excess_ns, _MAX_MARGIN_NS), now_ns, LEASE_NS),
                now,
            )
        elif not floor.is_leased(now_ns + _RENEW_NS):
            self._set(source, TimeBound(newest_ns, now_ns, LEASE_NS), now + _GATHER_S)

    def _note_leap(self, source: str, newest_ns: int, now_ns: int) -> None:
        """Neither the host's clock nor the disk has got this far, and a kill may come before the next save.

        So it goes at once into the page cache, which outlives the process, in place and with no `fsync`.
        """
        self._leaps[source] = TimeBound(newest_ns, now_ns, 0)
        content = msgspec.json.encode(_SavedBounds(VERSION, self._leaps))
        try:
            self._leaps_path.parent.mkdir(parents=True, exist_ok=True)
            with os.fdopen(os.open(self._leaps_path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.write(content.ljust(os.fstat(file.fileno()).st_size))
        except OSError as error:
            self._complain(error)

    def settle(self, source: str, newest_ns: int, now_ns: int) -> None:
        """The source publishes no more."""
        if source in self._floors:
            self._set(source, TimeBound(newest_ns, now_ns, 0), 0.0)

    def _set(self, source: str, floor: TimeBound, save_at: float) -> None:
        self._floors[source], self._save_at = floor, min(self._save_at, save_at)

    def save(self, now: float) -> None:
        """Start writing what is due, unless the disk is still busy with the last version."""
        if now >= self._save_at and (self._writing is None or self._writing.done()):
            self._start_writing()

    def _start_writing(self) -> None:
        self._save_at = math.inf
        self._writing = self._writer.submit(self._write, self._floors.copy())

    def _write(self, floors: dict[str, TimeBound]) -> None:
        try:
            replace_file(self._path, msgspec.json.encode(_SavedBounds(VERSION, floors)))
            self._saved = floors
        except OSError as error:
            self._complain(error)

    def _complain(self, error: OSError) -> None:
        self._throttled_log.warn(
            "write", f"cannot keep the sources' times in {self._path.parent}: {error.strerror}"
        )

    def close(self) -> None:
        if self._save_at < math.inf:
            self._start_writing()
        self._writer.shutdown()


def _read(path: Path) -> dict[str, TimeBound]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_SavedBounds).sources
    except (OSError, msgspec.DecodeError) as error:
        log.warning("ignored %s, which cannot be read: %s", path, error)
        return {}
