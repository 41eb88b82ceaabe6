"""From whole UDPS messages, in order, to values and gaps."""

from typing import NamedTuple

import numpy as np

from ...formats.datagrams.udps import HEADER_BYTES
from ...formats.datagrams.udps_data import read_hrt
from ...signals.arrays import Array, Ints
from ...signals.batch import NO_GAPS, UNKNOWN, Cause
from ...signals.clock import differences, ticks_to_ns
from ...signals.layout import Layout
from .config_messages import ConfigVersion
from .fragments import Fragments
from .sequencer import Released
from .timeline import Decoded, gaps_at


class WrongSizeMessages(NamedTuple):
    """Messages of the wrong size."""

    counters: Ints
    example: bytes


class Unpacked(NamedTuple):
    decoded: Decoded | None
    gaps: Array  # before its packets
    last_gap: Array  # after them; none or one
    misfits: WrongSizeMessages | None


def sift(
    pieces: Fragments, eras: list[ConfigVersion], buffer: Array
) -> tuple[Fragments, WrongSizeMessages | None]:
    """Take out the unfragmented messages that fit no era. Their counters are not to be trusted either."""
    fits = pieces.fragments > 1
    for era in eras:
        fits |= era.decoder.rows(buffer, pieces.offset, pieces.size) > 0
    if np.count_nonzero(fits) == len(pieces):
        return pieces, None
    return pieces.take(fits.nonzero()[0]), _misfits(
        buffer, pieces.offset, pieces.size, pieces.position, ~fits
    )


def _misfits(buffer: Array, payloads: Ints, sizes: Ints, counters: Ints, wrong: Array) -> WrongSizeMessages:
    first = int(wrong.argmax())
    return WrongSizeMessages(counters[wrong], buffer[payloads[first] :][: sizes[first]].tobytes())


def unpack(released: Released, era: ConfigVersion, buffer: Array) -> Unpacked:
    messages, missing = released
    decoded = misfits = None
    if len(messages.position):
        buffer, payloads, sizes, fragments = messages.payloads(buffer)
        rows = era.decoder.rows(buffer, payloads, sizes)
        columns = payloads, messages.arrival_ns, messages.position, rows, fragments, sizes
        if np.count_nonzero(rows) < len(rows):
            misfits = _misfits(buffer, payloads, sizes, messages.position, rows == 0)
            missing = _missing_with(missing, rows == 0)
            columns = [column[rows > 0] for column in columns]
        decoded = _decode(era, buffer, *columns) if len(columns[0]) else None
    if missing is None:
        return Unpacked(decoded, NO_GAPS, NO_GAPS, misfits)
    layout = era.decoder.layout
    return Unpacked(decoded, _gaps(layout, missing[:-1]), _gaps(layout, missing[-1:]), misfits)


def _decode(
    era: ConfigVersion,
    buffer: Array,
    payloads: Ints,
    arrival_ns: Ints,
    counters: Ints,
    rows: Ints,
    fragments: Ints,
    sizes: Ints,
) -> Decoded:
    readings_ns = ticks_to_ns(read_hrt(buffer, payloads), era.hrt_freq) if era.hrt_freq else arrival_ns
    values = era.decoder.values(buffer, payloads, rows)
    return Decoded(
        arrival_ns, counters, rows, fragments, sizes + HEADER_BYTES * fragments, readings_ns, values
    )


def _missing_with(missing: Ints | None, unreadable: Array) -> Ints:
    """What is missing before each readable message, and after the last, once the others are left out."""
    flags = np.append(unreadable, False)
    total = (flags + (0 if missing is None else missing)).cumsum()
    return differences(total[~flags], 0)


def _gaps(layout: Layout, missing: Ints) -> Array:
    before = missing.nonzero()[0]
    if not len(before):
        return NO_GAPS
    one_row_each = not layout.accumulate or all(group.elements > 1 for group in layout.groups)
    return gaps_at(
        before, Cause.LOST, rows=missing[before] if one_row_each else UNKNOWN, messages=missing[before]
    )
