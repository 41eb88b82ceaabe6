"""Answers every read on an actor's worker threads, so that a long one delays no samples and no commands."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from ..signals.coverage import Stretch
from ..signals.layout import split_key
from ..signals.measurements import measure
from ..signals.pages import Page, SamplesGone, Series, chain_pages
from ..signals.range_reader import FinestReader, RangeReader
from ..signals.spectrum import spectrum
from .actor import Link
from .errors import Unavailable
from .memory import read_share_bytes
from .messages.base import Failure, Message
from .messages.reads import (
    READ_TIMEOUT_S,
    SMALL_READ_POINTS,
    Analyse,
    Analyses,
    AnyRead,
    Coverages,
    GetCoverage,
    Pages,
    Part,
    ReadClient,
    ReadPages,
    Traces,
    Zoom,
    check_points,
)
from .read_workers import ANALYSES, LARGE, SMALL, Lane, ReadWorkers
from .settings import MB, Settings

REPLY_BYTES = 8 * MB
_KEPT_BYTES = 32 * MB  # an analysis keeps a signal this small in memory between its passes
_ANALYSIS_BYTES = _KEPT_BYTES + 48 * MB  # with a spectrum's segments and transforms
_POINT_BYTES = 96  # of a zoom, with the candidates that it is chosen from
_CHECK_S = 0.05
_GONE = SamplesGone, FileNotFoundError

OpenReaders = Callable[[], Sequence[RangeReader]]


class ReadService:
    """The reading side of a store, a recorder or a history writer."""

    def __init__(self, link: Link, role: str, settings: Settings) -> None:
        self._link = link
        self._role = role
        self._workers = ReadWorkers(role, read_share_bytes(settings))

    def submit(self, request: AnyRead, open_readers: OpenReaders) -> Future[Message]:
        """Answer on a worker, from the readers that `open_readers` returns there for the request's range.

        Raises `Refused` for a request past the limits. The future fails with `Busy` if the queue is full.
        """
        lane, nbytes, work = _cost(request)
        answer = partial(self._open_and_answer, request, open_readers)
        return self._workers.submit(answer, lane, request.client or ReadClient(), nbytes, work)

    def _open_and_answer(self, request: AnyRead, open_readers: OpenReaders) -> Message:
        for _ in range(3):
            with suppress(*_GONE):  # a file was pruned just after it was opened
                return self.answer(request, open_readers())
        raise Unavailable(f"the {self._role}'s files change faster than it can read them")

    def answer(self, request: AnyRead, readers: Sequence[RangeReader]) -> Message:
        """Answer on the calling thread."""
        reader = FinestReader(readers)
        match request:
            case GetCoverage():
                return Coverages(reader.coverage())
            case Zoom():
                return Traces(reader.traces(request.points, request.method))
            case ReadPages():
                return _read_pages(reader, request)
        return self._analyse(reader, request)

    def _analyse(self, reader: RangeReader, request: Analyse) -> Analyses:
        reply, points = Analyses({}), request.spectrum_points
        for key, parts in zip(request.keys, request.parts, strict=True):
            series = partial(self._checked, _kept_if_small(partial(self._pages, reader, key, parts, request)))
            with suppress(*_GONE):
                reply.results[key] = measure(series) if points is None else spectrum(series, points)
        return reply

    def _pages(
        self, reader: RangeReader, key: str, parts: Sequence[Part], request: Analyse
    ) -> Iterator[Page]:
        def pages_of(part: Part) -> Iterator[Page]:
            is_own = part.role == self._role
            return reader.pages(key, part.t0_ns, part.t1_ns) if is_own else self._fetch(key, part, request)

        return chain_pages((Stretch(part.t0_ns, part.t1_ns), pages_of(part)) for part in parts)

    def _checked(self, series: Series) -> Iterator[Page]:
        for page in series():
            self.check_open()
            yield page

    def _fetch(self, key: str, part: Part | None, analyse: Analyse) -> Iterator[Page]:
        """Yield the pages that another actor has, waiting for each reply."""
        client = replace(analyse.client or ReadClient(), patient=True)
        while part:
            answer: Future[Pages | Failure] = Future()
            request = ReadPages((key,), part.t0_ns, part.t1_ns, (part,), analyse.capture, client=client)
            address = f"{part.role}/{split_key(key)[0]}"
            self._link.call_soon(
                partial(self._link.request, address, request, answer.set_result, READ_TIMEOUT_S)
            )
            while not wait([answer], _CHECK_S).done:
                self.check_open()
            if isinstance(reply := answer.result(), Failure):
                raise reply.error()
            if reply.gone:
                raise SamplesGone(key)
            yield from reply.pages[key]
            part = reply.rest.get(key)

    def check_open(self) -> None:
        """Raise if the actor is stopping, or the read must end or give way. Long work calls it often."""
        self._workers.check()

    def close(self) -> None:
        self._workers.close()


def _cost(request: AnyRead) -> tuple[Lane, int, float]:
    """Return a read's lane, the most memory that it takes, and its work. Raises `Refused`."""
    keys = len(request.keys)
    match request:
        case GetCoverage():
            return SMALL, keys * _POINT_BYTES, keys * _POINT_BYTES
        case Zoom():
            check_points(request.points, keys)
            nbytes = request.points * keys * _POINT_BYTES
            return SMALL if request.points * keys <= SMALL_READ_POINTS else LARGE, nbytes, nbytes
        case ReadPages():
            return LARGE, 2 * REPLY_BYTES, 2 * REPLY_BYTES
    points = 1 if request.spectrum_points is None else request.spectrum_points
    check_points(points, keys)
    span_ns = sum(max(part.t1_ns - part.t0_ns, 0) for parts in request.parts for part in parts)
    return ANALYSES, _ANALYSIS_BYTES + 16 * points * keys, span_ns


def _read_pages(reader: RangeReader, request: ReadPages) -> Pages:
    reply, room = Pages({}, dict(zip(request.keys, request.parts, strict=True))), REPLY_BYTES
    try:
        for key, part in list(reply.rest.items()):
            taken, skip = reply.pages.setdefault(key, []), part.skip
            for page in reader.pages(key, part.t0_ns, part.t1_ns):
                if room <= 0 and len(page):
                    return reply
                skipped = min(skip, len(page))
                page, skip = page.cut(skipped, len(page)), skip - skipped
                taken.append(page)
                if len(page):
                    room -= page.values.nbytes + page.axis.nbytes
                    reply.rest[key] = _after(page, reply.rest[key])
            del reply.rest[key]
    except _GONE:
        return Pages({}, {}, gone=True)
    return reply


def _after(page: Page, part: Part) -> Part:
    """Return what is left of a part after a page. Many samples may have the same time."""
    last_ns = page.time_of(len(page) - 1)
    same_time = len(page) - max(int(page.axis.search(last_ns)) - page.offset, 0)
    return Part(part.role, last_ns, part.t1_ns, same_time + (part.skip if last_ns == part.t0_ns else 0))


def _kept_if_small(series: Series) -> Series:
    kept: list[Page] = []

    def pages() -> Iterator[Page]:
        if kept:
            yield from kept
            return
        seen, room = [], _KEPT_BYTES
        for page in series():
            room -= page.values.nbytes + page.axis.nbytes
            seen.append(page) if room >= 0 else seen.clear()
            yield page
        kept.extend(seen)

    return pages
