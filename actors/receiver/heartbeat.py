"""What the hub says to a UDPS source, and when."""

import math

from ...formats.datagrams.udps import ACK, CONNECT

PERIOD_S = 1.0
_PROMPT_INTERVAL_S = 0.2


class Heartbeat:
    def __init__(self, now: float) -> None:
        self._beat_at = now
        self._connect_at = math.inf
        self._connected_at = -math.inf

    @property
    def due(self) -> float:
        return min(self._beat_at, self._connect_at)

    def greet(self, now: float) -> None:
        """There is a new way to the source."""
        self._connect_at, self._beat_at = 0.0, now + PERIOD_S

    def prompt(self, now: float) -> None:
        """Ask for the CONFIG soon, as the one in force may be out of date."""
        self._connect_at = max(now, self._connected_at + _PROMPT_INTERVAL_S)

    def packets(self, now: float, *, configured: bool, heard_at: float) -> list[bytes]:
        beats = now >= self._beat_at
        if beats:
            self._beat_at = max(self._beat_at + PERIOD_S, now + PERIOD_S / 2)
        connects = now >= self._connect_at or (beats and (not configured or now - heard_at > PERIOD_S))
        if connects:
            self._connect_at, self._connected_at = math.inf, now
        return [CONNECT] * connects + [ACK] * (beats and configured)
