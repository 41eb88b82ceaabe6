"""The memory budgets. Their defaults depend on the memory of the host or container."""

import math
import os
from pathlib import Path

from .settings import MB, Settings

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_bytes() -> int:
    limits = [path.read_text().strip() for path in map(Path, _CGROUP_LIMITS) if path.exists()]
    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([host, *(int(limit) for limit in limits if limit.isdigit())])


def ring_total_bytes(settings: Settings) -> int:
    return memory_bytes() // 4 if settings.ring_total_mb is None else int(settings.ring_total_mb * MB)


def retain_bytes(settings: Settings) -> int:
    return memory_bytes() // 8 if settings.retain_mb is None else int(settings.retain_mb * MB)


class Growth:
    """Limits how fast a buffer takes new memory while the receiver is falling behind.

    On a virtual machine, the first access to a page can cost more than processing the samples on it. Packets
    that overflow a socket are lost for all readers, which is worse than a buffer that grows slowly.
    """

    BYTES_PER_S = 48 * MB

    def __init__(self) -> None:
        self._peak_bytes = 0
        self._limit_bytes = math.inf
        self._updated_at = 0.0

    def limit_bytes(self, now: float, *, hurried: bool) -> float:
        """Return how large the buffer may be now. There is no limit unless `hurried`."""
        grown_bytes = min(
            self._limit_bytes + (now - self._updated_at) * self.BYTES_PER_S, self._peak_bytes + 4 * MB
        )
        self._limit_bytes, self._updated_at = max(grown_bytes, self._peak_bytes), now
        return self._limit_bytes if hurried else math.inf

    def note(self, held_bytes: int) -> None:
        """Record the buffer's current size."""
        self._peak_bytes = max(self._peak_bytes, held_bytes)
