"""The datagram of a stock MARTe2 `UDPSender`: one bare row, described by something else."""

import msgspec

from ..signals.layout import Layout

MAX_DATAGRAM_BYTES = 65507


class RowFormat(msgspec.Struct, frozen=True, kw_only=True):
    """Where the signals are in a datagram. Scalars have time mode PACKET, and arrays FIRST_SAMPLE."""

    layout: Layout
    offsets: tuple[int, ...]  # of each signal, in bytes
    size: int  # of a datagram, in bytes; any bytes between the signals are padding
    datagrams_per_row: int = 1  # each writing GAM sends the datagram, and the last one is the row
    time_signal: int | None = None  # indices into the layout's signals
    counter_signal: int | None = None
    time_unit_ns: int = 1000
