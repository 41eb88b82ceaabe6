"""Reading samples from memory: from a source's rings, or from what a capture holds of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import astuple, replace

from ...signals.coverage import Coverage, Detail, Stretch, finest, without_silences
from ...signals.join import chain
from ...signals.layout import names_by_source
from ...signals.pages import Page, chain_pages
from ...signals.ring_reader import TrackSnapshot
from ...signals.trace import EMPTY, Method, Trace, gaps_per_key
from .source_buffer import SourceBuffer


class BufferReader:
    """A `RangeReader` of one source's buffer, through all of its layouts. Make it on the store's thread."""

    def __init__(
        self, source: str, buffer: SourceBuffer, names: Sequence[str], t0_ns: int, t1_ns: int, max_gaps: int
    ) -> None:
        self._max_gaps = max_gaps
        self._snapshots = buffer.snapshots(names, t0_ns, t1_ns)
        self._keys = [[f"{source}:{name}" for name in each.selection.names] for each in self._snapshots]
        self._by_key: dict[str, list[tuple[TrackSnapshot, int]]] = {f"{source}:{name}": [] for name in names}
        for snapshot, keys in zip(self._snapshots, self._keys, strict=True):
            for row, key in enumerate(keys):
                self._by_key[key].append((snapshot, row))
        self._unknown = Stretch(t0_ns, t1_ns, Detail.UNKNOWN) if buffer.missed_start else None
        spans_range = buffer.bounds_ns[0] <= t0_ns and t1_ns <= buffer.bounds_ns[1]
        self.has_all = spans_range and bool(self._snapshots) and all(each.is_raw for each in self._snapshots)

    def _with_unknown_start(self, coverage: Coverage) -> Coverage:
        if self._unknown is None or (coverage and coverage[0].t0_ns <= self._unknown.t0_ns):
            return coverage
        return (replace(self._unknown, t1_ns=coverage[0].t0_ns - 1) if coverage else self._unknown, *coverage)

    def coverage(self) -> dict[str, Coverage]:
        known = {each: without_silences(each.coverage(), each.gaps_ns) for each in self._snapshots}
        chosen = {key: finest([known[each] for each, _ in held]) for key, held in self._by_key.items()}
        found = {
            key: self._with_unknown_start(tuple(c.stretch for c in each)) for key, each in chosen.items()
        }
        return {key: coverage for key, coverage in found.items() if coverage}

    def traces(self, points: int, method: Method) -> dict[str, Trace]:
        parts: dict[str, list[Trace]] = {}
        for snapshot, keys in zip(self._snapshots, self._keys, strict=True):
            for key, trace in zip(keys, snapshot.traces(points, method, self._max_gaps), strict=True):
                parts.setdefault(key, []).append(trace)
        traces = {key: chain(each, points, method) for key, each in parts.items()}
        for key in self._by_key if self._unknown else ():
            t_ns, v, _, gaps_ns, coverage, decimated = astuple(traces.get(key, EMPTY))
            traces[key] = Trace.of(t_ns, v, gaps_ns, self._with_unknown_start(coverage), decimated)
        return traces

    def pages(self, key: str, t0_ns: int, t1_ns: int) -> Iterator[Page]:
        parts = (
            (Stretch(max(t0_ns, each.t0_ns), min(t1_ns, each.t1_ns)), each, row)
            for each, row in self._by_key[key]
        )
        return chain_pages(
            (Stretch(t0_ns, t1_ns), each.pages(row, part.t0_ns, part.t1_ns))
            for part, each, row in parts
            if part.t0_ns <= part.t1_ns
        )


def buffer_readers(
    places: Iterable[Mapping[str, SourceBuffer]], keys: Sequence[str], t0_ns: int, t1_ns: int
) -> list[BufferReader]:
    """Return readers of each source in the first place, and in later ones while some samples are lacking."""
    wanted, max_gaps = names_by_source(keys), gaps_per_key(len(keys))
    readers: list[BufferReader] = []
    for buffers in places:
        for source in [source for source in wanted if source in buffers]:
            readers.append(BufferReader(source, buffers[source], wanted[source], t0_ns, t1_ns, max_gaps))
            if readers[-1].has_all:
                del wanted[source]
    return readers
