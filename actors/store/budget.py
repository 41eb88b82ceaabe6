"""How much of each source stays raw."""

import math
from collections.abc import Mapping

from ...bus.memory import Growth, ring_total_bytes
from ...bus.messages.captures import Reach
from ...bus.messages.plan import Plan
from ...bus.settings import MB, Settings
from ...signals.ring import Quota
from ...signals.timeaxis import SECOND_NS
from .memory import Memory

_HEADROOM = 1.2  # a capture is harvested a little after its window's end
_HEADROOM_S = 0.5
_BURST_BYTES = 128 * MB


class Budget:
    def __init__(self, settings: Settings) -> None:
        self.total_bytes = ring_total_bytes(settings)
        self._settings = settings
        self._growth = Growth(_BURST_BYTES)
        self.follow(Plan())

    def follow(self, plan: Plan) -> None:
        settings = self._settings
        self._trigger_s = plan.trigger.window_s
        # A capture keeps what the rings let go of, so there must be room for both.
        self._rings_bytes = self.total_bytes // 2 if self._trigger_s else self.total_bytes
        self.quota = Quota(
            least=plan.max_points,
            scalar=settings.ring_scalar,
            temporal=settings.ring_temporal,
            span_ns=int((plan.window_s + _HEADROOM_S) * _HEADROOM * SECOND_NS),
            most_bytes=settings.ring_max_mb * MB,
            most_points=settings.ring_mpts * 1e6 if settings.ring_mpts else math.inf,
        )

    def enforce(self, memories: Mapping[str, Memory], held_bytes: int, now: float) -> None:
        """Take from the largest until all fit."""
        sizes = {memory: memory.nbytes for memory in memories.values()}
        total = sum(sizes.values())
        limit = min(self._rings_bytes, self.total_bytes - held_bytes, self._growth.limit_bytes(now))
        while total > limit and sizes:
            largest = max(sizes, key=sizes.__getitem__)
            before = sizes.pop(largest)
            if largest.shed():
                sizes[largest] = largest.nbytes
                total += sizes[largest] - before
        self._growth.note(total)

    def reaches(self, memories: Mapping[str, Memory]) -> dict[str, Reach]:
        rings = {source: ring for source, memory in memories.items() if (ring := memory.newest)}
        # Only a trigger asks how long a window can be exact.
        appetites = {source: ring.appetite(self.quota) for source, ring in rings.items() if self._trigger_s}
        bytes_per_s = sum(appetite[0] for appetite in appetites.values() if appetite)
        found = {}
        for source, ring in rings.items():
            appetite = appetites.get(source)
            exact_s = appetite and min(appetite[1], self._rings_bytes / bytes_per_s) / _HEADROOM
            evicted_ns = [track.raw.times_ns[0] for track in ring.tracks if track.raw.start]
            # The envelope reaches back to the start, so waiting helps only where raw samples can do the same.
            whole = not evicted_ns or exact_s is None or exact_s < self._trigger_s
            found[source] = Reach(ring.first_ns if whole else max(evicted_ns), ring.last_ns, whole, exact_s)
        return found
