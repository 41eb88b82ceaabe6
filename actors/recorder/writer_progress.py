"""How far the recorder's writer thread has got."""

import math
from concurrent.futures import Executor, Future


class WriterProgress:
    """The writer runs its jobs in order, so an empty job shows when all earlier ones are done."""

    def __init__(self, writer: Executor) -> None:
        self._writer = writer
        self._marker: Future[float] | None = None
        self._done_until = -math.inf

    def done_until(self, now: float) -> float:
        """Return a time before which every submitted job is done. It is at best that of the last call."""
        if self._marker is None or self._marker.done():
            self._done_until = self._marker.result() if self._marker else self._done_until
            self._marker = self._writer.submit(lambda: now)
        return self._done_until
