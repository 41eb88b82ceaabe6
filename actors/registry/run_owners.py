"""Finds the runs whose scripts have died without stopping them."""

import math

from ...bus.actor import Link
from ...bus.messages.members import GetRoster, Roster
from ...bus.messages.plan import Plan
from ...bus.messages.recorder import HOLD_INTERVAL_S, StopRecording
from ...bus.messages.recording_plan import MAX_OWNED_RUNS
from ...bus.requests import BROKER

ABANDONED_S = 900.0  # long, since a script that is only cut off from the hub still wants its rows
CROWDED_ABANDONED_S = 60.0  # while no other run can start


class RunOwners:
    """Counts each owner's silence, but only while the broker answers, so an outage of the hub ends no run."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._silent_s: dict[int, float] = {}  # by run
        self._count_at = -math.inf

    def heard(self, run: int) -> None:
        self._silent_s.pop(run, None)

    def abandoned(self, plan: Plan) -> list[StopRecording]:
        """Return a stop for each run whose owner has been silent for too long."""
        running = [run for run in plan.other_runs if run.on]
        limit_s = CROWDED_ABANDONED_S if len(running) >= MAX_OWNED_RUNS else ABANDONED_S
        reason = f"was not heard from for {limit_s:.0f} s"
        return [
            StopRecording(run=run.run, by="the hub", problem=f"recording stopped: {run.changed_by} {reason}")
            for run in running
            if self._silent_s.get(run.run, 0) >= limit_s
        ]

    def tick(self, plan: Plan, now: float) -> float:
        """Count the silence of the plan's held runs, and return when to call again."""
        held = [run.run for run in plan.other_runs if run.on and run.held]
        self._silent_s = {run: self._silent_s.get(run, 0.0) for run in held}
        if held and now >= self._count_at:
            self._count_at = now + HOLD_INTERVAL_S
            self._link.request(BROKER, GetRoster(), self._count)
        return self._count_at if held else math.inf

    def _count(self, reply: object) -> None:
        if isinstance(reply, Roster):
            self._silent_s = {run: silent_s + HOLD_INTERVAL_S for run, silent_s in self._silent_s.items()}
