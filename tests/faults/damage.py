"""Faults that cut or empty a stored file, and then check that the hub does not serve it as whole."""

import contextlib
import os
import shutil
import signal
import threading
from pathlib import Path

import numpy as np

from streamhub import Hub, HubError, read_history, read_recording
from streamhub.signals.batch import DROPS

KEPT_LABEL = "kept"


class Damage:
    """What has been damaged. Recordings and captures are copied first, so that their rows can be audited."""

    def __init__(self, data_dir, copies):
        """`data_dir` is where this process finds the hub's files."""
        self.data_dir, self._copies = data_dir, copies
        self.lock = threading.Lock()
        self.history_signals = set()  # as (source, name)
        self.labelled_captures = set()

    def copy(self, path):
        """Copy a `.bin` file and its sidecar, and return the copy."""
        folder = self._copies / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path.with_suffix(".sidecar"), folder)
        return Path(shutil.copy(path, folder))

    def has_copy(self, path):
        return (self._copies / path.parent.name / path.name).exists()

    def restore(self, data_dir):
        """Put the copies in place of the damaged files that the hub has not pruned."""
        for copy in self._copies.glob("*/*"):
            if (path := data_dir / copy.relative_to(self._copies)).exists():
                shutil.copy(copy, path)


def _cut(scenario, random, path, size=None):
    """Empty a file, or cut it somewhere in its first `size` bytes."""
    with contextlib.suppress(FileNotFoundError):
        size = int((size or path.stat().st_size) * random.choice([0, random.uniform(0.1, 0.9)]))
        os.truncate(path, size)
        print(f"    cut {path.name} to {size} bytes", flush=True)
        scenario.clients.counts["damaged files"] += 1


def _cut_recording(scenario, random, paths):
    """Cut one of these recordings or its sidecar. Return its path and its undamaged copy, or None."""
    damage = scenario.damage
    with damage.lock:
        for path in random.sample(paths, len(paths)):
            if not damage.has_copy(path) and read_recording(path).rows:
                whole = read_recording(damage.copy(path))
                _cut(scenario, random, path.with_suffix(random.choice([".bin", ".sidecar"])))
                return path, whole
    return None


def damaged_recording(scenario, random, seconds):
    """Damage a file that is finished, which a later file of its run shows."""
    source = random.choice(scenario.sources).name
    runs = {}
    for path in sorted((scenario.damage.data_dir / "recordings").glob(f"{source}_*.bin")):
        with contextlib.suppress(OSError, ValueError):
            if not scenario.damage.has_copy(path) and (file := read_recording(path)).rows:
                runs.setdefault(file.files[0].origin.run, []).append(path)
    if cut := _cut_recording(scenario, random, [path for paths in runs.values() for path in paths[:-1]]):
        path, whole = cut
        times_ns = whole.times_ns("Row")
        with contextlib.suppress(HubError), Hub(scenario.plant.bus) as hub:
            block = hub.read(key := f"{source}:Row", int(times_ns[0]), int(times_ns[-1]))[key]
            is_marked = any(gap.cause in DROPS for gap in block.gaps)
            assert is_marked or np.isin(whole["Row"], block.values).all(), f"{path} was served as whole"
            scenario.clients.counts["reads of damaged files"] += 1


def damaged_capture(scenario, random, seconds):
    """Damage one of the oldest captures, which are the least likely to be in memory."""
    with contextlib.suppress(HubError), Hub(scenario.plant.bus) as hub:
        for stored in hub.captures()[-4:][:: random.choice([1, -1])]:
            folder = scenario.damage.data_dir / "captures"
            if cut := _cut_recording(scenario, random, sorted(folder.glob(f"*{stored.window.id}*.bin"))):
                path, whole = cut
                capture = hub.capture(stored.window.id, key := f"{whole.source}:Row")
                times_ns, window = whole.times_ns("Row"), capture.window
                inside = whole["Row"][(window.t0_ns <= times_ns) & (times_ns <= window.t1_ns)]
                if capture.exact:
                    assert np.isin(inside, capture[key].values).all(), f"{path} was served as exact"
                scenario.clients.counts["reads of damaged files"] += 1
                return


def damaged_capture_index(scenario, random, seconds):
    """Label a capture first. The audit checks that it is still listed with its label."""
    with contextlib.suppress(HubError), Hub(scenario.plant.bus) as hub:
        for stored in hub.captures(1)[:1]:
            hub.save_capture(stored.window.id, KEPT_LABEL)
            scenario.damage.labelled_captures.add(stored.window.id)
    _cut_live_or_down(scenario, random, "store", scenario.damage.data_dir / "captures/.index.sqlite")


def damaged_history(scenario, random, seconds):
    """Damage a file of a signal other than `Row`, whose history the audit needs whole."""
    source, name = random.choice(scenario.sources).name, random.choice(["Echo", "Wave"])
    folder = scenario.damage.data_dir / "history" / source
    scenario.damage.history_signals.add((source, name))
    if random.random() < 0.3:
        others = [*folder.glob(f"{name}.[tgnc]*"), *folder.glob(f"{name}.*.sum"), *folder.parent.glob(".*s")]
        for path in random.sample(sorted(others), min(len(others), 1)):
            _cut_live_or_down(scenario, random, "history", path)
        return
    try:
        times = read_history(path := folder / f"{name}.shist").t.copy()
    except (OSError, ValueError):
        return  # it is not there yet, or is still damaged
    _cut_live_or_down(scenario, random, "history", path, 16 * len(times))

    def zoom(ws):
        key, newest = f"{source}:{name}", times[-100_000:]
        reply = ws.ask("historyZoom", signals=[key], t0=newest[0] - 1e-6, t1=newest[-1] + 1e-6, n=200_000)
        if trace := reply.get("signals", {}).get(key):
            assert len(trace["t"]) >= len(newest) or not trace["exact"], f"{path} was served as exact"
            scenario.clients.counts["reads of damaged files"] += 1

    if len(times):
        scenario.clients.run_session(zoom)


def damaged_registry(scenario, random, seconds):
    """The registry is killed first, since its next save would replace the file."""
    path = scenario.damage.data_dir / "registry.json"
    scenario.hub.end("registry", signal.SIGKILL, 0, meanwhile=lambda: _cut(scenario, random, path))


def _cut_live_or_down(scenario, random, owner, path, size=None):
    """Cut a file while its owner runs or, where that does not end the receiver, while it is down."""
    if scenario.hub.runs_alone(owner) and random.random() < 0.5:
        scenario.hub.end(owner, signal.SIGKILL, 0, meanwhile=lambda: _cut(scenario, random, path, size))
    else:
        _cut(scenario, random, path, size)


DAMAGE_FAULTS = (damaged_recording, damaged_capture, damaged_capture_index, damaged_history, damaged_registry)
