"""Setting, arming and forcing the trigger. Each change returns the status that follows from it."""

import sys
from collections.abc import Mapping
from typing import Any

from ..bus.errors import Unavailable
from ..bus.messages.base import Request
from ..bus.messages.plan import Change
from ..bus.messages.trigger import (
    ArmTrigger,
    ForceTrigger,
    GetTrigger,
    NameTriggerUser,
    SetTrigger,
    StopTrigger,
    TriggerStatus,
)
from . import catalog
from .connection import Connection


def status(client: Connection) -> TriggerStatus:
    """The last that the trigger announced or, while it is down, what the plan says of it."""
    order = client.plan.trigger
    return client.state(TriggerStatus) or TriggerStatus(
        setup=order.setup,
        stopped=order.stopped,
        changed_by=order.changed_by,
        problem="the trigger is not running",
    )


async def set_trigger(client: Connection, fields: Mapping[str, Any], by: str = "") -> TriggerStatus:
    """Change some fields of `TriggerSetup`. It neither arms nor disarms."""
    if signal := fields.get("signal"):
        catalog.resolve(client, [signal])
    sendable = {name: _within_64_bits(value) for name, value in fields.items()}
    return await _change(client, SetTrigger(fields=sendable, by=by))


async def arm(client: Connection, by: str = "") -> TriggerStatus:
    """Every edge that arrives after this returns is seen."""
    return await _change(client, ArmTrigger(armed=True, by=by))


async def disarm(client: Connection, by: str = "") -> TriggerStatus:
    return await _change(client, ArmTrigger(armed=False, by=by))


async def stop(client: Connection, stopped: bool, by: str = "") -> TriggerStatus:
    """Pause or resume automatic rearming."""
    return await _change(client, StopTrigger(stopped=stopped, by=by))


async def force(client: Connection, by: str = "") -> TriggerStatus:
    await client.change(NameTriggerUser(by=by), then=("trigger",))
    return await _ask(client, ForceTrigger())


def _within_64_bits(value: Any) -> Any:
    """MessagePack has no larger integers, and JavaScript writes 1e20 as one."""
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return float(min(max(value, -sys.float_info.max), sys.float_info.max))
    return value


async def _change(client: Connection, change: Change) -> TriggerStatus:
    await client.change(change, then=("store", "trigger"))
    try:
        return await _ask(client, GetTrigger())
    except Unavailable as error:
        raise Unavailable(f"{error}; the change is kept, and takes effect when the trigger runs") from None


async def _ask(client: Connection, request: Request[TriggerStatus]) -> TriggerStatus:
    reply = await client.ask("trigger", request)
    return max(reply, status(client), key=lambda each: each.since_ns)
