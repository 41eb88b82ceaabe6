"""Whether the trigger's signal is arriving, and if it is not, why."""

from itertools import pairwise

import numpy as np

from ...bus.messages.members import Roster
from ...bus.messages.samples import Feeds
from ...bus.source_condition import find_feed, source_condition
from ...bus.sources import Source
from ...signals.batch import Batch
from ...signals.timeaxis import SECOND_NS

# A connected source is silent once it has sent nothing for this long, and for this many of its intervals.
SILENT_S, SILENT_INTERVALS = 2.0, 10


class SignalPresence:
    """Combines the receivers' reports with the pauses that the trigger sees. `now` is monotonic seconds."""

    def __init__(self) -> None:
        self._feeds: dict[str, Feeds] = {}
        self._arrivals_ns = np.zeros(0, np.int64)  # of the last three packets
        self._heard_at = 0.0

    def note_feeds(self, receiver: str, feeds: Feeds) -> None:
        self._feeds[receiver] = feeds

    def forget_feeds(self, receiver: str) -> None:
        self._feeds.pop(receiver, None)

    def restart(self, now: float) -> None:
        """Forget the packets so far, because the trigger starts to read a source."""
        self._arrivals_ns, self._heard_at = self._arrivals_ns[:0], now

    def note_batch(self, batch: Batch, now: float) -> None:
        if len(batch.packets):
            self._arrivals_ns = np.append(self._arrivals_ns, batch.packets["arrival_ns"][-3:])[-3:]
            self._heard_at = now

    @property
    def silent_at(self) -> float:
        """When the source counts as silent, unless it sends something first."""
        times_ns = self._arrivals_ns.tolist()
        # The shorter of two intervals is taken, since the other may be an earlier silence.
        interval_ns = min((later - earlier for earlier, later in pairwise(times_ns)), default=0)
        return self._heard_at + max(SILENT_S, SILENT_INTERVALS * interval_ns / SECOND_NS)

    def absence(self, source: Source, roster: Roster, now: float) -> str | None:
        """Return why no samples come from `source`, or None if they do."""
        is_silent = now >= self.silent_at
        if not self._feeds and not is_silent:  # no receiver has reported yet
            return None
        owner = roster.owner("receiver", source.id)
        is_up = bool(owner and owner.up)
        feed = find_feed(source.id, roster, self._feeds) if is_up else None
        condition = source_condition(source, feed, has_receiver=is_up)
        if condition.state == "connected" and not is_silent:
            return None
        state = "silent" if condition.state == "connected" else condition.state
        return f"{source.id} is {state}" + (f" ({condition.problem})" if condition.problem else "")
