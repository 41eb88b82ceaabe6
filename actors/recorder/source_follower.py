"""Reads each source once for all runs, from as far back as any of them needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from ...bus.actor import Link
from ...bus.messages.base import Failure
from ...bus.messages.samples import Flush, Head, Position
from ...signals.batch import Batch
from .packet_filter import PacketFilter


@dataclass
class _Reading:
    start: Position | int
    at: Position | int  # after the last batch that was delivered, or else `start`
    filters: Sequence[PacketFilter] = ()
    arrival_ns: int | None = None  # of the last packet that was delivered

    def will_reach(self, start: Position | int) -> bool:
        """Whether every packet from `start` on is still to be delivered."""
        at = self.at
        if isinstance(start, Position):
            return isinstance(at, Position) and at.stream == start.stream and at.row <= start.row
        return at <= start if isinstance(at, int) else self.arrival_ns is not None and self.arrival_ns < start


class SourceFollower:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._readings: dict[str, _Reading] = {}

    def follow(self, filters: Mapping[str, Sequence[PacketFilter]]) -> None:
        """Follow these sources for their runs' filters. A source is read again if a new filter needs that."""
        added = {}
        for source, each in filters.items():
            reading = self._readings.get(source)
            added[source] = [one for one in each if not reading or one not in reading.filters]
        kept = {
            source: reading
            for source, reading in self._readings.items()
            if source in filters and all(reading.will_reach(one.start) for one in added[source])
        }
        self._link.follow({source: reading.start for source, reading in kept.items()})
        self._readings = kept
        for source, each in filters.items():
            start = _earliest(each)
            reading = self._readings.setdefault(source, _Reading(start, start))
            reading.filters = each
            for one in added[source]:
                if one.at is None and one.start != reading.at:
                    self._link.request(f"receiver/{source}", Flush(source), partial(_note_head, one))
        self._link.follow({source: reading.start for source, reading in self._readings.items()})

    def advance(self, source: str, batch: Batch, after: Position) -> Position | int:
        """Note a delivered batch, and return where the reading stood before it."""
        reading = self._readings[source]
        before, reading.at = reading.at, after
        if len(batch.packets):
            reading.arrival_ns = int(batch.packets["arrival_ns"][-1])
        return before


def _earliest(filters: Sequence[PacketFilter]) -> Position | int:
    """Return a start from which every filter gets its next packet."""
    positions = [each.at for each in filters if each.at]
    if len(positions) == len(filters) and len({at.stream for at in positions}) == 1:
        return min(positions, key=lambda at: (at.seq, at.row))
    # From 0, the bus would not tell of the rows that are no longer retained, which other filters must know.
    return min(each.since_ns for each in filters) or int(any(each.since_ns for each in filters))


def _note_head(packet_filter: PacketFilter, reply: Head | Failure) -> None:
    if isinstance(reply, Head):
        packet_filter.head_at_start = reply.position
