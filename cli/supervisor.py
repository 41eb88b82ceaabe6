"""Runs services on threads, restarts those that crash, and stops them all in order."""

import gc
import logging
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ..bus.errors import HubError

FIRST_BACKOFF_S = 0.1
LONGEST_BACKOFF_S = 5.0
STEADY_S = 10.0  # after running this long, a service restarts with the first back-off again
STOP_S = 8.0  # for a stalled disk; anything else stops at once. Docker kills at 10.
WAITING_NOTICE_S = 5.0
# Lower stages stop first, so that what they send last still has readers. Other services are in stage 1.
_STAGES = {"receiver": 0, "gateway": 0, "registry": 2, "demo": 2, "broker": 3}
_WAITING_HINT = "do a broker and a registry run at --bus, and does the broker admit this host's key?"

log = logging.getLogger(__name__)


class Service(Protocol):
    def run(self, on_ready: Callable[[], None]) -> None: ...

    def stop(self) -> None:
        """From any thread: make `run` return."""


class ServiceSpec(NamedTuple):
    name: str
    start: Callable[[], Service]


class Supervisor:
    def __init__(self, specs: Sequence[ServiceSpec]) -> None:
        # A SimpleQueue, because only its `put` may be called from a signal handler.
        self._events: queue.SimpleQueue[str | Exception | None] = queue.SimpleQueue()
        self._threads = [_ServiceThread(spec, self._events.put) for spec in specs]

    def stop(self) -> None:
        self._events.put(None)

    def run(self, on_ready: Callable[[], None]) -> None:
        """Run on the main thread until SIGINT, SIGTERM or `stop`. Raises a service's start-up error."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.stop())
        for thread in self._threads:
            thread.start()
        try:
            if self._await_start():
                gc.freeze()  # otherwise each full collection walks every module, holding the GIL
                on_ready()
                self._events.get()
        finally:
            self._stop_all()

    def _await_start(self) -> bool:
        waiting = {thread.name for thread in self._threads}
        notice_s: float | None = WAITING_NOTICE_S
        while waiting:
            try:
                event = self._events.get(timeout=notice_s)
            except queue.Empty:
                log.warning("%s: still waiting; %s", ", ".join(sorted(waiting)), _WAITING_HINT)
                notice_s = None
                continue
            if isinstance(event, Exception):
                raise event
            if event is None:
                return False
            waiting.discard(event)
        return True

    def _stop_all(self) -> None:
        deadline = time.monotonic() + STOP_S
        for stage in sorted({thread.stage for thread in self._threads}):
            threads = [thread for thread in self._threads if thread.stage == stage]
            for thread in threads:
                thread.stop()
            for thread in threads:
                thread.join(max(deadline - time.monotonic(), 0.2))
        if stuck := [thread.name for thread in self._threads if thread.is_alive()]:
            log.error("gave up waiting for %s to stop", ", ".join(stuck))
            os._exit(1)  # a normal exit would wait for its worker threads


class _ServiceThread(threading.Thread):
    def __init__(self, spec: ServiceSpec, report: Callable[[str | Exception], None]) -> None:
        super().__init__(name=spec.name, daemon=True)
        self.stage = _STAGES.get(spec.name, 1)
        self._start_service = spec.start
        self._report = report
        self._service: Service | None = None
        self._was_ready = False
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()
        if service := self._service:
            service.stop()

    def run(self) -> None:
        # Signals then go to the main thread. Child processes inherit the mask, so the parent handles Ctrl-C.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        backoff_s = FIRST_BACKOFF_S
        while True:
            started_at = time.monotonic()
            try:
                self._service = self._start_service()
                if self._stopping.is_set():
                    self._service.stop()
                self._service.run(self._on_ready)
            except Exception as error:
                if not self._was_ready:
                    return self._report(error)
                log.error("the %s failed: %s", self.name, error, exc_info=not isinstance(error, HubError))
            self._service = None
            if time.monotonic() > started_at + STEADY_S:
                backoff_s = FIRST_BACKOFF_S
            if self._stopping.wait(backoff_s):
                return None
            log.warning("restarting the %s", self.name)
            backoff_s = min(2 * backoff_s, LONGEST_BACKOFF_S)

    def _on_ready(self) -> None:
        if not self._was_ready:
            self._was_ready = True
            self._report(self.name)
