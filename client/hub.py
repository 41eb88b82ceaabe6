"""`Hub`: the blocking face of the client, for scripts and notebooks."""

import asyncio
import contextlib
import os
import socket
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar, Unpack

from ..bus.errors import Refused, Unavailable
from ..bus.messages.capture_archive import DEFAULT_LISTED, StoredCapture
from ..bus.messages.recorder import RecorderStatus, StoredRun
from ..bus.messages.trigger import TriggerStatus
from ..bus.messages.trigger_plan import Mode
from ..bus.settings import DEFAULT_BUS
from ..bus.sockets import Bus
from ..signals.detectors import Edge, TriggerKind
from ..signals.layout import SignalType
from ..signals.measurements import Measurement
from ..signals.spectrum import Spectrum
from ..signals.trace import Method, Trace
from . import analysis, captures, catalog, derived, files, reads, recording, sources, trigger
from .connection import Connection, whole
from .samples import Capture, SignalData, read, read_capture
from .status import HubStatus, SourceStatus, hub_status
from .stream import Stream, stream_starts

Result = TypeVar("Result")
Keys = str | Sequence[str]  # one key, several, or "all"


class TriggerFields(TypedDict, total=False):
    kind: TriggerKind
    edge: Edge
    threshold: float
    hysteresis: float
    window_s: float
    pre_percent: float
    mode: Mode
    holdoff_s: float
    threshold_high: float | None
    min_width_s: float | None
    max_width_s: float | None
    timeout_s: float | None


