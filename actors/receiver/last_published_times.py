"""Each source's last published time, kept on disk so that time does not go backward after a restart."""

import logging
import math
import os
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import msgspec

from ...bus.errors import Refused
from ...bus.throttled_log import ThrottledLog
from ...formats.filenames import escape_name
from ...formats.state_file import read_state, write_state
from ...signals.timeaxis import SECOND_NS

VERSION = 1
CLOCKS_DIRECTORY = "clocks"  # in the data directory
LEASE_NS = 10 * SECOND_NS
_RENEW_NS = SECOND_NS  # a lease is renewed this long before it ends
_RESTART_NS = SECOND_NS // 10  # a killed receiver takes at least this long to restart
_SAVE_DELAY_S = 0.25  # a renewal waits this long, to be saved together with those of other sources
_FORGET_NS = 30 * 86_400 * SECOND_NS
_MAX_MARGIN_NS = 5 * SECOND_NS

log = logging.getLogger(__name__)


class TimeBound(msgspec.Struct, frozen=True):
    """Upper bound on published times. It advances with wall time for `lease_ns`, so it is rarely saved."""

    time_ns: int
    noted_ns: int  # the wall time at which the bound was `time_ns`
    lease_ns: int

    def is_leased(self, now_ns: int) -> bool:
        return 0 <= now_ns - self.noted_ns < self.lease_ns

    def at(self, now_ns: int) -> int:
        return self.time_ns + (now_ns - self.noted_ns if self.is_leased(now_ns) else self.lease_ns)


class _Versioned(msgspec.Struct):
    version: int


class _SavedBounds(_Versioned):
    sources: dict[str, TimeBound]


class LastPublishedTimes:
    """Each receiver writes its own files and reads them all, since a source may move between receivers."""

    def __init__(self, directory: Path, receiver: str, now_ns: int) -> None:
        self._path = directory / f"{escape_name(receiver)}.json"
        self._throttled_log = ThrottledLog(log, 600)
        self._files = {path: _read(path) for path in directory.glob("*.json")}
        self._leaps_path = self._path.with_name(f"leaps-{self._path.name}")
        self._bounds, self._leaps = self._recent(self._path, now_ns), self._recent(self._leaps_path, now_ns)
        self._saved = self._bounds.copy()
        self._writer = ThreadPoolExecutor(1, "receiver-clocks")
        self._writing: Future[None] | None = None
        self._save_at = math.inf

    def _recent(self, path: Path, now_ns: int) -> dict[str, TimeBound]:
        found = self._files.get(path, {}).items()
        self._files[path] = {source: bound for source, bound in found if bound.time_ns > now_ns - _FORGET_NS}
        return self._files[path]

    def get(self, source: str, now_ns: int) -> int:
        """A time no earlier than any that the source has published; 0 for an unknown source."""
        return max((file[source].at(now_ns) for file in self._files.values() if source in file), default=0)

    def update(self, source: str, newest_ns: int, now_ns: int, now: float) -> None:
        """Call this before the source publishes times up to `newest_ns`."""
        if newest_ns > now_ns + _RESTART_NS:
            saved = self._saved.get(source)
            if saved is None or newest_ns > saved.at(now_ns + _RESTART_NS):
                self._write_leap(source, newest_ns, now_ns)
        bound = self._bounds.get(source)
        if bound is None:
            self._set(source, TimeBound(newest_ns, now_ns, LEASE_NS), now)
        elif (excess_ns := newest_ns - bound.at(now_ns + _RESTART_NS)) > 0:
            # A source that outruns the host's clock may keep doing so while the file is written.
            margin_ns = min(2 * excess_ns, _MAX_MARGIN_NS) if bound.is_leased(now_ns) else 0
            self._set(source, TimeBound(newest_ns + margin_ns, now_ns, LEASE_NS), now)
        elif not bound.is_leased(now_ns + _RENEW_NS):
            self._set(source, TimeBound(newest_ns, now_ns, LEASE_NS), now + _SAVE_DELAY_S)

    def _write_leap(self, source: str, newest_ns: int, now_ns: int) -> None:
        """Write a time ahead of both the host's clock and the saved bound now, as a kill may come first.

        It is written in place and with no `fsync`, because the page cache outlives the process.
        """
        self._leaps[source] = TimeBound(newest_ns, now_ns, 0)
        content = msgspec.json.encode(_SavedBounds(VERSION, self._leaps))
        try:
            self._leaps_path.parent.mkdir(parents=True, exist_ok=True)
            with os.fdopen(os.open(self._leaps_path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.write(content.ljust(os.fstat(file.fileno()).st_size))
        except OSError as error:
            self._warn(error)

    def finish(self, source: str, newest_ns: int, now_ns: int) -> None:
        """The source has stopped publishing, so save its exact last time with no lease."""
        if source in self._bounds:
            self._set(source, TimeBound(newest_ns, now_ns, 0), 0.0)

    def _set(self, source: str, bound: TimeBound, save_at: float) -> None:
        self._bounds[source], self._save_at = bound, min(self._save_at, save_at)

    def save(self, now: float) -> None:
        """Start a write if one is due, unless the previous one is still running."""
        if now >= self._save_at and (self._writing is None or self._writing.done()):
            self._save_at = math.inf
            self._writing = self._writer.submit(self._write, self._bounds.copy())

    def _write(self, bounds: dict[str, TimeBound]) -> None:
        try:
            write_state(self._path, msgspec.json.encode(_SavedBounds(VERSION, bounds)))
            self._saved = bounds
        except OSError as error:
            self._warn(error)

    def _warn(self, error: OSError) -> None:
        message = f"cannot save the sources' last times in {self._path.parent}: {error.strerror}"
        self._throttled_log.warn("write", message)

    def close(self) -> None:
        self._writer.shutdown()
        if self._save_at < math.inf:
            self._write(self._bounds)


def forget_future_times(directory: Path, sources: Collection[str], now_ns: int) -> dict[str, int]:
    """Remove the saved times that are in the future, of these sources or else of all.

    Returns how many nanoseconds ahead each such source was. No receiver may be running. Raises `OSError`,
    or `Refused` if a later release wrote a file.
    """
    ahead_ns: dict[str, int] = {}
    for path, bounds in {path: _read(path) for path in sorted(directory.glob("*.json"))}.items():
        chosen = {s: bound.at(now_ns) - now_ns for s, bound in bounds.items() if s in sources or not sources}
        if future := {source: ns for source, ns in chosen.items() if ns > 0}:
            kept = {source: bound for source, bound in bounds.items() if source not in future}
            write_state(path, msgspec.json.encode(_SavedBounds(VERSION, kept)))
            ahead_ns |= {source: max(ns, ahead_ns.get(source, 0)) for source, ns in future.items()}
    return ahead_ns


def _read(path: Path) -> dict[str, TimeBound]:
    def decode(content: bytes) -> dict[str, TimeBound]:
        if (version := msgspec.json.decode(content, type=_Versioned).version) > VERSION:
            raise Refused(
                f"{path} has version {version}, and this StreamHub reads up to version {VERSION}; run the"
                " release that wrote it, or delete it, after which a source's time may go backward once"
            )
        return msgspec.json.decode(content, type=_SavedBounds).sources

    try:
        return read_state(path, decode) or {}
    except OSError as error:
        log.warning("ignored %s, which cannot be read: %s", path, error)
        return {}
