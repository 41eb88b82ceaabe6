"""Checks what the hub stored and streamed against the sources' records of what they sent."""

import sqlite3
from collections import Counter
from contextlib import closing
from typing import NamedTuple

import numpy as np
from faults.injected_faults import FaultKind, injected_faults_during
from faults.sources import echo_of

from streamhub import read_history, read_recording
from streamhub.signals.batch import DROPS, Cause

SCRIPT_LABEL = "a script's run"
# By kind of reader, the faults that hold it back. What it has yet to read is lost if the receiver then ends.
DELAYS = {
    "streamed": {FaultKind.BROKER_OUT},
    "recorded": {
        FaultKind.BROKER_OUT,
        FaultKind.REGISTRY_OUT,
        FaultKind.RECORDER_OUT,
        FaultKind.STALLED_DISK,
    },
    "captured": {FaultKind.BROKER_OUT, FaultKind.REGISTRY_OUT, FaultKind.STORE_OUT},
    "history": {FaultKind.BROKER_OUT, FaultKind.REGISTRY_OUT, FaultKind.HISTORY_OUT, FaultKind.STALLED_DISK},
}
LOSSES = {FaultKind.SOURCE, FaultKind.RECEIVER_DOWN, FaultKind.RECEIVER_PAUSED}


class Discontinuity(NamedTuple):
    """The rows from `first` up to `stop` are missing. `gaps` are the gaps that the hub reported there."""

    first: int
    stop: int
    gaps: list
    between_runs: bool


class RowTracker:
    """Tracks the rows that one reader got from one source.

    It stores only the discontinuities, so its memory is otherwise constant.
    """

    def __init__(self, name, source, first_row=0):
        """With no `first_row`, any row may be the first."""
        self.name, self.source = f"{name} of {source.name}", source
        self.next_row, self.rows = first_row, 0
        self.discontinuities, self.problems = [], []
        self._time_ns, self._gaps, self._between_runs = 0, [], False

    def begin_run(self):
        self._between_runs = True

    def add(self, rows, times_ns, gaps):
        self._gaps = [gap._replace(row=0) for gap in self._gaps] + list(gaps)
        if not len(rows):
            return
        rows = rows.astype(np.int64)
        expected = np.append(rows[0] if self.next_row is None else self.next_row, rows[:-1] + 1)
        places = {*np.flatnonzero(rows != expected).tolist(), *(gap.row for gap in self._gaps)} - {len(rows)}
        for place in sorted(places):
            here = [gap for gap in self._gaps if gap.row == place]
            if place or self.next_row is not None:
                between_runs = self._between_runs and not place
                self.discontinuities.append(
                    Discontinuity(int(expected[place]), int(rows[place]), here, between_runs)
                )
        if (steps := np.diff(times_ns, prepend=self._time_ns)).min() < 0:
            self.problems.append(f"{self.name}: time fell by {-steps.min()} ns at row {rows[steps.argmin()]}")
        self._gaps = [gap for gap in self._gaps if gap.row == len(rows)]
        self.next_row, self._time_ns, self._between_runs = int(rows[-1]) + 1, times_ns[-1], False
        self.rows += len(rows)