class Hub:
    """A connection to a running hub's bus. Any thread may use it. Times are Unix nanoseconds.

    Every method raises `Refused` for a wrong request, and `Unavailable` when an actor that it needs is
    down: none returns a part of its answer.
    """

    def __init__(
        self,
        bus: str | None = None,
        *,
        keys: str | os.PathLike[str] | None = None,
        name: str | None = None,
        timeout_s: float = 5.0,
    ) -> None:
        """`bus` and `keys` default to STREAMHUB_BUS and STREAMHUB_KEYS. Others see `name` as `changedBy`."""
        self._bus = Bus(
            bus or os.environ.get("STREAMHUB_BUS") or DEFAULT_BUS,
            os.fspath(keys or os.environ.get("STREAMHUB_KEYS", "")),
        )
        self._name = name or f"a script on {socket.gethostname()}"
        self._timeout_s = timeout_s
        self._seen_capture = 0
        # A thread of its own, because a notebook's thread already runs an event loop.
        self._asyncio = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._asyncio.run_forever, name="streamhub", daemon=True)
        self._thread.start()
        with contextlib.ExitStack() as self._closing:
            self._closing.callback(self._stop_thread)
            self._client = self._call(lambda: Connection(self._bus))
            self._closing.callback(self._call, self._client.close)
            self._run(self._client.open(timeout_s))
            self._seen_capture = self._call(lambda: captures.newest_id(self._client))
            self._closing = self._closing.pop_all()

    def close(self) -> None:
        """Also closes the streams and publishers that it made."""
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Sources

    def status(self) -> HubStatus:
        return self._call(lambda: hub_status(self._client))

    def sources(self) -> list[SourceStatus]:
        found = self.status()
        return whole(
            found.sources, [f"the {name} is down" for name in found.down if name in ("broker", "registry")]
        )

    def add_source(
        self,
        addr: str,
        port: int,
        *,
        label: str = "",
        multicast_group: str | None = None,
        data_port: int | None = None,
    ) -> str:
        """Returns the new source's id."""
        return self._run(sources.add_source(self._client, addr, port, label, multicast_group, data_port))

    def remove_source(self, source: str) -> None:
        self._run(sources.remove_source(self._client, source))

    # Samples

    def stream(self, signals: Keys = "all", *, timeout_s: float | None = None) -> Stream:
        """Every sample from now on, in blocks. A wait of over `timeout_s` raises `TimeoutError`."""
        keys, starts = self._run(stream_starts(self._client, _listed(signals)))
        return self._closing.enter_context(Stream(self._bus, keys, starts, timeout_s))

    def read(self, signals: Keys, t0_ns: int, t1_ns: int) -> SignalData:
        """Return, by key, a block of every sample from `t0_ns` to `t1_ns`, both included.

        The samples come from memory, recordings or history. Raises `Refused` where only an envelope is left.
        """
        return self._run(read(self._client, self._span(signals, t0_ns, t1_ns, None)))

    def zoom(
        self,
        signals: Keys,
        t0_ns: int,
        t1_ns: int,
        points: int = reads.DEFAULT_POINTS,
        *,
        method: Method = "minmax",
        capture: int | None = None,
    ) -> dict[str, Trace]:
        """At most `points` of each signal, from the best that memory and disk have."""
        return self._read(
            reads.zoom(self._client, self._span(signals, t0_ns, t1_ns, capture), points, method)
        )

    def measure(
        self, signals: Keys, t0_ns: int, t1_ns: int, *, capture: int | None = None
    ) -> dict[str, Measurement]:
        what = self._span(signals, t0_ns, t1_ns, capture)
        return self._read(analysis.measurements(self._client, what))

    def spectrum(
        self,
        signals: Keys,
        t0_ns: int,
        t1_ns: int,
        points: int = reads.DEFAULT_POINTS,
        *,
        capture: int | None = None,
    ) -> dict[str, Spectrum]:
        what = self._span(signals, t0_ns, t1_ns, capture)
        return self._read(analysis.spectra(self._client, what, points))

    def _read(self, reading: Coroutine[Any, Any, reads.ReadResults[Result]]) -> dict[str, Result]:
        return self._run(reading).complete()

    def _span(self, signals: Keys, t0_ns: int, t1_ns: int, capture: int | None) -> reads.ReadRange:
        if any(0 < t < 1e11 for t in (t0_ns, t1_ns)):
            raise Refused("times are Unix nanoseconds, as from time.time_ns(), and these look like seconds")
        return self._run(reads.read_range(self._client, _listed(signals), int(t0_ns), int(t1_ns), capture))

    def publish(
        self, source: str, units: Mapping[str, str], *, dtype: SignalType = "float64", label: str = ""
    ) -> derived.Publisher:
        """Become the source of the signals that `units` names. They then behave like any other."""
        layout = derived.derived_layout(units, dtype)
        newest_ns = self._run(derived.register(self._client, source, label))
        publisher = derived.Publisher(self._bus, source, layout, newest_ns, self._timeout_s)
        self._closing.enter_context(publisher)
        self._run(derived.await_layout(self._client, source, layout))
        return publisher

    # Trigger and captures

    def arm(self, signal: str | None = None, **fields: Unpack[TriggerFields]) -> TriggerStatus:
        """Change some of the trigger's settings, which everybody shares, and arm it."""
        if changes := dict(fields) | ({"signal": signal} if signal else {}):
            self._run(trigger.set_trigger(self._client, changes, self._name))
        self._seen_capture = self._call(lambda: captures.newest_id(self._client))
        return self._run(trigger.arm(self._client, self._name))

    def disarm(self) -> TriggerStatus:
        return self._run(trigger.disarm(self._client, self._name))

    def force_trigger(self) -> TriggerStatus:
        return self._run(trigger.force(self._client, self._name))

    def wait_capture(self, signals: Keys = "all", *, timeout_s: float | None = None) -> Capture:
        """The newest capture since `arm` or the last call, at full resolution. Raises `TimeoutError`."""
        try:
            captured = self._run(captures.wait_for_capture(self._client, self._seen_capture, timeout_s))
        except TimeoutError:
            phase = self._call(lambda: trigger.status(self._client).phase)
            raise TimeoutError(f"no capture came within {timeout_s:g} s; the trigger is {phase}") from None
        self._seen_capture = captured.window.id
        return self._run(read_capture(self._client, captured, _listed(signals)))

    def capture(self, capture: int | None = None, signals: Keys = "all") -> Capture:
        """A capture by its id, held or on disk, or else the newest."""
        captured = self._run(captures.find_capture(self._client, capture))
        return self._run(read_capture(self._client, captured, _listed(signals)))

    def captures(self, limit: int = DEFAULT_LISTED) -> list[StoredCapture]:
        """Those on disk, the newest first."""
        found = self._run(captures.list_captures(self._client, limit))
        return whole(found.captures, found.missing)

    def save_capture(self, capture: int, label: str) -> None:
        """A labelled capture is never pruned."""
        self._run(captures.label_capture(self._client, capture, label))

    # Recording

    def record(self, signals: Keys | None = None, *, label: str = "") -> "Run":
        """Start recording. Stop the run by leaving its `with`, or with its `stop`."""
        chosen = None if signals is None else _listed(signals)
        report = self._run(recording.start(self._client, chosen, label, self._name))
        return Run(self, whole(*report).run)

    def stop_recording(self, run: int | None = None) -> RecorderStatus:
        """Returns once the files are complete. With `run`, a later run that somebody started goes on."""
        return whole(*self._run(recording.stop(self._client, self._name, run)))

    def recordings(self) -> list[StoredRun]:
        """The runs on disk, the newest first."""
        return whole(*self._run(recording.runs(self._client)))

    def fetch(self, run: int, directory: str | os.PathLike[str] = ".") -> list[Path]:
        """Copy a run's files from the recorders' hosts. Returns the `.bin` files, for `read_recording`."""
        names = [file.name for each in self.recordings() if each.run == run for file in each.files]
        if not names:
            raise Refused(f"the run {run} has no files: it recorded nothing, or they were deleted")
        paths = [
            self._run(files.save_file(self._client, "recorder", name, Path(directory))) for name in names
        ]
        return [path for path in paths if path.suffix == ".bin"]

    # Crossing to the connection's thread

    def _run(self, work: Coroutine[Any, Any, Result]) -> Result:
        if self._asyncio.is_closed():
            work.close()
            raise Unavailable("this Hub is closed")
        future = asyncio.run_coroutine_threadsafe(work, self._asyncio)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def _call(self, function: Callable[[], Result]) -> Result:
        async def call() -> Result:
            return function()

        return self._run(call())

    def _stop_thread(self) -> None:
        self._asyncio.call_soon_threadsafe(self._asyncio.stop)
        self._thread.join()
        self._asyncio.close()


class Run:
    """A recording that `Hub.record` started."""

    def __init__(self, hub: Hub, run: int) -> None:
        self.id = run
        self.status: RecorderStatus | None = None  # once stopped: each source's rows and dropped rows
        self._hub = hub

    def stop(self) -> None:
        """Raises `Refused` if the recording had ended early, as on a full disk."""
        if self.status is None:
            self.status = self._hub.stop_recording(self.id)
            if self.status.run == self.id and self.status.problem:
                raise Refused(f"the recording is incomplete: {self.status.problem}")

    def fetch(self, directory: str | os.PathLike[str] = ".") -> list[Path]:
        return self._hub.fetch(self.id, directory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _listed(signals: Keys) -> catalog.Signals:
    return [signals] if isinstance(signals, str) and signals != "all" else signals
