"""How much of each source stays raw."""

import heapq
import itertools
import math
from collections.abc import Iterable, Mapping

from ...bus.memory import Growth, ring_total_bytes
from ...bus.messages.captures import BufferedRange
from ...bus.messages.plan import Plan
from ...bus.settings import MB, Settings
from ...signals.ring import Quota, Ring
from ...signals.timeaxis import SECOND_NS
from .source_buffer import SourceBuffer

_HEADROOM = 1.2  # a capture is harvested a little after its window's end
_HEADROOM_S = 0.5
_HARVEST_S = 0.02


class MemoryBudget:
    def __init__(self, settings: Settings) -> None:
        self.total_bytes = ring_total_bytes(settings)
        self.captures_bytes = self.total_bytes // 2
        self._settings = settings
        self._growth = Growth()
        self.hurried: set[str] = set()  # the receivers that are
        self._trigger_s = 0.0
        self._trigger_bytes = 0.0  # what an exact capture takes, which no pacing withholds
        self._filling_from_ns: dict[str, int] = {}  # each source's time when the trigger's window was set
        self.follow(Plan())

    def follow(self, plan: Plan) -> None:
        settings = self._settings
        if plan.trigger.window_s != self._trigger_s:
            self._trigger_s, self._filling_from_ns = plan.trigger.window_s, {}
        # A capture keeps what the rings let go of, so there must be room for both.
        self._rings_bytes = self.total_bytes - (self.captures_bytes if self._trigger_s else 0)
        self.quota = Quota(
            least=plan.max_points,
            scalar=settings.ring_scalar,
            temporal=settings.ring_temporal,
            span_ns=int((plan.window_s + _HEADROOM_S) * _HEADROOM * SECOND_NS),
            most_bytes=settings.ring_max_mb * MB,
            most_points=settings.ring_mpts * 1e6 if settings.ring_mpts else math.inf,
        )

    def enforce(self, buffers: Mapping[str, SourceBuffer], held_bytes: int, now: float) -> None:
        paced_bytes = max(self._growth.limit_bytes(now, hurried=bool(self.hurried)), self._trigger_bytes)
        limit_bytes = min(self._rings_bytes, self.total_bytes - held_bytes, paced_bytes)
        keep_ns = int(self._trigger_s * _HEADROOM * SECOND_NS)
        self._growth.note(shrink(buffers.values(), limit_bytes, keep_ns))

    def ranges(self, buffers: Mapping[str, SourceBuffer]) -> dict[str, BufferedRange]:
        rings = {source: ring for source, buffer in buffers.items() if (ring := buffer.newest)}
        # Only a trigger asks how long a window can be exact.
        appetites = {source: ring.appetite(self.quota) for source, ring in rings.items() if self._trigger_s}
        bytes_per_s = sum(appetite[0] for appetite in appetites.values() if appetite)
        self._trigger_bytes = bytes_per_s * (self._trigger_s * _HEADROOM + _HARVEST_S)
        found = {}
        for source, ring in rings.items():
            appetite = appetites.get(source)
            exact_s = appetite and min(appetite[1], self._rings_bytes / bytes_per_s) / _HEADROOM
            found[source] = self._buffered(source, ring, exact_s)
        return found

    def _buffered(self, source: str, ring: Ring, exact_s: float | None) -> BufferedRange:
        last_ns, evicted_ns = ring.last_ns, max([track.evicted_ns for track in ring.tracks])
        waited_s = (last_ns - self._filling_from_ns.setdefault(source, last_ns)) / SECOND_NS
        # The envelope reaches back to the start, so waiting helps only while raw samples may do the same.
        if evicted_ns < 0 or exact_s is None or not waited_s <= self._trigger_s <= exact_s:
            return BufferedRange(ring.first_ns, last_ns, True, exact_s)
        return BufferedRange(evicted_ns + 1, last_ns, False, exact_s)


def shrink(buffers: Iterable[SourceBuffer], limit_bytes: float, keep_ns: int = 0) -> int:
    """Take from the largest until all fit, and last from those down to `keep_ns`. Returns the total."""
    sizes = {buffer: buffer.nbytes for buffer in buffers}
    total = sum(sizes.values())
    if total <= limit_bytes:
        return total
    order = itertools.count()

    def turn(buffer: SourceBuffer) -> tuple[bool, int, int, SourceBuffer]:
        return buffer.rings[-1].spare_span_ns < keep_ns, -sizes[buffer], next(order), buffer

    queue = sorted(turn(buffer) for buffer in sizes if buffer.rings)
    while total > limit_bytes and queue:
        *_, buffer = heapq.heappop(queue)
        if buffer.shed():
            before, sizes[buffer] = sizes[buffer], buffer.nbytes
            total += sizes[buffer] - before
            heapq.heappush(queue, turn(buffer))
    return total
