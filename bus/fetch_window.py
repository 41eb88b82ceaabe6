"""How much a reader fetches at a time."""

FETCH_TIMEOUT_S = 2.0
MAX_FETCHES = 16  # unanswered at once
_MIN_BYTES, _FIRST_BYTES, _MAX_BYTES = 32 << 10, 512 << 10, 8 << 20
_QUICK_S, _SLOW_S = 0.35, 0.8


class FetchWindow:
    """Sizes fetches by how fast they are answered.

    Replies share a connection with heartbeats and commands. Large ones on a slow link, or many at once, would
    time out again and again, and make the actors at both ends look dead.
    """

    def __init__(self) -> None:
        self._bytes = _FIRST_BYTES
        self._unanswered = 0

    @property
    def is_full(self) -> bool:
        return self._unanswered >= MAX_FETCHES

    def begin(self) -> int:
        """Count a fetch, and return how many bytes it may ask for."""
        self._unanswered += 1
        return self._bytes // self._unanswered

    def end(self, elapsed_s: float, *, filled: bool) -> None:
        """Count a reply or a timeout. `filled` means that there was more to fetch than was allowed."""
        self._unanswered -= 1
        if elapsed_s > _SLOW_S:
            self._bytes = max(self._bytes // 2, _MIN_BYTES)
        elif filled and elapsed_s < _QUICK_S:
            self._bytes = min(self._bytes * 2, _MAX_BYTES)
