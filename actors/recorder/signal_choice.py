"""Which signals a run records."""

from collections.abc import Collection, Iterable

from ...bus.messages.recording_plan import RecordedSignals
from ...signals.layout import Layout, names_by_source


class SignalChoice:
    def __init__(self, selection: RecordedSignals) -> None:
        self._unknown_sources: list[str] = []
        self._missing: dict[str, list[str]] = {}
        self._wanted = None if selection == "all" else names_by_source(selection)

    def sources(self, among: Iterable[str]) -> set[str]:
        return {source for source in among if self._wanted is None or source in self._wanted}

    def names(self, source: str, layout: Layout) -> Collection[str] | None:
        """Return the names to record, or None for all. Rows hold whole signals, so `name[i]` means `name`."""
        if self._wanted is None:
            return None
        return {place.signal.name for name in self._wanted[source] if (place := layout.locate(name))}

    def note_sources(self, known: Collection[str]) -> None:
        self._unknown_sources = [source for source in self._wanted or () if source not in known]

    def note_layout(self, source: str, layout: Layout) -> bool:
        """Note which chosen signals a layout lacks. Return whether it has any to record."""
        if self._wanted is None:
            return True
        self._missing[source] = [name for name in self._wanted[source] if layout.locate(name) is None]
        return len(self._missing[source]) < len(self._wanted[source])

    @property
    def absent(self) -> list[str]:
        """The chosen keys that match no signal in the sources and layouts seen so far."""
        wanted = self._wanted or {}
        missing = self._missing | {source: wanted[source] for source in self._unknown_sources}
        return [f"{source}:{name}" for source, names in missing.items() for name in names]
