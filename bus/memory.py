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
    """Paces how fast a buffer takes memory from the system while the receiver is hard pressed.

    The first touch of a page can cost a virtual machine more than all that the hub does with the samples
    on it. What overflows a socket is lost to everybody, which is worse than a buffer that fills slowly.
    """

    BYTES_PER_S = 48 * MB

    def __init__(self) -> None:
        self._peak_bytes = 0
        self._limit_bytes = math.inf
        self._asked_at = 0.0

    def limit_bytes(self, now: float, *, hurried: bool) -> float:
        grown_bytes = min(
            self._limit_bytes + (now - self._asked_at) * self.BYTES_PER_S, self._peak_bytes + 4 * MB
        )
        self._limit_bytes, self._asked_at = max(grown_bytes, self._peak_bytes), now
        return self._limit_bytes if hurried else math.inf

    def note(self, held_bytes: int) -> None:
        self._peak_bytes = max(self._peak_bytes, held_bytes)
