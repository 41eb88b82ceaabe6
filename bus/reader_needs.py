"""What the hub's readers still need of a source, as its publisher knows it."""

from collections.abc import Iterable
from typing import NamedTuple

from ..signals.layout import split_key
from .messages.plan import Plan

READER_ROLES = ("store", "trigger", "history", "recorder")
ON_DEMAND_ROLES = ("trigger", "recorder")  # these read a source only while the plan asks for it

_MAX_STARTS = 16


class _Start(NamedTuple):
    """A change of the plan that may make a reader follow the source, and the oldest batch it would want."""

    plan_version: int
    seq: int


class ReaderNeed:
    """The oldest batch that the reader of one role needs. It stays the same while that reader is silent."""

    def __init__(self, *, needs_all: bool) -> None:
        self._acknowledged_seq = 0 if needs_all else None
        self._starts: list[_Start] = []  # those that the reader has not acknowledged

    @property
    def seq(self) -> int | None:
        """The number of that batch, or None if it needs none."""
        if not self._starts:
            return self._acknowledged_seq
        start_seq = self._starts[0].seq
        return start_seq if self._acknowledged_seq is None else min(start_seq, self._acknowledged_seq)

    def expect_start(self, plan_version: int, seq: int) -> None:
        """Keep the batches from `seq` on until the reader has said what it needs under that plan."""
        if len(self._starts) == _MAX_STARTS:
            seq = self._starts.pop().seq
        self._starts.append(_Start(plan_version, seq))

    def acknowledge(self, plan_version: int, seq: int | None) -> None:
        """Note that under that plan the reader needs the batches from `seq` on, or none."""
        self._acknowledged_seq = seq
        self._starts = [start for start in self._starts if start.plan_version > plan_version]


def starting_roles(before: Plan, plan: Plan, source: str) -> Iterable[str]:
    """Yield the roles that may start to read `source` because the plan has changed from `before`."""
    # A run that is already stopped counts too, since a recorder that was down completes it.
    if plan.runs != before.runs and (plan.is_recording or before.version):
        yield "recorder"
    trigger = plan.trigger
    if trigger != before.trigger and trigger.armed and split_key(trigger.setup.signal)[0] == source:
        yield "trigger"
