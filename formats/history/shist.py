"""The `.shist` file: a 64-byte header, then a ring of float64 (time, value) pairs in time order."""

import itertools
import math
import os
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...signals.arrays import Floats, Ints
from ...signals.timeaxis import SECOND_NS

MAGIC = b"SHR1"
VERSION = 1
MAX_FIELD = 2**32 - 1
MAX_TIME_S = 9e9  # the most that int64 nanoseconds hold
PAIR_BYTES = 16
CHUNK_PAIRS = 1 << 16

TimeRange = tuple[float, float]  # Unix seconds

NO_PAIRS: Floats = np.zeros((0, 2))

_HEADER = struct.Struct("<4s5I2d24x")
_PROBE_PAIRS = 512
# Other hubs store times that jitter, so a pair near an end of the ring may lie just beyond that end's time.
_JITTER_PAIRS = 4096
_JITTER_S = 1.0


class HistoryFileError(ValueError):
    """The file is not in the history format, or is damaged."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} cannot be read as history: {cause}")


class RingHeader(NamedTuple):
    capacity: int
    head: int = 0  # where the next pair goes
    length: int = 0  # the format's `count`
    decimation: int = 1
    oldest_s: float = 0.0
    newest_s: float = 0.0

    def thinned(self, cell: int) -> int:
        """Return the `decimation` after each `cell` pairs are reduced to their two extremes."""
        return self.decimation if cell <= 2 else min(max(self.decimation, 2) * cell // 2, MAX_FIELD)


class IntactRun(NamedTuple):
    start: int
    stop: int
    first_s: float
    last_s: float


def read_header(path: Path) -> RingHeader:
    """Return a file's header without looking at its data. Raises `HistoryFileError` if it is not valid."""
    with path.open("rb", buffering=0) as file:
        raw = file.read(_HEADER.size)
    if len(raw) < _HEADER.size or not raw.startswith(MAGIC):
        raise HistoryFileError(path, f"it does not begin with a {MAGIC.decode()} header")
    _, version, *fields = _HEADER.unpack(raw)
    header = RingHeader(*fields)
    if version != VERSION:
        raise HistoryFileError(path, f"its version is {version}, and only {VERSION} is known")
    if header.head >= header.capacity or header.length > header.capacity:
        raise HistoryFileError(path, f"its head or count is past its capacity of {header.capacity}")
    return header if header.length else header._replace(oldest_s=0.0, newest_s=0.0)


def to_seconds(t_ns: Ints | int) -> Floats:
    """Convert to stored seconds. Whole seconds are split off first, which halves the rounding error."""
    whole, rest = np.divmod(t_ns, SECOND_NS)
    return whole + rest / SECOND_NS


def to_nanoseconds(t_s: Floats | float) -> Ints:
    whole = np.floor(t_s)
    return whole.astype(np.int64) * SECOND_NS + np.rint((t_s - whole) * SECOND_NS).astype(np.int64)


