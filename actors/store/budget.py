"""The store's memory budget: how many raw samples each source keeps."""

import heapq
import itertools
import math
from collections.abc import Iterable, Mapping

from ...bus.memory import ring_total_bytes
from ...bus.messages.captures import BufferedRange
from ...bus.messages.plan import Plan
from ...bus.settings import MB, Settings
from ...signals.ring import Quota, Ring
from ...signals.timeaxis import SECOND_NS
from .source_buffer import SourceBuffer

_HEADROOM = 1.2  # a capture is collected a little after its window's end
_HEADROOM_S = 0.5


class MemoryBudget:
    def __init__(self, settings: Settings) -> None:
        self.total_bytes = ring_total_bytes(settings)
        self.captures_bytes = self.total_bytes // 2
        self._settings = settings
        self._trigger_s = 0.0
        self._filling_from_ns: dict[str, int] = {}  # each source's time when the trigger's window was set
        self.follow(Plan())

    def follow(self, plan: Plan) -> None:
        settings = self._settings
        if plan.trigger.window_s != self._trigger_s:
            self._trigger_s, self._filling_from_ns = plan.trigger.window_s, {}
        # A capture keeps chunks that the rings have evicted, so there must be room for both.
        self._rings_bytes = self.total_bytes - (self.captures_bytes if self._trigger_s else 0)
        self.quota = Quota(
            min_points=plan.max_points,
            scalar=settings.ring_scalar,
            temporal=settings.ring_temporal,
            span_ns=int((plan.window_s + _HEADROOM_S) * _HEADROOM * SECOND_NS),
            max_bytes=settings.ring_max_mb * MB,
            max_points=settings.ring_mpts * 1e6 if settings.ring_mpts else math.inf,
        )

    def enforce(self, buffers: Mapping[str, SourceBuffer], held_bytes: int) -> None:
        """Evict raw samples until the buffers fit beside `held_bytes` of captures."""
        limit_bytes = min(self._rings_bytes, self.total_bytes - held_bytes)
        keep_ns = int(self._trigger_s * _HEADROOM * SECOND_NS)
        shrink(buffers.values(), limit_bytes, keep_ns)

    def ranges(self, buffers: Mapping[str, SourceBuffer]) -> dict[str, BufferedRange]:
        """Return the time range that each source has in memory, for the trigger."""
        rings = {source: ring for source, buffer in buffers.items() if (ring := buffer.newest)}
        # Only the trigger needs to know the longest window that can be exact.
        demands = {source: ring.demand(self.quota) for source, ring in rings.items() if self._trigger_s}
        bytes_per_s = sum(demand[0] for demand in demands.values() if demand)
        self._filling_from_ns = {id_: ns for id_, ns in self._filling_from_ns.items() if id_ in rings}
        found = {}
        for source, ring in rings.items():
            demand = demands.get(source)
            exact_s = demand and min(demand[1], self._rings_bytes / bytes_per_s) / _HEADROOM
            found[source] = self._buffered(source, ring, exact_s)
        return found

    def _buffered(self, source: str, ring: Ring, exact_s: float | None) -> BufferedRange:
        last_ns, evicted_ns = ring.last_ns, max([track.evicted_ns for track in ring.tracks])
        waited_s = (last_ns - self._filling_from_ns.setdefault(source, last_ns)) / SECOND_NS
        # The envelope reaches back to the start, so waiting helps only if raw samples can fill the window.
        if evicted_ns < 0 or exact_s is None or not waited_s <= self._trigger_s <= exact_s:
            return BufferedRange(ring.first_ns, last_ns, True, exact_s)
        return BufferedRange(evicted_ns + 1, last_ns, False, exact_s)


def shrink(buffers: Iterable[SourceBuffer], limit_bytes: float, keep_ns: int = 0) -> int:
    """Evict from the largest buffers until all fit, and return their size. Those at `keep_ns` go last."""
    sizes = {buffer: buffer.nbytes for buffer in buffers}
    total = sum(sizes.values())
    if total <= limit_bytes:
        return total
    order = itertools.count()

    def priority(buffer: SourceBuffer) -> tuple[bool, int, int, SourceBuffer]:
        return buffer.rings[-1].span_after_evict_ns < keep_ns, -sizes[buffer], next(order), buffer

    queue = sorted(priority(buffer) for buffer in sizes if buffer.rings)
    while total > limit_bytes and queue:
        *_, buffer = heapq.heappop(queue)
        if any(ring.evict_chunk() for ring in buffer.rings):
            before, sizes[buffer] = sizes[buffer], buffer.nbytes
            total += sizes[buffer] - before
            heapq.heappush(queue, priority(buffer))
    return total
