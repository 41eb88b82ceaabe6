"""Which signals a run records."""

from collections.abc import Collection, Iterable

from ...bus.messages.recording_order import Selection
from ...signals.layout import Layout, split_key


class Choice:
    def __init__(self, selection: Selection) -> None:
        self._strangers: list[str] = []
        self._lacking: dict[str, list[str]] = {}
        self._wanted: dict[str, list[str]] | None = None
        if selection != "all":
            self._wanted = {}
            for source, name in map(split_key, selection):
                self._wanted.setdefault(source, []).append(name)

    def sources(self, among: Iterable[str]) -> set[str]:
        return {source for source in among if self._wanted is None or source in self._wanted}

    def names(self, source: str, layout: Layout) -> Collection[str] | None:
        """None stands for all. Rows hold whole signals, so `name[i]` chooses all of `name`."""
        if self._wanted is None:
            return None
        return {place.signal.name for name in self._wanted[source] if (place := layout.locate(name))}

    def note_sources(self, known: Collection[str]) -> None:
        self._strangers = [source for source in self._wanted or () if source not in known]

    def note_layout(self, source: str, layout: Layout) -> bool:
        """Say whether it has anything to record."""
        if self._wanted is None:
            return True
        self._lacking[source] = [name for name in self._wanted[source] if layout.locate(name) is None]
        return len(self._lacking[source]) < len(self._wanted[source])

    @property
    def absent(self) -> list[str]:
        """The chosen keys that name nothing, as far as has been noted."""
        wanted = self._wanted or {}
        lacking = self._lacking | {source: wanted[source] for source in self._strangers}
        return [f"{source}:{name}" for source, names in lacking.items() for name in names]
