"""A peer's heartbeat: it claims its address and learns the roster."""

from collections.abc import Callable

from .messages.base import Failure, Message
from .messages.members import SPLIT_ROLES, Claim, GetRoster, Leave, Member, Roster
from .requests import BROKER, Requests

HEARTBEAT_S = 0.5
SEARCH_S = 0.02  # between heartbeats at first, while the connection comes up
LONGEST_SEARCH_S = 0.2
ANSWER_S = 2.0


class Membership:
    def __init__(self, requests: Requests, member: Member | None, on_roster: Callable[[], None]) -> None:
        self.roster: Roster | None = None
        self.problem: str | None = "the broker has yet to answer"
        self._requests = requests
        self._member = member
        self._on_roster = on_roster
        self._search_s = SEARCH_S
        self._sent_at = -HEARTBEAT_S
        self._asking = False

    def owns(self, source: str) -> bool:
        if self._member is None or self._member.role not in SPLIT_ROLES:
            return True
        return self.roster is not None and self.roster.owner(self._member.role, source) == self._member

    def tick(self, now: float) -> float:
        if not self._asking and now >= self._sent_at + self._interval_s:
            self._asking, self._sent_at = True, now
            self._search_s = min(self._search_s * 1.2, LONGEST_SEARCH_S) if self.problem else SEARCH_S
            known = self.roster.members if self.roster else ()
            request = Claim(self._member, known) if self._member else GetRoster()
            self._requests.ask(BROKER, request, self._on_answer, ANSWER_S)
        return now + self._interval_s if self._asking else self._sent_at + self._interval_s

    @property
    def _interval_s(self) -> float:
        return self._search_s if self.problem else HEARTBEAT_S

    def _on_answer(self, reply: Message) -> None:
        self._asking = False
        self.on_reply(reply)

    def on_reply(self, reply: Message) -> None:
        """Raises `Refused` when another actor holds the address."""
        if isinstance(reply, Roster):
            self.problem = None
            if reply != self.roster:
                self.roster = reply
                self._on_roster()
        elif isinstance(reply, Failure):
            self.problem = reply.message
            if not reply.unavailable:
                raise reply.error()

    def leave(self) -> None:
        if self._member:
            self._requests.ask(BROKER, Leave(self._member.name), lambda _: None, ANSWER_S)
