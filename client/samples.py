"""Every sample of some signals over a range or a capture, for a script."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ..bus.errors import Refused
from ..bus.messages.captures import Captured, SourceCoverage, Window, is_exact
from ..bus.messages.reads import READ_TIMEOUT_S, Part, ReadPages
from ..signals.arrays import Array
from ..signals.batch import NO_GAPS, Cause, concat_tables, list_gaps, make_gap
from ..signals.coverage import Detail, Stretch
from ..signals.layout import Signal, channel_keys, split_key
from ..signals.pages import Page, SamplesGone, chain_pages
from ..signals.timeaxis import TimeAxis
from . import captures, catalog, reads
from .blocks import SignalBlock, side_by_side
from .connection import Connection
from .reads import ATTEMPTS, Located, ReadRange


@dataclass(frozen=True, eq=False)
class SignalData(Mapping[str, SignalBlock]):
    """Maps each key to one block of its samples."""

    blocks: Mapping[str, SignalBlock]
    has_all: bool = field(default=False, kw_only=True, repr=False)  # it was asked for "all"

    def __getitem__(self, key: str) -> SignalBlock:
        """A key's block. "all" lists the channels of an array, and its own key gives them side by side."""
        if self.has_all and key not in self.blocks and (channels := channel_keys(key, self.blocks)):
            return side_by_side(key, [self.blocks[each] for each in channels])
        return self.blocks[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.blocks)

    def __len__(self) -> int:
        return len(self.blocks)


@dataclass(frozen=True, eq=False)
class Capture(SignalData):
    """The samples of a trigger's window."""

    blocks: Mapping[str, SignalBlock] = field(repr=False)
    window: Window
    coverages: Mapping[str, SourceCoverage]  # by source: how far it reaches, and whether it stalled

    @property
    def id(self) -> int:
        return self.window.id

    @property
    def trigger_ns(self) -> int:
        return self.window.trigger_ns

    @property
    def in_gap(self) -> bool:
        """Whether the event lies at least partly in lost samples, so that its time or width is uncertain."""
        return self.window.in_gap

    @property
    def exact(self) -> bool:
        """Whether it has every sample that the hub received in its window."""
        return is_exact(self.coverages)


async def read(client: Connection, what: ReadRange, *, has_all: bool) -> SignalData:
    """Return every sample in a range. Raises `Refused` where only an envelope is left, and `Unavailable`."""
    for _ in range(ATTEMPTS):
        located = (await reads.locate(client, what)).complete()
        for key, each in located.items():
            if envelopes := [stretch for stretch, _ in each if stretch.detail == Detail.ENVELOPE]:
                where = f"from {envelopes[0].t0_ns} to {envelopes[0].t1_ns} ns"
                where += " and in later parts of the range" if len(envelopes) > 1 else ""
                raise Refused(f"only an envelope is left of {key} {where}; `zoom` shows it")
        with suppress(SamplesGone):
            return SignalData(_as_named(what, await _blocks(client, what, located)), has_all=has_all)
    raise Refused("the oldest samples of this range are being overwritten: choose a later start")


async def read_capture(client: Connection, captured: Captured, signals: catalog.Signals) -> Capture:
    """Return the raw samples of a capture. Raises `Refused` if it is gone, and `Unavailable`."""
    window = captured.window
    what = await reads.capture_range(client, signals, window.id, window.t0_ns, window.t1_ns)
    sources = {split_key(key)[0] for key in what.keys}
    coverages = {id_: each for id_, each in captured.coverages.items() if signals == "all" or id_ in sources}
    filled = {source for source, coverage in coverages.items() if coverage.samples}
    what = what._replace(keys=[key for key in what.keys if split_key(key)[0] in filled])
    for _ in range(ATTEMPTS):  # it may move from memory to disk meanwhile
        located = (await reads.locate(client, what, disk=False)).complete()
        coverages = captures.without_lost(
            coverages, {key: [s for s, _ in each] for key, each in located.items()}
        )
        with suppress(SamplesGone):
            blocks = await _blocks(client, what, {key: each for key, each in located.items() if each})
            return Capture(_as_named(what, blocks), window, coverages, has_all=signals == "all")
    raise Refused(f"the capture {window.id} was pruned while it was being read")


def _as_named(what: ReadRange, blocks: Mapping[str, SignalBlock]) -> dict[str, SignalBlock]:
    """Return the blocks by the keys that the user gave, with the channels of an array side by side."""
    named = {}
    for key in what.named:
        if channels := [blocks[each] for each in what.channels.get(key, ()) if each in blocks]:
            named[key] = side_by_side(key, channels)
        elif key in blocks:
            named[key] = blocks[key]
    return named