class Audit:
    def __init__(self, injected_faults):
        """`injected_faults` are those of the hub. Each source has its own."""
        self._injected_faults = injected_faults
        self.problems = []
        self.counts = Counter()

    def check_rows(self, tracker, kind):
        """Check that a reader reached the source's last row, and that every missing row is explained."""
        if tracker.next_row != tracker.source.rows:
            self.problems.append(f"{tracker.name} ends at row {tracker.next_row} of {tracker.source.rows}")
        self._check_discontinuities(tracker, kind)

    def _check_discontinuities(self, tracker, kind):
        self.problems += tracker.problems
        self.counts[f"{kind}: rows"] += tracker.rows
        for discontinuity in tracker.discontinuities:
            if explanation := self._explain(tracker.source, discontinuity, kind):
                self.counts[f"{kind}: rows {explanation}"] += discontinuity.stop - discontinuity.first
            else:
                self.problems.append(_describe(tracker, discontinuity))

    def _faults_during(self, source, first, stop, kinds):
        """Return those of `kinds` that together lasted while some rows were sent, or else none."""
        periods = [
            one for one in (*self._injected_faults, *source.injected_faults) if one.fault_kind in kinds
        ]
        return injected_faults_during(periods, source.sent_at(first), source.sent_at(stop))

    def _went_with_receiver(self, source, first, stop, kind):
        """Whether rows were a reader's backlog when the receiver ended, or were sent while it was down."""
        behind = self._faults_during(source, first, stop, LOSSES | DELAYS[kind])
        return FaultKind.RECEIVER_DOWN in behind and bool(self._faults_during(source, stop, stop, LOSSES))

    def _explain(self, source, discontinuity, kind):
        """Return why the missing rows could not be kept, or None if they could, or if the hub hides them."""
        first, stop, gaps, between_runs = discontinuity
        if (missing := stop - first) < 0:
            return None
        causes = {gap.cause for gap in gaps} - {Cause.SILENCE}
        counted = sum(gap.rows or (gap.messages or 0) * source.rows_per_message for gap in gaps)
        lost = source.lost_rows(first, stop)
        # A reader that missed batches counts the rows that the hub received in them. It cannot know of rows
        # that the network lost in the same range.
        is_exact = missing - (lost if causes & {Cause.BUS, Cause.DISK} else 0) <= counted <= missing
        if is_exact and missing <= lost:
            return "lost by the network"
        at_source = self._faults_during(source, first, stop, LOSSES)
        if is_exact and at_source and not causes & {Cause.BUS, Cause.DISK}:
            return "in exact gaps, at a fault of the source or the receiver"
        if (
            counted <= missing
            and Cause.HUB_RESTART in causes
            and self._went_with_receiver(source, first, stop, kind)
        ):
            return "in gaps at a receiver's restart"
        # Nothing is retained for a tool, so a stream that is slow to catch up is told what it missed.
        if is_exact and kind == "streamed" and self._faults_during(source, first, stop, DELAYS[kind]):
            return "in exact gaps, after an outage of the broker"
        full = self._faults_during(source, first, stop, set(FaultKind))
        if FaultKind.FULL_DISK in full and (
            (is_exact and Cause.DISK in causes) or (counted <= missing and between_runs)
        ):
            return "between runs, after a full disk stopped one"
        # If a restarted source's counter is ahead of its old one, the hub sees a loss of the wrong size.
        if causes and at_source and any(first <= row <= stop for row in source.restarts):
            return "in gaps at a source's restart"
        return None

    def recordings(self, directory, source, first_row, whole_runs):
        """`whole_runs` has, by run and source, the range of rows that was sent during a script's run."""
        tracker = RowTracker("the recording", source, first_row)
        ranges = {run: sent[source.name] for run, sent in whole_runs.items()}
        expected, found, previous_run = {run: set() for run in ranges}, {run: [] for run in ranges}, None
        for file in self._files(sorted(directory.glob(f"{source.name}_*.bin"))):
            origin, rows = file.files[0].origin, file["Row"]
            if origin.label != SCRIPT_LABEL:
                if origin.run != previous_run:
                    tracker.begin_run()
                previous_run = origin.run
                tracker.add(rows, file.times_ns("Row"), file.gaps)
                for run, (first, stop) in ranges.items():
                    expected[run].update(rows[(first <= rows) & (rows < stop)].tolist())
            elif origin.run in ranges:
                found[origin.run] += rows.tolist()
                if any(gap.cause in DROPS for gap in file.gaps):
                    self.problems.append(
                        f"{file.files[0].path} has dropped rows, and its script was not told"
                    )
        self.check_rows(tracker, "recorded")
        for run, rows in found.items():
            self.counts["rows in scripts' whole runs"] += len(rows)
            if (missing := expected[run] - set(rows)) or len(set(rows)) < len(rows):
                self.problems.append(
                    f"a script's run {run} of {source.name} repeats rows or lacks {len(missing)}"
                )

    def captures(self, directory, sources):
        for file in self._files(sorted(directory.glob("*.bin"))):
            source = next(source for source in sources if source.name == file.source)
            tracker = RowTracker(f"the capture {file.files[0].path.name}", source, first_row=None)
            tracker.add(file["Row"], file.times_ns("Row"), file.gaps)
            self._check_discontinuities(tracker, "captured")
        for index in directory.glob(".index.sqlite"):
            with closing(sqlite3.connect(index)) as database:
                if (result := database.execute("PRAGMA integrity_check").fetchone()) != ("ok",):
                    self.problems.append(f"{index}: {result}")

    def _files(self, paths):
        """Yield the files that pass the checks. Each needs a sidecar with ascending times for all rows."""
        for path in paths:
            self.counts[f"files in {path.parent.name}"] += 1
            try:
                file = read_recording(path)
                assert file.clock == "unix" and file.files[0].timed_rows == file.rows, "rows have no times"
                assert not file.files[0].partial_row_bytes, "it ends within a row"
                assert (file["Echo"] == echo_of(file["Row"])).all(), "a row has the values of another row"
                for name in file:
                    times_ns = file.times_ns(name)
                    assert (np.diff(times_ns.ravel()) >= 0).all(), f"the time of {name} goes backward"
            except (ValueError, AssertionError) as error:
                self.problems.append(f"{path}: {error}")
            else:
                yield file

    def history(self, directory, sources, damaged_signals):
        for path in sorted(directory.glob("*/*")):
            if ".aside" in path.name:
                if (path.parent.name, path.name.partition(".")[0]) not in damaged_signals:
                    self.problems.append(f"{path} was set aside")
            elif path.suffix in (".shist", ".trend", ".cap"):
                self.counts["files in history"] += 1
                try:
                    file = read_history(path)
                    assert (np.diff(file.t) >= 0).all(), "time goes backward"
                    if path.stem == "Row":
                        assert (np.diff(file.v) >= 0).all(), "rows are out of order"
                        self._check_history_gaps(file, next(s for s in sources if s.name == path.parent.name))
                except (ValueError, AssertionError) as error:
                    self.problems.append(f"{path}: {error}")

    def _check_history_gaps(self, file, source):
        if file.exact and file.path.suffix == ".shist":
            self.counts["history: rows of exact files"] += len(file)
            for before in np.flatnonzero(np.diff(file.v) != 1):
                t0, t1 = file.t[before : before + 2]
                marked = (file.gaps[:, 0] <= t1) & (file.gaps[:, 1] >= t0)
                assert marked.any(), f"rows {file.v[before : before + 2]} at {t0:.2f} have no gap between"
                self._check_history_loss(source, int(file.v[before]) + 1, int(file.v[before + 1]))
            if len(file) and file.v[-1] + 1 < source.rows:
                self._check_history_loss(source, int(file.v[-1]) + 1, source.rows)

    def _check_history_loss(self, source, first, stop):
        """History's gaps have no cause or size, so only the faults of that time can explain them."""
        if stop - first != source.lost_rows(first, stop):
            behind = self._faults_during(
                source, first, stop, {*LOSSES, *DELAYS["history"], FaultKind.FULL_DISK}
            )
            is_excused = FaultKind.FULL_DISK in behind or self._went_with_receiver(
                source, first, stop, "history"
            )
            assert stop > first and (is_excused or self._faults_during(source, first, stop, LOSSES)), (
                f"rows {first} to {stop} could have been kept "
                f"(sent from {source.sent_at(first):.2f} to {source.sent_at(stop):.2f})"
            )


def _describe(tracker, discontinuity):
    source, (first, stop, gaps, between_runs) = tracker.source, discontinuity
    reported = ", ".join(f"{gap.cause.name} of {gap.rows} rows, {gap.messages} messages" for gap in gaps)
    return (
        f"{tracker.name}: row {stop} follows row {first - 1}{' in a new run' * between_runs} "
        f"(sent at {source.sent_at(max(first - 1, 0)):.2f} and {source.sent_at(stop):.2f}; "
        f"the network lost {source.lost_rows(first, stop)}), with {reported or 'no gap'}"
    )
