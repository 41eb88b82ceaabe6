"""The registry: it keeps the plan, saves each change before anybody sees it, and publishes the whole plan."""

import errno
import logging
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from ...bus.actor import Actor, Link
from ...bus.errors import Refused
from ...bus.memory import ring_total_bytes
from ...bus.messages.base import Message, Request
from ...bus.messages.plan import DEFAULT_WINDOW_S, Change, Plan
from ...bus.messages.recorder import HoldRun
from ...bus.messages.sources import AddSource, SaveSources, SetMaxPoints, SourcesSaved
from ...bus.settings import MB, Settings
from ...bus.sources import Source, UdpsSource
from ...bus.throttled_log import ThrottledLog
from ...formats.atomic import replace_file
from ...formats.lockfile import LockFile
from ...formats.sources_file import SavedSource, decode_sources, encode_sources
from ...formats.state_file import read_state, write_state
from .rules import apply_change
from .run_owners import RunOwners

FORMAT = 1
SAVE_WAIT_S = 1.0  # the longest that a stalled disk delays a change
SAVE_RETRY_S = 2.0

LOCK_FILE = ".registry.lock"  # in the data directory, held while a hub runs there

log = logging.getLogger(__name__)


class _Saved(msgspec.Struct):
    """`registry.json`. Configured values are left out, so removing a configuration key ends its effect."""

    plan: Plan
    format: int = FORMAT
    removed: tuple[str, ...] = ()  # ids of SourcesFile's sources that users have since removed
    removed_streams: tuple[
        Source, ...
    ] = ()  # the same for entries with no id, which their address identifies


