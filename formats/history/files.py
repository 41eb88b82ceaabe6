"""The paths of a signal's history files, and the notes that hold what the `.shist` layout cannot."""

import hashlib
import itertools
import math
import re
from pathlib import Path

import msgspec

from ...signals.arrays import Floats
from ...signals.layout import split_key
from ..atomic import replace_file
from ..filenames import escape_name, unescape_name
from .shist import MAX_TIME_S, HistoryFileError, RingFile, RingHeader, TimeRange

ARCHIVE = ".shist"
CAPTURE = ".cap"
TREND = ".trend"
GAPS = ".gaps"  # in the same layout; a pair is the last sample's time before a gap and the first after it
NOTES = ".notes"
SUMMARY = ".sum"  # follows the whole name of the file that it summarises

NOTES_VERSION = 1

_MAX_STEM_BYTES = 200  # leaves room for suffixes within the usual 255
_DIGEST_BYTES = 8
_DIGEST = re.compile(f"~[0-9a-f]{{{2 * _DIGEST_BYTES}}}$")


class Notes(msgspec.Struct, frozen=True, kw_only=True):
    """Written only for a signal whose path or header does not tell the whole truth."""

    version: int = NOTES_VERSION
    key: str
    envelope_until_s: float | None = None  # pairs up to here are extremes, though `decimation` is 1
    exact_s: tuple[TimeRange, ...] = ()  # earlier stretches of the archive that have every sample
    # By suffix, the times between which a file's pairs were lost to damage.
    lost_s: dict[str, tuple[TimeRange, ...]] = msgspec.field(default_factory=dict)

    def exact_ranges(self, archive: RingHeader) -> list[TimeRange]:
        """Return the stretches in which an archive was written with every sample, ends included."""
        ranges = list(self.exact_s)
        if archive.decimation <= 1:
            ranges.append((math.nextafter(self.envelope_until_s or -math.inf, math.inf), math.inf))
        clipped = ((max(t0_s, archive.oldest_s), min(t1_s, archive.newest_s)) for t0_s, t1_s in ranges)
        return [(t0_s, t1_s) for t0_s, t1_s in clipped if archive.length and t0_s <= t1_s]

    def is_exact(self, archive: RingHeader, t0_s: float, t1_s: float) -> bool:
        """Return whether an archive has every sample from one stored time to another."""
        exact = any(first_s <= t0_s and t1_s <= last_s for first_s, last_s in self.exact_ranges(archive))
        return exact and not any(first_s < t1_s and t0_s < last_s for first_s, last_s in self.lost(ARCHIVE))

    def lost(self, suffix: str) -> tuple[TimeRange, ...]:
        return self.lost_s.get(suffix, ())


def read_notes(path: Path) -> Notes:
    """Return the notes of a signal, given any of its files. Raises `HistoryFileError` if they are damaged."""
    path = path.absolute().with_suffix(NOTES)
    try:
        notes = msgspec.json.decode(path.read_bytes(), type=Notes)
    except FileNotFoundError:
        return Notes(key=_key_from_path(path))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise HistoryFileError(path, str(error)) from error
    if notes.version != NOTES_VERSION:
        raise HistoryFileError(path, f"its version is {notes.version}, and only {NOTES_VERSION} is known")
    return notes


def write_notes(path: Path, notes: Notes) -> None:
    replace_file(path.with_suffix(NOTES), msgspec.json.encode(notes))


def archive_path(root: Path, key: str) -> Path:
    """Return a signal's archive path. Creates its folder, and notes if the path does not give the key."""
    source, name = split_key(key)
    folder = _unique_path(root, source, "")
    folder.mkdir(parents=True, exist_ok=True)
    path = _unique_path(folder, name, ARCHIVE)
    if _key_from_path(path) != key and not path.with_suffix(NOTES).exists():
        write_notes(path, Notes(key=key))
    return path


def key_of_path(path: Path) -> str | None:
    """Return the key that a file's path spells, or None if only its notes can tell."""
    has_digest = any(_DIGEST.search(name) for name in (path.parent.name, path.stem))
    return None if has_digest else _key_from_path(path)


def _key_from_path(path: Path) -> str:
    return f"{unescape_name(path.parent.name)}:{unescape_name(path.stem)}"


def _unique_path(parent: Path, text: str, suffix: str) -> Path:
    """Return a path in `parent` for `text`. A name that is too long or taken is cut and ends in a hash."""
    stem = escape_name(text).encode()
    if 0 < len(stem) <= _MAX_STEM_BYTES:
        path = parent / (stem.decode() + suffix)
        # Some file systems take `a` and `A` for one name.
        if not path.exists() or path in parent.iterdir():
            return path
    digest = hashlib.blake2b(text.encode(), digest_size=_DIGEST_BYTES).hexdigest()
    return parent / f"{stem[: _MAX_STEM_BYTES - len(digest) - 1].decode(errors='ignore')}~{digest}{suffix}"


def set_aside(path: Path) -> Path:
    """Rename a file so that the hub neither reads nor writes it, and return the new path."""
    names = (path.with_name(f"{path.name}.aside{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


def gaps_between(ring: RingFile, t0_s: float, t1_s: float) -> Floats:
    """Return the gaps in a gaps file that overlap a time range, as n × 2 seconds."""
    start, stop = ring.between(t0_s, t1_s)
    gaps = ring.read(max(start - 1, 0), stop)
    return gaps[(gaps[:, 1] > t0_s) & (gaps[:, 0] < t1_s) & (abs(gaps) < MAX_TIME_S).all(axis=1)]
