"""Which parts of the hub are down."""

from .connection import Connection

ESSENTIAL_ROLES = ("registry", "receiver", "store")


def down(client: Connection) -> list[str]:
    """Members that have stopped, and roles that no hub can do without but that never started."""
    if not client.broker_up:
        return ["broker"]
    members = [member for member in client.roster.members if not member.tool]
    absent = [role for role in ESSENTIAL_ROLES if not any(member.role == role for member in members)]
    return absent + [member.name for member in members if not member.up]
