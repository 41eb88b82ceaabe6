"""Which of a source's packets belong to a run."""

from ...bus.actor import Start
from ...bus.messages.samples import Position
from ...formats.recording.sidecar import Checkpoint
from ...signals.batch import Batch
from ...signals.layout import Layout
from .signal_choice import SignalChoice
from .source_writer import PositionedBatch


class PacketFilter:
    """The bus delivers whole batches, but a run begins, resumes and ends at a packet."""

    def __init__(self, source: str, start: Start, choice: SignalChoice, until_ns: int | None) -> None:
        """`until_ns` is the stop time of a run that was stopped before this recorder opened it."""
        self.start = start
        self.at = start if isinstance(start, Position) else None  # after the last batch that was taken
        self.ended = False
        self._source = source
        self._choice = choice
        self._until_ns = until_ns
        self._layout: Layout | None = None
        self._wanted = True

    def take(self, batch: Batch, after: Position) -> PositionedBatch | None:
        """Return the part of a batch that belongs to the run, or None if there is none."""
        at = self.at
        if self.ended or (at and at.stream == after.stream and after.row - at.row < min(batch.rows, 1)):
            return None
        self.at = after
        if first := self._first_packet(batch, after, at):
            batch = batch.cut(first, len(batch.packets))
        if batch.layout is not self._layout:
            self._layout = batch.layout
            self._wanted = self._choice.note_layout(self._source, batch.layout)
        if not self._wanted:
            return None
        whole = PositionedBatch(batch, Checkpoint(after.stream, after.seq, after.row, after.time_ns))
        return whole if self._until_ns is None else self._cut_at_stop(whole, at)

    def _first_packet(self, batch: Batch, after: Position, at: Position | None) -> int:
        if at is None:
            # Only the first batch is filtered by time, so a host with a wrong clock loses nothing.
            return int((batch.packets["arrival_ns"] >= self.start).argmax()) if len(batch.packets) else 0
        written = at.row - (after.row - batch.rows) if at.stream == after.stream else 0
        return int(batch.first_rows.searchsorted(written)) if written > 0 else 0

    def _cut_at_stop(self, whole: PositionedBatch, at: Position | None) -> PositionedBatch | None:
        batch, after = whole
        late = batch.packets["arrival_ns"] > self._until_ns
        self.ended = bool(late.any())
        packets = int(late.argmax()) if self.ended else len(late)
        if not packets and (at is None or at.stream != after.stream):
            return None
        if not self.ended:
            return whole
        head = batch.cut(0, packets)
        # A gap before the first late packet may hide rows of this run, so it is kept.
        head = Batch(head.layout, head.packets, head.blocks, batch.gaps[batch.gaps["packet"] <= packets])
        row = after.row - batch.rows + head.rows
        return PositionedBatch(head, Checkpoint(after.stream, after.seq - 1, row, after.time_ns))

    def reached(self, head: Position) -> bool:
        at = self.at
        return self.ended or (at is not None and (at.stream, at.seq) >= (head.stream, head.seq))
