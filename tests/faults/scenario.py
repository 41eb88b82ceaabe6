"""A running hub with three numbered sources, a recording, a trigger and clients, and its final audit."""

import contextlib
import random
import time

from faults.audit import Audit
from faults.clients import Clients, has_shared_run
from faults.damage import KEPT_LABEL, Damage
from faults.deployment import Deployment
from faults.disk import Disk
from faults.sources import BareSource, UdpsSource
from harness import wait_until

RETAINED_S = 7  # the default RetainSec, with some slack
DRIFT_S = 2  # how far the hub lets a source's clock differ from the hub's


class Scenario(contextlib.ExitStack):
    def __init__(self, plant, seed, shape, config, rows_per_message=20):
        super().__init__()
        self.plant, self._seed = plant, seed
        self.sources = [
            UdpsSource("fast", seed, 1000, rows_per_message),
            UdpsSource("wide", seed, 300, elements=500),
            BareSource("bare", seed, 1000),
        ]
        self.keys = [f"{source.name}:{name}" for source in self.sources for name in ("Row", "Wave")]
        self.whole_runs = {}  # scripts' runs that stopped without an error, as `Audit.recordings` takes them
        self.disk = Disk(plant.data_dir)
        self.damage = Damage(self.disk.path, plant.directory / "undamaged")
        self.clients = Clients(plant)
        config += f"\nSources = {{ {' '.join(source.config for source in self.sources)} }}"
        env = self.disk.env | {"TMPDIR": str(plant.directory)}
        self.hub = Deployment(plant, shape, config, env=env, prefix=self.disk.prefix)
        self.callback(self.disk.close)
        for source in self.sources:
            self.callback(source.close)
            self.callback(source.stop)
        self.callback(self.clients.stop)
        self.callback(plant.close)

    def start(self):
        self.hub.start()
        self.clients.stream(self.sources)
        with contextlib.closing(self.plant.connect()) as ws:
            ws.call("recStart")
            for source in self.sources:
                source.start()
            self._check_all_actors_work(ws)
        self.clients.repeat_session(self.clients.watch_pushes)
        self.clients.repeat_session(self.clients.operate)
        self.clients.repeat_session(self.clients.zoom, self.keys, random.Random(self._seed))

    def _await_stream(self):
        """Wait until the stream has every row that has been sent so far."""
        goals = [(tracker, max(tracker.source.rows, 1)) for tracker in self.clients.trackers.values()]
        wait_until(lambda: all(tracker.next_row >= goal for tracker, goal in goals), what="the stream's rows")

    def finish(self):
        """Check that every actor works again, then stop the sources, the clients and the recording."""
        self.hub.await_health()
        self._await_stream()
        self.clients.stop_sessions()
        with contextlib.closing(self.plant.connect()) as ws:
            self._check_all_actors_work(ws)
            self._await_release(ws)
            self._check_labels(ws)
            for source in self.sources:
                source.stop()
            self._await_stream()
            ws.call("recStop")
        self.clients.stop()

    def _await_release(self, ws):
        """Wait until the receiver retains no backlog, while the sources still send."""

        def is_released(stats):
            return all(source["retainedSec"] < RETAINED_S for source in stats["sources"].values())

        ws.latest.pop("stats", None)
        ws.state("stats", is_released)

    def _check_labels(self, ws):
        kept = {each["id"] for each in ws.call("captureList")["captures"] if each["label"] == KEPT_LABEL}
        if lost := self.damage.labelled_captures - kept:
            self.clients.problems.append(f"the captures {lost} have lost their labels")

    def _check_all_actors_work(self, ws):
        ws.connected(len(self.sources))
        if not has_shared_run(ws.call("recInfo")):
            ws.call("recStart")
        for source in self.sources:
            ws.frame(lambda frame, name=source.name: frame.source == name)
        self.clients.arm(ws)
        ws.message("capture")
        wait_until(lambda: ws.call("captureList")["captures"], what="a capture on disk")
        ws.state("recStatus", lambda status: all(one["rowsWritten"] for one in status["perSource"]))
        since = time.time() - DRIFT_S
        wait_until(lambda: _history_end(ws.call("historyInfo")) > since, what="history to be kept")

    def audit(self, first_recorded_row=0):
        """Stop the hub, and check its files and what the clients received."""
        self.hub.stop()
        self.disk.save_files()
        self.damage.restore(self.plant.data_dir)
        audit = Audit([*self.hub.injected_faults, *self.disk.injected_faults])
        for source in self.sources:
            audit.recordings(self.plant.data_dir / "recordings", source, first_recorded_row, self.whole_runs)
        for tracker in self.clients.trackers.values():
            audit.check_rows(tracker, "streamed")
        audit.history(self.plant.data_dir / "history", self.sources, self.damage.history_signals)
        audit.captures(self.plant.data_dir / "captures", self.sources)
        audit.counts.update(self.clients.counts, **{"rows sent": sum(one.rows for one in self.sources)})
        audit.problems += self.hub.problems + self.clients.problems
        if "Traceback" in self.plant.log:
            audit.problems.append("a log has a traceback")
        return audit


def _history_end(info):
    return 0 if info["problem"] else info["signals"].get("fast:Row", {}).get("t1") or 0
