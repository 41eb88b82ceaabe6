"""Logging for things that can happen a million times a second."""

import logging
import time
from collections.abc import Hashable

_MAX_KINDS = 1024


class ThrottledLog:
    """Logs each kind of warning at most once per interval, with a count of those that were suppressed."""

    def __init__(self, log: logging.Logger, interval_s: float = 10.0) -> None:
        self._log = log
        self._interval_s = interval_s
        self._kinds: dict[Hashable, tuple[float, int]] = {}

    def warn(self, kind: Hashable, message: str, *, exc_info: bool = False) -> None:
        now = time.monotonic()
        quiet_until, suppressed = self._kinds.get(kind, (now, 0))
        if now < quiet_until:
            self._kinds[kind] = quiet_until, suppressed + 1
            return
        if len(self._kinds) >= _MAX_KINDS:
            self._kinds.clear()
        self._kinds[kind] = now + self._interval_s, 0
        suffix = f" (and {suppressed} more like it)" if suppressed else ""
        self._log.warning("%s%s", message, suffix, exc_info=exc_info)
