"""Any bytes as a script of traffic for the receiver's protocols, for the property test and the fuzzer."""

import io
import struct

import msgspec
import numpy as np
from wire import MS, START_NS, S, Wire, config

from streamhub.formats.datagrams import udps
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.rows import packed_row

_RATES = (0.0, 1000.0, 3e6, 1e-300, 1e300)
_FREQUENCIES = (S, 0, 1, 2_893_437_000, 2**64 - 1)
_PAUSES_NS = (0, 1000, MS, MS, MS, 30 * MS, 3 * S, -MS, 5000 * S, -3600 * S)
_JUMPS = (1, 1, 1, 1, 1, 1, 0, 2, -1, -3, 1000, -1000, 2**31)


class Script:
    def __init__(self, content):
        self._content = io.BytesIO(content)
        self._size = len(content)

    @property
    def over(self):
        return self._content.tell() >= self._size

    def bytes(self, count):
        return self._content.read(count).ljust(count, b"\0")

    def below(self, limit):
        return self.bytes(1)[0] % limit

    def pick(self, choices):
        return choices[self.below(len(choices))]

    def layout(self):
        count = 1 + self.below(4)
        signals = [
            Signal(
                f"s{index}",
                self.pick(udps.TYPES),
                self.pick([(), (), (3,), (2, 2)]),
                quant=self.pick([None, None, None, "int8"]),
                range_max=self.pick([1.0, 1e300]),
                time_mode=self.pick(udps.TIME_MODES),
                sampling_rate=self.pick(_RATES),
                time_signal=self.pick([None, *range(count)]),
            )
            for index in range(count)
        ]
        return Layout(tuple(signals), accumulate=self.pick([False, True]))

    def spoil(self, datagram):
        """Mostly it stays as it is."""
        at = self.below(len(datagram))
        match self.below(24):
            case 1:
                return [datagram[:at] + self.bytes(1) + datagram[at + 1 :]]
            case 2:
                return [datagram[:at]]
            case 3:
                return []
            case 4:
                return [datagram] * 2
        return [datagram]

    def deliver(self, wire, datagrams):
        wire.arrive(
            [d for datagram in datagrams for d in self.spoil(datagram)], wire.now_ns + self.pick(_PAUSES_NS)
        )
        if self.below(32) == 1:
            wire.stream.dropped(3, START_NS + wire.now_ns)
        if self.below(3) == 1:
            wire.flush()


def play_udps(content):
    """`Wire` checks each batch. Afterwards a well-behaved source must get through."""
    script, wire = Script(content), Wire()
    layout, counter, hrt = script.layout(), script.pick([0, 2**32 - 3]), 0
    wire.arrive(config(layout, counter, script.pick(_FREQUENCIES)))
    while not script.over:
        if script.below(12) == 1:
            layout = script.pick([layout, script.layout()])
            script.deliver(wire, config(layout, counter, script.pick(_FREQUENCIES)))
        form = udps.DataFormat(layout)
        rows = 1 + script.below(3) * bool(form.row_bytes)
        payload = form.encode_prefix(hrt, rows) + script.bytes(4) * form.size(rows)
        datagrams = udps.encode_message(
            udps.Kind.DATA, counter, payload[: form.size(rows)], script.pick([999, 999, 16, 3])
        )
        script.deliver(wire, datagrams[:: script.pick([1, -1])])
        counter += script.pick(_JUMPS)
        hrt = (hrt + script.pick((*_PAUSES_NS, 2**63))) % 2**64
    _recover(wire)


def _recover(wire):
    good = Layout((Signal("good", "int64"),))
    for counter in range(30):
        payload = struct.pack("<Qq", 12345 + counter * 100 * MS, counter)
        datagrams = config(good) + udps.encode_message(udps.Kind.DATA, counter, payload)
        wire.arrive(datagrams, wire.now_ns + 100 * MS).flush(30 * MS)
    assert wire.values("good")[-5:] == list(range(25, 30))
    assert min(value or 0 for value in msgspec.structs.astuple(wire.counts)[:-1]) >= 0


def play_rows(content):
    """Every datagram of the right size is a row, or is counted."""
    script = Script(content)
    counter = Signal("Counter", script.pick(udps.TYPES[:8]))
    wave = Signal("w", "uint8", (3,), time_mode="FIRST_SAMPLE", sampling_rate=script.pick(_RATES))
    row = msgspec.structs.replace(
        packed_row(Layout((counter, Signal("Time", script.pick(udps.TYPES)), wave))),
        counter_signal=script.pick([0, None]),
        time_signal=script.pick([1, None]),
        time_unit_ns=script.pick([1, 1000, MS, S]),
        datagrams_per_row=script.pick([1, 1, 3]),
    )
    wire, value = Wire(row), script.pick([0, 2**63, 250])
    while not script.over:
        value = (value + script.pick(_JUMPS)) % 2**64
        head = np.array([value], np.uint64).astype(counter.dtype).tobytes()
        script.deliver(wire, [head + script.bytes(row.size - len(head))])
    counts = wire.flush(last=True).counts
    if row.datagrams_per_row == 1:
        assert wire.packets + counts.bad_packets + (counts.late_packets or 0) == wire.arrived
