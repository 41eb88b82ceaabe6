"""The receiver's protocols with no socket: datagrams and times go in, and every batch is checked."""

import numpy as np

from streamhub.actors.receiver.datagram_buffer import DatagramBuffer
from streamhub.actors.receiver.row_stream import RowStream
from streamhub.actors.receiver.sender_addresses import pack_sender
from streamhub.actors.receiver.source_stream import FlushMode
from streamhub.actors.receiver.udps_stream import UdpsStream
from streamhub.formats.datagrams import udps
from streamhub.signals.batch import Cause

START_NS = 1_800_000_000 * 10**9
US, MS, S = 10**3, 10**6, 10**9


def config(layout, counter=0, hrt_freq=S, fragment_bytes=60_000):
    return udps.encode_message(
        udps.Kind.CONFIG, counter, udps.encode_config(layout, hrt_freq), fragment_bytes
    )


def data(layout, counter, hrt, *values, fragment_bytes=60_000):
    """The datagrams of one message, with one value or list for each signal."""
    columns = [np.array(v, s.wire_dtype).ravel() for s, v in zip(layout.signals, values, strict=True)]
    rows = next((len(c) for s, c in zip(layout.signals, columns, strict=True) if s.elements == 1), 1)
    payload = udps.DataFormat(layout).encode_prefix(hrt, rows) + b"".join(c.tobytes() for c in columns)
    return udps.encode_message(udps.Kind.DATA, counter, payload, fragment_bytes)


class Published:
    """Batches, which must keep the promises of signals/batch.py and timeaxis.py."""

    def __init__(self):
        self.batches = []
        self._newest_ns = {}

    def add(self, batch):
        self._advance(None, batch.packets["time_ns"])
        for name, place in batch.layout.places.items():
            block = batch.blocks[place.group]
            assert block.values.flags.c_contiguous
            assert (
                block.values.shape[1]
                == len(block.axis)
                == batch.first_samples(place.group, len(batch.packets))
            )
            if block.axis.count is not None:
                assert len(block.axis.count) == len(batch.packets)
                assert (block.axis.count >= 1).all()
                assert (block.axis.span_ns >= 0).all()
            self._advance(name, block.axis.times())
        assert (np.diff(batch.gaps["packet"]) >= 0).all()
        assert ((batch.gaps["packet"] >= 0) & (batch.gaps["packet"] <= len(batch.packets))).all()
        assert (batch.gaps["t0_ns"] <= batch.gaps["t1_ns"]).all()
        self.batches.append(batch)

    def _advance(self, name, times):
        times = np.append(self._newest_ns.get(name, 0), times).astype(np.int64)
        assert (times[1:] >= times[:-1]).all(), f"the time of {name} went backward"
        self._newest_ns[name] = times[-1]

    def _columns(self, name):
        return [batch.column(place) for batch in self.batches if (place := batch.layout.locate(name))]

    def values(self, name):
        return [value for values, _, _ in self._columns(name) for value in values.tolist()]

    def times(self, name):
        """Since START_NS."""
        return np.concatenate([axis.times() for _, axis, _ in self._columns(name)]) - START_NS

    @property
    def packets(self):
        return sum(len(batch.packets) for batch in self.batches)

    @property
    def gaps(self):
        """Each as (the number of packets before it, cause, messages)."""
        found, before = [], 0
        for batch in self.batches:
            found += [(before + int(g["packet"]), Cause(g["cause"]), int(g["messages"])) for g in batch.gaps]
            before += len(batch.packets)
        return found


class Wire(Published):
    """A UDPS stream, or with `row` a UDPSender's. Times are nanoseconds since START_NS."""

    def __init__(self, row=None, after_ns=0, timer=None, watcher=None):
        super().__init__()
        self.warnings = []
        arguments = after_ns, self.warnings.append, 0.0
        self.stream = RowStream(row, *arguments, timer, watcher) if row else UdpsStream(*arguments)
        self.now_ns = self.arrived = 0
        self.buffer = DatagramBuffer(keeps_senders=self.stream.needs_senders)

    def arrive(self, datagrams, at_ns=None, port=1):
        sender = pack_sender("127.0.0.1", port) if self.buffer.keeps_senders else ()
        self.now_ns = self.now_ns + US if at_ns is None else at_ns
        self.arrived += len(datagrams)
        for datagram in datagrams:
            start = self.buffer.reserve(len(datagram))
            self.buffer.memory[start : start + len(datagram)] = np.frombuffer(datagram, np.uint8)
            self.buffer.occupy(len(datagram))
            self.buffer.add_read(np.array([[start, len(datagram), START_NS + self.now_ns, 0, *sender]]).T)
        return self

    def play(self, arrivals, flush_ns=12 * MS):
        """Deliver (arrival, datagram[, port]), with a flush every `flush_ns` and a last one."""
        play_together([(at_ns, self, *rest) for at_ns, *rest in arrivals], flush_ns)
        return self

    def flush(self, after_ns=0, last=False, mode=FlushMode.NONE):
        self.now_ns += after_ns
        for batch in self.stream.receive(
            self.buffer.take(),
            START_NS + self.now_ns,
            self.now_ns / S,
            FlushMode.ALL if last else mode,
        ):
            assert not any(np.shares_memory(block.values, self.buffer.memory) for block in batch.blocks)
            self.add(batch)
        self.buffer.keep(self.stream.held)
        return self

    @property
    def counts(self):
        return self.stream.counts()

    @property
    def condition(self):
        return self.stream.condition(self.now_ns / S, "no answer")


def play_together(arrivals, flush_ns=12 * MS):
    """Deliver (arrival, wire, datagram[, port]) in order of arrival, and flush as the receiver would."""
    wires, flush_at = dict.fromkeys(wire for _, wire, *_ in arrivals), None
    for at_ns, wire, datagram, *port in sorted(arrivals, key=lambda arrival: arrival[0]):
        if flush_at is not None and at_ns > flush_at:
            for each in wires:
                each.flush(flush_at - each.now_ns)
            flush_at = None
        flush_at = at_ns + flush_ns if flush_at is None else flush_at
        wire.arrive([datagram], at_ns, *port)
    for wire in wires:
        wire.flush(last=True)
