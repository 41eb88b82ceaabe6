"""The capture that was last read back from disk, kept for the zooms that usually follow."""

import math
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from typing import NamedTuple

from ...bus.messages.shelf import ListCaptures, Shelves
from .memory import Memory
from .shelf import Shelf

KEEP_S = 60.0


class _Loaded(NamedTuple):
    capture: int
    memories: Mapping[str, Memory]
    nbytes: int


_NOTHING = _Loaded(-1, {}, 0)


class Recall:
    """What it keeps is replaced whole, so that its threads need no lock."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._loaded = _NOTHING
        self.forget_at = math.inf

    def note_use(self, now: float) -> None:
        self.forget_at = now + KEEP_S

    def fit(self, room_bytes: int, now: float) -> int:
        """Let go of what is stale or has no room. Returns the bytes that it still holds."""
        if now >= self.forget_at:
            self._loaded, self.forget_at = _NOTHING, math.inf
        elif self._loaded.nbytes > room_bytes:
            self._loaded = _NOTHING
        return self._loaded.nbytes

    def read(self, capture: int, sources: Collection[str]) -> Mapping[str, Memory]:
        """On a worker."""
        loaded = self._loaded
        memories = dict(loaded.memories) if loaded.capture == capture else {}
        if wanted := set(sources) - memories.keys():
            batches, enveloped = self._shelf.load(capture, wanted).result(), self._enveloped(capture)
            memories |= {each: Memory(batches.get(each, ()), short=each in enveloped) for each in wanted}
            self._loaded = _Loaded(capture, memories, sum(memory.nbytes for memory in memories.values()))
        return memories

    def _enveloped(self, capture: int) -> set[str]:
        """The sources whose heads were no longer raw, and so are not on disk."""
        asked = self._shelf.on_request(ListCaptures(1, capture, capture))
        assert isinstance(asked, Future)
        listed: Shelves = asked.result()
        return {
            source for each in listed.captures for source, share in each.shares.items() if not share.exact
        }
