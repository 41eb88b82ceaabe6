"""What history has to tell its users about stored samples that it no longer has."""

import logging
from datetime import UTC, datetime

from ...bus.clock import HostClock
from ...bus.throttled_log import ThrottledLog
from ...signals.timeaxis import SECOND_NS


class Incidents:
    """Logs each incident, and keeps the latest of each kind for the status."""

    def __init__(self, clock: HostClock) -> None:
        self.room_taken: str | None = None
        self.damage: str | None = None
        self._clock = clock
        self._throttled_log = ThrottledLog(logging.getLogger(__name__))

    def report_room_taken(self, message: str) -> None:
        self.room_taken = self._report("room", message)

    def report_damage(self, message: str) -> None:
        self.damage = self._report("damage", message)

    def _report(self, kind: str, message: str) -> str:
        self._throttled_log.warn(kind, message)
        return f"{format_time(self._clock.time_ns() / SECOND_NS)}: {message}"


def format_time(t_s: float) -> str:
    return f"{datetime.fromtimestamp(t_s, UTC):%Y-%m-%d %H:%M:%S} UTC"
