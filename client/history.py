"""The status of the history actors, and their budget."""

import asyncio
import time
from collections.abc import Collection
from typing import NamedTuple

from ..bus.messages.history import GetHistory, HistoryState, SetHistoryBudget, SignalHistory
from .connection import Connection

RESIZE_WAIT_S = 2.0

_POLL_S = 0.02


class HistoryReport(NamedTuple):
    enabled: bool
    paused: bool
    problem: str | None  # why samples are not being stored
    resizing: bool  # stored samples are being copied to files of a new size
    max_mpts: float  # millions of points for each signal; 0: no budget
    signals: dict[str, SignalHistory]
    missing: list[str]  # an error message for each history actor that did not answer
    room_taken: str | None = None  # the last time that stored samples were thinned or dropped for room
    damage: str | None = None  # the last damaged file that was found


def announced_history(client: Connection) -> HistoryReport:
    """Return the last announced status without a request. The signals' times and counts may lag."""
    return _merge(client, client.states(HistoryState).values(), [])


async def history_info(client: Connection) -> HistoryReport:
    """Ask every history actor for its current status, and merge the replies."""
    if not client.roster.of("history"):
        return _merge(client, [], [])
    states, missing = await client.ask_all("history", GetHistory())
    return _merge(client, states, missing)


async def set_history_budget(client: Connection, max_mpts: float) -> HistoryReport:
    """Set the budget, and wait up to `RESIZE_WAIT_S` for the resize, which then goes on in the background."""
    await client.change(SetHistoryBudget(max_mpts))
    deadline = time.monotonic() + RESIZE_WAIT_S
    while (info := await history_info(client)).resizing and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_S + len(info.signals) * 1e-4)
    return info


def _merge(client: Connection, states: Collection[HistoryState], missing: list[str]) -> HistoryReport:
    down = [f"the {member.name} is down" for member in client.roster.of("history") if not member.up]
    return HistoryReport(
        enabled=any(state.enabled for state in states) or bool(down or missing),
        paused=any(state.paused for state in states),
        problem="; ".join([*down, *(state.problem for state in states if state.problem)]) or None,
        resizing=any(state.resizing for state in states),
        max_mpts=client.plan.history_mpts,
        signals={key: signal for state in states for key, signal in state.signals.items()},
        missing=missing,
        room_taken="; ".join(state.room_taken for state in states if state.room_taken) or None,
        damage="; ".join(state.damage for state in states if state.damage) or None,
    )