class Registry(Actor):
    role = "registry"

    def __init__(self, link: Link, settings: Settings) -> None:
        super().__init__(link, settings)
        self._path = Path(settings.data_dir, "registry.json")
        self._sources_path = settings.sources_path
        self._throttled_log = ThrottledLog(log)
        saved = self._load()
        self._removed, self._removed_streams = set(saved.removed), list(saved.removed_streams)
        self._owners = RunOwners(link)
        self._loaded = saved.plan
        budgets = {"max_points": settings.max_points, "history_mpts": settings.history.max_mpts}
        self._configured = {name: value for name, value in budgets.items() if value is not None}
        self._plan = self._with_version(self._configure(saved.plan), saved.plan)
        self._retry_at = math.inf
        self._lock = self._lock_directory()
        self._disk = ThreadPoolExecutor(1, "registry-disk")
        self._unsaved: list[tuple[float, Plan, Future[Plan]]] = []
        link.announce(self._plan)

    def _lock_directory(self) -> LockFile:
        """Lock the data directory and save the plan. Two hubs in it would overwrite each other's files."""
        try:
            with ExitStack() as undo:
                lock = undo.enter_context(closing(LockFile(self._path.with_name(LOCK_FILE))))
                self._save_at_start()
                undo.pop_all()
                return lock
        except BlockingIOError:
            problem = f"another hub is using {self._path.parent}; give this one its own --data-dir"
            raise Refused(problem) from None
        except OSError as error:
            raise Refused(f"cannot write {self._path}: {error.strerror}; see --data-dir") from error

    def _save_at_start(self) -> None:
        """Save the plan, but start even on a full disk: the hub can still show its sources and the error."""
        try:
            write_state(self._path, self._encode())
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._save_failed(error)

    def _save_failed(self, error: OSError) -> None:
        problem = f"changes will not survive a restart: {self._path}: {error.strerror}"
        self._throttled_log.warn("save", problem)
        self._retry_at = self.link.clock.now() + SAVE_RETRY_S

    def _load(self) -> _Saved:
        try:
            return read_state(self._path, self._decode) or _Saved(Plan())
        except OSError as error:
            raise Refused(f"cannot read {self._path}: {error.strerror}; see --data-dir") from error

    def _decode(self, content: bytes) -> _Saved:
        fields = msgspec.json.decode(content, type=dict)
        if (found := fields.get("format", FORMAT)) != FORMAT:
            raise Refused(f"{self._path} has format {found}, and this StreamHub reads format {FORMAT}")
        return msgspec.convert(fields, _Saved)

    def _configure(self, saved: Plan) -> Plan:
        settings = self.settings
        plan = replace(saved, sources=settings.sources, live_window_s=DEFAULT_WINDOW_S, **self._configured)
        try:
            listed = self._without_removed(self._read_sources_file())
        except Refused as error:
            log.error("%s", error)
            listed = []
        # SourcesFile goes first, so that an edit to it overrides the saved plan.
        listed.sort(key=lambda add: add.numbered)
        named = [add for add in listed if not add.numbered]
        for add in [*named, *map(AddSource, saved.sources), *listed[len(named) :]]:
            if not any(_is_same(add.source, source) for source in plan.sources):
                try:
                    plan = apply_change(plan, add, self.link.clock.time_ns())
                except Refused as error:
                    log.error("left out the saved source %s: %s", add.source.id, error)
        return plan

    def _without_removed(self, listed: list[AddSource]) -> list[AddSource]:
        """Leave out SourcesFile's entries that users have removed, and forget the removals of any others."""
        unnamed = [add.source for add in listed if add.numbered]
        if listed:  # a file that is missing may come back
            self._removed &= {add.source.id for add in listed if not add.numbered}
            self._removed_streams = [old for old in self._removed_streams if _has_stream(unnamed, old)]

        def is_removed(add: AddSource) -> bool:
            if add.numbered:
                return _has_stream(self._removed_streams, add.source)
            return add.source.id in self._removed

        return [add for add in listed if not is_removed(add)]

    def _note_removals(self, before: Plan, plan: Plan) -> None:
        ids = {source.id for source in plan.sources}
        gone = [source for source in before.sources if source.in_sources_file and source.id not in ids]
        self._removed = (self._removed | {source.id for source in gone}) - ids
        streams = [*self._removed_streams, *gone]
        self._removed_streams = [old for old in streams if not _has_stream(plan.sources, old)]

    def _read_sources_file(self) -> list[AddSource]:
        try:
            return [
                AddSource(UdpsSource(**asdict(replace(saved, id=saved.id or "new"))), numbered=not saved.id)
                for saved in decode_sources(self._sources_path.read_bytes())
            ]
        except FileNotFoundError:
            return []
        except (OSError, ValueError) as error:
            raise Refused(f"cannot read {self._sources_path}, which is left as it is: {error}") from error

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        if isinstance(request, SaveSources):
            return self._disk.submit(self._save_sources, self._added_sources())
        if not isinstance(request, Change):
            return super().on_request(request, now)
        if isinstance(request, SetMaxPoints):
            self._check_fits(request)
        if isinstance(request, HoldRun):
            self._owners.heard(request.run)
        before, plan = self._plan, apply_change(self._plan, request, self.link.clock.time_ns())
        if plan == before and not self._unsaved:
            return plan
        self._plan = self._with_version(plan, before)
        self._note_removals(before, plan)
        reply: Future[Plan] = Future()
        self._unsaved.append((now + SAVE_WAIT_S, self._plan, reply))
        self._disk.submit(self._save, self._plan, self._encode())
        return reply

    def _check_fits(self, request: SetMaxPoints) -> None:
        needed, budget = request.points * max(request.row_bytes, 1), ring_total_bytes(self.settings)
        if needed > budget:
            raise Refused(
                f"{request.points} points of every signal take {needed // MB} MB, "
                f"and RingTotalMB is {budget // MB}"
            )

    def _with_version(self, plan: Plan, before: Plan) -> Plan:
        # The version comes from the clock, so that running actors accept it even if the file was lost.
        numbers = [int(s.id[1:]) for s in plan.sources if s.id[0] == "s" and s.id[1:].isdecimal()]
        return replace(
            plan,
            version=max(before.version + 1, self.link.clock.time_ns()),
            last_source_number=max([plan.last_source_number, *(n for n in numbers if n < 10**9)]),
        )

    def _added_sources(self) -> tuple[Source, ...]:
        return tuple(source for source in self._plan.sources if source not in self.settings.sources)

    def _encode(self) -> bytes:
        overridden = {
            name: getattr(self._loaded, name)
            for name, value in self._configured.items()
            if getattr(self._plan, name) == value
        }
        plan = replace(self._plan, sources=self._added_sources(), **overridden)
        saved = _Saved(
            plan, removed=tuple(sorted(self._removed)), removed_streams=tuple(self._removed_streams)
        )
        return msgspec.json.format(msgspec.json.encode(saved))

    def _save(self, plan: Plan, content: bytes) -> None:
        if plan is not self._plan:
            return  # a newer plan is queued, and saving that publishes this one too
        try:
            write_state(self._path, content)
        except OSError as error:
            # Refusing would keep users from stopping the recording that has filled the disk.
            self.link.call_soon(partial(self._save_failed, error))
        self.link.call_soon(partial(self._publish, lambda _, unsaved: unsaved.version <= plan.version))

    def _publish(self, is_due: Callable[[float, Plan], bool]) -> None:
        while self._unsaved and is_due(*self._unsaved[0][:2]):
            _, plan, reply = self._unsaved.pop(0)
            self.link.announce(plan)
            reply.set_result(plan)

    def _save_sources(self, sources: tuple[Source, ...]) -> SourcesSaved:
        self._read_sources_file()  # refuses to overwrite a file that cannot be read
        saved = [msgspec.convert(s, SavedSource, from_attributes=True) for s in sources if s.in_sources_file]
        try:
            replace_file(self._sources_path, encode_sources(saved))
        except OSError as error:
            raise Refused(f"cannot write {self._sources_path}: {error.strerror}") from error
        return SourcesSaved(str(self._sources_path))

    def tick(self, now: float) -> float:
        for stop in self._owners.abandoned(self._plan):
            log.warning("%s", stop.problem)
            self.on_request(stop, now)
        owners_at = self._owners.tick(self._plan, now)
        self._publish(lambda deadline, _: deadline <= now)
        if now >= self._retry_at:
            self._retry_at = math.inf
            self._disk.submit(self._save, self._plan, self._encode())
        return min(self._unsaved[0][0] if self._unsaved else math.inf, self._retry_at, owners_at)

    def close(self) -> None:
        self._disk.shutdown()
        self._lock.close()


def _has_stream(sources: Iterable[Source], source: Source) -> bool:
    return any(source.same_stream(other) for other in sources)


def _is_same(one: Source, other: Source) -> bool:
    return one.id == other.id or one.same_stream(other)
