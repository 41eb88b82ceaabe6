"""`Hub`: the blocking client API for scripts and notebooks."""

import asyncio
import contextlib
import os
import socket
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from ..bus.errors import Refused, Unavailable
from ..bus.messages.capture_archive import DEFAULT_LISTED, StoredCapture
from ..bus.messages.recorder import RecorderStatus, StoredRun
from ..bus.messages.recording_plan import MAX_OWNED_RUNS
from ..bus.messages.trigger import TriggerStatus
from ..bus.messages.trigger_plan import Mode
from ..bus.settings import DEFAULT_BUS
from ..bus.sockets import Bus
from ..signals.detectors import Edge, TriggerKind
from ..signals.layout import ArrayKind, SignalType
from ..signals.measurements import Measurement
from ..signals.spectrum import Spectrum
from ..signals.trace import Method, Trace
from . import analysis, captures, catalog, derived, files, reads, recording, sources, trigger
from .arming import Arming, Armings
from .connection import Connection, require_complete
from .owned_run import OwnedRun
from .samples import Capture, SignalData, read, read_capture
from .status import HubStatus, SourceStatus, hub_status
from .stream import Stream, stream_starts

Result = TypeVar("Result")
Child = TypeVar("Child", Stream, derived.Publisher)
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


class Hub(contextlib.AbstractContextManager["Hub"]):
    """A connection to a running hub's bus. Any thread may use it. Times are Unix nanoseconds.

    `signals` is a key (`source:signal`), a list of keys, or "all". Every method raises `Refused` for an
    invalid request, and `Unavailable` if an actor that it needs is down. Results are never partial.
    """

    def __init__(
        self,
        bus: str | None = None,
        *,
        keys: str | os.PathLike[str] | None = None,
        name: str | None = None,
        timeout_s: float = 5.0,
    ) -> None:
        """Connect, or raise `Unavailable` after `timeout_s`. Other users see `name` as `changedBy`.

        `bus` and the key directory `keys` default to STREAMHUB_BUS and STREAMHUB_KEYS, then to the local hub.
        """
        self._bus = Bus(
            bus or os.environ.get("STREAMHUB_BUS") or DEFAULT_BUS,
            os.fspath(keys or os.environ.get("STREAMHUB_KEYS", "")),
        )
        self._name = name or f"a script on {socket.gethostname()}"
        self._timeout_s = timeout_s
        self._per_thread = threading.local()
        self._own_runs: list[int] = []  # the ids of the last ones that `record` started
        # The event loop needs its own thread, because a notebook's thread already runs one.
        self._asyncio = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._asyncio.run_forever, name="streamhub", daemon=True)
        self._thread.start()
        self._children: set[Stream | derived.Publisher] = set()
        with contextlib.ExitStack() as self._closing:
            self._closing.callback(self._stop_thread)
            self._client = self._call(lambda: Connection(self._bus))
            self._closing.callback(self._call, self._client.close)
            self._closing.callback(lambda: self._run(_cancel_other_tasks()))
            self._run(self._client.open(timeout_s))
            self._armings = self._call(lambda: Armings(self._client, self._name))
            self._closing.callback(self._close_children)
            self._closing = self._closing.pop_all()

    def close(self) -> None:
        """Disconnect, and close the streams and publishers that this `Hub` created."""
        self._closing.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _adopt(self, child: Child) -> Child:
        """Keep a stream or publisher until `close`, and drop those that have been closed."""
        self._children.difference_update([each for each in self._children.copy() if each.closed])
        self._children.add(child)
        return child

    def _close_children(self) -> None:
        with contextlib.ExitStack() as closing:
            while self._children:
                closing.callback(self._children.pop().close)

    # Sources

    def status(self) -> HubStatus:
        """Return the state of the actors, sources, trigger and recorder. It works while actors are down."""
        return self._call(lambda: hub_status(self._client))

    def sources(self) -> list[SourceStatus]:
        """Return each source with its connection state, signals and statistics."""
        found = self.status()
        missing = [f"the {name} is down" for name in found.down if name in ("broker", "registry")]
        return require_complete(found.sources, missing)

    def add_source(
        self,
        addr: str,
        port: int,
        *,
        label: str = "",
        multicast_group: str | None = None,
        data_port: int | None = None,
    ) -> str:
        """Add the UDPS source at `addr:port` and return its id. It is kept across restarts.

        For a multicast source, give the `multicast_group` and `data_port` that it sends its data to.
        """
        return self._run(sources.add_source(self._client, addr, port, label, multicast_group, data_port))

    def remove_source(self, source: str) -> None:
        """Remove the source with this id, for all users."""
        self._run(sources.remove_source(self._client, source))

    def describe(self, key: str, *, kind: ArrayKind | None = None, unit: str | None = None) -> None:
        """Say whether an array holds "channels" or a "waveform", or give a signal a unit.

        It applies for all users to the samples from now on, and is kept across restarts.
        """
        self._run(sources.describe(self._client, key, kind, unit))

    # Samples

    def stream(self, signals: Keys = "all", *, timeout_s: float | None = None) -> Stream:
        """Return an iterator over every sample from now on, which times out if idle for `timeout_s`."""
        keys, starts = self._run(stream_starts(self._client, _as_signals(signals)))
        return self._adopt(Stream(self._bus, keys, starts, timeout_s))

    def read(self, signals: Keys, t0_ns: int, t1_ns: int) -> SignalData:
        """Return, by key, a block of every sample from `t0_ns` to `t1_ns`, both included.

        The samples come from memory, recordings or history. Raises `Refused` where only an envelope is left.
        """
        return self._run(
            read(self._client, self._read_range(signals, t0_ns, t1_ns, None), has_all=signals == "all")
        )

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
        """Return, by key, a trace of at most `points` points from the finest data in memory or on disk.

        `method` chooses the decimation. With a `capture` id, the range is read from that capture.
        """
        read_range = self._read_range(signals, t0_ns, t1_ns, capture)
        return self._run(reads.zoom(self._client, read_range, points, method)).complete()

    def measure(
        self, signals: Keys, t0_ns: int, t1_ns: int, *, capture: int | None = None
    ) -> dict[str, Measurement]:
        """Return, by key, a range's min, max, mean, RMS and other measurements. `capture` is as in `zoom`."""
        read_range = self._read_range(signals, t0_ns, t1_ns, capture)
        return self._run(analysis.measurements(self._client, read_range)).complete()

    def spectrum(
        self,
        signals: Keys,
        t0_ns: int,
        t1_ns: int,
        points: int = reads.DEFAULT_POINTS,
        *,
        capture: int | None = None,
    ) -> dict[str, Spectrum]:
        """Return, by key, a range's amplitude spectrum in at most `points` bins. See `zoom` for `capture`."""
        read_range = self._read_range(signals, t0_ns, t1_ns, capture)
        return self._run(analysis.spectra(self._client, read_range, points)).complete()

    def _read_range(self, signals: Keys, t0_ns: int, t1_ns: int, capture: int | None) -> reads.ReadRange:
        if any(0 < t < 1e11 for t in (t0_ns, t1_ns)):
            raise Refused("times are Unix nanoseconds, as from time.time_ns(), and these look like seconds")
        return self._run(
            reads.read_range(self._client, _as_signals(signals), int(t0_ns), int(t1_ns), capture)
        )

    def publish(
        self, source: str, units: Mapping[str, str], *, dtype: SignalType = "float64", label: str = ""
    ) -> derived.Publisher:
        """Add a source of derived signals and return its publisher. `units` maps each name to its unit."""
        layout = derived.derived_layout(units, dtype)
        newest_ns = self._run(derived.register(self._client, source, label))
        publisher = derived.Publisher(self._bus, source, layout, newest_ns, self._timeout_s)
        self._adopt(publisher)
        self._run(derived.await_layout(self._client, source, layout))
        return publisher

    # Trigger and captures

    def arm(self, signal: str | None = None, **fields: Unpack[TriggerFields]) -> TriggerStatus:
        """Set and arm the trigger, which all users share, and return its status.

        With a `signal`, the settings that are left out get their defaults. With none, they stay as they are.
        """
        changes = dict(fields) | ({"signal": signal} if signal else {})
        self._per_thread.arming, plan = self._run(self._armings.arm(changes))
        return self._run(trigger.status_after(self._client, plan))

    def disarm(self) -> TriggerStatus:
        """Disarm the trigger and return its status."""
        self._per_thread.arming = None
        return self._run(self._armings.disarm())

    def force_trigger(self) -> TriggerStatus:
        """Fire the trigger now, armed or not, unless it is collecting a capture. Return its status."""
        return self._run(self._armings.force(self._arming))

    @property
    def _arming(self) -> Arming:
        """This thread's last arming or, if it has none, that of any thread."""
        return getattr(self._per_thread, "arming", None) or self._armings.latest

    def wait_capture(self, signals: Keys = "all", *, timeout_s: float | None = None) -> Capture:
        """Wait for a capture since `arm` or the last call, and return the newest. Raises `TimeoutError`.

        After `arm`, only that arming's captures count, and `Refused` is raised once somebody has armed or
        disarmed the trigger, or changed what it fires on. Before `arm` and after `disarm`, all count.
        """
        try:
            captured = self._run(self._armings.wait(self._arming, timeout_s))
        except TimeoutError:
            status = self._call(lambda: trigger.status(self._client))
            state = "; ".join(filter(None, [f"the trigger is {status.phase}", status.problem, *status.notes]))
            raise TimeoutError(f"no capture came within {timeout_s:g} s; {state}") from None
        return self._run(read_capture(self._client, captured, _as_signals(signals)))

    def capture(self, capture: int | None = None, signals: Keys = "all") -> Capture:
        """Return the capture with this id, from memory or disk, or the newest if the id is None."""
        captured = self._run(captures.find_capture(self._client, capture))
        return self._run(read_capture(self._client, captured, _as_signals(signals)))

    def captures(self, limit: int = DEFAULT_LISTED) -> list[StoredCapture]:
        """List the newest `limit` unlabelled captures on disk and as many labelled ones, newest first."""
        found = self._run(captures.list_captures(self._client, limit))
        return require_complete(found.captures, found.missing)

    def save_capture(self, capture: int, label: str) -> None:
        """Label a capture so that it is never pruned. An empty label removes that protection."""
        self._run(captures.label_capture(self._client, capture, label))

    # Recording

    def record(self, signals: Keys | None = None, *, label: str = "") -> "Run":
        """Start a run of `signals` (None: the configured ones), which others' runs do not disturb.

        Leave its `with` block to stop it. Raises `Refused` if scripts already have `MAX_OWNED_RUNS` going.
        """
        run = OwnedRun(self._client, self._name)
        self._run(run.start(None if signals is None else _as_signals(signals), label))
        self._own_runs = [*self._own_runs[1 - MAX_OWNED_RUNS :], run.id]
        return Run(self, run)

    def stop_recording(self, run: int | None = None) -> RecorderStatus:
        """Stop everybody's runs, or only `run`, and return the status once the files are complete."""
        stopping = recording.stop(self._client, self._name, run, self._own_runs)
        return require_complete(*self._run(stopping))

    def recordings(self, limit: int | None = None, *, before: int | None = None) -> list[StoredRun]:
        """List the runs on disk, newest first: all or `limit` of them, with ids below `before`."""
        return self._run(recording.many_runs(self._client, limit, before))

    def fetch(self, run: int, directory: str | os.PathLike[str] = ".") -> list[Path]:
        """Copy a run's files into `directory`. Return the paths of the `.bin` files, for `read_recording`."""
        found = self.recordings(1, before=run + 1)
        names = [file.name for each in found if each.run == run for file in each.files]
        if not names:
            raise Refused(f"the run {run} has no files: it recorded nothing, or they were deleted")
        paths = [
            self._run(files.save_file(self._client, "recorder", name, Path(directory))) for name in names
        ]
        return [path for path in paths if path.suffix == ".bin"]

    # Running code on the connection's thread

    def _run(self, work: Coroutine[Any, Any, Result]) -> Result:
        if self._asyncio.is_closed():
            work.close()
            raise Unavailable("this Hub is closed")
        future = asyncio.run_coroutine_threadsafe(work, self._asyncio)
        try:
            return future.result()
        except CancelledError:
            raise Unavailable("this Hub is closed") from None
        finally:
            future.cancel()  # stops the work if Ctrl-C interrupted the wait

    def _call(self, function: Callable[[], Result]) -> Result:
        async def call() -> Result:
            return function()

        return self._run(call())

    def _stop_thread(self) -> None:
        self._asyncio.call_soon_threadsafe(self._asyncio.stop)
        self._thread.join()
        self._asyncio.close()


