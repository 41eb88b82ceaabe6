"""A short fault run, and tests that its audit detects unexplained missing rows."""

from types import SimpleNamespace

import numpy as np
import pytest
from faults.audit import Audit, RowTracker
from faults.injected_faults import FaultKind, Period
from faults.injections import ENVIRONMENT_FAULTS
from faults.run import fault_run

from streamhub.signals.batch import Cause, Gap


def test_every_row_is_accounted_for_after_faults_of_every_kind(plant):
    names = [
        *(name for name in ENVIRONMENT_FAULTS if name != "damaged_registry"),  # that restart takes too long
        "kill recorder",
        "pause store",
        "kill broker",
        "pause recorder",
        "kill receiver",
    ]
    audit = fault_run(plant, 1, "split", names, seconds=2.5, durations_s=(0.3, 0.6))
    assert audit.problems == []
    assert audit.counts["recorded: rows"] and audit.counts["commands done"] and audit.counts["pushes"]


def gap(cause, rows=None):
    return Gap(2, rows, None, 0, 0, cause)


def down(fault_kind, began, ended):
    return Period(began, ended, FaultKind[fault_kind])


@pytest.mark.parametrize(
    ("rows", "gaps", "faults", "passes"),
    [
        ([0, 1, 99], [gap(Cause.SKIPPED, 97)], [down("RECEIVER_PAUSED", 0, 99)], True),
        ([0, 1, 99], [gap(Cause.SKIPPED, 96)], [down("RECEIVER_PAUSED", 0, 99)], False),
        ([0, 1, 99], [gap(Cause.SKIPPED, 97)], [down("BROKER_OUT", 0, 99)], False),
        ([0, 1, 99], [gap(Cause.BUS, 97)], [down("RECORDER_OUT", 0, 99)], False),
        ([0, 1, 99], [], [down("RECEIVER_DOWN", 0, 99)], False),
        ([0, 1, 99], [gap(Cause.HUB_RESTART)], [down("RECEIVER_DOWN", 0, 99)], True),
        ([0, 1, 99], [gap(Cause.HUB_RESTART)], [down("RECEIVER_DOWN", 0, 50)], False),
        (
            [0, 1, 99],
            [gap(Cause.HUB_RESTART)],
            [down("RECORDER_OUT", 0, 60), down("RECEIVER_DOWN", 50, 99)],
            True,
        ),
        (
            [0, 1, 99],
            [gap(Cause.HUB_RESTART)],
            [down("STORE_OUT", 0, 60), down("RECEIVER_DOWN", 50, 99)],
            False,
        ),
        (
            [0, 1, 99],
            [gap(Cause.HUB_RESTART)],
            [down("RECEIVER_DOWN", 0, 50), down("RECORDER_OUT", 40, 99)],
            False,
        ),
        ([0, 1, *range(1, 100)], [gap(Cause.HUB_RESTART)], [down("RECEIVER_DOWN", 0, 99)], False),
        (range(1, 100), [], [], False),
        (range(99), [], [], False),
    ],
)
def test_the_audit_accepts_only_missing_rows_that_a_gap_and_a_fault_account_for(rows, gaps, faults, passes):
    source = SimpleNamespace(name="rig", rows=100, rows_per_message=1, restarts=[], injected_faults=[])
    source.sent_at, source.lost_rows = float, lambda *_: 0
    tracker, audit = RowTracker("a reader", source), Audit(faults)
    tracker.add(np.array(rows), np.array(rows), gaps)
    audit.check_rows(tracker, "recorded")
    assert (not audit.problems) == passes
