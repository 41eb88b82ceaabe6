"""The trigger: it watches one signal and tells the stores which window to hold. It keeps no samples."""

import math
from concurrent.futures import Future
from typing import Any, NamedTuple

from ...bus.actor import Actor, Link, Start
from ...bus.messages.base import Event, Message, Request
from ...bus.messages.captures import BufferedRanges, Collected, Collecting, EventInCapture, Window
from ...bus.messages.plan import Plan
from ...bus.messages.samples import Feeds, Position
from ...bus.messages.trigger import ForceTrigger, GetTrigger, SaveFiredWindow, TriggerStatus
from ...bus.messages.trigger_plan import channels_problem
from ...bus.settings import Settings
from ...bus.sources import Source
from ...signals.batch import Batch
from ...signals.detectors import to_ns
from .blind_spots import WAS_DOWN
from .fill_gate import FillGate
from .pending_captures import PendingCaptures
from .signal_presence import SignalPresence
from .states import Armed, Capturing, Idle, Transition, Triggered, TriggerState, advance
from .trigger_search import Firing, TriggerSearch

FORCE_WAIT_S = 0.1  # for a batch that gives the data's time; without one, the newest known sample is used
RETRY_S = 1.0


class _Force(NamedTuple):
    """A request to force the trigger, which waits for the next batch."""

    since_ns: int
    timeout_at: float
    reply: Future[TriggerStatus]