class Run(contextlib.AbstractContextManager["Run"]):
    """A recording that `Hub.record` started."""

    def __init__(self, hub: Hub, run: OwnedRun) -> None:
        self.id = run.id
        self.status: RecorderStatus | None = None  # once stopped: each source's rows and dropped rows
        self._hub, self._run = hub, run
        self._whole_bytes = 0  # the size of its `.bin` files, once it has stopped with every row

    def __enter__(self) -> "Run":
        """Tie the run to this script: the hub stops it if the script dies inside the block."""
        self._hub._call(self._run.hold)
        return self

    def stop(self) -> None:
        """Stop the run and wait for its files, which then have every row from its start until now.

        Otherwise it raises `Refused` with the causes, or `Unavailable` if an actor that it needs is down.
        """
        if self.status is None:
            self.status, faults = self._hub._run(self._run.stop())
            if faults:
                raise Refused(f"the recording is incomplete: {'; '.join(faults)}")
            self._whole_bytes = sum(progress.bytes for progress in self.status.sources.values())

    def fetch(self, directory: str | os.PathLike[str] = ".") -> list[Path]:
        """Copy the run's files into `directory`, and return the paths of the `.bin` files.

        Raises `Refused` if some have been deleted or cut since it stopped.
        """
        paths = self._hub.fetch(self.id, directory)
        if (size := sum(path.stat().st_size for path in paths)) < self._whole_bytes:
            raise Refused(f"only {size} of the run's {self._whole_bytes} bytes are left on the hub's disk")
        return paths

    def __exit__(self, *_: object) -> None:
        self.stop()


async def _cancel_other_tasks() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


def _as_signals(signals: Keys) -> catalog.Signals:
    return [signals] if isinstance(signals, str) and signals != "all" else signals
