"""The fill gate: what the stores say they hold, and so from when a capture can be whole."""

from ...bus.messages.captures import BufferedRange, BufferedRanges
from ...bus.messages.members import Roster
from ...bus.messages.trigger import Fill
from ...bus.messages.trigger_plan import TriggerSetup
from ...signals.layout import split_key


class FillGate:
    def __init__(self) -> None:
        self._by_store: dict[str, BufferedRanges] = {}
        self._ranges: dict[str, BufferedRange] = {}
        self.exact_s = float("inf")  # the longest window that every source can hold sample for sample

    def note(self, store: str, ranges: BufferedRanges) -> dict[str, BufferedRange]:
        """Return the reaches of the sources that have advanced."""
        before = self._by_store.get(store, BufferedRanges({})).sources
        self._by_store[store] = ranges
        self._merge()
        return {
            source: buffered
            for source, buffered in ranges.sources.items()
            if source not in before or buffered.newest_ns > before[source].newest_ns
        }

    def forget_dead_stores(self, roster: Roster) -> None:
        """Their last word would hold the gate shut for ever."""
        dead = self._by_store.keys() & {member.name for member in roster.of("store") if not member.up}
        if dead:
            self._by_store = {store: each for store, each in self._by_store.items() if store not in dead}
            self._merge()

    @property
    def newest_ns(self) -> int:
        """Of any source; 0 with no sample."""
        return max((buffered.newest_ns for buffered in self._ranges.values()), default=0)

    def opens_ns(self, setup: TriggerSetup) -> int:
        """The time of the first edge whose pre-trigger span has lost nothing to eviction."""
        buffered = self._evicting(setup)
        return buffered.oldest_ns + setup.pre_ns if buffered else 0

    def fill(self, setup: TriggerSetup) -> Fill | None:
        buffered = self._evicting(setup)
        if buffered is None or buffered.newest_ns - buffered.oldest_ns >= setup.pre_ns:
            return None
        return Fill(100 * (buffered.newest_ns - buffered.oldest_ns) // setup.pre_ns / 100, setup.pre_s)

    def _evicting(self, setup: TriggerSetup) -> BufferedRange | None:
        """A store that has all it was sent holds nothing up: no wait would bring the rest."""
        buffered = self._ranges.get(split_key(setup.signal)[0])
        return None if buffered is None or buffered.whole else buffered

    def _merge(self) -> None:
        self._ranges = {
            key: buffered for each in self._by_store.values() for key, buffered in each.sources.items()
        }
        spans_s = [buffered.exact_s for buffered in self._ranges.values() if buffered.exact_s is not None]
        self.exact_s = min(spans_s, default=float("inf"))
