"""Fetches the newest capture from the stores for the `.cap` files, a part at a time."""

import math
from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ...bus.actor import Link
from ...bus.messages.base import Failure
from ...bus.messages.captures import Captured, Window
from ...bus.messages.reads import Traces, Zoom
from ...formats.history.shist import MAX_FIELD, NO_PAIRS, to_seconds
from ...signals.arrays import Floats
from ...signals.timeaxis import SECOND_NS
from ...signals.trace import Trace
from .accumulator import SourceAccumulator

_PART_POINTS = 500_000
_EXTRA_POINTS = 1000
# Rate limit, so that a fast trigger on a fast source does not keep the stores and the disk busy.
_POINTS_PER_S = 500_000
_FILE_POINTS = 5000  # creating a file costs as much as writing this many points


class CapturePart(NamedTuple):
    window: Window
    keys: tuple[str, ...]
    samples: float  # how many each signal should have in the window
    traces: Mapping[str, Trace]

    def pairs(self, key: str) -> tuple[Floats, int]:
        """Return a key's (time, value) pairs, and the `decimation` for their file's header."""
        trace = self.traces.get(key)
        if trace is None or not len(trace.v):
            return NO_PAIRS, 1
        bucket = 1 if trace.exact else min(max(round(2 * self.samples / len(trace.v)), 2), MAX_FIELD)
        return np.column_stack([to_seconds(trace.t_ns), trace.v]), bucket


class CaptureFetcher:
    def __init__(self, link: Link, interval_s: float) -> None:
        self.parts: list[CapturePart] = []  # fetched, for the actor to take
        self._link = link
        self._interval_s = interval_s
        self._waiting: Captured | None = None
        self._next_at = 0.0
        self._requests: deque[tuple[str, int, CapturePart]] = deque()
        self._awaiting_reply = False

    def offer(self, captured: Captured) -> None:
        self._waiting = captured

    def advance(self, accumulators: Mapping[str, SourceAccumulator], limit: int, now: float) -> float:
        """Request the next part once the previous one is written. Return when to call again."""
        if self._awaiting_reply or self.parts:
            return math.inf
        if self._waiting and not self._requests:
            if now < self._next_at:
                return self._next_at
            self._begin(self._waiting, accumulators, limit, now)
        if self._requests:
            source, points, part = self._requests.popleft()
            zoom = Zoom(part.keys, part.window.t0_ns, part.window.t1_ns, points, capture=part.window.id)
            self._awaiting_reply = True
            self._link.request(f"store/{source}", zoom, partial(self._on_reply, part))
        return math.inf

    def _begin(
        self, captured: Captured, accumulators: Mapping[str, SourceAccumulator], limit: int, now: float
    ) -> None:
        window, cost = captured.window, 0.0
        sources = [
            source
            for source, coverage in captured.coverages.items()
            if coverage.samples and source in accumulators
        ]
        groups = [(source, group) for source in sources for group in accumulators[source].groups]
        if any(group.awaits_files for _, group in groups):
            return
        for source, group in groups:
            samples = group.meter.rate_hz * (window.t1_ns - window.t0_ns) / SECOND_NS
            points = int(min(2 * samples + _EXTRA_POINTS, limit))
            step = max(_PART_POINTS // points, 1)
            for first in range(0, len(group.keys), step):
                part = CapturePart(window, group.keys[first : first + step], samples, {})
                self._requests.append((source, points, part))
            cost += len(group.keys) * (min(samples, limit) + _FILE_POINTS)
        self._waiting, self._next_at = None, now + max(self._interval_s, cost / _POINTS_PER_S)

    def _on_reply(self, part: CapturePart, reply: Traces | Failure) -> None:
        """Queue a part for writing. If the request failed, it will be filled from the archive."""
        self._awaiting_reply = False
        self.parts.append(part._replace(traces=reply.traces) if isinstance(reply, Traces) else part)
