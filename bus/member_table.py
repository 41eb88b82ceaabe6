"""The broker's table of members: which peer holds which address."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from .errors import Refused, Unavailable
from .messages.members import Claim, Member, Roster
from .pending_requests import PendingRequests

HEARTBEAT_TIMEOUT_S = 3.0


@dataclass
class MemberEntry:
    member: Member
    peer: bytes = b""  # its ZeroMQ routing id; empty while it is down
    heartbeat_at: float = 0.0
    pending: PendingRequests = field(default_factory=PendingRequests)
    claimants: dict[bytes, float] = field(default_factory=dict)  # when other peers first claimed it


class MemberTable:
    def __init__(self, now: float) -> None:
        self._entries: dict[str, MemberEntry] = {}
        self._started_at = now
        self.roster = Roster()
        self.went_down: list[MemberEntry] = []  # the broker must still fail their pending requests

    def claim(self, peer: bytes, claim: Claim, now: float) -> None:
        """Register a member or record its heartbeat. Raises a `HubError` if its address is taken."""
        member = replace(claim.member, up=True)
        if (entry := self.by_peer(peer)) and entry.member == member:
            entry.heartbeat_at = now
            return
        for conflict in self.conflicts(member):
            if conflict.peer and conflict.peer != peer:
                self._reject_claim(conflict, peer, member, now)
        for name, entry in list(self._entries.items()):
            # An actor started without --only takes over the sources of its role's members that are down.
            taken_over = entry.member.role == member.role and not (member.only or claim.known or entry.peer)
            if taken_over or _overlap(entry.member, member):
                del self._entries[name]
        self._entries[member.name] = MemberEntry(member, peer, now)
        if now < self._started_at + HEARTBEAT_TIMEOUT_S:
            # After a broker restart, reserve the sources of members that have not reconnected yet.
            for other in claim.known:
                if not self.conflicts(other):
                    self._entries[other.name] = MemberEntry(replace(other, up=False))
        self._update_roster()

    def _reject_claim(self, entry: MemberEntry, peer: bytes, member: Member, now: float) -> None:
        """Raise `Refused` if the holder has sent a heartbeat since `peer` first asked, else `Unavailable`.

        A holder behind a broken link looks alive until it expires, so the claimant should retry until then.
        """
        shared = ", ".join(sorted(set(member.only) & set(entry.member.only))) or "all unclaimed sources"
        holder = f"process {entry.member.pid} on {entry.member.host}"
        error_type = Refused if entry.heartbeat_at > entry.claimants.setdefault(peer, now) else Unavailable
        if error_type is Refused:
            del entry.claimants[peer]
        raise error_type(f"the bus already has a {member.role} for {shared}: {holder}")

    def conflicts(self, member: Member) -> list[MemberEntry]:
        return [entry for entry in self._entries.values() if _overlap(entry.member, member)]

    def connected(self) -> list[MemberEntry]:
        return [entry for entry in self._entries.values() if entry.peer]

    def by_peer(self, peer: bytes) -> MemberEntry | None:
        return next((entry for entry in self._entries.values() if entry.peer == peer), None)

    def find(self, address: str) -> MemberEntry:
        """Return the member at `role` or `role/source`. Raises `Unavailable` if it is absent or down."""
        role, _, source = address.partition("/")
        member = self.roster.owner(role, source)
        if member is None:
            raise Unavailable(f"no {role} is running" + (f" for {source}" if source else ""))
        if not member.up:
            raise Unavailable(f"the {member.name} is down")
        return self._entries[member.name]

    def mark_down(self, entry: MemberEntry) -> None:
        self.went_down.append(entry)
        if entry.member.tool:
            del self._entries[entry.member.name]
        else:
            self._entries[entry.member.name] = MemberEntry(replace(entry.member, up=False))
        self._update_roster()

    def expire(self, now: float) -> None:
        for entry in list(self._entries.values()):
            # A claimant that still retries has had its answer by then.
            entry.claimants = {
                p: at for p, at in entry.claimants.items() if now < at + 2 * HEARTBEAT_TIMEOUT_S
            }
            deadline = max(entry.heartbeat_at, self._started_at) + HEARTBEAT_TIMEOUT_S
            if now > deadline and (entry.peer or entry.member.tool):
                self.mark_down(entry)

    def _update_roster(self) -> None:
        self.roster = Roster(tuple(entry.member for _, entry in sorted(self._entries.items())))


def _overlap(one: Member, other: Member) -> bool:
    return one.role == other.role and (one.only == other.only or not set(one.only).isdisjoint(other.only))
