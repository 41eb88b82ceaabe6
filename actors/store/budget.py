"""How the configured sizes and the active window become memory."""

import math
from collections.abc import Mapping

from ...bus.messages.captures import Reaches
from ...bus.messages.plan import Plan
from ...bus.settings import MB, Settings
from ...signals.ring import Quota
from ...signals.timeaxis import SECOND_NS
from .memory import Memory

HOLD_SHARE = 0.5  # of the total, for the newest capture: the rings must be able to gather the next one


def quota_for(settings: Settings, plan: Plan) -> Quota:
    return Quota(
        least=plan.max_points,
        scalar=settings.ring_scalar,
        temporal=settings.ring_temporal,
        span_ns=int((plan.window_s + 0.5) * 1.2 * SECOND_NS),
        most_bytes=settings.ring_max_mb * MB,
        most_points=math.inf if settings.ring_mpts is None else settings.ring_mpts * 1e6,
    )


def shed_largest(memories: Mapping[str, Memory]) -> int:
    """Return the bytes freed. The largest source gives first, so a fast one never starves a slow one."""
    for memory in sorted(memories.values(), key=lambda memory: -memory.nbytes):
        before = memory.nbytes
        if memory.shed():
            return max(before - memory.nbytes, 1)
    return 0


def reaches(memories: Mapping[str, Memory], quota: Quota, total_bytes: int) -> Reaches:
    filled = {source: rings[-1] for source, memory in memories.items() if (rings := memory.filled)}
    appetites = {source: ring.appetite(quota) for source, ring in filled.items()}
    bytes_per_s = sum(appetite[0] for appetite in appetites.values() if appetite)
    shared_s = HOLD_SHARE * total_bytes / bytes_per_s if bytes_per_s else math.inf
    exact_s = {source: appetite and min(appetite[1], shared_s) for source, appetite in appetites.items()}
    return Reaches({source: memories[source].reach(span_s) for source, span_s in exact_s.items()})
