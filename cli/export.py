"""`streamhub export`."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ..bus.errors import HubError, Refused
from ..formats.atomic import replacing
from ..formats.export.csv_file import write_csv
from ..formats.export.tables import Table, TimeLimits, history_table, recording_table, source_name
from ..formats.export.times import TIME_FORMS, parse_time
from ..formats.history.reader import HistoryFile, read_history
from ..formats.history.shist import to_nanoseconds
from ..formats.recording.reader import Recording, read_recordings
from ..formats.recording.sidecar import sidecar_path
from ..formats.suggestions import did_you_mean
from ..signals.layout import split_key

_HISTORY_SUFFIXES = (".shist", ".trend", ".cap")
_ELEMENT = re.compile(r"\[\d+\]$")
_HDF5_SUFFIXES = (".h5", ".hdf5")

Input = Recording | HistoryFile


def export(
    files: Annotated[list[Path], typer.Argument(metavar="FILE…", help="Recordings, captures or history.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .h5 or .csv file to write.")],
    signal: Annotated[
        list[str] | None, typer.Option("--signal", "-s", help="A name, name[i] or source:name. Repeatable.")
    ] = None,
    t0: Annotated[str | None, typer.Option("--from", metavar="TIME", help=TIME_FORMS)] = None,
    t1: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Likewise; included.")] = None,
    whole_run: Annotated[
        bool, typer.Option("--whole-run", help="Add the other files of each file's run.")
    ] = False,
    long: Annotated[bool, typer.Option("--long", help="CSV: a key,t,v line for each sample.")] = False,
) -> None:
    """Convert recordings and history to HDF5 or CSV."""
    if output.suffix.lower() not in (*_HDF5_SUFFIXES, ".csv"):
        raise Refused(f"the output's name must end in .h5 or .csv, and {output} does not")
    try:
        inputs = _open(files, whole_run)
        tables = _tables(inputs, signal, _time_limits(inputs, t0, t1))
    except OSError as error:
        raise Refused(f"cannot read {error.filename}: {error.strerror}") from error
    except ValueError as error:
        raise Refused(str(error)) from error
    _write(output, tables, long)
    rows, gaps = sum(table.rows for table in tables), sum(len(table.gaps) for table in tables)
    print(f"{output}: {rows} rows, {gaps} {'gap' if gaps == 1 else 'gaps'}")
    for file in (file for item in inputs if isinstance(item, Recording) for file in item.files):
        if file.clock == "unix" and file.timed_rows < file.rows:
            print(f"The sidecar of {file.path} ends at row {file.timed_rows}, so later times are estimates.")
        elif file.clock != "unix" and sidecar_path(file.path).exists():
            print(f"The sidecar of {file.path} is damaged, so the hub's times and gaps are lost.")
    if any(table.history and not table.notes["exact"] for table in tables):
        print("Some of this history holds the extremes of several samples, or has lost samples to damage.")


def _open(paths: Sequence[Path], whole_run: bool) -> list[Input]:
    history = [file for path in paths for file in _history_in(path)]
    # A pattern such as `rig_*` matches the sidecars too.
    others = [p.with_suffix(".bin") if p.suffix == ".sidecar" else p for p in paths if not _history_in(p)]
    recordings = read_recordings(others, whole_run=whole_run) if others else []
    return [*(part for recording in recordings for part in recording.segments()), *map(read_history, history)]


def _history_in(path: Path) -> list[Path]:
    if path.is_dir():
        return [] if any(path.glob("*.bin")) else sorted(path.rglob("*.shist"))
    return [path] if path.suffix in _HISTORY_SUFFIXES else []


def _tables(inputs: Sequence[Input], chosen: Sequence[str] | None, limits: TimeLimits) -> list[Table]:
    if unknown := [word for word in chosen or () if not any(_named(item, word) for item in inputs)]:
        known = [
            word for item in inputs for name in _names(item) for word in (name, f"{_source(item)}:{name}")
        ]
        raise Refused(f"these files have no signal {unknown[0]!r}{did_you_mean(unknown[0], known)}")
    tables = []
    for item in inputs:
        if names := [name for word in chosen for name in _named(item, word)] if chosen else _names(item):
            is_history = isinstance(item, HistoryFile)
            tables.append(history_table(item, limits) if is_history else recording_table(item, names, limits))
    return tables


def _source(item: Input) -> str:
    return split_key(item.key)[0] if isinstance(item, HistoryFile) else source_name(item)


def _names(item: Input) -> list[str]:
    return [split_key(item.key)[1]] if isinstance(item, HistoryFile) else list(item.signals)


def _named(item: Input, word: str) -> list[str]:
    """The signals or array elements of an input that a name or a key stands for."""
    names = [word, word.removeprefix(f"{_source(item)}:")]
    if isinstance(item, HistoryFile):
        return [own for own in _names(item) if own in names or _ELEMENT.sub("", own) in names]
    return [name for name in names if item.files[0].layout.locate(name)]


def _time_limits(inputs: Sequence[Input], t0: str | None, t1: str | None) -> TimeLimits:
    if t0 is None and t1 is None:
        return TimeLimits()
    for item in inputs:
        if isinstance(item, Recording) and item.clock == "none":
            path = item.files[0].path
            raise Refused(f"{path} has no sidecar and no Time signal, so it has no times to select")
    first_ns = min((time for item in inputs if (time := _first_ns(item)) is not None), default=0)
    earliest_ns, latest_ns = TimeLimits()
    limits = TimeLimits(
        *(
            default if text is None else min(max(parse_time(text, first_ns), earliest_ns), latest_ns)
            for text, default in ((t0, earliest_ns), (t1, latest_ns))
        )
    )
    if limits.t0_ns > limits.t1_ns:
        raise Refused(f"--from {t0} is after --to {t1}")
    return limits


def _first_ns(item: Input) -> int | None:
    if not len(item):
        return None
    return int(to_nanoseconds(item.t0) if isinstance(item, HistoryFile) else item.times_ns(None, 0, 1)[0])


def _write(output: Path, tables: Sequence[Table], long: bool) -> None:
    """Write to a temporary file and rename it, so that a failed export leaves no partial output."""
    rows = sum(table.rows for table in tables)
    try:
        with (
            replacing(output) as draft,
            typer.progressbar(length=rows, label="Exporting", file=sys.stderr) as bar,
        ):
            if output.suffix.lower() in _HDF5_SUFFIXES:
                from ..formats.export.hdf5_file import write_hdf5  # h5py is slow to import

                write_hdf5(draft, tables, bar.update)
            else:
                write_csv(draft, tables, bar.update, long=long)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise HubError(f"cannot write {output}: {cause}") from error
    except ValueError as error:
        raise Refused(str(error)) from error
