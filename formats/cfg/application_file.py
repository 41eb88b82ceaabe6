"""The application's file that a source's row was read from, and reading that row again after an edit."""

import hashlib
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...signals.layout import Layout, Signal
from ..datagrams.udpsender import RowFormat
from .application import find_senders
from .row_formats import scalar_signals, with_sampling_rate
from .tree import MAX_FILE_BYTES, CfgError
from .values import read_tree


class ApplicationFile(msgspec.Struct, frozen=True, kw_only=True):
    path: str  # absolute
    digest: str  # of the content that the source's row was read from
    sender: str
    port: str | None  # the sender's `Port` as written there, unless the source has its own
    counter_step: int | None = None  # the source's `CounterStep`


def digest_of(path: str) -> str:
    """A hash of a file's content. Raises `OSError`."""
    with Path(path).open("rb") as file:
        return hashlib.sha256(file.read(MAX_FILE_BYTES + 1)).hexdigest()


def reread_row(file: ApplicationFile, old: RowFormat) -> tuple[RowFormat, str]:
    """Return the row that the file describes now, and its sender's `Port` as written.

    What the hub's configuration said about `old` is kept for the signals of the same names.
    Raises `CfgError` if the file cannot be read, or no longer describes that sender's row.
    """
    root = read_tree(Path(file.path))
    sender = next((sender for sender in find_senders(root) if sender.name == file.sender), None)
    if sender is None:
        raise CfgError(f"{file.path} has no UDPSender {file.sender}")
    new = sender.row
    signals = tuple(_with_old_rate(signal, old.layout) for signal in new.layout.signals)
    row = replace(
        old,
        layout=Layout(signals),
        offsets=new.offsets,
        size=new.size,
        datagrams_per_row=new.datagrams_per_row,
        stamp_datagram=0,
        time_signal=_same_signal(old, old.time_signal, scalar_signals(new, "iuf")),
        counter_signal=_same_signal(old, old.counter_signal, scalar_signals(new, "iu")),
        counter_step=None,
    )
    row = sender.with_timer(sender.with_stamp_datagram(row), file.path)
    step, unix_time = file.counter_step or row.counter_step, old.unix_time and row.time_signal is not None
    return replace(row, timer=old.timer, counter_step=step, unix_time=unix_time), sender.written_port


def _with_old_rate(signal: Signal, old: Layout) -> Signal:
    place = old.places.get(signal.name)
    return with_sampling_rate(signal, place.signal.sampling_rate) if place else signal


def _same_signal(old: RowFormat, index: int | None, candidates: dict[str, int]) -> int | None:
    return None if index is None else candidates.get(old.layout.signals[index].name)
