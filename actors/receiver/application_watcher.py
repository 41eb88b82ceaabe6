"""Noticing that an application's file has been edited, and that the application has started with it."""

import os

import numpy as np

from ...formats.cfg.application_file import ApplicationFile, digest_of, reread_row
from ...formats.cfg.tree import CfgError
from ...formats.datagrams.udpsender import RowFormat
from ...signals.arrays import Array
from .datagram_buffer import Datagrams


class ApplicationWatcher:
    """`row` is what the application will send after its next start. It stays as it was during a `problem`.

    A file that this receiver has never seen is no problem, since it may be on the registry's host only.
    """

    def __init__(self, file: ApplicationFile, row: RowFormat) -> None:
        self.row = self._configured = row
        self.problem: str | None = None
        self._file = file
        self._version: tuple[int, ...] | None = None
        self._last: tuple[Array | None, Array | None] | None = None  # the last datagram's sender and stamp

    def check(self) -> None:
        """Read the file again if it has changed. Otherwise this costs one system call."""
        try:
            status = os.stat(self._file.path)  # noqa: PTH116
            version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if version != self._version:
                self._version = version
                self._read()
        except OSError as error:
            if self._version is not None:
                self._version, self.problem = (), f"cannot read {self._file.path}: {error.strerror}"
        except CfgError as error:
            self.problem = f"the application's file has changed and cannot be used: {error}"

    def find_start(self, datagrams: Datagrams, current: RowFormat) -> int | None:
        """The index of the first datagram that has the edited `row` in place of the `current` one, if any.

        Call this with all the datagrams. An application that has started again sends from another port, or
        datagrams of another size, or a counter or time that has fallen back toward 0.
        """
        if not len(datagrams.offsets):
            return None
        last, senders = self._last, datagrams.senders
        self._last = (
            None if senders is None else senders[:, -1:],
            _stamps(datagrams, current, slice(-1, None)),
        )
        if self.row is current or self.row == current:
            self.row = current  # so that the next comparison is quick
            return None
        started = datagrams.sizes != current.size
        started[0] |= last is None
        if last and senders is not None and last[0] is not None:
            started |= (senders != last[0]).any(axis=0)
        if last and last[1] is not None and (stamps := _stamps(datagrams, current, slice(None))) is not None:
            before = np.append(last[1], stamps[:-1])
            # The difference is taken in the stamp's own type, where a wrap is a small step forward.
            with np.errstate(all="ignore"):
                is_wrap = stamps.dtype.kind != "f" and (stamps - before).view(f"i{stamps.itemsize}") > 0
                started |= (stamps >= 0) & (stamps < before / 2) & ~np.asarray(is_wrap)
        if not started.any():
            return None
        self._last = self._last[0], _stamps(datagrams, self.row, slice(-1, None))
        return int(started.argmax())

    def _read(self) -> None:
        self.problem = None
        if digest_of(self._file.path) == self._file.digest:
            self.row = self._configured
            return
        self.row, port = reread_row(self._file, self._configured)
        if self._file.port not in (None, port):
            self.problem = f"{self._file.path} now sends to port {port}; restart the hub to listen there"


def _stamps(datagrams: Datagrams, row: RowFormat, which: slice) -> Array | None:
    return row.stamps(datagrams.buffer, datagrams.offsets[which])
