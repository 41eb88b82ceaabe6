"""The broker's record of who holds which address."""

from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from .errors import Refused, Unavailable
from .messages.members import Claim, Member, Roster
from .requests import Envelope

EXPIRY_S = 3.0


@dataclass
class MemberEntry:
    member: Member
    peer: bytes = b""  # its routing id, while it is up
    heard_at: float = 0.0
    # Unanswered requests, by who asked.
    waiting: dict[bytes, list[Envelope]] = field(default_factory=lambda: defaultdict(list))
    challengers: dict[bytes, float] = field(default_factory=dict)  # who else wants it, and since when

    def answered(self, envelope: Envelope) -> bool:
        """False if nobody waits for that answer."""
        waiting = self.waiting.get(envelope[0], [])
        if envelope not in waiting:
            return False
        waiting.remove(envelope)
        if not waiting:
            del self.waiting[envelope[0]]
        return True


class MemberTable:
    def __init__(self, now: float) -> None:
        self._entries: dict[str, MemberEntry] = {}
        self._started_at = now
        self.roster = Roster()
        self.vacated: list[MemberEntry] = []  # for the broker to fail what they left unanswered

    def claim(self, peer: bytes, claim: Claim, now: float) -> None:
        member = replace(claim.member, up=True)
        if (entry := self.held_by(peer)) and entry.member == member:
            entry.heard_at = now
            return
        for rival in self.rivals(member):
            if rival.peer and rival.peer != peer:
                self._challenge(rival, peer, member, now)
        for name, entry in list(self._entries.items()):
            # Starting an actor without --only is how the sources of retired ones are handed back.
            handed_back = entry.member.role == member.role and not (member.only or claim.known or entry.peer)
            if handed_back or _overlap(entry.member, member):
                del self._entries[name]
        self._entries[member.name] = MemberEntry(member, peer, now)
        if now < self._started_at + EXPIRY_S:
            # Keeps the sources of those who have yet to find this broker from changing hands.
            for other in claim.known:
                if not self.rivals(other):
                    self._entries[other.name] = MemberEntry(replace(other, up=False))
        self._update()

    def _challenge(self, entry: MemberEntry, peer: bytes, member: Member, now: float) -> None:
        """A holder behind a cut link looks alive until it expires, so only a fresh heartbeat refuses."""
        shared = ", ".join(sorted(set(member.only) & set(entry.member.only))) or "all unclaimed sources"
        holder = f"process {entry.member.pid} on {entry.member.host}"
        kind = Refused if entry.heard_at > entry.challengers.setdefault(peer, now) else Unavailable
        if kind is Refused:
            del entry.challengers[peer]
        raise kind(f"the bus already has a {member.role} for {shared}: {holder}")

    def rivals(self, member: Member) -> list[MemberEntry]:
        return [entry for entry in self._entries.values() if _overlap(entry.member, member)]

    def held(self) -> list[MemberEntry]:
        return [entry for entry in self._entries.values() if entry.peer]

    def held_by(self, peer: bytes) -> MemberEntry | None:
        return next((entry for entry in self._entries.values() if entry.peer == peer), None)

    def find(self, address: str) -> MemberEntry:
        role, _, source = address.partition("/")
        member = self.roster.owner(role, source)
        if member is None:
            raise Unavailable(f"no {role} is running" + (f" for {source}" if source else ""))
        if not member.up:
            raise Unavailable(f"the {member.name} is down")
        return self._entries[member.name]

    def vacate(self, entry: MemberEntry) -> None:
        self.vacated.append(entry)
        if entry.member.tool:
            del self._entries[entry.member.name]
        else:
            self._entries[entry.member.name] = MemberEntry(replace(entry.member, up=False))
        self._update()

    def expire(self, now: float) -> None:
        for entry in list(self._entries.values()):
            if now > max(entry.heard_at, self._started_at) + EXPIRY_S and (entry.peer or entry.member.tool):
                self.vacate(entry)

    def _update(self) -> None:
        self.roster = Roster(tuple(entry.member for _, entry in sorted(self._entries.items())))


def _overlap(one: Member, other: Member) -> bool:
    return one.role == other.role and (one.only == other.only or not set(one.only).isdisjoint(other.only))
