"""The `.shist` file: a 64-byte header, then a ring of float64 (time, value) pairs in time order."""

import itertools
import os
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from ...signals.arrays import Floats, Ints
from ...signals.timeaxis import SECOND_NS

MAGIC = b"SHR1"
VERSION = 1
MAX_FIELD = 2**32 - 1
MAX_TIME_S = 9e9  # the most that int64 nanoseconds hold
PAIR_BYTES = 16
CHUNK_PAIRS = 1 << 16

NO_PAIRS: Floats = np.zeros((0, 2))

_HEADER = struct.Struct("<4s5I2d24x")
_PROBE_PAIRS = 512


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


def to_seconds(t_ns: Ints | int) -> Floats:
    """Convert to stored seconds. Whole seconds are split off first, which halves the rounding error."""
    whole, rest = np.divmod(t_ns, SECOND_NS)
    return whole + rest / SECOND_NS


def to_nanoseconds(t_s: Floats | float) -> Ints:
    whole = np.floor(t_s)
    return whole.astype(np.int64) * SECOND_NS + np.rint((t_s - whole) * SECOND_NS).astype(np.int64)


class RingFile:
    """An open `.shist` file. Pairs are `n × 2` arrays, indexed from the oldest.

    Unless `header` is given, it is read and checked against the data. Damage raises `HistoryFileError`.
    """

    def __init__(self, path: Path, header: RingHeader | None = None, *, writable: bool = False) -> None:
        self.path = path
        self._fd = os.open(path, os.O_RDWR if writable else os.O_RDONLY)
        try:
            self.header = header or self._read_header()
            if header is None and not self._header_matches_data():
                self._keep_ordered_part()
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
        pairs = np.empty((max(stop - start, 0), 2), "<f8")
        for offset, part in self._parts(start, pairs):
            if os.preadv(self._fd, [part], offset) < len(part):
                raise HistoryFileError(self.path, "it was cut short")
        return pairs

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

    def _read_header(self) -> RingHeader:
        raw = os.pread(self._fd, _HEADER.size, 0)
        if len(raw) < _HEADER.size or not raw.startswith(MAGIC):
            raise HistoryFileError(self.path, f"it does not begin with a {MAGIC.decode()} header")
        _, version, *fields = _HEADER.unpack(raw)
        header = RingHeader(*fields)
        if version != VERSION:
            raise HistoryFileError(self.path, f"its version is {version}, and only {VERSION} is known")
        if header.head >= header.capacity or header.length > header.capacity:
            raise HistoryFileError(self.path, f"its head or count is past its capacity of {header.capacity}")
        size, needed = os.fstat(self._fd).st_size, _HEADER.size + header.capacity * PAIR_BYTES
        if size < needed:
            raise HistoryFileError(self.path, f"it has {size} bytes, and its capacity needs {needed}")
        return header if header.length else header._replace(oldest_s=0.0, newest_s=0.0)

    def _header_matches_data(self) -> bool:
        oldest_s, newest_s = self.header.oldest_s, self.header.newest_s
        if not len(self):
            return True
        plausible = -MAX_TIME_S < oldest_s <= newest_s < MAX_TIME_S
        return plausible and (self.time(0), self.time(len(self) - 1)) == (oldest_s, newest_s)

    def _keep_ordered_part(self) -> None:
        """Keep the longest ordered run. A power cut or a killed reference hub leaves a stale header."""
        start = stop = run_start = seen = 0
        last_s = 0.0
        for chunk in self.chunks(0, len(self)):
            times = np.append(last_s, chunk[:, 0])
            times[(times == 0) | ~(np.abs(times) < MAX_TIME_S)] = np.nan  # 0: never written
            (breaks,) = (~(times[1:] >= times[:-1])).nonzero()
            edges = np.concatenate([[run_start], seen + breaks, [seen + len(chunk)]])
            longest = np.diff(edges).argmax()
            if edges[longest + 1] - edges[longest] > stop - start:
                start, stop = int(edges[longest]), int(edges[longest + 1])
            run_start, seen, last_s = edges[-2], edges[-1], times[-1]
        if stop - start < max(len(self) / 2, 2):
            raise HistoryFileError(self.path, "its times are out of order")
        self.header = self.header._replace(
            head=(self.header.head - len(self) + stop) % self.header.capacity,
            length=stop - start,
            oldest_s=self.time(start),
            newest_s=self.time(stop - 1),
        )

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
            if len(ring) > CHUNK_PAIRS:  # a large file must be on disk before it replaces another
                os.fsync(ring._fd)
        return ring.header
