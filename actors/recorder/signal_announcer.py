"""Tells clients which signals the recordings have."""

import math
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from ...bus.actor import Link
from ...bus.errors import HubError
from .listing import RunListing

FIRST_LISTING_S = 0.25  # the longest that start-up waits for it
LISTING_SHARE = 0.02  # of the time, at most, so that a large directory does not slow recording


class SignalAnnouncer:
    """Announces the signals that the directory has. Set `is_stale` when there are new files."""

    def __init__(self, link: Link, listing: RunListing) -> None:
        self.is_stale = False
        self._link, self._listing = link, listing
        self._worker = ThreadPoolExecutor(1, "recorder-listing")
        self._scan(link.clock.now())
        wait([self._job], FIRST_LISTING_S)  # so that a hub that says it is ready knows its recordings

    def _scan(self, now: float) -> None:
        self.is_stale, self._started_at, self._next_at = False, now, math.inf
        self._job = self._worker.submit(self._listing.signals)
        self._job.add_done_callback(lambda _: self._link.call_soon(lambda: None))  # for the tick that follows

    def tick(self, now: float) -> float:
        if self._next_at == math.inf and self._job.done():
            self._next_at = now + (now - self._started_at) / LISTING_SHARE
            with suppress(HubError):  # reads and lists tell the cause
                self._link.announce(self._job.result())
        if self.is_stale and now >= self._next_at:
            self._scan(now)
        return self._next_at if self.is_stale else math.inf

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)
