"""A reader's acknowledgements, which tell the publishers what they may stop retaining."""

from collections.abc import Callable

from .messages.samples import NOTHING_READ, Acknowledgement, Position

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
            current, until = self._positions(), saved_until(now)
            self._waiting.append((now, current))
            while self._waiting and self._waiting[0][0] < until:
                _, self._saved = self._waiting.pop(0)
            if saved := self._saved:  # repeated, since a publisher may have missed it
                needed = {id_: _needed(at, current.sources.get(id_)) for id_, at in saved.sources.items()}
                self._publish(Acknowledgement(saved.plan_version, needed))
        return self._due


def _needed(saved: Position | None, current: Position | None) -> Position | None:
    """Return `saved`, unless the reader has since begun to read the source, or gone back in it."""
    if current and not (saved and saved.stream == current.stream and saved.seq <= current.seq):
        return NOTHING_READ
    return saved
