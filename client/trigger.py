"""Setting, arming and forcing the trigger.

Each change returns the resulting status, and raises `Unavailable` if the trigger is down. `by` names the
user, and is shown to the others as `changedBy`.
"""

import contextlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ..bus.actor import REQUEST_TIMEOUT_S
from ..bus.errors import Refused, Unavailable
from ..bus.messages.plan import Change, Plan
from ..bus.messages.trigger import (
    ArmTrigger,
    ForceTrigger,
    NameTriggerUser,
    SetTrigger,
    StopTrigger,
    TriggerStatus,
)
from ..bus.messages.trigger_plan import channels_problem
from . import catalog
from .connection import Connection


def status(client: Connection) -> TriggerStatus:
    """Return the trigger's last announced status or, while it is down, one made from the plan."""
    plan = client.plan.trigger
    return client.state(TriggerStatus) or TriggerStatus(
        setup=plan.setup,
        stopped=plan.stopped,
        changed_by=plan.changed_by,
        problem="the trigger is not running",
    )


async def set_trigger(client: Connection, fields: Mapping[str, Any], by: str = "") -> TriggerStatus:
    """Change some fields of `TriggerSetup`, without arming or disarming. Raises `Refused` for bad values."""
    return await _change(client, SetTrigger(fields=_sendable(client, fields), by=by))


async def set_and_arm(client: Connection, fields: Mapping[str, Any], by: str = "") -> Plan:
    """Change settings and arm in one step, and return the plan. Naming a signal starts from the defaults."""
    sendable = _sendable(client, fields)
    return await client.change(
        ArmTrigger(armed=True, fields=sendable, from_defaults="signal" in fields, by=by)
    )


async def arm(client: Connection, by: str = "") -> TriggerStatus:
    """Arm the trigger. It sees every edge that arrives after this returns."""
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
    return await _wait_for_status(
        client, lambda new: bool(new.window and fired and new.window.id >= fired.id)
    )


def _sendable(client: Connection, fields: Mapping[str, Any]) -> dict[str, Any]:
    if (signal := fields.get("signal")) and catalog.channels_of(client, catalog.resolve(client, [signal])):
        raise Refused(channels_problem(signal))
    return {name: _within_64_bits(value) for name, value in fields.items()}


def _within_64_bits(value: Any) -> Any:
    """Convert an integer too large for MessagePack to a float. JavaScript writes 1e20 as an integer."""
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return float(min(max(value, -sys.float_info.max), sys.float_info.max))
    return value


async def _change(client: Connection, change: Change) -> TriggerStatus:
    return await status_after(client, await client.change(change))


async def status_after(client: Connection, plan: Plan) -> TriggerStatus:
    """Return the trigger's status once it follows `plan`. Raises `Unavailable` if it is down or silent."""
    try:
        return await _wait_for_status(client, lambda new: new.plan_version >= plan.version)
    except Unavailable as error:
        raise Unavailable(f"{error}; the change is kept, and takes effect when the trigger runs") from None


async def _wait_for_status(client: Connection, is_new: Callable[[TriggerStatus], bool]) -> TriggerStatus:
    """Wait for a status that satisfies `is_new`. Raises `Unavailable` if the trigger is down or silent."""

    def is_down() -> bool:
        return not any(member.up for member in client.roster.of("trigger"))

    with contextlib.suppress(TimeoutError):
        await client.until(lambda: is_down() or is_new(status(client)), REQUEST_TIMEOUT_S)
    if not is_new(status(client)):
        raise Unavailable("no trigger is running" if is_down() else "the trigger did not answer in time")
    return status(client)
