"""The memory budgets. Their defaults depend on the memory of the host or container."""

import os
from pathlib import Path

from .settings import MB, Settings

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_DEFAULT_READ_BYTES = 2048 * MB


def memory_bytes() -> int:
    limits = [path.read_text().strip() for path in map(Path, _CGROUP_LIMITS) if path.exists()]
    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([host, *(int(limit) for limit in limits if limit.isdigit())])


def ring_total_bytes(settings: Settings) -> int:
    return memory_bytes() // 4 if settings.ring_total_mb is None else int(settings.ring_total_mb * MB)


def retain_bytes(settings: Settings) -> int:
    return memory_bytes() // 8 if settings.retain_mb is None else int(settings.retain_mb * MB)


def read_bytes(settings: Settings) -> int:
    if settings.read_mb is None:
        return min(memory_bytes() // 8, _DEFAULT_READ_BYTES)
    return int(settings.read_mb * MB)


def read_share_bytes(settings: Settings) -> int:
    """The gateway, the store, the recorder and the history writer have equal parts of the read budget."""
    return read_bytes(settings) // 4
