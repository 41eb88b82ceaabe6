"""A run that belongs to one script, which is told if it lacks any row."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator

from ..bus.actor import REQUEST_TIMEOUT_S
from ..bus.errors import HubError, Unavailable
from ..bus.messages.members import PeerStatus
from ..bus.messages.recorder import HOLD_INTERVAL_S, HoldRun, RecorderStatus, StartRecording, StopRecording
from ..signals.layout import names_by_source
from . import catalog, recording
from .connection import Connection, require_complete


class OwnedRun:
    """Use it on the connection's event loop. `by` names its owner."""

    def __init__(self, client: Connection, by: str) -> None:
        self.id = 0
        self._client, self._by = client, by
        self._sources: list[str] = []  # those that it recorded at its start
        self._receivers: dict[str, str] = {}  # the token of each at that time, which a restart changes
        self._holding: asyncio.Task[None] | None = None

    async def start(self, signals: catalog.Signals | None, label: str) -> None:
        """Return once new rows are recorded. Raises `Refused` or `Unavailable`, and then leaves no run on."""
        client = self._client
        chosen = recording.chosen_signals(client, signals)
        (await recording.check(client)).complete()
        for source in names_by_source(chosen) if isinstance(chosen, tuple) else ():
            if client.roster.owner(recording.ROLE, source) is None:
                raise Unavailable(f"no recorder is running for the source {source}")
        plan = await client.change(StartRecording(signals=chosen, label=label, by=self._by, owned=True))
        self.id = plan.other_runs[-1].run
        try:
            self._sources = list(require_complete(*await recording.started(client, self.id)).sources)
        except BaseException:
            with contextlib.suppress(HubError):
                await client.ask("registry", StopRecording(run=self.id, by=self._by))
            raise
        statuses = client.states(PeerStatus, include_down=True)  # a receiver may only be cut off
        self._receivers = {name: status.token for name, status in statuses.items()}

    def hold(self) -> None:
        """Tell the hub from now on that the owner is alive, so that the run is stopped if it dies."""
        self._holding = self._holding or asyncio.create_task(self._keep_holding())

    async def _keep_holding(self) -> None:
        while True:
            with contextlib.suppress(HubError):
                await self._client.ask("registry", HoldRun(self.id))
            await asyncio.sleep(HOLD_INTERVAL_S)

    async def stop(self) -> tuple[RecorderStatus, list[str]]:
        """Stop the run. Return its status, and the reasons why it lacks rows, if it may.

        Raises `Unavailable` if the registry, a recorder or a receiver is out of reach. It can then be
        called again.
        """
        if self._holding:
            self._holding.cancel()
        status, missing = await recording.stop(self._client, self._by, self.id, [self.id])
        if missing:
            raise Unavailable(f"the run is stopped, but its files may be incomplete: {'; '.join(missing)}")
        if any(progress.awaited for progress in status.sources.values()):
            raise Unavailable(f"the run is stopped, but its files may be incomplete: {status.problem}")
        restarted = await self._restarted_receivers(status.sources)
        return status, [*self._faults(status), *(f"the {name} was down during the run" for name in restarted)]

    def _faults(self, status: RecorderStatus) -> Iterator[str]:
        if (run := self._client.plan.runs.get(self.id)) is None:
            yield "it had ended so long before that the hub no longer knows how"
            return
        if not run.stopped_by_owner and not run.problem:
            yield f"it was stopped by {run.changed_by or 'somebody else'}"
        if status.problem:
            yield status.problem
        for source, progress in status.sources.items():
            if progress.dropped_rows:
                yield f"{source}: {progress.dropped_rows} rows were dropped"
            if progress.incomplete:
                yield f"{source}: {progress.incomplete}"
        yield from (
            f"{id_}: no recorder has it any more" for id_ in self._sources if id_ not in status.sources
        )

    async def _restarted_receivers(self, sources: Iterable[str]) -> list[str]:
        """Name the sources' receivers that have started during the run. What was sent before is lost."""
        client, version = self._client, self._client.plan.version
        owners = {source: client.roster.owner("receiver", source) for source in sources}
        names = {
            owner.name
            for source, owner in owners.items()
            if owner and not owner.tool and (source in self._sources or owner.name in self._receivers)
        }

        def tokens() -> dict[str, str]:  # only a status that follows the stop is known to be recent
            statuses = client.states(PeerStatus).items()
            return {name: status.token for name, status in statuses if status.plan_version >= version}

        with contextlib.suppress(TimeoutError):
            await client.until(lambda: names <= tokens().keys(), REQUEST_TIMEOUT_S)
        now = tokens()
        return sorted(name for name in names if name not in now or now[name] != self._receivers.get(name))
