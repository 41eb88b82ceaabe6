"""The members of the bus, and the sources that each owns."""

from typing import Literal, get_args

import msgspec

from .base import Message, Ok, Request, State

Role = Literal["registry", "receiver", "store", "trigger", "history", "recorder", "stats", "gateway"]
ROLES: tuple[Role, ...] = get_args(Role)
SPLIT_ROLES = ("receiver", "store", "history", "recorder")


class Member(msgspec.Struct, frozen=True):
    role: str
    only: tuple[str, ...] = ()  # its sources; empty: all that no other member of its role names
    host: str = ""
    pid: int = 0
    tool: bool = False  # a user's tool, which does not count toward the hub's health
    up: bool = True  # a member that stops answering keeps its sources until it is replaced

    @property
    def name(self) -> str:
        """A unique name that survives restarts, since no two members of a role share a source."""
        return f"{self.role}@{min(self.only)}" if self.only else self.role

    @property
    def address(self) -> str:
        return f"{self.role}/{min(self.only)}" if self.only else self.role


class Roster(Message, frozen=True, tag="Roster"):
    members: tuple[Member, ...] = ()

    def of(self, role: str) -> list[Member]:
        return [member for member in self.members if member.role == role]

    def owner(self, role: str, source: str = "") -> Member | None:
        """Return the member of `role` that handles `source`, even if it is down, or None."""
        members = self.of(role)
        named = (member for member in members if source in member.only)
        return next(named, None) or next((member for member in members if not member.only), None)


class Claim(Request[Roster], frozen=True, tag="Claim"):
    """To `broker`: an actor's heartbeat."""

    member: Member
    known: tuple[Member, ...] = ()  # the last roster, from which a restarted broker relearns who is down


class Leave(Request[Ok], frozen=True, tag="Leave"):
    """To `broker`: the sender is stopping."""

    name: str


class GetRoster(Request[Roster], frozen=True, tag="GetRoster"):
    """To `broker`."""


class PeerStatus(State, frozen=True, tag="Probe"):
    """From every peer. A peer that receives its own knows that it can both publish and subscribe."""

    topic = "probe"
    token: str  # differs for each start of the peer
    plan_version: int = 0  # of the plan that it follows
