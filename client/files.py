"""Fetching a recording's or a capture's file from whichever host has it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from ..bus.errors import HubError, Refused, Unavailable
from ..bus.messages.files import FileChunk, ReadFile
from ..formats.atomic import replacing
from .connection import Connection


@dataclass(frozen=True)
class RemoteFile:
    """A file on an actor's host. Its size is fixed when it is opened, though a recording may still grow."""

    client: Connection
    address: str
    name: str
    first: FileChunk

    @property
    def size(self) -> int:
        return self.first.size

    async def chunks(self) -> AsyncIterator[memoryview]:
        """Yield the file's content. Raises `HubError` if the file shrinks or its actor goes down."""
        chunk, offset = self.first, 0
        while offset < self.size:
            if offset:
                chunk = await self.client.ask(self.address, ReadFile(self.name, offset))
            if not len(chunk.data):
                raise Unavailable(f"{self.name} was cut short while it was being read")
            data = chunk.data[: self.size - offset].data
            offset += len(data)
            yield data


async def open_file(client: Connection, role: str, name: str) -> RemoteFile:
    """Open a file at whichever member of `role` has it. Raises `Refused` if none does, or `Unavailable`."""
    errors: list[HubError] = []
    for member in client.roster.of(role):
        try:
            return RemoteFile(client, member.address, name, await client.ask(member.address, ReadFile(name)))
        except HubError as error:
            errors.append(error)
    # Prefer `Unavailable` to `Refused`, since the member that is down may have the file.
    errors.sort(key=lambda error: isinstance(error, Refused))
    raise errors[0] if errors else Unavailable(f"no {role} is running")


async def save_file(client: Connection, role: str, name: str, directory: Path) -> Path:
    """Copy a file into `directory` and return its path. It appears there only once it is complete."""
    remote = await open_file(client, role, name)
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / Path(name).name
    with replacing(path) as draft, draft.open("wb") as file:
        async for chunk in remote.chunks():
            file.write(chunk)
    return path
