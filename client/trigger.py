"""Setting, arming and forcing the trigger. Each change returns the status that follows from it."""

import contextlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ..bus.actor import REQUEST_TIMEOUT_S
from ..bus.errors import Unavailable
from ..bus.messages.plan import Change
from ..bus.messages.trigger import (
    ArmTrigger,
    ForceTrigger,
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
    """Fire now, armed or not, unless a capture is being collected."""
    await client.change(NameTriggerUser(by=by))
    fired = (await client.ask("trigger", ForceTrigger())).window
    return await _announced(client, lambda new: bool(new.window and fired and new.window.id >= fired.id))


def _within_64_bits(value: Any) -> Any:
    """MessagePack has no larger integers, and JavaScript writes 1e20 as one."""
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return float(min(max(value, -sys.float_info.max), sys.float_info.max))
    return value


async def _change(client: Connection, change: Change) -> TriggerStatus:
    plan = await client.change(change)
    try:
        return await _announced(client, lambda new: new.plan_version >= plan.version)
    except Unavailable as error:
        raise Unavailable(f"{error}; the change is kept, and takes effect when the trigger runs") from None


async def _announced(client: Connection, is_new: Callable[[TriggerStatus], bool]) -> TriggerStatus:
    """Wait for a status that passes a test. Raises `Unavailable` if the trigger is down or silent."""

    def is_down() -> bool:
        return not any(member.up for member in client.roster.of("trigger"))

    with contextlib.suppress(TimeoutError):
        await client.until(lambda: is_down() or is_new(status(client)), REQUEST_TIMEOUT_S)
    if not is_new(status(client)):
        raise Unavailable("no trigger is running" if is_down() else "the trigger did not answer in time")
    return status(client)
