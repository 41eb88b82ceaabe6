"""Clients that keep working through every fault, and record any incorrect behaviour of the hub."""

import contextlib
import threading
import time
import traceback
from collections import Counter

import numpy as np
from faults.audit import SCRIPT_LABEL, RowTracker
from harness import WsClient
from websockets.exceptions import ConnectionClosed, InvalidHandshake

from streamhub import Hub

REPLY_S = 90  # a command may have to wait for several long outages in a row
TRIGGER = {"signal": "fast:Wave", "kind": "edge", "threshold": 0, "hysteresis": 0, "mode": "normal"}
TRIGGER |= {"windowSec": 0.2, "prePercent": 20, "holdoffSec": 0.2}


def has_shared_run(status):
    return status["recording"] and status["label"] != SCRIPT_LABEL


class Clients:
    def __init__(self, plant):
        self._plant = plant
        self._stopping = threading.Event()
        self._stream_stopping = threading.Event()
        self._session_threads, self._stream_threads = [], []
        self.problems = []
        self.counts = Counter()
        self.trackers = {}

    def run_session(self, work, *args, **options):
        """Do `work(ws, *args)` on a new connection. The gateway may be down, or go down meanwhile."""
        try:
            ws = WsClient(f"ws://127.0.0.1:{self._plant.port}/ws", REPLY_S, **options)
        except (OSError, InvalidHandshake, ConnectionClosed):
            return
        self.counts["connections"] += 1
        with contextlib.closing(ws), contextlib.suppress(ConnectionClosed):
            work(ws, *args)

    def repeat_session(self, work, *args):
        """Call `run_session` repeatedly on a thread, until `stop_sessions`."""

        def sessions():
            while not self._stopping.wait(0.2):
                self.run_session(work, *args)

        self._session_threads.append(self.spawn(sessions))

    def spawn(self, work, *args):
        """Run `work` on a new thread. An exception in it is added to `problems`."""

        def guarded():
            try:
                work(*args)
            except Exception:
                self.problems.append(f"at {time.time():.2f}: {traceback.format_exc()}")

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def stop_sessions(self):
        self._stopping.set()
        for thread in self._session_threads:
            thread.join()

    def stop(self):
        self.stop_sessions()
        self._stream_stopping.set()
        for thread in self._stream_threads:
            thread.join()

    def watch_pushes(self, ws):
        newest = {}
        while not self._stopping.is_set():
            with contextlib.suppress(TimeoutError):
                frame = ws.frame(timeout_s=0.3)
                self.counts["pushes" if frame.version == 1 else "capture frames"] += 1
                for name, (t, _) in frame.traces.items():
                    key = f"{frame.source}:{name}"
                    self._check_order(f"a frame of {key}", t, newest.get(key, 0))
                    if frame.version == 1 and len(t):
                        newest[key] = t[-1]

    def _check_order(self, what, t, after=0):
        if len(t) and (step := np.diff(t, prepend=after).min()) < 0:
            self.problems.append(f"at {time.time():.2f}: time fell by {-step} s in {what}")

    def command(self, ws, commands):
        """Send random commands. Each must get a reply, which may be an error."""
        while not self._stopping.wait(0.05):
            name, fields = commands.next()
            self.counts[f"commands {'refused' if ws.ask(name, **fields)['type'] == 'error' else 'done'}"] += 1

    def zoom(self, ws, keys, random):
        """Zoom a few times, like a user who opens the scope and looks around."""
        for _ in range(5):
            t1 = time.time() - random.choice([0, 1, 20])
            reply = ws.ask("zoom", signals=keys, t0=t1 - random.choice([0.01, 1, 60, 3600]), t1=t1)
            for key, trace in reply.get("signals", {}).items():
                self.counts["zoomed traces"] += 1
                self._check_order(f"a zoom of {key}", trace["t"])
            if self._stopping.wait(0.2):
                return

    def operate(self, ws):
        """Record again when a full disk has stopped the run, and keep the trigger firing."""
        status = ws.ask("recInfo")
        if status["type"] != "error" and not has_shared_run(status) and not status.get("missing"):
            ws.ask("recStart")
        self.arm(ws)
        self._stopping.wait(1)

    def arm(self, ws):
        ws.ask("setTrigger", **TRIGGER)
        ws.ask("trigStop", stopped=False)
        ws.ask("arm")

    def stream(self, sources):
        """Follow every source's rows with `Hub.stream`, from now."""
        self.trackers = {f"{source.name}:Row": RowTracker("the stream", source) for source in sources}
        hub = Hub(self._plant.bus, timeout_s=30)
        blocks = hub.stream("all", timeout_s=0.3)

        def follow():
            with hub, blocks:
                while not self._stream_stopping.is_set():
                    with contextlib.suppress(TimeoutError):
                        if tracker := self.trackers.get((block := next(blocks)).key):
                            tracker.add(block.values, block.t_ns, block.gaps)

        self._stream_threads.append(self.spawn(follow))
