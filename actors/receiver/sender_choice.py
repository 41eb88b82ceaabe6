"""Following one sender, when several send to a source's port."""

from collections import deque

import numpy as np

from ...formats.datagrams.udpsender import RowFormat
from ...signals.arrays import Array, Ints
from ...signals.clock import SILENCE_NS, SILENT_CYCLES
from ...signals.timeaxis import SECOND_NS
from .datagram_buffer import NO_INTS, Datagrams
from .sender_addresses import describe_sender

Sender = tuple[int, ...]

_WAIT_NS, _WAIT_CYCLES = SECOND_NS // 10, 3
_MAX_CHANGES = 32  # in one call; a program that opens a socket for each datagram is not told apart
_MAX_RIVALS = 16
_MANY_SENDERS = 8  # this many new ones in a short time are one program that keeps opening sockets


class SenderChoice:
    """A restarted application sends from a new port, and so does a second copy of it.

    A new sender's datagrams therefore wait briefly. If the followed sender is heard again, the new one is a
    rival and is ignored. Otherwise it takes over and loses nothing. A rival takes over only after a silence.

    One program may also use several sockets. So a datagram is no rival's if its counter or time lies between
    those of the followed sender, or while new senders keep appearing.
    """

    def __init__(self) -> None:
        self.waiting: Datagrams | None = None
        self.ignored = 0  # datagrams, in the latest call
        self._followed: Sender | None = None
        self._heard_ns = 0
        self._silence_ns = SILENCE_NS
        self._rivals: dict[Sender, int] = {}  # when each was last heard
        self._last_stamp: Array | None = None  # of the last datagram that was chosen
        self._newcomers: deque[tuple[Sender, int]] = deque(maxlen=_MANY_SENDERS)  # with their first arrivals

    def select(self, datagrams: Datagrams, row: RowFormat, cycle_ns: int, now_ns: int | None) -> Datagrams:
        """Return the datagrams to decode, among these and those that waited. Without `now_ns` none waits."""
        chosen = self._choose(datagrams, row, cycle_ns, now_ns)
        if len(chosen.offsets):
            self._last_stamp = row.stamps(chosen.buffer, chosen.offsets[-1:])
        return chosen

    def _choose(self, datagrams: Datagrams, row: RowFormat, cycle_ns: int, now_ns: int | None) -> Datagrams:
        if self.waiting is not None:
            datagrams, self.waiting = self.waiting.concat(datagrams), None
        self.ignored, senders, arrival_ns = 0, datagrams.senders, datagrams.arrival_ns
        if senders is None or not len(arrival_ns):
            return datagrams
        self._followed = self._followed or _sender(senders, 0)
        if not np.count_nonzero(senders != np.array(self._followed)[:, None]):
            self._heard_ns = arrival_ns.item(-1)
            return datagrams
        self._silence_ns = max(SILENCE_NS, SILENT_CYCLES * cycle_ns)
        if self._keeps_changing(_sender(senders, -1), arrival_ns.item(-1)):
            self._followed, self._heard_ns, self._rivals = _sender(senders, -1), arrival_ns.item(-1), {}
            return datagrams
        chosen, start = np.zeros(len(arrival_ns), bool), 0
        stamps = row.stamps(datagrams.buffer, datagrams.offsets)
        for _ in range(_MAX_CHANGES):
            own = start + _is_from(senders[:, start:], self._followed).nonzero()[0]
            if len(own):
                between = NO_INTS if stamps is None else self._between(stamps, own, start)
                chosen[between] = True
                chosen[own], start, self._heard_ns = True, own.item(-1) + 1, arrival_ns.item(own[-1])
                self._note_rivals(datagrams, ~chosen[:start])
                chosen[between] = ~self._is_rival(senders[:, between])
            candidates = start + self._may_take_over(datagrams.take(slice(start, None))).nonzero()[0]
            if not len(candidates):
                break
            start = candidates.item(0)
            if now_ns is not None and abs(now_ns - self._heard_ns) <= max(_WAIT_NS, _WAIT_CYCLES * cycle_ns):
                self.waiting = datagrams.take(candidates)
                break
            self._followed = _sender(senders, start)
            self._rivals.pop(self._followed, None)
        else:
            chosen[start:], self._followed, self._heard_ns = True, _sender(senders, -1), arrival_ns.item(-1)
        self.ignored = int(np.count_nonzero(~chosen)) - (len(self.waiting.offsets) if self.waiting else 0)
        return datagrams.take(chosen)

    def _keeps_changing(self, sender: Sender, arrival_ns: int) -> bool:
        """Note the latest sender, and return whether many new ones have appeared lately."""
        newcomers = self._newcomers
        if all(sender != known for known, _ in newcomers):
            newcomers.append((sender, arrival_ns))
        return len(newcomers) == _MANY_SENDERS and abs(arrival_ns - newcomers[0][1]) <= self._silence_ns

    def _between(self, stamps: Array, own: Ints, start: int) -> Ints:
        """The datagrams from `start` on whose stamps lie between those of the `own` ones around them."""
        indices, last = np.arange(start, own.item(-1)), self._last_stamp
        first = stamps[own[:1]] if last is None or last.dtype != stamps.dtype else last
        bounds, place = np.append(first, stamps[own]), own.searchsorted(indices)
        if stamps.dtype.kind == "u":  # a signed difference is small across a wrap
            bounds, stamps = bounds.view(f"i{stamps.itemsize}"), stamps.view(f"i{stamps.itemsize}")
        with np.errstate(all="ignore"):
            into, span = stamps[indices] - bounds[place], bounds[place + 1] - bounds[place]
        return indices[((into > 0) & (into < span)) | (span < 0)]  # a loop or a restart allows any stamp

    def _note_rivals(self, datagrams: Datagrams, is_rival: Array) -> None:
        assert datagrams.senders is not None
        newest = is_rival.nonzero()[0][-_MAX_RIVALS:].tolist()
        self._rivals |= {_sender(datagrams.senders, i): datagrams.arrival_ns.item(i) for i in newest}
        latest = sorted(self._rivals.items(), key=lambda rival: rival[1])[-_MAX_RIVALS:]
        self._rivals = {rival: ns for rival, ns in latest if abs(self._heard_ns - ns) <= self._silence_ns}

    def _is_rival(self, senders: Array) -> Array:
        is_rival = np.zeros(senders.shape[1], bool)
        for rival in self._rivals:
            is_rival |= _is_from(senders, rival)
        return is_rival

    def _may_take_over(self, datagrams: Datagrams) -> Array:
        """Mark the datagrams of new senders, and those of rivals once the followed sender is silent."""
        assert datagrams.senders is not None
        is_new = ~self._is_rival(datagrams.senders)
        return is_new | (np.abs(datagrams.arrival_ns - self._heard_ns) > self._silence_ns)

    def problem(self) -> str | None:
        """Names the latest rival while it sends."""
        if not self._rivals or self._followed is None:
            return None
        rival, heard_ns = next(reversed(self._rivals.items()))
        if abs(self._heard_ns - heard_ns) > self._silence_ns:
            return None
        other, followed = describe_sender(rival), describe_sender(self._followed)
        return f"{other} also sends to this port, and only {followed} is followed"


def _sender(senders: Array, index: int) -> Sender:
    return tuple(senders[:, index].tolist())


def _is_from(senders: Array, sender: Sender) -> Array:
    return (senders == np.array(sender)[:, None]).all(axis=0)
