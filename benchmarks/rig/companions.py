"""Clients that run beside a hub trial, each as a `Worker` job. Each reports a dict."""

import asyncio
import contextlib
import json
import random
import time

import numpy as np
from harness import WsClient, parse_frame
from websockets.asyncio.client import connect

import streamhub

from .trial import LAG_LIMIT_S

CLIENTS, ZOOMERS = 64, 4
_KEYS = [f"s0:ch{n}" for n in range(8)]


def crowd(port, _, seconds):
    """64 clients, no two with the same subscription. Four of them zoom without pause."""

    async def join(number):
        client = await connect(f"ws://127.0.0.1:{port}/ws", proxy=None, max_size=None, max_queue=None)
        keys = [key for bit, key in enumerate(_KEYS) if (number + 1) >> bit & 1]
        await client.send(json.dumps({"type": "subscribe", "signals": keys, "points": 50 << number % 3}))
        return _CrowdClient(client, keys, zooms=number < ZOOMERS)

    async def run(clients, end_s):
        await asyncio.gather(*(client.run(end_s) for client in clients))

    with asyncio.Runner() as runner:
        clients = [runner.run(join(number)) for number in range(CLIENTS)]
        start_s = yield
        runner.run(run(clients, start_s + seconds))
        zooms_ms = [ms for client in clients for ms in client.zooms_ms]
        yield {
            "slowest_push_hz": min(client.push_hz for client in clients),
            "zooms": len(zooms_ms),
            "zoom_p99_ms": float(np.percentile(zooms_ms, 99)) if zooms_ms else None,
            "complaints": sum(client.complaints for client in clients),
        }


class _CrowdClient:
    def __init__(self, client, keys, zooms):
        self._client, self._keys, self._zooms = client, keys, zooms
        self._pushed_s, self._asked_s = [], None
        self._random = random.Random(str(keys))
        self.zooms_ms = []
        self.complaints = 0  # errors, and notices of dropped frames

    @property
    def push_hz(self):
        pushes = self._pushed_s
        return (len(pushes) - 1) / (pushes[-1] - pushes[0]) if len(pushes) > 1 else 0.0

    async def run(self, end_s):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(end_s - time.monotonic()):
                async for message in self._client:
                    self._take(message)
                    if self._zooms and self._pushed_s and self._asked_s is None:
                        await self._zoom()
        if self._asked_s:  # an answer that never came took at least this long
            self.zooms_ms.append((time.monotonic() - self._asked_s) * 1e3)

    def _take(self, message):
        """Only the start of a reply is read: these clients stand for other machines' browsers."""
        if isinstance(message, bytes):
            self._pushed_s.append(time.monotonic())
        elif '"zoom"' in message[:60]:
            self.zooms_ms.append((time.monotonic() - self._asked_s) * 1e3)
            self._asked_s = None
        self.complaints += isinstance(message, str) and any(
            w in message[:60] for w in ('"error"', '"dropped"')
        )

    async def _zoom(self):
        """Any part of what has come so far, from a hundred-thousandth of it to all of it."""
        held_s = time.monotonic() - self._pushed_s[0]
        span_s = max(held_s * 10 ** self._random.uniform(-5, 0), 1e-5)
        t1 = time.time() - self._random.uniform(0, max(held_s - span_s, 0))
        self._asked_s = time.monotonic()
        await self._client.send(
            json.dumps({"type": "zoom", "signals": self._keys, "t0": t1 - span_s, "t1": t1})
        )


def _arrivals(pull, end_s):
    """When each block came and how many samples it had, until `pull` times out after the end."""
    arrivals = []
    while time.monotonic() < end_s + LAG_LIMIT_S:
        with contextlib.suppress(TimeoutError):
            samples = pull()
            arrivals.append((time.monotonic(), samples))
    return np.array(arrivals).reshape(-1, 2)


def _delivery(arrivals, start_s, seconds, rate_hz):
    """Sample `k` was due to leave the sender at `start_s + (k + 1) / rate_hz`."""
    times_s, counts = arrivals[arrivals[:, 1] > 0].T
    if not len(counts):
        return {"samples": 0, "p99_ms": None, "lag_s": None}
    samples = np.linspace(0, counts.sum() - 1, 100_000).astype(np.int64)
    delays_s = times_s[counts.cumsum().searchsorted(samples, "right")] - start_s - (samples + 1) / rate_hz
    return {
        "samples": int(counts.sum()),
        "p99_ms": float(np.percentile(delays_s, 99) * 1e3),
        "lag_s": float(times_s[-1] - start_s - seconds),
    }


def websocket_reader(rate_hz, port, _, seconds):
    """It asks for enough points to get every sample of a slow signal."""
    with contextlib.closing(WsClient(f"ws://127.0.0.1:{port}/ws")) as client:
        client.connected()
        client.call("subscribe", signals=_KEYS[:1], points=int(rate_hz))

        def pull():
            data = client.socket.recv(0.1)
            return len(parse_frame(data).traces["ch0"][0]) if data[0] == 1 else 0

        start_s = yield
        yield _delivery(_arrivals(pull, start_s + seconds), start_s, seconds, rate_hz)


def stream_reader(rate_hz, _, bus, seconds):
    """`Hub.stream` of all eight signals."""
    with streamhub.Hub(bus) as hub, hub.stream(_KEYS, timeout_s=0.1) as blocks:

        def pull():
            block = next(blocks)
            return len(block.values) if block.key == _KEYS[-1] else 0

        start_s = yield
        yield _delivery(_arrivals(pull, start_s + seconds), start_s, seconds, rate_hz)