class RingFile:
    """An open `.shist` file. Pairs are `n × 2` arrays, indexed from the oldest.

    Unless `header` is given, it is read and checked against the data. A power cut or a killed reference hub
    leaves the two at odds. Then the ring is narrowed to its intact pairs, and `lost_s` has what is missing.
    Any other damage raises `HistoryFileError`, on opening or from the read that meets it.
    """

    def __init__(self, path: Path, header: RingHeader | None = None, *, writable: bool = False) -> None:
        self.path = path
        self.lost_s: list[TimeRange] = []
        self._fd = os.open(path, os.O_RDWR if writable else os.O_RDONLY)
        try:
            self.header = header or read_header(path)
            if header is None:
                self._check_size()
                if not self._header_matches_data():
                    self._narrow_to_intact()
        except BaseException:
            os.close(self._fd)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)

    def __len__(self) -> int:
        return self.header.length

    def read(self, start: int, stop: int) -> Floats:
        pairs = self._read_unchecked(start, stop)
        # A later time is no damage here: a running hub may have overwritten the oldest pairs.
        if not self._within(pairs[:, 0], start, self.header.oldest_s, MAX_TIME_S).all():
            raise HistoryFileError(self.path, "some of its pairs are missing or overwritten")
        return pairs

    def _read_unchecked(self, start: int, stop: int) -> Floats:
        """Pairs past the end of a cut file are NaN."""
        pairs = np.empty((max(stop - start, 0), 2), "<f8")
        for offset, part in self._parts(start, pairs):
            if (size := os.preadv(self._fd, [part], offset)) < len(part):
                np.frombuffer(part, "<f8")[size // PAIR_BYTES * 2 :] = np.nan
        return pairs

    def _within(self, times: Floats, start: int, first_s: float, last_s: float) -> NDArray[np.bool_]:
        """Return which of the times from index `start` on lie in a range, give or take jitter at its ends."""
        inside = (times >= first_s) & (times <= last_s)
        if not inside.all():
            index, near = np.arange(start, start + len(times)), min(len(self) // 8, _JITTER_PAIRS)
            inside |= (index < near) & (times < first_s) & (times > first_s - _JITTER_S)
            inside |= (index >= len(self) - near) & (times > last_s) & (times < last_s + _JITTER_S)
        return inside

    def chunks(self, start: int, stop: int, size: int = CHUNK_PAIRS) -> Iterator[Floats]:
        for first in range(start, stop, size):
            yield self.read(first, min(first + size, stop))

    def between(self, t0_s: float, t1_s: float) -> tuple[int, int]:
        """Return the start and stop index of the pairs from `t0_s` to `t1_s`, both included."""
        start = self.search(t0_s)
        return start, max(start, self.search(t1_s, "right"))

    def search(self, t_s: float, side: Literal["left", "right"] = "left") -> int:
        """`searchsorted` on the times. Interpolation usually needs one read, where bisection needs 20."""
        low, high = 0, len(self)
        low_s, high_s = self.header.oldest_s, self.header.newest_s
        if (ends := (bisect_left if side == "left" else bisect_right)((low_s, high_s), t_s)) != 1:
            return high if ends else low
        steps = itertools.count(1)
        while low < high:
            interpolate = next(steps) % 3 and 0 <= t_s - low_s < high_s - low_s
            share = (t_s - low_s) / (high_s - low_s) if interpolate else 0.5
            start = max(low, min(low + int(share * (high - low)) - _PROBE_PAIRS // 2, high - _PROBE_PAIRS))
            times = self.read(start, min(start + _PROBE_PAIRS, high))[:, 0]
            # A running hub may have overwritten the oldest pairs since the header was read.
            times[times > self.header.newest_s] = self.header.oldest_s
            at = int(times.searchsorted(t_s, side))
            if at == 0:
                high, high_s = start, float(times[0])
            elif at == len(times):
                low, low_s = start + at, float(times[-1])
            else:
                return start + at
        return low

    def append(self, pairs: Floats, decimation: int = 1) -> None:
        """Append pairs, overwriting the oldest. A kill at any moment leaves a valid file.

        The header drops the pairs to be overwritten first, and includes the new ones only once written.
        """
        step = max(self.header.capacity // 4, 1)  # so that the header never drops the whole ring
        for first in range(0, len(pairs), step):
            part = pairs[first : first + step]
            if (excess := len(self) + len(part) - self.header.capacity) > 0:
                kept = len(self) - excess
                self._write_header(self.header._replace(length=kept, oldest_s=self.time(excess)))
            for offset, data in self._parts(len(self), np.ascontiguousarray(part, "<f8")):
                self._write(offset, data)
            capacity, head, length, _, oldest_s, _ = self.header
            ends_s = oldest_s if length else float(part[0, 0]), float(part[-1, 0])
            head = (head + len(part)) % capacity
            self._write_header(RingHeader(capacity, head, length + len(part), decimation, *ends_s))

    def retract(self, count: int) -> None:
        """Remove the newest `count` pairs."""
        length, head = len(self) - count, (self.header.head - count) % self.header.capacity
        newest_s = self.time(length - 1) if length else self.header.oldest_s
        self._write_header(self.header._replace(head=head, length=length, newest_s=newest_s))

    def _parts(self, start: int, pairs: Floats) -> Iterator[tuple[int, memoryview]]:
        """The file offsets and the bytes of `pairs` placed at `start`: two parts where the ring wraps."""
        capacity = self.header.capacity
        slot = (self.header.head - len(self) + start) % capacity
        for first, part in ((slot, pairs[: capacity - slot]), (0, pairs[capacity - slot :])):
            if len(part):
                yield _HEADER.size + first * PAIR_BYTES, part.data.cast("B")

    def time(self, index: int) -> float:
        return float(self.read(index, index + 1)[0, 0])

    def _write(self, offset: int, data: memoryview) -> None:
        while data:
            written = os.pwrite(self._fd, data, offset)
            offset, data = offset + written, data[written:]

    def _write_header(self, header: RingHeader) -> None:
        self._write(0, memoryview(_HEADER.pack(MAGIC, VERSION, *header)))
        self.header = header

    def _check_size(self) -> None:
        size, needed = os.fstat(self._fd).st_size, _HEADER.size + self.header.capacity * PAIR_BYTES
        if size < needed:
            raise HistoryFileError(self.path, f"it has {size} bytes, and its capacity needs {needed}")

    def _unchecked_time(self, index: int) -> float:
        return float(self._read_unchecked(index, index + 1)[0, 0])

    def _header_matches_data(self) -> bool:
        oldest_s, newest_s = self.header.oldest_s, self.header.newest_s
        if not len(self):
            return True
        ends_s = self._unchecked_time(0), self._unchecked_time(len(self) - 1)
        return -MAX_TIME_S < oldest_s <= newest_s < MAX_TIME_S and ends_s == (oldest_s, newest_s)

    def _narrow_to_intact(self) -> None:
        runs, self.lost_s = self.find_intact()
        if len(runs) != 1 or runs[0].first_s > runs[0].last_s:
            raise HistoryFileError(self.path, "its times are out of order")
        start, stop, oldest_s, newest_s = runs[0]
        head = (self.header.head - len(self) + stop) % self.header.capacity
        self.header = self.header._replace(
            head=head, length=stop - start, oldest_s=oldest_s, newest_s=newest_s
        )

    def find_intact(self) -> tuple[list[IntactRun], list[TimeRange]]:
        """Scan the whole ring. Return its runs of undamaged pairs, and the times between which some are lost.

        A pair is damaged if it is cut off, or if its time is outside the ring's, as that of zeros is.
        """
        if not len(self):
            return [], []
        head_s, tail_s = self._unchecked_time(0), self._unchecked_time(len(self) - 1)
        oldest_s = self.header.oldest_s if abs(self.header.oldest_s) < MAX_TIME_S else 1.0
        newest_s = self.header.newest_s if abs(self.header.newest_s) < MAX_TIME_S else 1.0
        if oldest_s != head_s:
            oldest_s = head_s if 1 <= head_s < oldest_s else max(oldest_s, 1.0)
        newest_s = tail_s if newest_s < tail_s < MAX_TIME_S else newest_s
        edges: list[int] = []
        slots, capacity = (os.fstat(self._fd).st_size - _HEADER.size) // PAIR_BYTES, self.header.capacity
        for start in range(0, len(self), CHUNK_PAIRS):
            slot = (self.header.head - len(self) + start) % capacity
            if slots <= slot <= capacity - CHUNK_PAIRS and not len(edges) % 2:
                continue  # this chunk is cut off as well
            times = self._read_unchecked(start, min(start + CHUNK_PAIRS, len(self)))[:, 0]
            intact = self._within(times, start, oldest_s, newest_s)
            edges += (start + np.flatnonzero(np.diff(intact, prepend=bool(len(edges) % 2)))).tolist()
        edges += [len(self)] * (len(edges) % 2)
        runs = [
            IntactRun(start, stop, self._unchecked_time(start), self._unchecked_time(stop - 1))
            for start, stop in zip(edges[::2], edges[1::2], strict=True)
        ]
        before_s = [math.nextafter(oldest_s, -math.inf), *(run.last_s for run in runs)]
        after_s = [*(run.first_s for run in runs), math.nextafter(newest_s, math.inf)]
        lost_s = list(zip(before_s, after_s, strict=True))
        if runs and runs[-1].stop == len(self):
            lost_s.pop()
        if runs and (runs[0].start == 0 or newest_s < head_s < MAX_TIME_S):  # or the ring had just wrapped
            lost_s.pop(0)
        return runs, lost_s

    def intact_chunks(self, runs: Iterable[IntactRun]) -> Iterator[Floats]:
        """Yield the pairs of runs that `find_intact` returned."""
        for run in runs:
            for start in range(run.start, run.stop, CHUNK_PAIRS):
                yield self._read_unchecked(start, min(start + CHUNK_PAIRS, run.stop))

    @classmethod
    def create(
        cls, path: Path, capacity: int, decimation: int = 1, chunks: Iterable[Floats] = ()
    ) -> RingHeader:
        """Write a new file with these pairs, and return its header. What is not written stays sparse."""
        with path.open("wb", buffering=0) as file:
            file.truncate(_HEADER.size + capacity * PAIR_BYTES)
        with cls(path, RingHeader(capacity, decimation=decimation), writable=True) as ring:
            ring._write_header(ring.header)
            for pairs in chunks:
                ring.append(pairs, decimation)
        return ring.header
