"""The memory budgets, whose defaults follow the host or the container."""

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
    """Paces how fast a buffer takes memory from the system.

    The first touch of a page can cost a virtual machine several times all that the hub does with the
    samples on it, so a buffer that grew as fast as a very fast source sends would make the hub lose data.
    """

    BYTES_PER_S = 200 * MB

    def __init__(self, burst_bytes: int) -> None:
        self._burst_bytes = burst_bytes
        self._limit_bytes = self._peak_bytes = 0.0
        self._asked_at = -math.inf

    def limit_bytes(self, now: float) -> float:
        grown_bytes = self._limit_bytes + (now - self._asked_at) * self.BYTES_PER_S
        self._limit_bytes, self._asked_at = min(grown_bytes, self._peak_bytes + self._burst_bytes), now
        return max(self._limit_bytes, self._peak_bytes)

    def note(self, held_bytes: int) -> None:
        self._peak_bytes = max(self._peak_bytes, held_bytes)
