"""The broker's record of who holds which address."""

from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from .errors import Refused, Unavailable
from .messages.members import Claim, Member, Roster
from .requests import Envelope

EXPIRY_S = 3.0


@dataclass
class Seat:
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


class Seats:
    def __init__(self, now: float) -> None:
        self._seats: dict[str, Seat] = {}
        self._started_at = now
        self.roster = Roster()
        self.vacated: list[Seat] = []  # for the broker to fail what they left unanswered

    def claim(self, peer: bytes, claim: Claim, now: float) -> None:
        member = replace(claim.member, up=True)
        if (seat := self.held_by(peer)) and seat.member == member:
            seat.heard_at = now
            return
        for rival in self.rivals(member):
            if rival.peer and rival.peer != peer:
                self._challenge(rival, peer, member, now)
        for name, seat in list(self._seats.items()):
            # Starting an actor without --only is how the sources of retired ones are handed back.
            handed_back = seat.member.role == member.role and not (member.only or claim.known or seat.peer)
            if handed_back or _overlap(seat.member, member):
                del self._seats[name]
        self._seats[member.name] = Seat(member, peer, now)
        if now < self._started_at + EXPIRY_S:
            # Keeps the sources of those who have yet to find this broker from changing hands.
            for other in claim.known:
                if not self.rivals(other):
                    self._seats[other.name] = Seat(replace(other, up=False))
        self._update()

    def _challenge(self, seat: Seat, peer: bytes, member: Member, now: float) -> None:
        """A holder behind a cut link looks alive until it expires, so only a fresh heartbeat refuses."""
        shared = ", ".join(sorted(set(member.only) & set(seat.member.only))) or "all unclaimed sources"
        holder = f"process {seat.member.pid} on {seat.member.host}"
        kind = Refused if seat.heard_at > seat.challengers.setdefault(peer, now) else Unavailable
        if kind is Refused:
            del seat.challengers[peer]
        raise kind(f"the bus already has a {member.role} for {shared}: {holder}")

    def rivals(self, member: Member) -> list[Seat]:
        return [seat for seat in self._seats.values() if _overlap(seat.member, member)]

    def held(self) -> list[Seat]:
        return [seat for seat in self._seats.values() if seat.peer]

    def held_by(self, peer: bytes) -> Seat | None:
        return next((seat for seat in self._seats.values() if seat.peer == peer), None)

    def find(self, address: str) -> Seat:
        role, _, source = address.partition("/")
        member = self.roster.owner(role, source)
        if member is None:
            raise Unavailable(f"no {role} is running" + (f" for {source}" if source else ""))
        if not member.up:
            raise Unavailable(f"the {member.name} is down")
        return self._seats[member.name]

    def vacate(self, seat: Seat) -> None:
        self.vacated.append(seat)
        if seat.member.tool:
            del self._seats[seat.member.name]
        else:
            self._seats[seat.member.name] = Seat(replace(seat.member, up=False))
        self._update()

    def expire(self, now: float) -> None:
        for seat in list(self._seats.values()):
            if now > max(seat.heard_at, self._started_at) + EXPIRY_S and (seat.peer or seat.member.tool):
                self.vacate(seat)

    def _update(self) -> None:
        self.roster = Roster(tuple(seat.member for _, seat in sorted(self._seats.items())))


def _overlap(one: Member, other: Member) -> bool:
    return one.role == other.role and (one.only == other.only or not set(one.only).isdisjoint(other.only))
