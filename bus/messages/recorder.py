"""Starting and stopping recordings, and what recorders say about them."""

import msgspec

from ...signals.layout import SignalType
from .base import Message, Request, State
from .plan import Change
from .recording_plan import RecordedSignals

DEFAULT_LISTED_RUNS = 1000
MAX_LISTED_RUNS = 10_000
HOLD_INTERVAL_S = 10.0


class SourceProgress(msgspec.Struct, frozen=True):
    """One source's totals over the whole run."""

    file: str = ""  # the latest file's path on the recorder's host; empty until the first row
    bytes: int = 0
    rows: int = 0
    dropped_rows: int = 0  # received, but not written
    free_mb: float = 0.0
    incomplete: str | None = None  # why its files may lack rows of the run, apart from `dropped_rows`
    awaited: bool = False  # the run is stopped, and its receiver has yet to hand over the last rows


class RunStatus(msgspec.Struct, frozen=True, kw_only=True):
    """A run that is being recorded."""

    run: int
    label: str
    changed_by: str
    problem: str | None
    sources: dict[str, SourceProgress]


class RecorderStatus(State, frozen=True, kw_only=True, tag="RecorderStatus"):
    """The state of one run, by default the plan's `main_run`, and a list of all that are being recorded."""

    topic = "recorder"

    enabled: bool = True
    recording: bool = False  # true until the files are closed
    run: int = 0
    label: str = ""
    changed_by: str = ""
    problem: str | None = None
    sources: dict[str, SourceProgress] = msgspec.field(default_factory=dict)
    runs: tuple[RunStatus, ...] = ()


class RecordedSignal(msgspec.Struct, frozen=True, array_like=True):
    type: SignalType  # these three are as it was last recorded
    shape: tuple[int, ...]
    unit: str
    t0_ns: int  # of its first sample


class Recorded(State, frozen=True, tag="Recorded"):
    """The signals that a recorder's directory has, by key, also of sources that are offline or gone."""

    topic = "recorded"
    signals: dict[str, RecordedSignal]


class GetRecorder(Request[RecorderStatus], frozen=True, tag="GetRecorder"):
    """To a recorder."""


class CheckRecorder(Request[RecorderStatus], frozen=True, tag="CheckRecorder"):
    """To a recorder, which refuses if it could not start a run now."""


class AwaitRecorder(Request[RecorderStatus], frozen=True, tag="AwaitRecorder"):
    """To a recorder, which answers once it is neither starting nor finishing a run."""

    run: int | None = None  # wait only for this run, and give its status
    plan_version: int = 0  # first wait until the recorder follows this plan


class StoredFile(msgspec.Struct, frozen=True):
    name: str
    source: str
    bytes: int


class StoredRun(msgspec.Struct, frozen=True):
    run: int  # the Unix nanosecond at which it was started
    label: str
    files: tuple[StoredFile, ...]  # sidecars included, in name order
    t0_ns: int | None = None  # the times of its first and last sample; None if it is empty
    t1_ns: int | None = None


class StoredRuns(Message, frozen=True, tag="StoredRuns"):
    runs: tuple[StoredRun, ...]  # the newest first
    more: bool = False  # there are older ones


class ListRuns(Request[StoredRuns], frozen=True, tag="ListRuns"):
    """To a recorder: the newest `limit` runs on disk."""

    limit: int = DEFAULT_LISTED_RUNS
    before: int | None = None  # only those with a lower id


class StartRecording(Change, frozen=True, kw_only=True, tag="StartRecording"):
    """Starts a shared run in place of the last, or an `owned` one, which is then the last of `other_runs`."""

    affects = ("recorder",)
    signals: RecordedSignals | None = None
    label: str = ""
    by: str = ""
    owned: bool = False


class HoldRun(Change, frozen=True, tag="HoldRun"):
    """From a run's owner, every `HOLD_INTERVAL_S`. Once it has sent one, a long silence stops the run."""

    run: int


class AutoStartRecording(Change, frozen=True, tag="AutoStartRecording"):
    """From a recorder with `AutoStart`. It does nothing if a user has stopped recording since the launch."""

    launched_ns: int


class StopRecording(Change, frozen=True, kw_only=True, tag="StopRecording"):
    affects = ("recorder",)
    run: int | None = None  # None: every run
    by: str = ""
    own_runs: tuple[int, ...] = ()  # those that the sender started
    problem: str | None = None
