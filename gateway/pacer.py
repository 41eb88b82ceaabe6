"""Shares the gateway's one thread between bulk work and everything else."""

import asyncio
import time

_SLICE_S = 0.003


class Pacer:
    """However many tasks encode or send bulk data, they take turns, and together pause every few ms."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._pause_at = 0.0

    async def turn(self) -> None:
        """Wait until the caller may do about a millisecond of work."""
        async with self._lock:
            if time.monotonic() > self._pause_at:
                # `sleep(0)` would give each other task only one step, and a push takes several.
                await asyncio.sleep(_SLICE_S / 10)
                self._pause_at = time.monotonic() + _SLICE_S
