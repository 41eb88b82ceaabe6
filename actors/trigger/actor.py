"""The trigger: it watches one signal and tells the stores which window to hold. It keeps no samples."""

import math
import time
from concurrent.futures import Future
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...bus.actor import Actor, Link, Start
from ...bus.messages.base import Event, Message, Request
from ...bus.messages.captures import BufferedRanges, Collected, Window
from ...bus.messages.plan import Plan
from ...bus.messages.samples import Position
from ...bus.messages.trigger import ForceTrigger, GetTrigger, Phase, SaveFiredWindow, TriggerStatus
from ...bus.messages.trigger_plan import TriggerPlan
from ...bus.settings import Settings
from ...signals.batch import Batch
from ...signals.detectors import to_ns
from .fill_gate import FillGate
from .pending_captures import PendingCaptures
from .states import Cause, advance
from .trigger_search import Firing, TriggerSearch

LOOK_BACK_NS = 100_000_000  # read from this long before arming, to know which side the signal is on
FORCE_WAIT_S = 0.1  # for a batch that tells the data's time; without one the newest known sample serves
RETRY_S = 1.0


class _Force(NamedTuple):
    since_ns: int
    due_s: float
    reply: Future[TriggerStatus]


class Trigger(Actor):
    role = "trigger"
    listens_to = (BufferedRanges, Collected)

    def __init__(self, link: Link, settings: Settings) -> None:
        super().__init__(link, settings)
        self._gate = FillGate()
        self._pending = PendingCaptures(link, settings.push_rate_hz, self._on_settled)
        self._order = TriggerPlan()
        self._planned = False
        self._sources: tuple[str, ...] = ()
        self._phase: Phase = "idle"
        self._search = TriggerSearch(self._order.setup, 0)
        self._following: dict[str, Start] = {}
        self._since_ns = 0
        self._position: Position | None = None  # after the followed source's last batch
        self._window: Window | None = None  # latched
        self._last_id = 0
        self._ended_ns = 0  # the hold-off runs from here
        self._settled_s = -math.inf
        self._forced = False
        self._edges = 0
        self._passed_over = 0
        self._forces: list[_Force] = []
        self._note: SaveFiredWindow | None = None  # the last one sent
        self._note_again_s = 0.0
        self._told = TriggerStatus()

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        before, order = self._order, plan.trigger
        was_searching = self._searching
        self._order = order
        self._sources = self._pending.sources = tuple(source.id for source in plan.sources)
        if not self._planned:
            self._resume(order)
        elif order.arm_generation != before.arm_generation:
            self._switch(order.armed)
            self._begin_search(time.time_ns(), afresh=not was_searching)
        elif order.setup != before.setup or self._searching != was_searching:
            self._begin_search(time.time_ns(), afresh=True)
        self._planned = True
        self._reconcile(now)

    def on_event(self, sender: str, event: Event, now: float) -> None:
        if isinstance(event, BufferedRanges):
            self._pending.note_progress(self._gate.note(sender, event), now)
        elif isinstance(event, Collected):
            self._pending.note_collect(sender, event, now)

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        if source != self._search.source:
            return
        if self._position and self._position.stream != after.stream:
            self._ended_ns = 0  # a restarted receiver has anchored the source's clock anew
        self._position = after
        if self._searching:
            ready_ns = max(self._ready_ns, self._gate.opens_ns(self._order.setup))
            if shot := self._search.feed(batch, ready_ns, once=not self._order.repeats):
                self._fire(shot)
        if (
            self._forces
            and len(batch.packets)
            and batch.packets["arrival_ns"][-1] >= self._forces[0].since_ns
        ):
            self._fire(Firing(int(batch.packets["time_ns"][-1]), edges=0, forced=True))

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        if isinstance(request, ForceTrigger) and self._phase != "collecting":
            self._forces.append(_Force(time.time_ns(), now + FORCE_WAIT_S, Future()))
            return self._forces[-1].reply
        if isinstance(request, GetTrigger | ForceTrigger):
            return self._status()
        return super().on_request(request, now)

    def tick(self, now: float) -> float:
        if not self._planned:
            return math.inf
        self._gate.forget_dead_stores(self.link.roster)
        if self._forces and now >= self._forces[0].due_s:
            newest_ns = max(self._gate.newest_ns, self._position.time_ns if self._position else 0)
            self._fire(Firing(newest_ns or time.time_ns(), edges=0, forced=True))
        collect_s = self._pending.tick(now)
        self._reconcile(now)
        force_s = self._forces[0].due_s if self._forces else math.inf
        return min(collect_s, force_s, self._rearm_s, self._note_shot(now))

    @property
    def _searching(self) -> bool:
        return self._order.repeats or (self._order.armed and self._phase in ("idle", "armed"))

    @property
    def _ready_ns(self) -> int:
        return self._ended_ns and self._ended_ns + to_ns(self._order.setup.holdoff_s)

    @property
    def _rearm_s(self) -> float:
        """A source that has fallen silent never gets past the hold-off, yet its next edge will count."""
        if self._phase == "triggered" and self._order.repeats:
            return self._settled_s + self._order.setup.holdoff_s
        return math.inf

    @property
    def _signal_problem(self) -> str | None:
        signal, source = self._order.setup.signal, self._search.source
        if signal and source not in self._sources:
            return f"the trigger's source {source} has been removed; choose another signal"
        if self._search.missing:
            return f"{source} does not send {signal} now; the trigger is armed again when it does"
        return None

    def _resume(self, order: TriggerPlan) -> None:
        if order.armed and order.shot:
            self._phase, self._window, self._last_id = "triggered", order.shot, order.shot.id
        elif order.armed:
            self._phase = "armed"
        # A single shot also looks through what came while it was down. Others would capture it twice.
        self._begin_search(order.changed_ns if order.setup.mode == "single" else time.time_ns(), afresh=True)

    def _switch(self, armed: bool) -> None:
        self._ended_ns = 0
        self._pending.problem = None
        if not armed and self._phase == "collecting":
            self._pending.abandon()
        self._step("arm" if armed else "disarm")

    def _begin_search(self, since_ns: int, *, afresh: bool) -> None:
        self._since_ns = since_ns
        if not afresh and self._search.setup == self._order.setup:
            self._search.restart(since_ns)
            return
        before, self._search = self._search, TriggerSearch(self._order.setup, since_ns)
        if before.source != self._search.source:
            self._position, self._ended_ns = None, 0

    def _fire(self, shot: Firing) -> None:
        setup, at_ns = self._order.setup, shot.trigger_ns
        self._last_id = max(self._last_id + 1, time.time_ns() // 1000)
        self._window = Window(self._last_id, at_ns, at_ns - setup.pre_ns, at_ns + setup.post_ns)
        self._ended_ns, self._forced = self._window.t1_ns, shot.forced
        self._edges += shot.edges
        self._passed_over += shot.edges - (not shot.forced)
        self._pending.begin(self._window)
        self._step("fire")
        while self._forces:
            self._forces.pop().reply.set_result(self._status())

    def _on_settled(self, window: Window, now: float) -> None:
        if window == self._window and self._phase == "collecting":
            self._settled_s = now
            self._step("harvest")

    def _reconcile(self, now: float) -> None:
        """Take the steps that follow from how things stand."""
        past_holdoff = self._position is not None and self._position.time_ns >= self._ready_ns
        if self._order.repeats and (past_holdoff or now >= self._rearm_s):
            self._step("rearm")
        if self._order.armed:
            self._step("lose signal" if self._signal_problem else "find signal")
        self._follow()
        self._announce()

    def _follow(self) -> None:
        source = self._search.source
        wanted: dict[str, Start] = {}
        if source in self._sources and (self._searching or self._forces):
            wanted[source] = max(self._since_ns - LOOK_BACK_NS, 0) if self._searching else None
        if wanted.keys() != self._following.keys():
            self._following = wanted
            self.link.follow(wanted)

    def _note_shot(self, now: float) -> float:
        """Keep the plan told of a shot that is spent, so that a restart does not rearm it."""
        order = self._order
        note = SaveFiredWindow(
            order.arm_generation, self._window if order.armed and not self._searching else None
        )
        if note.shot == order.shot:
            return math.inf
        if note != self._note or now >= self._note_again_s:
            self._note, self._note_again_s = note, now + RETRY_S
            self.link.request("registry", note, lambda _: None)  # the next plan shows whether it worked
        return self._note_again_s

    def _step(self, cause: Cause) -> None:
        before, self._phase = self._phase, advance(self._phase, cause)
        if self._phase != before:
            self._announce()

    def _announce(self) -> None:
        # While a window waits for its turn, so does the news of it: clients get no more than PushRate.
        if not self._pending.held_back:
            self.link.announce(self._status())

    def _status(self) -> TriggerStatus:
        order = self._order
        status = TriggerStatus(
            phase=self._phase,
            setup=order.setup,
            stopped=order.stopped,
            window=self._window,
            forced=self._forced,
            edges=self._edges,
            skipped=self._passed_over + self._pending.overtaken,
            fill=self._gate.fill(order.setup) if self._phase == "armed" else None,
            exact=order.window_s <= self._gate.exact_s,
            problem=self._signal_problem or self._pending.problem,
            changed_by=order.changed_by,
            since_ns=self._told.since_ns,
        )
        if status != self._told:
            self._told = replace(status, since_ns=max(time.time_ns(), status.since_ns + 1))
        return self._told
