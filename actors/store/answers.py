"""Answering reads from snapshots. It runs on workers, so that a long read holds up no batch and no push."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...bus.messages.reads import Traces, Zoom
from ...bus.messages.store import Analyse, Analyses, CapturePage
from ...bus.settings import MB
from ...signals.batch import Batch, concat_batches
from ...signals.join import join
from ...signals.layout import split_key
from ...signals.measurements import measure
from ...signals.reading import MAX_TRACE_GAPS, Reading
from ...signals.spectrum import spectrum
from ...signals.trace import Trace
from .memory import Memory

PAGE_BYTES = 8 * MB


class Found(NamedTuple):
    source: str
    reading: Reading

    @property
    def keys(self) -> list[str]:
        return [f"{self.source}:{name}" for name in self.reading.selection.names]


def find(request: Zoom | Analyse, places: Iterable[Mapping[str, Memory]]) -> list[Found]:
    """Snapshots from the first of the places, and from the others where that has only an envelope."""
    names: dict[str, list[str]] = defaultdict(list)
    for source, name in map(split_key, request.keys):
        names[source].append(name)
    found = []
    for memories in places:
        for source in [source for source in names if source in memories]:
            readings = memories[source].readings(names[source], request.t0_ns, request.t1_ns)
            found += [Found(source, reading) for reading in readings]
            if readings and all(_is_whole(reading, request) for reading in readings):
                del names[source]
    return found


def _is_whole(reading: Reading, request: Zoom | Analyse) -> bool:
    return reading.is_raw and (reading.t0_ns, reading.t1_ns) == (request.t0_ns, request.t1_ns)


def zoom(request: Zoom, found: Sequence[Found]) -> Traces:
    parts: dict[str, list[Trace]] = defaultdict(list)
    most_gaps = max(MAX_TRACE_GAPS // max(len(request.keys), 1), 16)
    for each in found:
        traces = each.reading.traces(request.points, request.method, most_gaps)
        for key, trace in zip(each.keys, traces, strict=True):
            parts[key].append(trace)
    return Traces({key: join(traces, request.points, request.method) for key, traces in parts.items()})


def analyse(request: Analyse, found: Sequence[Found]) -> Analyses:
    answer, points = Analyses({}, {}), request.spectrum_points
    for each in found:
        if _is_whole(each.reading, request):
            for key, series in zip(each.keys, each.reading.series(), strict=True):
                answer.results[key] = measure(series) if points is None else spectrum(series, points)
                answer.since_ns[key] = each.reading.track.first_ns
    return answer


def page_of(batches: Sequence[Batch], page: int) -> CapturePage:
    taken: list[Batch] = []
    nbytes = 0
    for batch in batches[max(page, 0) :]:
        if taken and (nbytes >= PAGE_BYTES or batch.layout is not taken[0].layout):
            break
        taken.append(batch)
        nbytes += batch.nbytes
    if not taken:
        return CapturePage(page)
    whole = concat_batches(taken)
    return CapturePage(page + len(taken), whole.layout, whole.packets, tuple(whole.blocks), whole.gaps)
