"""What is in history, and its budget."""

from ...bus.messages.history import HistoryState, SignalHistory
from ...bus.messages.members import Roster
from ...bus.messages.plan import Plan
from ...client.history import HistoryReport, announced_history, history_info, set_history_budget
from ...signals.timeaxis import SECOND_NS
from ..outbox import missing_field
from ..session import Session
from .base import Broadcast, Command, Json, api_fields


def history_message(info: HistoryReport) -> Json:
    return {
        "type": "historyInfo",
        **api_fields(info, "enabled", "paused", "problem", "resizing", "room_taken", "damage"),
        "maxMPtsPerSignal": info.max_mpts,
        "signals": {key: _signal(signal) for key, signal in info.signals.items()},
        **missing_field(info.missing),
    }


def _signal(signal: SignalHistory) -> Json:
    return {
        "t0": signal.t0_ns / SECOND_NS,
        "t1": signal.t1_ns / SECOND_NS,
        "trendT0": signal.trend_t0_ns / SECOND_NS,
        "count": signal.count,
        "capacity": signal.capacity,
        "bucket": signal.bucket,
    }


HISTORY = Broadcast(
    "historyInfo",
    (HistoryState, Plan, Roster),
    lambda client: history_message(announced_history(client)),
    delay_s=0.05,
)


class HistoryInfo(Command):
    async def run(self, session: Session) -> Json:
        return history_message(await history_info(session.client))


class SetHistoryBudget(Command, rename={"max_mpts": "maxMPtsPerSignal"}):
    changes = True

    max_mpts: float

    async def run(self, session: Session) -> Json:
        return history_message(await set_history_budget(session.client, self.max_mpts))
