"""Answering reads from snapshots. It runs on workers, so that a long read holds up no batch and no push."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...bus.messages.live import Analyse, Analyses, CapturePage
from ...bus.messages.reads import Traces, Zoom
from ...bus.settings import MB
from ...signals.arrays import Ints
from ...signals.batch import Batch, concat_batches
from ...signals.gaplog import coalesce
from ...signals.join import EMPTY, chain, join
from ...signals.layout import split_key
from ...signals.measurements import measure
from ...signals.reading import Reading
from ...signals.series import Series
from ...signals.spectrum import spectrum
from ...signals.trace import Trace
from .source_buffer import SourceBuffer

PAGE_BYTES = 8 * MB
_BRIEF_POINTS = 4000
MAX_REPLY_GAPS = 500_000  # more are reported as fewer and wider ones


class Found(NamedTuple):
    """What one memory has of some names."""

    source: str
    names: list[str]
    readings: list[Reading]  # of the oldest layout first
    spans: bool  # the memory speaks for the whole range
    short: bool

    def keys(self, names: Iterable[str]) -> list[str]:
        return [f"{self.source}:{name}" for name in names]


def find(request: Zoom | Analyse, places: Iterable[Mapping[str, SourceBuffer]]) -> list[Found]:
    """Snapshots from the first of the places, and from the others where that has only an envelope."""
    names: dict[str, list[str]] = defaultdict(list)
    for source, name in map(split_key, request.keys):
        names[source].append(name)
    found = []
    for buffers in places:
        for source in [source for source in names if source in buffers]:
            buffer = buffers[source]
            readings = buffer.readings(names[source], request.t0_ns, request.t1_ns)
            spans = buffer.bounds_ns[0] <= request.t0_ns and request.t1_ns <= buffer.bounds_ns[1]
            found.append(Found(source, names[source], readings, spans, buffer.short))
            if spans and readings and all(reading.is_raw for reading in readings):
                del names[source]
    return found


def is_brief(request: Zoom, found: Sequence[Found]) -> bool:
    """Whether handing it to a worker would take about as long as answering it. A view has no pyramid."""
    has_views = any(r.selection.place.element is not None for each in found for r in each.readings)
    return len(request.keys) * max(request.points, _BRIEF_POINTS // 4) <= _BRIEF_POINTS and not has_views


def zoom(request: Zoom, found: Sequence[Found]) -> Traces:
    gaps = [[reading.gaps_ns() for reading in each.readings] for each in found]
    total = sum(
        len(gaps_ns) * len(reading.selection.names)
        for each, its_gaps in zip(found, gaps, strict=True)
        for reading, gaps_ns in zip(each.readings, its_gaps, strict=True)
    )
    most_gaps = max(MAX_REPLY_GAPS // len(request.keys), 1) if total > MAX_REPLY_GAPS else total
    parts: dict[str, list[Trace]] = defaultdict(list)
    for each, its_gaps in zip(found, gaps, strict=True):
        for key, trace in _traces(request, each, [coalesce(some, most_gaps) for some in its_gaps]).items():
            parts[key].append(trace)
    traces = {key: join(traces, request.points, request.method) for key, traces in parts.items()}
    for key in (key for each in found if each.short for key in each.keys(each.names)):
        trace = traces.get(key, EMPTY)
        if not len(trace.coverage_ns) or trace.coverage_ns[0, 0] > request.t0_ns:
            traces[key] = replace(trace, exact=False)
    return Traces(traces)


def _traces(request: Zoom, found: Found, gaps: Sequence[Ints]) -> dict[str, Trace]:
    """One memory's trace of each key, through all of its layouts."""
    links: dict[str, list[Trace]] = defaultdict(list)
    for reading, gaps_ns in zip(found.readings, gaps, strict=True):
        traces = reading.traces(request.points, request.method, gaps_ns)
        for key, trace in zip(found.keys(reading.selection.names), traces, strict=True):
            links[key].append(trace)
    return {key: chain(traces, request.points, request.method) for key, traces in links.items()}


def analyse(request: Analyse, found: Sequence[Found]) -> Analyses:
    answer, points = Analyses({}, {}), request.spectrum_points
    for each in (each for each in found if each.spans):
        links: dict[str, list[tuple[Reading, Series]]] = defaultdict(list)
        for reading in each.readings:
            for key, series in zip(each.keys(reading.selection.names), reading.series(), strict=True):
                links[key].append((reading, series))
        for key, pairs in links.items():
            if key not in answer.results and all(reading.is_raw for reading, _ in pairs):
                series = Series.chain([series for _, series in pairs])
                answer.results[key] = measure(series) if points is None else spectrum(series, points)
                if (first_ns := pairs[0][0].track.first_ns) > request.t0_ns:
                    answer.since_ns[key] = first_ns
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
