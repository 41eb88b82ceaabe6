"""A reader's acknowledgements, which tell the publishers what they may stop retaining."""

from collections.abc import Callable

from .messages.samples import Acknowledgement

INTERVAL_S = 0.5
_MAX_WAITING = 16


class Acknowledger:
    """Notes the reader's positions regularly, and publishes each note once the actor has saved that far."""

    def __init__(
        self, positions: Callable[[], Acknowledgement], publish: Callable[[Acknowledgement], None]
    ) -> None:
        self._positions = positions
        self._publish = publish
        self._waiting: list[tuple[float, Acknowledgement]] = []
        self._saved: Acknowledgement | None = None
        self._due = 0.0

    def tick(self, now: float, saved_until: Callable[[float], float]) -> float:
        """Acknowledge if that is due, and return when to call again. See `Actor.saved_until`."""
        if now >= self._due:
            self._due = now + INTERVAL_S
            if len(self._waiting) == _MAX_WAITING:  # thinned evenly, so that a slow disk still makes progress
                del self._waiting[1::2]
            self._waiting.append((now, self._positions()))
            until = saved_until(now)
            while self._waiting and self._waiting[0][0] < until:
                _, self._saved = self._waiting.pop(0)
            if self._saved:  # repeated, since a publisher may have missed it
                self._publish(self._saved)
        return self._due
