"""The hub's side of UDPS, with no socket."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...formats.datagrams.udps import Header, Kind, UdpsError, decode_datagram
from ...formats.datagrams.udps_data import read_headers
from ...signals.arrays import Array, Ints
from ...signals.batch import Cause
from ...signals.timeaxis import SECOND_NS
from .config_messages import ConfigAssembler, ConfigVersion
from .datagram_buffer import Datagrams
from .fragments import Fragments, distance, distances
from .heartbeat import Heartbeat
from .sequencer import Released, Sequencer
from .source_stream import REORDER_WAIT_NS, SourceStream, describe
from .unpacking import WrongSizeMessages, sift, unpack

LOST_AFTER_S = 2.5
_MAX_RESTARTS = 32  # in one flush; a source with more has no working counter, and must not hold up the others
_STRAGGLERS = 64  # how far from its last counter an ended run's messages are looked for


class _ConfigChange(NamedTuple):
    era: ConfigVersion
    position: int
    heard_ns: int


class UdpsStream(SourceStream):
    counted = ("lost_packets", "late_packets", "reordered_packets", "repeated_packets")

    def __init__(self, after_ns: int, warn: Callable[[str], None], now: float) -> None:
        super().__init__(after_ns, warn, now)
        self._configs = ConfigAssembler()
        self._era: ConfigVersion | None = None
        self._changes: deque[_ConfigChange] = deque()  # announced, and waiting for the DATA before them
        self._replaced: tuple[ConfigVersion, int] | None = (
            None  # the era before the newest, and when it ended
        )
        self._sequencer = Sequencer(self.tally, None)
        self._ended: tuple[int, int, int] | None = None  # the last run's top, the new one's start, and when
        self._data_ns = 0
        self._said_goodbye = False
        self.heartbeat = Heartbeat(now)

    @property
    def held(self) -> Ints:
        return self._sequencer.held.offset

    @property
    def waiting(self) -> bool:
        return super().waiting or bool(self._changes)

    def outgoing(self, now: float) -> list[bytes]:
        """What to send to the source now."""
        heard_at = -math.inf if self._said_goodbye else self.heard_at
        return self.heartbeat.packets(now, configured=self._era is not None, heard_at=heard_at)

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

    def _read_control(self, header: Header, payload: bytes, now_ns: int) -> ConfigVersion | None:
        self._said_goodbye = header.kind == Kind.DISCONNECT
        try:
            return self._configs.add(header, payload, now_ns) if header.kind == Kind.CONFIG else None
        except UdpsError as error:
            size = describe(payload) if header.fragments == 1 else f"{header.fragments} fragments"
            self.reject(1, f"an unreadable CONFIG of {size}: {error}")
            return None

    def _take(self, datagrams: Datagrams, now_ns: int, now: float, last: bool) -> None:
        if len(datagrams.offsets):
            self.heard_at = now
            self._take_datagrams(datagrams, now_ns, now)
        self._release(datagrams.buffer, now_ns, now, last)

    def _take_datagrams(self, datagrams: Datagrams, now_ns: int, now: float) -> None:
        headers, is_data = read_headers(datagrams.buffer, datagrams.offsets, datagrams.sizes)
        pieces, eras = Fragments.of(datagrams, headers), []
        if np.count_nonzero(is_data) < len(pieces):
            eras = self._read_others(datagrams, is_data)
            pieces = pieces.take(is_data.nonzero()[0])
        if self._era is None:
            if not eras:
                self._trouble = self._trouble or ("DATA comes, but no CONFIG" if len(pieces) else None)
                return
            self._on_era(eras.pop(0)[1], datagrams.buffer, now_ns, now)
        start, upcoming = 0, [era for _, era in eras]
        for stop, era in eras:
            if era != self._newest_era():
                self._sequence(pieces.cut(start, stop), upcoming, datagrams.buffer, now_ns, now)
                self._on_era(era, datagrams.buffer, now_ns, now)
                start = stop
        self._sequence(pieces.cut(start, len(pieces)), [], datagrams.buffer, now_ns, now)

    def _read_others(self, datagrams: Datagrams, is_data: Array) -> list[tuple[int, ConfigVersion]]:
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

    def _newest_era(self) -> ConfigVersion | None:
        return self._changes[-1].era if self._changes else self._era

    def _on_era(self, era: ConfigVersion, buffer: Array, now_ns: int, now: float) -> None:
        newest, sequencer = self._newest_era(), self._sequencer
        if newest is None:
            sequencer.layout_counter = era.counter
            self._begin(era)
        elif era.decoder is newest.decoder:
            if era.counter != newest.counter and not self._changes:  # a restart, which the DATA will show
                self._era, sequencer.layout_counter = era, era.counter
        elif self._replaced and era == self._replaced[0] and abs(now_ns - self._replaced[1]) < SECOND_NS // 2:
            self.heartbeat.prompt(now)  # most likely an old CONFIG that the new one overtook
        else:
            self._replaced = newest, now_ns
            position = sequencer.position(era.counter)
            unreleased = sequencer.next is None or position >= sequencer.next
            same_run = unreleased or distance(era.counter, newest.counter) > 0
            if same_run and sequencer.reaches(position, now_ns):
                self._changes.append(_ConfigChange(era, position, now_ns))
            else:
                self._restart(era, era.counter, buffer, now_ns, now)

    def _begin(self, era: ConfigVersion) -> None:
        self._era, self._trouble = era, None
        self.timeline.begin(era.decoder.layout, clocked=era.hrt_freq > 0)

    def _restart(
        self, era: ConfigVersion | None, counter: int, buffer: Array, now_ns: int, now: float
    ) -> None:
        """End this run of the counter. The next starts near `counter`, in `era` or else in the newest."""
        self._release(buffer, now_ns, now, last=True)
        ended = self._sequencer
        self._sequencer = Sequencer(self.tally, ended.layout_counter if era is None else era.counter)
        era = era or self._era
        assert era is not None
        self._begin(era)
        if ended.top is not None and ended.next is not None:
            self._ended = ended.top, counter, now_ns
            self.tally["restarts"] += 1
            self.timeline.expect_gap(Cause.SOURCE_RESTART)

    def _sequence(
        self, pieces: Fragments, upcoming: list[ConfigVersion], buffer: Array, now_ns: int, now: float
    ) -> None:
        if not len(pieces) or self._era is None:
            return
        if not self._era.hrt_freq and abs(pieces.arrival_ns.item(0) - self._data_ns) > SECOND_NS:
            self._sequencer.forget()  # with no clock, the same hrt is no sign of a repeat
        self._data_ns, self._said_goodbye = pieces.arrival_ns.item(-1), False
        eras = [self._era, *(change.era for change in self._changes), *upcoming]
        pieces, misfits = sift(pieces, eras, buffer)
        if misfits:
            self._sequencer.counted.add(misfits.counters)
            self._reject_misfits(misfits, self._era, now)
        for _ in range(_MAX_RESTARTS):
            pieces = self._without_stragglers(pieces, now_ns)
            if not len(pieces) or not len(pieces := self._sequencer.add(pieces)):
                break
            self._restart(None, pieces.position.item(0), buffer, now_ns, now)
            self.heartbeat.prompt(now)
        else:
            self.reject(len(pieces), "the counter of the DATA messages falls back again and again")
        if self._sequencer.outdated:
            self._sequencer.outdated = False
            self._trouble = "DATA comes with counters from before the layout in force"
            self.heartbeat.prompt(now)

    def _reject_misfits(self, misfits: WrongSizeMessages, era: ConfigVersion, now: float) -> None:
        found, expected = describe(misfits.example), era.decoder.expected_size
        self.reject(len(misfits.counters), f"a DATA payload of {found}, where the layout takes {expected}")
        self.heartbeat.prompt(now)

    def _without_stragglers(self, pieces: Fragments, now_ns: int) -> Fragments:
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
            hurry = last or abs(now_ns - heard_ns) > REORDER_WAIT_NS or sequencer.next is None
            self._publish(sequencer.release(now_ns, hurry=hurry, stop_at=position), buffer, now_ns, now)
            if sequencer.next is not None and sequencer.next < position:
                return
            self._changes.popleft()
            sequencer.layout_counter = era.counter
            self._begin(era)
        if len(sequencer.held):
            self._publish(sequencer.release(now_ns, hurry=last), buffer, now_ns, now)
        if len(sequencer.held):
            sequencer.expire(now_ns, hurry=last)

    def _publish(self, released: Released, buffer: Array, now_ns: int, now: float) -> None:
        assert self._era is not None
        decoded, gaps, last_gap, misfits = unpack(released, self._era, buffer)
        if misfits:
            self._reject_misfits(misfits, self._era, now)
        if decoded:
            self.timeline.add(decoded, gaps)
            self._accepted(now)
        if len(last_gap):
            self.timeline.add_gap(last_gap, now_ns)
