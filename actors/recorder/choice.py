"""Which signals a run records."""

from collections.abc import Collection, Iterable

from ...bus.messages.recording_order import Selection
from ...signals.layout import Layout, split_key


class Choice:
    def __init__(self, selection: Selection) -> None:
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

    def absent(self, source: str, layout: Layout) -> list[str]:
        """The chosen keys that this layout lacks."""
        wanted = self._wanted[source] if self._wanted else ()
        return [f"{source}:{name}" for name in wanted if layout.locate(name) is None]
