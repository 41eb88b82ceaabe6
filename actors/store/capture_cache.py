"""The capture that was last read back from disk, kept for the zooms that usually follow."""

import math
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from typing import NamedTuple

from ...bus.messages.capture_archive import ListCaptures, StoredCaptures
from .capture_archive import CaptureArchive
from .source_buffer import SourceBuffer

KEEP_S = 60.0


class _Loaded(NamedTuple):
    capture: int
    buffers: Mapping[str, SourceBuffer]
    nbytes: int


_NOTHING = _Loaded(-1, {}, 0)


class CaptureCache:
    """What it keeps is replaced whole, so that its threads need no lock."""

    def __init__(self, archive: CaptureArchive) -> None:
        self._archive = archive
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

    def read(self, capture: int, sources: Collection[str]) -> Mapping[str, SourceBuffer]:
        """On a worker."""
        loaded = self._loaded
        buffers = dict(loaded.buffers) if loaded.capture == capture else {}
        if wanted := set(sources) - buffers.keys():
            batches, enveloped = self._archive.load(capture, wanted).result(), self._enveloped(capture)
            buffers |= {each: SourceBuffer(batches.get(each, ()), short=each in enveloped) for each in wanted}
            self._loaded = _Loaded(capture, buffers, sum(buffer.nbytes for buffer in buffers.values()))
        return buffers

    def _enveloped(self, capture: int) -> set[str]:
        """The sources whose heads were no longer raw, and so are not on disk."""
        asked = self._archive.on_request(ListCaptures(1, capture, capture))
        assert isinstance(asked, Future)
        listed: StoredCaptures = asked.result()
        return {
            source
            for each in listed.captures
            for source, coverage in each.coverages.items()
            if not coverage.exact
        }
