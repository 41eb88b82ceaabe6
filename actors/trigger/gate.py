"""The fill gate: what the stores say they hold, and so from when a capture can be whole."""

from ...bus.messages.captures import Reach, Reaches
from ...bus.messages.members import Roster
from ...bus.messages.trigger import Fill
from ...bus.messages.trigger_order import TriggerSetup
from ...signals.layout import split_key


class Gate:
    def __init__(self) -> None:
        self._by_store: dict[str, Reaches] = {}
        self._reaches: dict[str, Reach] = {}
        self.exact_s = float("inf")  # the longest window that every source can hold sample for sample

    def note(self, store: str, reaches: Reaches) -> dict[str, Reach]:
        """Return the reaches of the sources that have advanced."""
        before = self._by_store.get(store, Reaches({})).sources
        self._by_store[store] = reaches
        self._merge()
        return {
            source: reach
            for source, reach in reaches.sources.items()
            if source not in before or reach.newest_ns > before[source].newest_ns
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
        return max((reach.newest_ns for reach in self._reaches.values()), default=0)

    def opens_ns(self, setup: TriggerSetup) -> int:
        """The time of the first edge whose pre-trigger span has lost nothing to eviction."""
        reach = self._evicting(setup)
        return reach.oldest_ns + setup.pre_ns if reach else 0

    def fill(self, setup: TriggerSetup) -> Fill | None:
        reach = self._evicting(setup)
        if reach is None or reach.newest_ns - reach.oldest_ns >= setup.pre_ns:
            return None
        return Fill(100 * (reach.newest_ns - reach.oldest_ns) // setup.pre_ns / 100, setup.pre_s)

    def _evicting(self, setup: TriggerSetup) -> Reach | None:
        """A store that has all it was sent holds nothing up: no wait would bring the rest."""
        reach = self._reaches.get(split_key(setup.signal)[0])
        return None if reach is None or reach.whole else reach

    def _merge(self) -> None:
        self._reaches = {
            key: reach for each in self._by_store.values() for key, reach in each.sources.items()
        }
        spans_s = [reach.exact_s for reach in self._reaches.values() if reach.exact_s is not None]
        self.exact_s = min(spans_s, default=float("inf"))
