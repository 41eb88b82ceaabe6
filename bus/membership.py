"""A peer's heartbeat, which claims its address and fetches the roster."""

import math
import time
from collections.abc import Callable

from .messages.base import Failure, Message
from .messages.members import SPLIT_ROLES, Claim, GetRoster, Leave, Member, Roster
from .requests import BROKER, Requests

HEARTBEAT_S = 0.5
FIRST_RETRY_S = 0.02  # the first retry interval while the broker does not answer
MAX_RETRY_S = 0.2
REPLY_TIMEOUT_S = 2.0


class Membership:
    def __init__(self, requests: Requests, member: Member | None, on_roster: Callable[[], None]) -> None:
        self.roster: Roster | None = None
        self.problem: str | None = "the broker has not answered yet"
        self.connected_at = math.inf  # since when the broker has been answering
        self._requests = requests
        self._member = member
        self._on_roster = on_roster
        self._retry_s = FIRST_RETRY_S
        self._sent_at = -HEARTBEAT_S
        self._awaiting_reply = False

    def owns(self, source: str) -> bool:
        """Whether this peer handles a source. Only some roles divide the sources among their members."""
        if self._member is None or self._member.role not in SPLIT_ROLES:
            return True
        return self.roster is not None and self.roster.owner(self._member.role, source) == self._member

    def tick(self, now: float) -> float:
        """Send a heartbeat if one is due, and return when to call again."""
        if not self._awaiting_reply and now >= self._sent_at + self._interval_s:
            self._awaiting_reply, self._sent_at = True, now
            self._retry_s = min(self._retry_s * 1.2, MAX_RETRY_S) if self.problem else FIRST_RETRY_S
            known = self.roster.members if self.roster else ()
            request = Claim(self._member, known) if self._member else GetRoster()
            self._requests.ask(BROKER, request, self._on_heartbeat_reply, REPLY_TIMEOUT_S)
        return now + self._interval_s if self._awaiting_reply else self._sent_at + self._interval_s

    @property
    def _interval_s(self) -> float:
        return self._retry_s if self.problem else HEARTBEAT_S

    def _on_heartbeat_reply(self, reply: Message) -> None:
        self._awaiting_reply = False
        self.on_reply(reply)

    def on_reply(self, reply: Message) -> None:
        """Handle a message from the broker. Raises `Refused` if another actor holds the address."""
        if isinstance(reply, Roster):
            self.problem, self.connected_at = None, min(self.connected_at, time.monotonic())
            if reply != self.roster:
                self.roster = reply
                self._on_roster()
        elif isinstance(reply, Failure):
            self.problem, self.connected_at = reply.message, math.inf
            if not reply.unavailable:
                raise reply.error()

    def leave(self) -> None:
        if self._member:
            self._requests.ask(BROKER, Leave(self._member.name), lambda _: None, REPLY_TIMEOUT_S)
