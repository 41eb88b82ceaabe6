"""How far each source's time had got, kept on disk so that it does not go backward after a restart."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import msgspec

from ...bus.notices import Notices
from ...formats.atomic import replace_file
from ...formats.filenames import escape_name
from ...signals.timeaxis import SECOND_NS

VERSION = 1
LEASE_NS = 10 * SECOND_NS
_RENEW_NS = SECOND_NS  # before a lease ends
_RESTART_NS = SECOND_NS // 10  # no killed receiver is back sooner
_MAX_MARGIN_NS = 5 * SECOND_NS

log = logging.getLogger(__name__)


class Floor(msgspec.Struct, frozen=True):
    """A bound that moves on with the host's clock for `lease_ns`, so that it is seldom written."""

    time_ns: int
    noted_ns: int
    lease_ns: int

    def at(self, now_ns: int) -> int:
        elapsed_ns = now_ns - self.noted_ns
        return self.time_ns + (elapsed_ns if 0 <= elapsed_ns < self.lease_ns else self.lease_ns)


class _File(msgspec.Struct):
    version: int
    sources: dict[str, Floor]


class Floors:
    """Each receiver writes a file of its own and reads them all, since a source may change hands."""

    def __init__(self, directory: Path, receiver: str) -> None:
        self._path = directory / f"{escape_name(receiver)}.json"
        self._notices = Notices(log, 600)
        self._files = {path: _read(path) for path in directory.glob("*.json")}
        self._floors = self._files.setdefault(self._path, {})
        self._writer = ThreadPoolExecutor(1, "floors")
        self._writing: Future[None] | None = None
        self._unsaved = False

    def get(self, source: str, now_ns: int) -> int:
        return max(
            (floors[source].at(now_ns) for floors in self._files.values() if source in floors), default=0
        )

    def note(self, source: str, newest_ns: int, now_ns: int) -> None:
        """The source has published up to `newest_ns`."""
        floor = self._floors.get(source)
        margin_ns = 0
        if floor and 0 <= now_ns - floor.noted_ns < floor.lease_ns - _RENEW_NS:
            excess_ns = newest_ns - floor.at(now_ns + _RESTART_NS)
            if excess_ns <= 0:
                return
            # It outruns the host's clock, and may go on so while the file is written.
            margin_ns = min(2 * excess_ns, _MAX_MARGIN_NS)
        self._floors[source], self._unsaved = Floor(newest_ns + margin_ns, now_ns, LEASE_NS), True

    def settle(self, source: str, newest_ns: int, now_ns: int) -> None:
        """The source publishes no more."""
        if source in self._floors:
            self._floors[source], self._unsaved = Floor(newest_ns, now_ns, 0), True

    def save(self) -> None:
        """Start writing what has changed, unless the disk is still busy with the last version."""
        if self._unsaved and (self._writing is None or self._writing.done()):
            self._start_writing()

    def _start_writing(self) -> None:
        self._unsaved = False
        self._writing = self._writer.submit(self._write, msgspec.json.encode(_File(VERSION, self._floors)))

    def _write(self, content: bytes) -> None:
        try:
            replace_file(self._path, content)
        except OSError as error:
            self._notices.warn("write", f"cannot keep the sources' times in {self._path}: {error.strerror}")

    def close(self) -> None:
        if self._unsaved:
            self._start_writing()
        self._writer.shutdown()


def _read(path: Path) -> dict[str, Floor]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_File).sources
    except (OSError, msgspec.DecodeError) as error:
        log.warning("ignored %s, which cannot be read: %s", path, error)
        return {}
