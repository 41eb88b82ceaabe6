"""Which signals a run records."""

from collections.abc import Collection, Iterable

from ...bus.messages.recording_plan import RecordedSignals
from ...signals.layout import Layout, names_by_source


class SignalChoice:
    def __init__(self, selection: RecordedSignals) -> None:
        self._unknown_sources: list[str] = []
        self._lacking: dict[str, list[str]] = {}
        self._wanted = None if selection == "all" else names_by_source(selection)

    def sources(self, among: Iterable[str]) -> set[str]:
        return {source for source in among if self._wanted is None or source in self._wanted}

    def names(self, source: str, layout: Layout) -> Collection[str] | None:
        """None stands for all. Rows hold whole signals, so `name[i]` chooses all of `name`."""
        if self._wanted is None:
            return None
        return {place.signal.name for name in self._wanted[source] if (place := layout.locate(name))}

    def note_sources(self, known: Collection[str]) -> None:
        self._unknown_sources = [source for source in self._wanted or () if source not in known]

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
        lacking = self._lacking | {source: wanted[source] for source in self._unknown_sources}
        return [f"{source}:{name}" for source, names in lacking.items() for name in names]
