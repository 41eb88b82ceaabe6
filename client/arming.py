"""Which captures a script may be given: those of its own arming, or the team's if it has none."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..bus.errors import HubError, Refused
from ..bus.messages.captures import Captured
from ..bus.messages.plan import Plan
from ..bus.messages.trigger import TriggerStatus
from . import captures, trigger
from .connection import Connection

LOOK_UP_S = 1.0  # between searches of the stores for a capture that the trigger has not announced


@dataclass(eq=False)
class Arming:
    """What has come of one arming of the trigger."""

    generation: int | None = None  # None: the script has not armed it, and takes the captures of any arming
    newest: Captured | None = None
    fired_id: int = 0  # of its last firing
    taken_id: int = 0  # only later captures are still to be given out
    ended: str | None = None  # how it was replaced or disarmed

    def accept(self, captured: Captured) -> None:
        is_newer = self.newest is None or captured.window.id >= self.newest.window.id
        if is_newer and self.generation in (None, captured.window.arm_generation):
            self.newest = captured

    def capture_after(self, capture: int) -> Captured | None:
        return self.newest if self.newest and self.newest.window.id > capture else None


class Armings:
    """Follows a script's latest arming, also while nobody waits. Use it on the connection's event loop."""

    def __init__(self, client: Connection, by: str) -> None:
        self._client, self._by = client, by
        self._changing = asyncio.Lock()
        self._seen_id = captures.newest_id(
            client
        )  # captures up to this are from before the script was unarmed
        self.unarmed = Arming()
        self.latest = self.unarmed
        client.watch((Plan, Captured, TriggerStatus), self._update)

    async def arm(self, fields: Mapping[str, Any]) -> tuple[Arming, Plan]:
        """Set and arm the trigger in one step. With a signal among `fields`, the rest get their defaults."""
        async with self._changing:
            plan = await trigger.set_and_arm(self._client, fields, self._by)
            self.latest = Arming(plan.trigger.arm_generation)
            self._update()
            return self.latest, plan

    async def disarm(self) -> TriggerStatus:
        """Disarm the trigger. A capture that the script has yet to take can still be waited for."""
        async with self._changing:
            status = await trigger.disarm(self._client, self._by)
            if (own := self.latest) is not self.unarmed:
                self.latest, self.unarmed.newest = self.unarmed, own.capture_after(own.taken_id)
                self.unarmed.taken_id = own.taken_id
                self._seen_id = captures.newest_id(self._client)
            return status

    async def force(self, arming: Arming) -> TriggerStatus:
        """Force the trigger, so that the next wait gives that capture and no earlier one."""
        status = await trigger.force(self._client, self._by)
        if status.window and arming.generation in (None, status.window.arm_generation):
            arming.taken_id = max(arming.taken_id, status.window.id - 1)
        return status

    async def wait(self, arming: Arming, timeout_s: float | None) -> Captured:
        """Return an arming's newest capture that has not been taken, or wait for one.

        Raises `Refused` if there is none and the arming has ended, and `TimeoutError`.
        """
        after_id = arming.taken_id
        async with asyncio.timeout(timeout_s):
            while not (captured := arming.capture_after(after_id)):
                if arming.ended:
                    raise Refused(f"no capture of this arming will come: {arming.ended}")
                try:
                    await self._client.until(
                        lambda: arming.ended or arming.capture_after(after_id), LOOK_UP_S
                    )
                except TimeoutError:
                    if arming.fired_id > after_id:
                        await self._look_up(arming)
        arming.taken_id = max(arming.taken_id, captured.window.id)
        return captured

    def _update(self) -> None:
        own, plan = self.latest, self._client.plan.trigger
        for captured in self._client.states(Captured, include_down=True).values():
            if own is not self.unarmed:
                own.accept(captured)
            if captured.window.id > self._seen_id:
                self.unarmed.accept(captured)
        window = trigger.status(self._client).window
        if window and window.arm_generation == own.generation:
            own.fired_id = window.id
        if own.generation not in (None, plan.arm_generation) and not own.ended:
            who = plan.changed_by or "somebody"
            own.ended = f"it was replaced by {who}" if plan.armed else f"the trigger was disarmed by {who}"

    async def _look_up(self, arming: Arming) -> None:
        """A trigger that restarts while it collects a capture never announces it, but the stores keep it."""
        client = self._client
        if trigger.status(client).phase == "collecting":
            return
        with contextlib.suppress(HubError):
            captured = await captures.find_capture(client, arming.fired_id)
            sending = [
                id_ for id_, info in client.directory.sources.items() if info.condition.state == "connected"
            ]
            answered = {client.roster.owner("store", source) for source in captured.coverages}
            if all(client.roster.owner("store", source) in answered for source in sending):
                arming.accept(captured)
