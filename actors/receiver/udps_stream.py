"""The hub's side of UDPS, with no socket."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...formats.udps import ACK, CONNECT, HEADER_BYTES, Header, Kind, UdpsError, decode_datagram
from ...formats.udps_data import read_headers, read_hrt
from ...signals.arrays import Array, Ints
from ...signals.batch import NO_GAPS, UNKNOWN, Cause
from ...signals.clock import differences, ticks_to_ns
from ...signals.timeaxis import SECOND_NS
from .arena import Datagrams
from .configs import Configs, Era
from .pieces import Pieces
from .sequencer import Released, Sequencer, distance, distances
from .stream import REORDER_WAIT_NS, Stream, describe
from .timeline import Decoded, gaps_at

HEARTBEAT_S = 1.0
LOST_AFTER_S = 2.5
_PROMPT_INTERVAL_S = 0.2
_MAX_RESTARTS = 32  # in one flush; a source with more has no working counter, and must not hold up the others
_STRAGGLERS = 64  # how far from its last counter an ended run's messages are looked for
_UNREADABLE = 1 << 16  # how many counters of unreadable messages are remembered


class _Change(NamedTuple):
    era: Era
    position: int
    heard_ns: int


class UdpsStream(Stream):
    counted = ("lost_packets", "late_packets", "reordered_packets", "repeated_packets")

    def __init__(self, after_ns: int, warn: Callable[[str], None], now: float) -> None:
        super().__init__(after_ns, warn, now)
        self._configs = Configs()
        self._era: Era | None = None
        self._changes: deque[_Change] = deque()  # announced, and waiting for the DATA before them
        self._replaced: tuple[Era, int] | None = None  # the era before the newest, and when it ended
        self._sequencer = Sequencer(self.tally, None)
        self._ended: tuple[int, int, int] | None = None  # the last run's top, the new one's start, and when
        self._unreadable: set[int] = set()
        self._data_ns = 0
        self._said_goodbye = False
        self._heartbeat_at = now
        self._connect_at = math.inf
        self._prompted_at = -math.inf

    @property
    def held(self) -> Ints:
        return self._sequencer.held.offset

    @property
    def waiting(self) -> bool:
        return super().waiting or bool(self._changes)

    @property
    def due(self) -> float:
        """When `outgoing` next has something."""
        return min(self._heartbeat_at, self._connect_at)

    def outgoing(self, now: float) -> list[bytes]:
        """What to send to the source now."""
        packets = []
        connect = now >= self._connect_at
        if now >= self._heartbeat_at:
            self._heartbeat_at = max(self._heartbeat_at + HEARTBEAT_S, now + HEARTBEAT_S / 2)
            connect |= self._era is None or self._said_goodbye or now - self.heard_at > HEARTBEAT_S
            packets += [] if self._era is None else [ACK]
        if connect:
            self._connect_at, self._prompted_at = math.inf, now
        return [CONNECT] * connect + packets

    def greet(self, now: float) -> None:
        """There is a new way to the source."""
        self._connect_at, self._heartbeat_at = now, now + HEARTBEAT_S

    def _prompt(self, now: float) -> None:
        self._connect_at = max(now, self._prompted_at + _PROMPT_INTERVAL_S)

    def hang_up(self) -> None:
        self._said_goodbye = True

    def _is_connected(self, now: float) -> bool:
        return self._era is not None and not self._said_goodbye and now - self.heard_at < LOST_AFTER_S

    def _was_connected(self) -> bool:
        return self._era is not None

    def _reveals(self, arrival_ns: Ints, overflow_ns: int) -> bool:
        return self._data_ns > overflow_ns

    def on_control(self, header: Header, payload: bytes, buffer: Array, now_ns: int, now: float) -> bool:
        """Take a packet from the TCP connection, and say whether it completed a readable CONFIG."""
        self.heard_at = now
        if era := self._read_control(header, payload, now_ns):
            self._on_era(era, buffer, now_ns, now)
        return era is not None

    def _read_control(self, header: Header, payload: bytes, now_ns: int) -> Era | None:
        self._said_goodbye = header.kind == Kind.DISCONNECT
        try:
            return self._configs.add(header, payload, now_ns) if header.kind == Kind.CONFIG else None
        except UdpsError as error:
            self.reject(1, f"an unreadable CONFIG of {describe(payload)}: {error}")
            return None

    def _take(self, datagrams: Datagrams, now_ns: int, now: float, last: bool) -> None:
        if len(datagrams.offsets):
            self.heard_at = now
            self._take_datagrams(datagrams, now_ns, now)
        self._release(datagrams.buffer, now_ns, now, last)

    def _take_datagrams(self, datagrams: Datagrams, now_ns: int, now: float) -> None:
        headers, is_data = read_headers(datagrams.buffer, datagrams.offsets, datagrams.sizes)
        pieces, eras = Pieces.of(datagrams, headers), []
        if np.count_nonzero(is_data) < len(pieces):
            eras = self._read_others(datagrams, is_data)
            pieces = pieces.take(is_data.nonzero()[0])
        if self._era is None:
            if not eras:
                return
            self._on_era(eras.pop(0)[1], datagrams.buffer, now_ns, now)
        start, upcoming = 0, [era for _, era in eras]
        for stop, era in eras:
            if not self._repeats_newest(era):
                self._sequence(pieces.cut(start, stop), upcoming, datagrams.buffer, now_ns, now)
                self._on_era(era, datagrams.buffer, now_ns, now)
                start = stop
        self._sequence(pieces.cut(start, len(pieces)), [], datagrams.buffer, now_ns, now)

    def _read_others(self, datagrams: Datagrams, is_data: Array) -> list[tuple[int, Era]]:
        """The CONFIGs among the datagrams that are not DATA, each with the number of DATA before it."""
        eras, unreadable, trouble = [], 0, ""
        for earlier, index in enumerate((~is_data).nonzero()[0].tolist()):
            datagram = datagrams.content(index)
            try:
                header, payload = decode_datagram(datagram)
            except UdpsError as error:
                unreadable += 1
                trouble = trouble or f"an unreadable packet of {describe(datagram)}: {error}"
                continue
            if era := self._read_control(header, payload, datagrams.arrival_ns.item(index)):
                eras.append((index - earlier, era))
        if unreadable:
            self.reject(unreadable, trouble)
        return eras

    def _newest_era(self) -> Era | None:
        return self._changes[-1].era if self._changes else self._era

    def _repeats_newest(self, era: Era) -> bool:
        return era == self._newest_era()

    def _on_era(self, era: Era, buffer: Array, now_ns: int, now: float) -> None:
        newest, sequencer = self._newest_era(), self._sequencer
        if newest is None:
            sequencer.layout_counter = era.counter
            self._begin(era)
        elif era.decoder is newest.decoder:
            if era.counter != newest.counter and not self._changes:  # a restart, which the DATA will show
                self._era, sequencer.layout_counter = era, era.counter
        elif self._replaced and era == self._replaced[0] and abs(now_ns - self._replaced[1]) < SECOND_NS // 2:
            self._prompt(now)  # most likely an old CONFIG that the new one overtook
        else:
            self._replaced = newest, now_ns
            position = sequencer.position(era.counter)
            unreleased = sequencer.next is None or position >= sequencer.next
            if (unreleased or distance(era.counter, newest.counter) > 0) and sequencer.reaches(
                position, now_ns
            ):
                self._changes.append(_Change(era, position, now_ns))
            else:
                self._restart(era, era.counter, buffer, now_ns, now)

    def _begin(self, era: Era) -> None:
        self._era, self._trouble = era, None
        self.timeline.begin(era.decoder.layout, clocked=era.hrt_freq > 0)

    def _restart(self, era: Era | None, counter: int, buffer: Array, now_ns: int, now: float) -> None:
        """End this run of the counter. The next starts near `counter`, in `era` or else in the newest."""
        self._release(buffer, now_ns, now, last=True)
        ended = self._sequencer
        self._sequencer = Sequencer(self.tally, ended.layout_counter if era is None else era.counter)
        self._unreadable.clear()
        era = era or self._era
        assert era is not None
        self._begin(era)
        if ended.top is not None and ended.next is not None:
            self._ended = ended.top, counter, now_ns
            self.tally["restarts"] += 1
            self.timeline.expect_gap(Cause.SOURCE_RESTART)

    def _sequence(self, pieces: Pieces, upcoming: list[Era], buffer: Array, now_ns: int, now: float) -> None:
        if not len(pieces) or self._era is None:
            return
        if not self._era.hrt_freq and abs(pieces.arrival_ns.item(0) - self._data_ns) > SECOND_NS:
            self._sequencer.forget()  # with no clock, the same hrt is no sign of a repeat
        self._data_ns, self._said_goodbye = pieces.arrival_ns.item(-1), False
        eras = [self._era, *(change.era for change in self._changes), *upcoming]
        pieces = self._without_misfits(pieces, eras, buffer, now)
        for _ in range(_MAX_RESTARTS):
            pieces = self._without_stragglers(pieces, now_ns)
            if not len(pieces) or not len(pieces := self._sequencer.add(pieces)):
                break
            self._restart(None, pieces.position.item(0), buffer, now_ns, now)
        else:
            self.reject(len(pieces), "the counter of the DATA messages falls back again and again")
        if self._sequencer.outdated:
            self._sequencer.outdated = False
            self._trouble = "DATA comes with counters from before the layout in force"
            self._prompt(now)

    def _without_misfits(self, pieces: Pieces, eras: list[Era], buffer: Array, now: float) -> Pieces:
        """A message of the wrong size is not trusted with its counter either."""
        fits = pieces.fragments > 1
        for era in eras:
            fits |= era.decoder.plausible(pieces.size)
        if np.count_nonzero(fits) == len(pieces):
            return pieces
        misfits = pieces.take((~fits).nonzero()[0])
        if len(self._unreadable) > _UNREADABLE:
            self._unreadable.clear()
        self._unreadable.update(misfits.position.tolist())
        self._reject_size(len(misfits), buffer[misfits.offset[0] :][: misfits.size[0]], now)
        return pieces.take(fits.nonzero()[0])

    def _reject_size(self, count: int, payload: Array, now: float) -> None:
        assert self._era is not None
        expected = self._era.decoder.expected_size
        self.reject(
            count, f"a DATA payload of {describe(payload.tobytes())}, where the layout takes {expected}"
        )
        self._prompt(now)

    def _without_stragglers(self, pieces: Pieces, now_ns: int) -> Pieces:
        """Leave out what the run before a restart still had on its way."""
        if self._ended is None or abs(now_ns - self._ended[2]) > SECOND_NS:
            self._ended = None
            return pieces
        old_top, start, _ = self._ended
        top = start if self._sequencer.top is None else self._sequencer.top
        from_old = np.abs(distances(pieces.position, old_top))
        from_new = distances(pieces.position, top) - np.arange(len(pieces))
        straggles = (from_old <= _STRAGGLERS) & (from_new > from_old + 2)
        self.tally["late_packets"] += len(set(pieces.position[straggles].tolist()))
        return pieces.take((~straggles).nonzero()[0])

    def _release(self, buffer: Array, now_ns: int, now: float, last: bool) -> None:
        sequencer = self._sequencer
        while self._changes:
            era, position, heard_ns = self._changes[0]
            overdue = last or abs(now_ns - heard_ns) > REORDER_WAIT_NS or sequencer.next is None
            self._decode(
                sequencer.release(now_ns, skip_to=position if overdue else None, stop_at=position),
                buffer,
                now_ns,
                now,
            )
            if sequencer.next is not None and sequencer.next < position:
                return
            self._changes.popleft()
            sequencer.layout_counter = era.counter
            self._begin(era)
        if len(sequencer.held):
            skip_to = sequencer.held.position.item(-1) + 1 if last else None
            self._decode(sequencer.release(now_ns, skip_to=skip_to), buffer, now_ns, now)

    def _decode(self, released: Released, buffer: Array, now_ns: int, now: float) -> None:
        assert self._era is not None
        decoder, hrt_freq, _ = self._era
        messages, missing = released
        if missing is not None:
            self._count_lost(messages.position, missing)
        if not len(messages.position):
            self._add_last_gap(missing, now_ns)
            return
        buffer, payloads, sizes, fragments = messages.payloads(buffer)
        rows = decoder.rows(buffer, payloads, sizes)
        columns = [messages.arrival_ns, messages.position, rows, fragments, sizes + HEADER_BYTES * fragments]
        if (readable := np.count_nonzero(rows)) < len(rows):
            wrong = int(rows.argmin())
            self._reject_size(len(rows) - readable, buffer[payloads[wrong] :][: sizes[wrong]], now)
            missing = _missing_with(missing, rows == 0)
            payloads, columns = payloads[rows > 0], [column[rows > 0] for column in columns]
        if readable:
            arrival_ns, counters, rows, fragments, sizes = columns
            readings = arrival_ns
            if hrt_freq:
                hrt = (
                    messages.hrt
                    if messages.heads is None and readable == len(messages.hrt)
                    else read_hrt(buffer, payloads)
                )
                readings = ticks_to_ns(hrt, hrt_freq)
            values = decoder.values(buffer, payloads, rows)
            decoded = Decoded(arrival_ns, counters, rows, fragments, sizes, readings, values)
            self.timeline.add(decoded, NO_GAPS if missing is None else self._gaps(missing[:-1]))
            self._accepted(now)
        self._add_last_gap(missing, now_ns)

    def _gaps(self, missing: Ints) -> Array:
        assert self._era is not None
        layout, before = self._era.decoder.layout, missing.nonzero()[0]
        one_row_each = not layout.accumulate or all(group.elements > 1 for group in layout.groups)
        rows = missing[before] if one_row_each else UNKNOWN
        return gaps_at(before, Cause.LOST, rows=rows, messages=missing[before])

    def _add_last_gap(self, missing: Ints | None, now_ns: int) -> None:
        if missing is not None and missing[-1]:
            self.timeline.add_gap(self._gaps(missing[-1:]), now_ns)

    def _count_lost(self, positions: Ints, missing: Ints) -> None:
        """Count the missing messages, but for those that came and were counted as unreadable."""
        lost, stop = int(missing.sum()), self._sequencer.next
        if self._unreadable and stop is not None:
            counters = np.array(list(self._unreadable))
            passed = stop + distances(counters, stop)
            start = stop - lost - len(positions)
            lost -= int(np.count_nonzero((passed >= start) & (passed < stop) & ~np.isin(passed, positions)))
            self._unreadable = set(counters[passed >= stop].tolist())
        self.tally["lost_packets"] += lost


def _missing_with(missing: Ints | None, unreadable: Array) -> Ints:
    """What is missing before each readable message, and after the last, once the others are left out."""
    flags = np.append(unreadable, False)
    total = (flags + (0 if missing is None else missing)).cumsum()
    return differences(total[~flags], 0)
