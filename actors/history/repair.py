"""Opening and repairing a signal's files, so that damage loses only the pairs that it touched."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...formats.history.files import (
    ARCHIVE,
    CAPTURE,
    GAPS,
    NOTES,
    TREND,
    Notes,
    read_notes,
    set_aside,
    write_notes,
)
from ...formats.history.shist import MAX_TIME_S, NO_PAIRS, RingFile, TimeRange, read_header, to_seconds
from ...signals.arrays import Floats
from .files import SignalFiles
from .incidents import Incidents
from .sizing import MIN_CAPACITY
from .tier import UNREADABLE, Tier

_GAP_INTERVALS = 1.5  # an interval between samples that is this many times the usual one is taken for a gap
_GAP_CELLS = 2.5  # likewise in an envelope, where two neighbouring pairs can be two cells apart


def load_notes(path: Path, key: str | None, incidents: Incidents) -> Notes:
    """Return an archive's notes. Unreadable ones are replaced, and then nothing stored counts as exact.

    Raises one of `UNREADABLE` if that needs the `key`, and it is not known.
    """
    try:
        return read_notes(path)
    except UNREADABLE as error:
        if key is None:
            raise
        try:
            notes = Notes(key=key, envelope_until_s=read_header(path).newest_s)
        except (*UNREADABLE, FileNotFoundError):
            notes = Notes(key=key)
        set_aside(path.with_suffix(NOTES))
        write_notes(path, notes)
        incidents.report_damage(
            f"{error}; the stored samples of {key} are kept, but are not known to be exact"
        )
        return notes


def load_files(files: SignalFiles) -> None:
    """Read the headers of a signal's files, and repair the damage that they show."""
    _check(files, Tier.load)
    try:
        files.find_ends()
    except UNREADABLE:
        verify_files(files)


def verify_files(files: SignalFiles) -> None:
    """Read all of a signal's files, and repair any damage. This takes as long as they are large."""
    files.is_verified = True
    if _check(files, Tier.verify) or not files.has_ends:
        files.find_ends()


def _check(files: SignalFiles, check: Callable[[Tier], list[TimeRange] | None]) -> bool:
    """Return whether anything was repaired."""
    repaired = False
    for tier in files.tiers:
        try:
            if lost_s := check(tier):
                files.incidents.report_damage(
                    f"{tier.path} lacks pairs that its header counts; the rest is kept"
                )
                _note_lost(files, tier, lost_s)
        except UNREADABLE as error:
            _salvage(files, tier)
            files.incidents.report_damage(f"{error}; what is intact is kept, and the file is set aside")
            repaired = True
    return repaired


def _salvage(files: SignalFiles, tier: Tier) -> None:
    """Replace a damaged file with one that has its intact pairs."""
    is_gaps = tier.path.suffix == GAPS
    try:
        header = tier.header if tier.header.capacity else read_header(tier.path)
        ring = RingFile(tier.path, header)
    except UNREADABLE:
        lost_s = [(0.0, float(to_seconds(files.clock.time_ns())))]
        if not is_gaps:
            _note_lost(files, tier, lost_s)
        tier.replace_damaged(MIN_CAPACITY, 1, [])
    else:
        with ring:
            runs, lost_s = ring.find_intact()
            if not is_gaps:
                _note_lost(files, tier, lost_s)
            tier.replace_damaged(header.capacity, header.decimation, ring.intact_chunks(runs))
    if is_gaps:
        _note_lost(files, tier, lost_s)
    files.writer.adopt_size()


def _note_lost(files: SignalFiles, tier: Tier, lost_s: list[TimeRange]) -> None:
    suffix, archive = tier.path.suffix, files.archive
    if suffix == GAPS:
        _restore_gaps(files, lost_s)
        return
    if suffix == ARCHIVE:
        files.was_interrupted |= _lost_its_end(tier, lost_s)
    elif suffix == TREND and len(archive) and _lost_its_end(tier, lost_s):
        lost_s[-1] = lost_s[-1][0], min(lost_s[-1][1], archive.header.oldest_s)  # the rest is made again
    elif suffix == CAPTURE and lost_s and not lost_s[0][0]:
        return  # none of it is left
    files.notes_file.set_lost(suffix, [*files.notes.lost(suffix), *lost_s])


def _lost_its_end(tier: Tier, lost_s: list[TimeRange]) -> bool:
    try:
        return bool(lost_s) and lost_s[-1][1] > read_header(tier.path).newest_s
    except UNREADABLE:
        return bool(lost_s)


def _restore_gaps(files: SignalFiles, lost_s: list[TimeRange]) -> None:
    """Find the lost gaps again, as the intervals in the archive that are longer than usual."""
    with files.gaps.tier.open() as ring:
        found = [NO_PAIRS, *ring.intact_chunks(ring.find_intact()[0])]
    found = [gaps[(gaps[:, 0] <= gaps[:, 1]) & (gaps[:, 1] < MAX_TIME_S)] for gaps in found]
    if len(files.archive):
        with files.archive.open() as ring:
            last = NO_PAIRS
            for pairs in ring.intact_chunks(ring.find_intact()[0]):
                times, last = np.append(last[:, 0], pairs[:, 0]), pairs[-1:]
                gaps = _long_intervals(times, exact=files.notes.is_exact(ring.header, times[0], times[-1]))
                found += [gaps[(gaps[:, 0] >= t0_s) & (gaps[:, 0] < t1_s)] for t0_s, t1_s in lost_s]
    files.gaps.capacity = files.gaps.tier.header.capacity
    files.gaps.store(np.unique(np.concatenate(found), axis=0))


def _long_intervals(times: Floats, *, exact: bool) -> Floats:
    if len(times) < 3:
        return NO_PAIRS
    usual_s = np.median(np.diff(times)) if exact else np.median(times[2:] - times[:-2])
    longest_s = usual_s * (_GAP_INTERVALS if exact else _GAP_CELLS) + 2 * np.spacing(times[-1])
    (at,) = (np.diff(times) > longest_s).nonzero()
    return np.column_stack([times[at], times[at + 1]])
