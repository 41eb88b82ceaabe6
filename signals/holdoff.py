"""Trigger hold-off: each accepted hit suppresses the hits that follow it too soon."""

import numpy as np

from .arrays import Ints


def count_spaced(times_ns: Ints, dead_ns: int) -> tuple[int, int]:
    """Take the first time, then each first one `dead_ns` or more after the last taken.

    Return how many that takes, and the last of them. `times_ns` is in order and not empty.
    """
    size = len(times_ns)
    if times_ns[-1] - times_ns[0] < dead_ns:
        return 1, int(times_ns[0])
    if size == 1 or np.diff(times_ns).min() >= dead_ns:
        return size, int(times_ns[-1])
    # Each choice depends on the last, so use binary lifting: table k maps a hit to the one 2**k choices on.
    jumps = [np.append(times_ns.searchsorted(times_ns + dead_ns), size)]
    while jumps[-1][0] < size:
        jumps.append(jumps[-1].take(jumps[-1]))
    count, last = 1, 0
    for level in reversed(range(len(jumps))):
        if jumps[level][last] < size:
            count, last = count + (1 << level), jumps[level][last]
    return count, int(times_ns[last])
