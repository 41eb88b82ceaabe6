"""Starting and stopping recordings, and what recorders say about them."""

import time

import msgspec
from msgspec.structs import replace

from ..errors import Refused
from .base import Message, Request, State
from .plan import Change, Plan
from .recording_plan import RecordedSignals, RecordingPlan

MAX_LABEL_CHARS = 1000


class SourceProgress(msgspec.Struct, frozen=True):
    """One source's totals over the whole run."""

    file: str = ""  # the latest, on the recorder's host; empty until the first row
    bytes: int = 0
    rows: int = 0
    dropped_rows: int = 0  # received, but not written
    free_mb: float = 0.0


class RecorderStatus(State, frozen=True, kw_only=True, tag="RecorderStatus"):
    topic = "recorder"

    enabled: bool = True
    recording: bool = False  # true until the files are closed
    run: int = 0
    label: str = ""
    changed_by: str = ""
    problem: str | None = None
    sources: dict[str, SourceProgress] = msgspec.field(default_factory=dict)


class GetRecorder(Request[RecorderStatus], frozen=True, tag="GetRecorder"):
    """To a recorder."""


class CheckRecorder(Request[RecorderStatus], frozen=True, tag="CheckRecorder"):
    """To a recorder, which refuses it if it could not start a run now."""


class AwaitRecorder(Request[RecorderStatus], frozen=True, tag="AwaitRecorder"):
    """To a recorder, which answers once it is neither starting nor finishing a run."""


class StoredFile(msgspec.Struct, frozen=True):
    name: str
    source: str
    bytes: int


class StoredRun(msgspec.Struct, frozen=True):
    run: int  # the Unix nanosecond at which it was started
    label: str
    files: tuple[StoredFile, ...]  # sidecars included, in name order


class StoredRuns(Message, frozen=True, tag="StoredRuns"):
    runs: tuple[StoredRun, ...]


class ListRuns(Request[StoredRuns], frozen=True, tag="ListRuns"):
    """To a recorder."""


class StartRecording(Change, frozen=True, kw_only=True, tag="StartRecording"):
    """Begins a new run, and so ends one that is on."""

    signals: RecordedSignals | None = None
    label: str = ""
    by: str = ""

    def apply(self, plan: Plan) -> Plan:
        if len(self.label) > MAX_LABEL_CHARS:
            raise Refused(f"a label has at most {MAX_LABEL_CHARS} characters, not {len(self.label)}")
        if self.signals == ():
            raise Refused("there is nothing to record in an empty list of signals")
        old, now_ns = plan.recording, time.time_ns()
        order = RecordingPlan(
            on=True,
            run=max(now_ns, old.run + 1),
            since_ns=now_ns,
            follows=(old.follows or old.run) if old.on and old.signals == self.signals else 0,
            stopped_ns=now_ns if old.on else old.stopped_ns,
            signals=self.signals,
            label=self.label,
            changed_by=self.by,
        )
        return replace(plan, recording=order)


class AutoStartRecording(Change, frozen=True, tag="AutoStartRecording"):
    """From a recorder with `AutoStart`. A user's stop since its launch stands."""

    launched_ns: int

    def apply(self, plan: Plan) -> Plan:
        old = plan.recording
        if old.on or old.stopped_ns > self.launched_ns:
            return plan
        # The receiver may have started first, so the run reaches back to what it retains.
        started = StartRecording(by="AutoStart").apply(plan).recording
        return replace(plan, recording=replace(started, since_ns=old.stopped_ns))


class StopRecording(Change, frozen=True, kw_only=True, tag="StopRecording"):
    run: int | None = None  # stop only if this is still the run
    by: str = ""
    problem: str | None = None

    def apply(self, plan: Plan) -> Plan:
        old = plan.recording
        if not old.on or self.run not in (None, old.run):
            return plan
        order = replace(old, on=False, stopped_ns=time.time_ns(), changed_by=self.by, problem=self.problem)
        return replace(plan, recording=order)
