"""Decoding complete UDPS messages, in order, into values and gaps."""

from typing import NamedTuple

import numpy as np

from ...formats.datagrams.udps import HEADER_BYTES
from ...formats.datagrams.udps_data import read_hrt
from ...signals.arrays import Array, Ints
from ...signals.batch import NO_GAPS, UNKNOWN, Cause
from ...signals.layout import Layout
from ...signals.ticks import differences, ticks_to_ns
from .config_messages import ConfigVersion
from .fragments import Fragments
from .sequencer import Released
from .timeline import Decoded, gaps_at


class WrongSize(NamedTuple):
    counters: Ints
    example: bytes  # the first one's payload


class Unpacked(NamedTuple):
    decoded: Decoded | None
    gaps: Array  # before its packets
    trailing_gap: Array  # after them; none or one
    wrong_size: WrongSize | None


def filter_by_size(
    fragments: Fragments, configs: list[ConfigVersion], buffer: Array
) -> tuple[Fragments, WrongSize | None]:
    """Remove the unfragmented messages whose size fits no CONFIG, as their counters may be wrong too."""
    fits = fragments.total > 1
    for config in configs:
        fits |= config.decoder.rows(buffer, fragments.offset, fragments.size) > 0
    if np.count_nonzero(fits) == len(fragments):
        return fragments, None
    wrong = _wrong_size(buffer, fragments.offset, fragments.size, fragments.position, ~fits)
    return fragments.take(fits.nonzero()[0]), wrong


def _wrong_size(buffer: Array, payloads: Ints, sizes: Ints, counters: Ints, wrong: Array) -> WrongSize:
    first = int(wrong.argmax())
    return WrongSize(counters[wrong], buffer[payloads[first] :][: sizes[first]].tobytes())


def unpack(released: Released, config: ConfigVersion, buffer: Array) -> Unpacked:
    messages, missing = released
    decoded = wrong_size = None
    if len(messages.position):
        buffer, payloads, sizes, fragments = messages.payloads(buffer)
        rows = config.decoder.rows(buffer, payloads, sizes)
        columns = payloads, messages.arrival_ns, messages.position, rows, fragments, sizes
        if np.count_nonzero(rows) < len(rows):
            wrong_size = _wrong_size(buffer, payloads, sizes, messages.position, rows == 0)
            missing = _missing_with(missing, rows == 0)
            columns = [column[rows > 0] for column in columns]
        payloads, arrival_ns, counters, rows, fragments, sizes = columns
        if len(rows):
            hrt_freq = config.hrt_freq
            clock_ns = ticks_to_ns(read_hrt(buffer, payloads), hrt_freq) if hrt_freq else arrival_ns
            values = config.decoder.values(buffer, payloads, rows)
            sizes = sizes + HEADER_BYTES * fragments
            decoded = Decoded(arrival_ns, counters, rows, fragments, sizes, clock_ns, values)
    if missing is None:
        return Unpacked(decoded, NO_GAPS, NO_GAPS, wrong_size)
    layout = config.decoder.layout
    return Unpacked(decoded, _gaps(layout, missing[:-1]), _gaps(layout, missing[-1:]), wrong_size)


def _missing_with(missing: Ints | None, unreadable: Array) -> Ints:
    """How many are missing before each readable message and after the last, counting unreadable ones."""
    flags = np.append(unreadable, False)
    total = (flags + (0 if missing is None else missing)).cumsum()
    return differences(total[~flags], 0)


def _gaps(layout: Layout, missing: Ints) -> Array:
    before = missing.nonzero()[0]
    if not len(before):
        return NO_GAPS
    one_row_each = not layout.accumulate or all(group.elements > 1 for group in layout.groups)
    messages = missing[before]
    return gaps_at(before, Cause.LOST, rows=messages if one_row_each else UNKNOWN, messages=messages)
