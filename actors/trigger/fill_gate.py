"""The fill gate: it ignores edges until the stores' raw samples cover the pre-trigger time."""

import math

from ...bus.messages.captures import BufferedRange, BufferedRanges
from ...bus.messages.members import Roster
from ...bus.messages.trigger import Fill
from ...bus.messages.trigger_plan import TriggerSetup
from ...signals.layout import split_key


class FillGate:
    def __init__(self) -> None:
        self._by_store: dict[str, BufferedRanges] = {}
        self._ranges: dict[str, BufferedRange] = {}
        self.exact_s = math.inf  # the longest window that every source can hold sample for sample

    def note(self, store: str, ranges: BufferedRanges) -> None:
        self._by_store[store] = ranges
        self._ranges = {id_: each for state in self._by_store.values() for id_, each in state.sources.items()}
        spans_s = (each.exact_s for each in self._ranges.values() if each.exact_s is not None)
        self.exact_s = min(spans_s, default=math.inf)

    def forget_dead_stores(self, roster: Roster) -> None:
        """A dead store's last report would otherwise keep the gate closed."""
        for member in roster.of("store"):
            if not member.up and (state := self._by_store.get(member.name)) and state.sources:
                self.note(member.name, BufferedRanges({}))

    @property
    def newest_ns(self) -> int:
        """The time of the newest sample of any source, or 0."""
        return max((each.newest_ns for each in self._ranges.values()), default=0)

    def opens_ns(self, setup: TriggerSetup) -> int:
        """Return the earliest trigger time whose pre-trigger samples have not been evicted."""
        buffered = self._still_growing(setup)
        return buffered.oldest_ns + setup.pre_ns if buffered else 0

    def fill(self, setup: TriggerSetup) -> Fill | None:
        """How far the gate has filled, or None if it is open."""
        buffered = self._still_growing(setup)
        if buffered is None or buffered.newest_ns - buffered.oldest_ns >= setup.pre_ns:
            return None
        return Fill(100 * (buffered.newest_ns - buffered.oldest_ns) // setup.pre_ns / 100, setup.pre_s)

    def _still_growing(self, setup: TriggerSetup) -> BufferedRange | None:
        buffered = self._ranges.get(split_key(setup.signal)[0])
        return None if buffered is None or buffered.whole else buffered
