"""The trigger and its captures."""

from typing import Annotated, Any

import msgspec
from msgspec import UNSET, UnsetType

from ...bus.messages.capture_archive import DEFAULT_LISTED, MAX_LISTED, StoredCapture
from ...bus.messages.captures import is_exact
from ...bus.messages.trigger import TriggerStatus
from ...bus.messages.trigger_plan import TriggerSetup
from ...client import captures, trigger
from ..captures import CaptureDelivery, window_fields
from ..outbox import missing_field
from ..read_budget import LISTED_BYTES
from ..session import Session
from .base import Broadcast, Command, Json, api_fields, api_name

CaptureId = Annotated[int, msgspec.Meta(ge=0, le=2**53)]

_Settings: Any = msgspec.defstruct(
    "_Settings",
    [(each.name, each.type | UnsetType, UNSET) for each in msgspec.structs.fields(TriggerSetup)],
    bases=(Command,),
    rename=api_name,
)


class SetTrigger(_Settings):
    """Takes any of the fields of `TriggerSetup`, under the API's names."""

    changes = True

    async def run(self, session: Session) -> Json:
        given = {name: value for name, value in msgspec.structs.asdict(self).items() if value is not UNSET}
        return state_message(await trigger.set_trigger(session.client, given, session.name))


def state_message(status: TriggerStatus) -> Json:
    message = {
        "type": "triggerState",
        "state": status.phase,
        **api_fields(status.setup),
        **api_fields(status, "stopped", "edges", "exact", "waiting", "problem", "notes", "changed_by"),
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

    stopped: bool | None = None  # None: toggle

    async def run(self, session: Session) -> Json:
        stopped = not session.client.plan.trigger.stopped if self.stopped is None else self.stopped
        return state_message(await trigger.stop(session.client, stopped, session.name))


class GetCapture(Command):
    reads = True

    id: CaptureId | None = None

    async def run(self, session: Session) -> None:
        captured = await captures.find_capture(session.client, self.id)
        keys = await captures.capture_keys(session.client, captured.window.id)
        await CaptureDelivery(session.client, session.settings, captured, keys).send(session, reserve=True)


class CaptureList(Command):
    reads = True

    limit: int = DEFAULT_LISTED
    before: CaptureId | None = None

    async def run(self, session: Session) -> Json:
        await session.reserve(min(max(self.limit, 1), MAX_LISTED) * LISTED_BYTES)
        return _list_message(await captures.list_captures(session.client, self.limit, self.before))


class SaveCapture(Command):
    changes = True

    id: CaptureId
    label: str

    async def run(self, session: Session) -> Json:
        await captures.label_capture(session.client, self.id, self.label)
        return _list_message(await captures.list_captures(session.client))


def _list_message(found: captures.CaptureList) -> Json:
    return {
        "type": "captureList",
        "captures": [_entry(each) for each in found.captures],
        **api_fields(found, "total", "skipped", "problem"),
        **missing_field(found.missing),
    }


def _entry(capture: StoredCapture) -> Json:
    return {
        "id": capture.window.id,
        **window_fields(capture.window),
        "label": capture.label,
        "exact": is_exact(capture.coverages),
        "bytes": sum(capture.files.values()),
        "files": sorted(capture.files),
    }
