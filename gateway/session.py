"""The state of each connected WebSocket client."""

import asyncio
from typing import NamedTuple

from websockets.asyncio.server import ServerConnection

from ..bus.messages.plan import DEFAULT_WINDOW_S
from ..bus.messages.sources import SetLiveWindow
from ..bus.settings import Settings
from ..client.connection import Connection
from .outbox import Outbox
from .pacer import Pacer
from .read_budget import ReadBudget, ReadKind, read_client


class Subscription(NamedTuple):
    keys: frozenset[str] | None  # None: all signals, without the `name[i]` views
    points: int  # for each signal and push


class Session:
    def __init__(self, sessions: "Sessions", socket: ServerConnection, *, may_change: bool) -> None:
        self.sessions = sessions
        self.socket = socket
        self.client = sessions.client
        self.settings = sessions.settings
        self.sending_capture = asyncio.Lock()  # so that the frames of two captures are not mixed
        self.may_change = may_change
        self.address = read_client(socket).host
        self.name = self.address  # what `changedBy` shows
        self.subscription = Subscription(None, self.settings.max_push_points)
        self.window_s = DEFAULT_WINDOW_S
        self.outbox = Outbox(socket, sessions.pacer, sessions.budget)

    async def reserve(self, nbytes: int, kind: ReadKind = "read", work: float = 0) -> None:
        """Wait for memory for the running read, which holds it until its reply is sent. Raises `Busy`."""
        await self.sessions.budget.reserve(self.socket, nbytes, kind, work)


class Sessions(set[Session]):
    """All connected clients, and what they share."""

    def __init__(self, client: Connection, settings: Settings) -> None:
        self.client = client
        self.settings = settings
        self.budget = ReadBudget(settings)
        self.pacer = Pacer()
        self.any_connected = asyncio.Event()

    async def report_window(self) -> None:
        """Size the ring buffers for the widest displayed time span. View-only clients do not count."""
        widest_s = max((session.window_s for session in self if session.may_change), default=DEFAULT_WINDOW_S)
        if widest_s != self.client.plan.live_window_s:
            await self.client.change(SetLiveWindow(widest_s))
