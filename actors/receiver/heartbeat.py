"""When the hub sends CONNECT and ACK to a UDPS source."""

import math

from ...formats.datagrams.udps import ACK, CONNECT

PERIOD_S = 1.0
_MIN_CONNECT_INTERVAL_S = 0.2


class Heartbeat:
    def __init__(self, now: float) -> None:
        self._tick_at = now
        self._connect_at = math.inf
        self._last_connect_at = -math.inf

    @property
    def due(self) -> float:
        return min(self._tick_at, self._connect_at)

    def connect_now(self, now: float) -> None:
        """Send CONNECT at once, because a socket to the source has just been opened."""
        self._connect_at, self._tick_at = 0.0, now + PERIOD_S

    def request_config(self, now: float) -> None:
        """Ask for the CONFIG soon, because the current one may be out of date."""
        self._connect_at = max(now, self._last_connect_at + _MIN_CONNECT_INTERVAL_S)

    def packets(self, now: float, *, configured: bool, heard_at: float) -> list[bytes]:
        tick = now >= self._tick_at
        if tick:
            self._tick_at = max(self._tick_at + PERIOD_S, now + PERIOD_S / 2)
        connect = now >= self._connect_at or (tick and (not configured or now - heard_at > PERIOD_S))
        if connect:
            self._connect_at, self._last_connect_at = math.inf, now
        return [CONNECT] * connect + [ACK] * (tick and configured)
