"""Which of a source's packets belong to a run."""

from ...bus.messages.samples import Position
from ...formats.recording.sidecar import Checkpoint
from ...signals.batch import UNKNOWN, Batch, Cause, concat_tables, make_gap
from ...signals.layout import Layout
from .signal_choice import SignalChoice
from .source_writer import PositionedBatch


class PacketFilter:
    """The bus delivers whole batches, but a run begins, resumes and ends at a packet."""

    def __init__(
        self, source: str, start: Position | int, choice: SignalChoice, until_ns: int | None
    ) -> None:
        """`until_ns` is the stop time of a run whose receiver could not be asked then where it ends."""
        self.at = start if isinstance(start, Position) else None  # after the last batch that was taken
        # No packet that it still needs arrived before this Unix time. 1 stands for a time that is not known.
        self.since_ns = 1 if isinstance(start, Position) else start
        self.head_at_start: Position | None = None  # later batches belong to the run, whatever their times
        self.missed_start = False  # its first rows may have left the receiver's memory before they were read
        self.missed_end = False  # its last rows may have been lost with a receiver that restarted
        self.ended = False
        self.until_ns = until_ns
        self._source = source
        self._choice = choice
        self._layout: Layout | None = None
        self._wanted = True

    @property
    def start(self) -> Position | int:
        """Where to read from, so that it gets its next packet."""
        return self.at or self.since_ns

    def take(self, batch: Batch, after: Position, before: Position | int) -> PositionedBatch | None:
        """Return the part of a batch that belongs to the run, or None if there is none.

        `before` is where the reading of the source stood, which for another run's sake may be further back.
        """
        at, is_in_step = self.at, before == self.start
        if self.ended or self._has_passed(batch, after, is_in_step):
            return None
        if not is_in_step:
            batch = self._with_own_gaps(batch, after)
        first = self._first_packet(batch, after, at)
        self.at = after
        if len(batch.packets):
            self.since_ns = int(batch.packets["arrival_ns"][-1])
        if first:
            batch = batch.cut(first, len(batch.packets))
        if at is None:
            self.missed_start = bool((batch.gaps["cause"] == Cause.BUS).any())
        if batch.layout is not self._layout:
            self._layout = batch.layout
            self._wanted = self._choice.note_layout(self._source, batch.layout)
        if not self._wanted:
            return None
        whole = PositionedBatch(batch, Checkpoint(after.stream, after.seq, after.row, after.time_ns))
        return whole if self.until_ns is None else self._cut_at_stop(whole, at)

    def _has_passed(self, batch: Batch, after: Position, is_in_step: bool) -> bool:
        """Whether a whole batch lies before the next packet that the run needs."""
        if at := self.at:
            is_behind = after.row - at.row < min(batch.rows, 1) or (
                after.row == at.row and after.seq <= at.seq
            )
            return at.stream == after.stream and is_behind
        head = self.head_at_start
        if is_in_step or (head and head.stream == after.stream and after.seq > head.seq):
            return False
        return not (batch.packets["arrival_ns"] >= self.since_ns).any()

    def _with_own_gaps(self, batch: Batch, after: Position) -> Batch:
        """Replace the gaps that the bus put before a batch, as they count from another run's position."""
        at, gaps, first_row = self.at, batch.gaps, after.row - batch.rows
        is_from_bus = (gaps["packet"] == 0) & (
            (gaps["cause"] == Cause.BUS) | (gaps["cause"] == Cause.HUB_RESTART)
        )
        own: list[tuple[Cause, int]] = []
        if at is None:
            if self.since_ns and (gaps["cause"][is_from_bus] == Cause.BUS).any():
                own.append((Cause.BUS, UNKNOWN))
        else:
            if at.stream != after.stream:
                own.append((Cause.HUB_RESTART, UNKNOWN))
            if (missing := first_row - (at.row if at.stream == after.stream else 0)) > 0:
                own.append((Cause.BUS, missing))
        t1_ns = int(batch.packets["time_ns"][0]) if len(batch.packets) else after.time_ns
        t0_ns = min((at.time_ns if at else self.since_ns) or t1_ns, t1_ns)
        tables = [make_gap(cause, t0_ns, t1_ns, rows=rows) for cause, rows in own]
        return Batch(batch.layout, batch.packets, batch.blocks, concat_tables([*tables, gaps[~is_from_bus]]))

    def _first_packet(self, batch: Batch, after: Position, at: Position | None) -> int:
        if at is None:
            # Only the first batch is filtered by time, so a host with a wrong clock loses nothing.
            return int((batch.packets["arrival_ns"] >= self.since_ns).argmax()) if len(batch.packets) else 0
        written = at.row - (after.row - batch.rows) if at.stream == after.stream else 0
        return int(batch.first_rows.searchsorted(written)) if written > 0 else 0

    def _cut_at_stop(self, whole: PositionedBatch, at: Position | None) -> PositionedBatch | None:
        batch, after = whole
        late = batch.packets["arrival_ns"] > self.until_ns
        self.ended = bool(late.any())
        packets = int(late.argmax()) if self.ended else len(late)
        if not packets and (at is None or at.stream != after.stream):
            self.missed_end |= at is not None
            return None
        if not self.ended:
            return whole
        head = batch.cut(0, packets)
        # A gap before the first late packet may hide rows of this run, so it is kept.
        head = Batch(head.layout, head.packets, head.blocks, batch.gaps[batch.gaps["packet"] <= packets])
        row = after.row - batch.rows + head.rows
        seq = at.seq if at and at.stream == after.stream else 0  # a fetched batch may join several
        return PositionedBatch(head, Checkpoint(after.stream, seq, row, after.time_ns))

    def reached(self, head: Position) -> bool:
        at = self.at
        return self.ended or not head.seq or bool(at and at.stream == head.stream and at.seq >= head.seq)
