"""`streamhub export`."""

import os
import sys
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer

from ..bus.errors import HubError, Refused
from ..formats.atomic import replacing
from ..formats.export.csv_file import write_csv
from ..formats.export.tables import Table, TimeLimits, history_table, recording_table
from ..formats.history.reader import HistoryFile, read_history
from ..formats.recording.reader import Recording, read_recordings
from ..formats.suggestions import did_you_mean
from ..signals.layout import split_key
from ..signals.timeaxis import SECOND_NS

_HISTORY_SUFFIXES = (".shist", ".trend", ".cap")
_HDF5_SUFFIXES = (".h5", ".hdf5")
_TIME_HELP = (
    "Unix seconds, a date and time (2026-03-01T14:05:00, local unless it has a zone), "
    "or +SECONDS from the first row."
)

Input = Recording | HistoryFile


def export(
    files: Annotated[list[Path], typer.Argument(metavar="FILE…", help="Recordings, captures or history.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .h5 or .csv file to write.")],
    signal: Annotated[
        list[str] | None, typer.Option("--signal", "-s", help="A name or source:name. Repeatable.")
    ] = None,
    t0: Annotated[str | None, typer.Option("--from", metavar="TIME", help=_TIME_HELP)] = None,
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
    if not all(table.notes["exact"] for table in tables):
        print("Some of this history holds the extremes of several samples, not every sample.")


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
    known = {word: None for item in inputs for name, key in _keys(item).items() for word in (name, key)}
    if unknown := [word for word in chosen or () if word not in known]:
        raise Refused(f"these files have no signal {unknown[0]!r}{did_you_mean(unknown[0], known)}")
    wanted = set(chosen or known)
    tables = []
    for item in inputs:
        if names := [name for name, key in _keys(item).items() if name in wanted or key in wanted]:
            is_history = isinstance(item, HistoryFile)
            tables.append(history_table(item, limits) if is_history else recording_table(item, names, limits))
    return tables


def _keys(item: Input) -> dict[str, str]:
    """Each signal's name, and its key."""
    if isinstance(item, HistoryFile):
        return {split_key(item.key)[1]: item.key}
    return {name: f"{item.source or item.files[0].path.stem}:{name}" for name in item.signals}


def _time_limits(inputs: Sequence[Input], t0: str | None, t1: str | None) -> TimeLimits:
    if t0 is None and t1 is None:
        return TimeLimits()
    for item in inputs:
        if isinstance(item, Recording) and item.clock == "none":
            path = item.files[0].path
            raise Refused(f"{path} has no sidecar and no Time signal, so it has no times to select")
    first_ns = min((time for item in inputs if (time := _first_ns(item)) is not None), default=0)
    ends = zip((t0, t1), TimeLimits(), strict=True)
    limits = TimeLimits(*(default if text is None else _parse_time(text, first_ns) for text, default in ends))
    if limits.t0_ns > limits.t1_ns:
        raise Refused(f"--from {t0} is after --to {t1}")
    return limits


def _first_ns(item: Input) -> int | None:
    if not len(item):
        return None
    return round(item.t0 * SECOND_NS) if isinstance(item, HistoryFile) else int(item.times_ns(None, 0, 1)[0])


def _parse_time(text: str, first_ns: int) -> int:
    try:
        if ":" in text or "-" in text[1:5]:
            time_ns = round(datetime.fromisoformat(text).timestamp() * 1e6) * 1000
        else:
            time_ns = round(Decimal(text) * SECOND_NS) + first_ns * text.startswith("+")
    except (ValueError, ArithmeticError):
        raise Refused(f"{text!r} is no time. Give {_TIME_HELP}") from None
    return min(max(time_ns, TimeLimits().t0_ns), TimeLimits().t1_ns)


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
