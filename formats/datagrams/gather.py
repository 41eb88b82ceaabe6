"""Copying values out of many packets at once, with no Python loop over the packets."""

import numpy as np

from ...signals.arrays import Array, Ints

_NARROW_BYTES = 32  # numpy fetches shorter runs faster by stride than by index
_MANY_RUNS = 2048
_MAX_PADDING = 4  # times the useful bytes
_TAIL_BYTES = 64  # after joined messages, so that the first fields of a short one can be read


def windows(buffer: Array, dtype: np.dtype) -> Array:
    """A view with an item at every byte, so that indexing it with byte offsets gathers those items."""
    return np.ndarray((len(buffer) - dtype.itemsize + 1,), dtype, buffer, strides=(1,))


def _run(size_bytes: int) -> np.dtype:
    return np.dtype((np.void, size_bytes))


def gather_runs(buffer: Array, starts: Ints, dtype: np.dtype, count: int) -> Array:
    """`count` values from each of `signals × packets` starts, as `signals × samples`."""
    return np.ascontiguousarray(windows(buffer, _run(count * dtype.itemsize))[starts]).view(dtype)


def gather_columns(buffer: Array, packets: Ints, offsets: Ints, dtype: np.dtype, count: int) -> Array:
    """As `gather_runs`, for signals at fixed, ascending `offsets` from the start of each packet."""
    run_bytes = count * dtype.itemsize
    if run_bytes < _NARROW_BYTES and len(offsets) * len(packets) >= _MANY_RUNS:
        first = int(offsets[0])
        width = int(offsets[-1]) + run_bytes - first
        if width <= _MAX_PADDING * len(offsets) * run_bytes:
            rows = windows(buffer, _run(width))[packets + first]
            item = dtype if count == 1 else _run(run_bytes)
            columns = np.ndarray((width - run_bytes + 1, len(packets)), item, rows, strides=(1, width))
            return np.ascontiguousarray(columns[offsets - first]).view(dtype)
    return gather_runs(buffer, offsets[:, None] + packets, dtype, count)


def gather_ragged(buffer: Array, starts: Ints, dtype: np.dtype, counts: Ints) -> Array:
    """As `gather_runs`, with a count for each packet."""
    longest, total = int(counts.max()), int(counts.sum())
    fits = int(starts[-1].max()) + longest * dtype.itemsize <= len(buffer)
    if fits and longest * len(counts) <= _MAX_PADDING * total:
        padded = gather_runs(buffer, starts, dtype, longest)
        wanted = (np.arange(longest, dtype=np.int32) < counts.astype(np.int32)[:, None]).ravel()
        return padded[np.broadcast_to(wanted, padded.shape)].reshape(len(starts), total)
    into = np.arange(total) - (counts.cumsum() - counts).repeat(counts)
    return gather_runs(buffer, starts.repeat(counts, axis=1) + into * dtype.itemsize, dtype, 1)


def join_fragments(buffer: Array, offsets: Ints, sizes: Ints, firsts: Ints) -> tuple[Array, Ints]:
    """Join each message's fragments, which start at `firsts`. Return a new buffer and offsets into it."""
    longest = int(sizes.max())
    short = sizes != longest
    short[firsts - 1] = False  # what follows a message's last fragment does no harm
    compact = longest >= _TAIL_BYTES and longest * len(sizes) <= _MAX_PADDING * int(sizes.sum())
    if compact and not short.any() and int(offsets.max()) + longest <= len(buffer):
        return windows(buffer, _run(longest))[offsets].view(np.uint8), firsts * longest
    view = buffer.data
    spans = zip(offsets.tolist(), (offsets + sizes).tolist(), strict=True)
    joined = b"".join([view[start:stop] for start, stop in spans] + [bytes(_TAIL_BYTES)])
    return np.frombuffer(joined, np.uint8), (sizes.cumsum() - sizes)[firsts]