async def _blocks(
    client: Connection, what: ReadRange, located: Mapping[str, list[Located]]
) -> dict[str, SignalBlock]:
    parts = {key: reads.readable_parts(each) for key, each in located.items()}
    pages: dict[tuple[str, Part], list[Page]] = {(key, part): [] for key in parts for part in parts[key]}
    shares: dict[str, list[tuple[str, Part]]] = {}
    for key, part in pages:
        owner = client.roster.owner(part.role, split_key(key)[0])
        shares.setdefault(owner.address if owner else part.role, []).append((key, part))
    for address in sorted(shares, reverse=True):  # the stores first, since their samples go soonest
        await _fetch(client, address, what, shares[address], pages)

    def join(key: str) -> SignalBlock:
        chained = chain_pages(
            (Stretch(part.t0_ns, part.t1_ns), pages.pop((key, part))) for part in parts[key]
        )
        return _block(key, list(chained), located[key], catalog.signal_of(client, key))

    return {key: join(key) for key in parts}


async def _fetch(
    client: Connection,
    address: str,
    what: ReadRange,
    wanted: list[tuple[str, Part]],
    pages: Mapping[tuple[str, Part], list[Page]],
) -> None:
    """Add one actor's pages of some parts. A request has one part for each key."""
    while wanted:
        parts = dict(reversed(wanted))
        wanted = [(key, part) for key, part in wanted if part is not parts[key]]
        rest = parts
        while rest:
            t0_ns, t1_ns = (
                min(part.t0_ns for part in rest.values()),
                max(part.t1_ns for part in rest.values()),
            )
            request = ReadPages(tuple(rest), t0_ns, t1_ns, tuple(rest.values()), what.capture)
            reply = await client.ask(address, request, READ_TIMEOUT_S)
            if reply.gone:
                raise SamplesGone
            for key, some in reply.pages.items():
                pages[key, parts[key]].extend(some)
            rest = reply.rest


def _block(key: str, pages: Sequence[Page], located: Sequence[Located], known: Signal | None) -> SignalBlock:
    """Join a signal's pages. History's float64 values get the signal's own type back."""
    signal = next(
        (page.signal for page in reversed(pages) if not page.rounding_ns), known or Signal("", "float64")
    )
    values = [
        _from_history(key, page, signal) if page.rounding_ns else page.signal.native(page.values)
        for page in pages
    ]
    firsts = np.cumsum([0, *map(len, pages)])
    gaps = concat_tables([NO_GAPS, *(page.gaps for page in pages)])
    at = gaps["packet"] + firsts[:-1].repeat([len(page.gaps) for page in pages]) if len(gaps) else firsts[:0]
    found = list_gaps(gaps, at)
    # Between two parts, `chain_pages` has marked what is missing.
    for index, row in ((0, 0), (-1, int(firsts[-1]))) if located else ():
        stretch = located[index].stretch
        if stretch.detail != Detail.RAW and not any(gap.row == row for gap in found):
            found += list_gaps(make_gap(Cause.UNKNOWN, stretch.t0_ns, stretch.t1_ns), np.array([row]))
    t_ns = np.concatenate([np.zeros(0, np.int64), *(page.times() for page in pages)])
    joined = np.concatenate(values) if values else np.zeros(0, signal.dtype)
    if joined.dtype.kind == "f" and any(each.dtype.kind != "f" and _would_round(each) for each in values):
        raise Refused(
            f"{key} changed its type in this range, and no one type holds it: read each part by itself"
        )
    return SignalBlock(key, signal.unit, joined, sorted(found, key=lambda gap: gap.row), TimeAxis(t_ns))


def _would_round(values: Array) -> bool:
    """Whether some values are too large for float64 to hold every integer."""
    return bool(len(values)) and max(values.max().item(), -values.min().item()) >= 2**53


def _from_history(key: str, page: Page, signal: Signal) -> Array:
    if signal.dtype.kind != "f" and signal.dtype.itemsize == 8 and _would_round(page.values):
        raise Refused(f"only history has some of {key}, and it rounds integers past 2**53")
    with np.errstate(all="ignore"):
        cast = (np.rint(page.values) if signal.quant and signal.dtype.kind != "f" else page.values).astype(
            signal.dtype
        )
    # The signal may have had another type at that time.
    return cast if signal.quant or np.array_equal(cast, page.values, equal_nan=True) else page.values
