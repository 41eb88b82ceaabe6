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
STEADY_S = 10.0  # a service that has run this long starts again with the first back-off
STOP_S = 8.0  # for a stalled disk; anything else stops at once. Docker kills at 10.
WAITING_NOTICE_S = 5.0
_WAITING_HINT = "do a broker and a registry run at --bus, and does the broker admit this host's key?"

log = logging.getLogger(__name__)


class Service(Protocol):
    def run(self, on_ready: Callable[[], None]) -> None: ...

    def stop(self) -> None:
        """From any thread: make `run` return."""


class ServiceSpec(NamedTuple):
    name: str
    start: Callable[[], Service]
    stage: int  # lower stages stop first, so that what they send last still has readers


class Supervisor:
    def __init__(self, parts: Sequence[ServiceSpec]) -> None:
        # A SimpleQueue, because only its `put` may be called from a signal handler.
        self._news: queue.SimpleQueue[str | Exception | None] = queue.SimpleQueue()
        self._keepers = [_ServiceThread(part, self._news.put) for part in parts]

    def stop(self) -> None:
        self._news.put(None)

    def run(self, on_ready: Callable[[], None]) -> None:
        """On the main thread, until SIGINT, SIGTERM or `stop`. Raises what kept a part from starting."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.stop())
        for keeper in self._keepers:
            keeper.start()
        try:
            if self._await_start():
                gc.freeze()  # or each full collection walks every module again, holding the GIL
                on_ready()
                self._news.get()
        finally:
            self._stop_all()

    def _await_start(self) -> bool:
        waiting = {keeper.name for keeper in self._keepers}
        notice_s: float | None = WAITING_NOTICE_S
        while waiting:
            try:
                news = self._news.get(timeout=notice_s)
            except queue.Empty:
                log.warning("%s: still waiting; %s", ", ".join(sorted(waiting)), _WAITING_HINT)
                notice_s = None
                continue
            if isinstance(news, Exception):
                raise news
            if news is None:
                return False
            waiting.discard(news)
        return True

    def _stop_all(self) -> None:
        deadline = time.monotonic() + STOP_S
        for stage in sorted({keeper.part.stage for keeper in self._keepers}):
            keepers = [keeper for keeper in self._keepers if keeper.part.stage == stage]
            for keeper in keepers:
                keeper.stop()
            for keeper in keepers:
                keeper.join(max(deadline - time.monotonic(), 0.2))
        if stuck := [keeper.name for keeper in self._keepers if keeper.is_alive()]:
            log.error("gave up waiting for %s to stop", ", ".join(stuck))
            os._exit(1)  # a normal exit would wait for its worker threads


class _ServiceThread(threading.Thread):
    def __init__(self, part: ServiceSpec, report: Callable[[str | Exception], None]) -> None:
        super().__init__(name=part.name, daemon=True)
        self.part = part
        self._report = report
        self._service: Service | None = None
        self._was_ready = False
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()
        if service := self._service:
            service.stop()

    def run(self) -> None:
        # Signals then wake the main thread. Child processes inherit this, and leave Ctrl-C to us.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        backoff_s = FIRST_BACKOFF_S
        while True:
            started_at = time.monotonic()
            try:
                self._run_once()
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

    def _run_once(self) -> None:
        service = self._service = self.part.start()
        if self._stopping.is_set():
            service.stop()
        service.run(self._on_ready)

    def _on_ready(self) -> None:
        if not self._was_ready:
            self._was_ready = True
            self._report(self.name)
