"""The trigger and its captures."""

from typing import Annotated

import msgspec
from msgspec import UNSET, UnsetType

from ...bus.messages.capture_archive import DEFAULT_LISTED, StoredCapture
from ...bus.messages.trigger import TriggerStatus
from ...bus.messages.trigger_plan import Mode
from ...client import captures, trigger
from ...signals.detectors import Edge, TriggerKind
from ...signals.zones import Level
from ..captures import CaptureDelivery, all_exact, window_fields
from ..session import Session
from .base import Broadcast, Command, Json

CaptureId = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class SetTrigger(Command):
    """Its fields are those of `TriggerSetup`, under the API's names."""

    changes = True

    signal: str | UnsetType = UNSET
    kind: TriggerKind | UnsetType = UNSET
    edge: Edge | UnsetType = UNSET
    threshold: Level | UnsetType = UNSET
    threshold_high: Level | UnsetType | None = UNSET
    hysteresis: Level | UnsetType = UNSET
    min_width_s: float | UnsetType | None = msgspec.field(default=UNSET, name="minWidthSec")
    max_width_s: float | UnsetType | None = msgspec.field(default=UNSET, name="maxWidthSec")
    timeout_s: float | UnsetType | None = msgspec.field(default=UNSET, name="timeoutSec")
    window_s: float | UnsetType = msgspec.field(default=UNSET, name="windowSec")
    pre_percent: float | UnsetType = UNSET
    mode: Mode | UnsetType = UNSET
    holdoff_s: float | UnsetType = msgspec.field(default=UNSET, name="holdoffSec")

    async def run(self, session: Session) -> Json:
        given = {name: value for name, value in msgspec.structs.asdict(self).items() if value is not UNSET}
        return state_message(await trigger.set_trigger(session.client, given, session.name))


_API_NAMES = {field.name: field.encode_name for field in msgspec.structs.fields(SetTrigger)}


def state_message(status: TriggerStatus) -> Json:
    message = {
        "type": "triggerState",
        "state": status.phase,
        "stopped": status.stopped,
        **{name: getattr(status.setup, field) for field, name in _API_NAMES.items()},
        "edges": status.edges,
        "exact": status.exact,
        "problem": status.problem,
        "changedBy": status.changed_by,
    }
    if status.window:
        message |= window_fields(status.window) | {"forced": status.forced}
    if status.fill:
        message |= {"bufferFill": status.fill.fraction, "bufferNeedSec": status.fill.need_s}
    return message


TRIGGER_STATE = Broadcast(
    "triggerState", (TriggerStatus,), lambda client: state_message(trigger.status(client))
)


class Arm(Command):
    changes = True

    async def run(self, session: Session) -> Json:
        return state_message(await trigger.arm(session.client, session.name))


class Rearm(Arm):
    pass


class Disarm(Command):
    changes = True

    async def run(self, session: Session) -> Json:
        return state_message(await trigger.disarm(session.client, session.name))


class ForceTrigger(Command):
    changes = True

    async def run(self, session: Session) -> Json:
        return state_message(await trigger.force(session.client, session.name))


class TrigStop(Command):
    changes = True

    stopped: bool | None = None  # None: the other way than now

    async def run(self, session: Session) -> Json:
        stopped = not session.client.plan.trigger.stopped if self.stopped is None else self.stopped
        return state_message(await trigger.stop(session.client, stopped, session.name))


class GetCapture(Command):
    reads = True

    id: CaptureId | None = None

    async def run(self, session: Session) -> None:
        captured = await captures.find_capture(session.client, self.id)
        keys = await captures.capture_keys(session.client, captured.window.id)
        await CaptureDelivery(session.client, session.settings, captured, keys).send(session)


class CaptureList(Command):
    reads = True

    limit: int = DEFAULT_LISTED
    before: CaptureId | None = None

    async def run(self, session: Session) -> Json:
        return _list_message(await captures.list_captures(session.client, self.limit, self.before))


class SaveCapture(Command):
    changes = True

    id: CaptureId
    label: str

    async def run(self, session: Session) -> Json:
        await captures.label_capture(session.client, self.id, self.label)
        return _list_message(await captures.list_captures(session.client))


def _list_message(found: captures.CaptureList) -> Json:
    message = {
        "type": "captureList",
        "captures": [_entry(each) for each in found.captures],
        "total": found.total,
        "skipped": found.skipped,
        "problem": found.problem,
    }
    return message | {"missing": found.missing} if found.missing else message


def _entry(capture: StoredCapture) -> Json:
    return {
        "id": capture.window.id,
        **window_fields(capture.window),
        "label": capture.label,
        "exact": all_exact(capture.coverages),
        "bytes": sum(capture.files.values()),
        "files": sorted(capture.files),
    }