class Trigger(Actor):
    role = "trigger"
    listens_to = (BufferedRanges, Collecting, Collected, Feeds)

    def __init__(self, link: Link, settings: Settings) -> None:
        super().__init__(link, settings)
        self._gate = FillGate()
        self._pending = PendingCaptures(link, settings.push_rate_hz, self._on_finished)
        self._presence = SignalPresence()
        self._absence: str | None = None  # why the signal does not arrive
        self._sources: dict[str, Source] = {}
        self._plan = Plan().trigger
        self._plan_version: int | None = None
        self._state: TriggerState = Idle()
        self._search = TriggerSearch(self._plan.setup, 0)
        self._position: Position | None = None  # after the followed source's last batch
        self._window: Window | None = None  # of the last firing
        self._reported_id = 0  # of the last forced capture that had an event
        self._holdoff_from_ns = 0
        self._edges = self._skipped_edges = 0
        self._forces: list[_Force] = []
        self._saving: tuple[SaveFiredWindow | None, float] = None, 0.0  # the last request, and when to retry

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        before, was_searching, is_first = self._plan, self._searching, self._plan_version is None
        self._plan, self._plan_version = plan.trigger, plan.version
        self._pending.sources = self._sources = {source.id: source for source in plan.sources}
        is_rearmed = self._plan.switches != before.switches
        if is_rearmed and not is_first:
            self._set_armed(self._plan.armed)
        if is_first:
            self._resume(now)
        elif was_searching and self._searching and self._plan.setup.signal == before.setup.signal:
            if self._search.adjust(self._plan.setup):
                self._read_again(now)
            if is_rearmed:
                self._search.restart(self.link.clock.time_ns())
        elif self._plan.setup != before.setup or self._searching != was_searching:
            self._begin_search(self.link.clock.time_ns(), now)
        self._update(now)

    def on_event(self, sender: str, event: Event, now: float) -> None:
        match event:
            case BufferedRanges():
                self._gate.note(sender, event)
            case Feeds():
                self._presence.note_feeds(sender, event)
            case Collecting():
                self._pending.on_collecting(event, now)
            case Collected():
                self._pending.on_collected(sender, event, now)

    def on_departure(self, sender: str) -> None:
        self._presence.forget_feeds(sender)

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        if source != self._search.source:
            return
        if self._position and self._position.stream != after.stream:
            self._holdoff_from_ns = 0  # a restarted receiver has anchored the source's clock again
        self._position = after
        self._presence.note_batch(batch, now)
        if self._searching:
            once, filled_ns = not self._plan.repeats, self._gate.opens_ns(self._plan.setup)
            firing = self._search.feed(batch, self._ready_ns, once=once, filled_ns=filled_ns)
            self._report_event_in_capture()
            if firing:
                self._fire(firing)
                self._report_event_in_capture()
        packets = batch.packets
        if self._forces and len(packets) and packets["arrival_ns"][-1] >= self._forces[0].since_ns:
            self._fire(Firing(int(packets["time_ns"][-1]), edges=0, forced=True))

    def _report_event_in_capture(self) -> None:
        """An event does not fire within a forced capture's window, so that capture is its only record."""
        window = self._window
        is_unreported = window and window.forced and window.id != self._reported_id
        if window and is_unreported and self._search.has_event(window.t0_ns, window.t1_ns):
            self._reported_id = window.id
            self.link.publish(EventInCapture(window.id))

    def on_request(self, request: Request[Any], now: float) -> Message | Future[Any]:
        if isinstance(request, ForceTrigger) and not isinstance(self._state, Capturing):
            self._forces.append(_Force(self.link.clock.time_ns(), now + FORCE_WAIT_S, Future()))
            return self._forces[-1].reply
        if isinstance(request, GetTrigger | ForceTrigger):
            return self._status()
        return super().on_request(request, now)

    def tick(self, now: float) -> float:
        if self._plan_version is None:
            return math.inf
        self._gate.forget_dead_stores(self.link.roster)
        if self._forces and now >= self._forces[0].timeout_at:
            newest_ns = max(self._gate.newest_ns, self._position.time_ns if self._position else 0)
            self._fire(Firing(newest_ns or self.link.clock.time_ns(), edges=0, forced=True))
        pending_at = self._pending.tick(now)
        self._update(now)
        force_at = self._forces[0].timeout_at if self._forces else math.inf
        silent_at = self._presence.silent_at if now < self._presence.silent_at else math.inf
        return min(pending_at, force_at, silent_at, self._rearm_at, self._save_fired_window(now))

    @property
    def _searching(self) -> bool:
        return self._plan.repeats or (self._plan.armed and isinstance(self._state, Idle | Armed))

    @property
    def _ready_ns(self) -> int:
        """When the hold-off ends, in the data's time."""
        return self._holdoff_from_ns and self._holdoff_from_ns + to_ns(self._plan.setup.holdoff_s)

    @property
    def _rearm_at(self) -> float:
        """When the hold-off ends on the host's clock. A silent source's own time would never get there."""
        if isinstance(self._state, Triggered) and self._plan.repeats:
            return self._state.since + self._plan.setup.holdoff_s
        return math.inf

    @property
    def _signal_problem(self) -> str | None:
        signal, source = self._plan.setup.signal, self._search.source
        if signal and source not in self._sources:
            return f"the trigger's source {source} has been removed; choose another signal"
        if signal and self._search.is_channels:
            return channels_problem(signal)
        if self._search.missing:
            return f"{source} does not send {signal} now; the trigger is armed again when it does"
        return None

    @property
    def _problem(self) -> str | None:
        problems = [self._signal_problem]
        if isinstance(self._state, Armed):
            problems += [self._absence and f"the trigger waits for its signal: {self._absence}"]
            problems += [self._search.obstacle]
        if self._plan.armed:
            problems += [self._search.blind_spots.problem]
        return "; ".join(filter(None, [*problems, self._pending.problem])) or None

    def _resume(self, now: float) -> None:
        """Restore the state that the plan saved before this actor started."""
        plan = self._plan
        if plan.armed:
            self._window = plan.fired_window
            self._state = Triggered(-math.inf) if self._window else Armed()
        # Single mode also searches what arrived while the actor was down. Other modes would capture twice.
        is_single = plan.setup.mode == "single"
        self._begin_search(plan.changed_ns if is_single else self.link.clock.time_ns(), now)
        if self._searching and not is_single:
            self._search.blind_spots.add(WAS_DOWN)

    def _set_armed(self, armed: bool) -> None:
        self._holdoff_from_ns, self._pending.problem = 0, None
        if not armed:
            self._pending.cancel()  # also those of an earlier arming
        # This is not announced yet, since the reply to `arm` must also say if the signal is absent.
        self._state = advance(self._state, "arm" if armed else "disarm")

    def _begin_search(self, since_ns: int, now: float) -> None:
        before, self._search = self._search, TriggerSearch(self._plan.setup, since_ns)
        if before.source != self._search.source:
            self._position, self._holdoff_from_ns = None, 0
        self._read_again(now)

    def _read_again(self, now: float) -> None:
        """Stop following the source, so that `_update` follows it anew from the search's look-back."""
        self.link.follow({})
        self._presence.restart(now)

    def _fire(self, firing: Firing) -> None:
        plan, at_ns = self._plan, firing.trigger_ns
        capture = max(self._window.id + 1 if self._window else 0, self.link.clock.time_ns() // 1000)
        t0_ns, t1_ns = at_ns - plan.setup.pre_ns, at_ns + plan.setup.post_ns
        generation = plan.arm_generation if plan.armed else 0
        self._window = Window(capture, at_ns, t0_ns, t1_ns, generation, firing.in_gap, firing.forced)
        self._holdoff_from_ns = t1_ns
        self._edges += firing.edges
        self._skipped_edges += firing.edges - (not firing.forced)
        self._pending.add(self._window)
        self._advance("fire", self._window)
        while self._forces:
            self._forces.pop().reply.set_result(self._status())

    def _on_finished(self, window: Window, now: float) -> None:
        if self._state == Capturing(window):
            self._advance("finish", now)

    def _update(self, now: float) -> None:
        """Make the transitions that no message causes, and follow the source only while that is needed."""
        source = self._sources.get(self._search.source)
        self._absence = None
        if source and self._searching:
            self._absence = self._presence.absence(source, self.link.roster, now)
        past_holdoff = self._position is not None and self._position.time_ns >= self._ready_ns
        if self._rearm_at < math.inf and (past_holdoff or now >= self._rearm_at):
            self._advance("rearm")
        if isinstance(self._state, Armed) and self._signal_problem:
            self._advance("lose signal")
        elif isinstance(self._state, Idle) and self._plan.armed and not self._signal_problem:
            self._advance("find signal")
        wanted: dict[str, Start] = {}
        if source and (self._searching or self._forces):
            wanted[source.id] = self._search.look_back if self._searching else None
        self.link.follow(wanted)
        self._announce()

    def _save_fired_window(self, now: float) -> float:
        """Save in the registry that the single shot has fired, so that a restart does not rearm it."""
        plan = self._plan
        window = self._window if plan.armed and not self._searching else None
        if window == plan.fired_window:
            return math.inf
        request = SaveFiredWindow(plan.switches, window)
        if request != self._saving[0] or now >= self._saving[1]:
            self._saving = request, now + RETRY_S
            self.link.request("registry", request, lambda _: None)  # the next plan shows whether it worked
        return self._saving[1]

    def _advance(self, transition: Transition, *fields: object) -> None:
        self._state = advance(self._state, transition, *fields)
        self._announce()

    def _announce(self) -> None:
        # A firing's status is delayed with its window, so clients get at most `PushRate` a second.
        if self._pending.unsent is None:
            self.link.announce(self._status())

    def _status(self) -> TriggerStatus:
        plan = self._plan
        return TriggerStatus(
            phase=self._state.phase,
            setup=plan.setup,
            stopped=plan.stopped,
            window=self._window,
            forced=bool(self._window and self._window.forced),
            edges=self._edges,
            skipped=self._skipped_edges + self._pending.skipped,
            fill=self._gate.fill(plan.setup) if isinstance(self._state, Armed) else None,
            exact=plan.window_s <= self._gate.exact_s,
            waiting=plan.armed
            and bool(self._signal_problem or (self._absence and isinstance(self._state, Armed))),
            problem=self._problem,
            notes=self._search.notes if plan.armed else (),
            changed_by=plan.changed_by,
            plan_version=self._plan_version or 0,
        )
