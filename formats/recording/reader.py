"""Reading recordings: one file or a rotated run, StreamHub's or a real FileWriter's."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from os import PathLike
from pathlib import Path

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import Batch, Cause, Gap
from ...signals.descriptions import only_adds_units
from ...signals.layout import Signal
from ..suggestions import did_you_mean
from .filewriter import BadRecording, CutHeader
from .names import parse_recording_name, recordings_by_source
from .recorded_file import (
    BATCH_BYTES,
    Clock,
    RecordedFile,
    packet_times,
    row_times,
    sample_times,
    signal_shape,
)

AnyPath = str | PathLike[str]


class Recording:
    """The rows of one source, through one or more files. `recording[name]` is a signal's values."""

    def __init__(self, files: Sequence[RecordedFile]) -> None:
        self.files = tuple(files)
        self.source = files[0].origin.source
        self.label = files[0].origin.label
        self.clock: Clock = files[0].clock
        self.signals: dict[str, Signal] = {s.name: s for file in files for s in file.layout.signals}
        *self._first_rows, self.rows = accumulate((file.rows for file in files), initial=0)

    def __repr__(self) -> str:
        name = self.source or self.files[0].path.name
        counts = f"{self.rows} rows, {len(self.signals)} signals, {len(self.files)} files"
        return f"<Recording of {name}: {counts}>"

    def __len__(self) -> int:
        return self.rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.signals)

    def __getitem__(self, name: str) -> Array:
        return self.values(name)

    @property
    def gaps(self) -> list[Gap]:
        """The gaps in row order. A file that is cut, or missing from the middle of a run, makes one too."""
        gaps: list[Gap] = []
        for index, (first, file) in enumerate(zip(self._first_rows, self.files, strict=True)):
            previous = self.files[index - 1]
            missing = file.origin.before.rows - previous.origin.before.rows - previous.rows
            if index and missing > 0:
                around_ns = self.times_ns(None, max(first - 1, 0), first + 1).tolist() or [file.origin.run]
                gaps.append(Gap(first, missing, None, around_ns[0], around_ns[-1], Cause.DISK))
            gaps += [gap._replace(row=first + gap.row) for gap in file.gaps]
        cut = self.files[-1].cut_end()
        return [*gaps, cut._replace(row=self.rows)] if cut else gaps

    def values(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        """Return the rows of a signal or `name[i]`: memory-mapped within one file, a copy across several.

        Raises `KeyError` for an unknown name, and `BadRecording` if the signal changes within those rows.
        """
        parts = [_values(file, name)[rows] for file, rows in self._spans(name, start, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def times_ns(self, name: str | None = None, start: int = 0, stop: int | None = None) -> Ints:
        """Return the time of each row, or of each value of the signal `name`. `clock` gives the origin.

        Raises as `values` does, and `BadRecording` if the recording has no times.
        """
        if any(file.clock == "none" for file in self.files):
            raise BadRecording(f"{self.files[0].path} has no times: it has no sidecar and no Time signal")
        return np.concatenate([_times(file, name, rows) for file, rows in self._spans(name, start, stop)])

    def batches(self, max_bytes: int = BATCH_BYTES) -> Iterator[Batch]:
        """Yield the whole recording in order and in constant memory, as batches of native values."""
        for file in self.files:
            yield from file.batches(max_bytes)

    def segments(self) -> list["Recording"]:
        """This recording, split wherever the source changed its signals. Gaining a unit is no change."""
        pairs = enumerate(pairwise(self.files), 1)
        changes = [i for i, (a, b) in pairs if not only_adds_units(a.layout, b.layout)]
        return [Recording(self.files[i:j]) for i, j in pairwise([0, *changes, len(self.files)])]

    def _spans(self, name: str | None, start: int, stop: int | None) -> list[tuple[RecordedFile, slice]]:
        start, stop, _ = slice(start, stop).indices(self.rows)
        spans = [
            (file, slice(max(start - first, 0), min(stop - first, file.rows)))
            for first, file in zip(self._first_rows, self.files, strict=True)
            if max(start, first) < min(stop, first + file.rows)
        ] or [(self.files[-1], slice(0, 0))]
        if name is not None:
            self._check_signal(name, [file for file, _ in spans])
        return spans

    def _check_signal(self, name: str, files: Sequence[RecordedFile]) -> None:
        if not any(file.layout.locate(name) for file in self.files):
            raise KeyError(f"the recording has no signal {name!r}{did_you_mean(name, self.signals)}")
        places = [file.layout.locate(name) for file in files]
        forms = {place and (place.signal.type, place.signal.shape) for place in places}
        if len(forms) > 1 or None in forms:
            raise BadRecording(f"the source changed {name!r} during this run; read each of its segments()")


def read_recording(path: AnyPath | Iterable[AnyPath], *, whole_run: bool = False) -> Recording:
    """Open a file, several files of one source, or a directory that holds one source's run.

    With `whole_run`, the other files of the same source and run are included. Raises `BadRecording` unless
    the files are exactly one recording, and `OSError` if one cannot be read.
    """
    found = read_recordings([path] if isinstance(path, str | PathLike) else path, whole_run=whole_run)
    if len(found) > 1:
        firsts = ", ".join(recording.files[0].path.name for recording in found[:5])
        raise BadRecording(
            f"these are {len(found)} recordings, of different sources or runs: they begin with {firsts}. "
            "Give one file, with whole_run=True for the rest of its run"
        )
    return found[0]


def read_recordings(paths: Iterable[AnyPath], *, whole_run: bool = False) -> list[Recording]:
    """Like `read_recording`, but return one recording per source and run, or per file with no sidecar."""
    names = [Path(path) for path in paths]
    listed = (sorted(path.glob("*.bin")) if path.is_dir() else [path] for path in names)
    files = _open([file for each in listed for file in each])
    if not files:
        raise BadRecording(f"there is no recording in {', '.join(map(str, names)) or 'an empty list'}")
    if whole_run:
        runs = {_run_of(file) for file in files}
        files += [file for file in _open(_same_source_paths(files)) if _run_of(file) in runs]
    grouped: dict[object, dict[Path, RecordedFile]] = {}
    for file in files:
        grouped.setdefault(_run_of(file), {})[file.path.resolve()] = file
    return [
        Recording(sorted(run.values(), key=lambda file: (file.origin.before.rows, file.path.name)))
        for run in grouped.values()
    ]


def _open(paths: Sequence[Path]) -> list[RecordedFile]:
    """Open files. If there are several, skip any that ends inside its header and never had a row."""
    if len(paths) == 1:
        return [RecordedFile(paths[0])]
    files = []
    for path in paths:
        with suppress(CutHeader):
            files.append(RecordedFile(path))
    return files


def _same_source_paths(files: Sequence[RecordedFile]) -> list[Path]:
    names = ((file.path.parent, parse_recording_name(file.path.name)) for file in files)
    sources = {(directory, parsed[0]) for directory, parsed in names if parsed}
    return [path for directory, source in sources for path in recordings_by_source(directory)[source]]


def _run_of(file: RecordedFile) -> object:
    return (file.origin.source, file.origin.run) if file.clock == "unix" else file.path.resolve()


def _values(file: RecordedFile, name: str) -> Array:
    place = file.layout.locate(name)
    assert place
    values = file[place.signal.name]
    return values if place.element is None else values.reshape(-1, place.signal.elements)[:, place.element]


def _times(file: RecordedFile, name: str | None, rows: slice) -> Ints:
    place = None if name is None else file.layout.locate(name)
    shape = signal_shape(place.signal) if place and place.element is None else ()
    result = np.empty((rows.stop - rows.start, *shape), np.int64)
    for first, timing in file.timings(rows.start):
        if first >= rows.stop:
            break
        if first + timing.rows > rows.start:
            if place and (place.element is not None or place.signal.has_channels):
                times_ns = np.broadcast_to(packet_times(timing)[:, None], (timing.rows, math.prod(shape)))
            else:
                times_ns = sample_times(timing, place.group) if place else row_times(timing)
            taken = times_ns[max(rows.start - first, 0) : rows.stop - first].reshape(-1, *shape)
            result[max(first - rows.start, 0) :][: len(taken)] = taken
    return result
