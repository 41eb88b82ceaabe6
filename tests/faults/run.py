"""Inject seeded, overlapping faults into a running hub, then account for every row sent.

uv run python tests/faults/run.py --seed 1 --minutes 3 --faults 100
"""

import argparse
import random
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from faults.deployment import SHAPES
from faults.injections import ENVIRONMENT_FAULTS, FAULTS, LONG_OUTAGES, PROCESS_FAULTS
from faults.report import run_and_exit
from faults.scenario import Scenario
from harness import wait_until
from random_commands import RandomCommands

# MinDiskFreeMB = 0 turns off the free space check, so writes really fail. Retention has its defaults.
CONFIG = """
RingTotalMB = 128  CapturesMB = 64
History = { TotalMB = 256  DurationHours = 0.1  FlushIntervalSec = 1  MinDiskFreeMB = 0 }
Recorder = { MaxFileMB = 2  FlushIntervalSec = 1  MinDiskFreeMB = 0 }
"""
DURATIONS_S = (0.1, 0.5, 1, 1, 2, 3, 6)
# The growth allowed in each process. Some resources are created on first use, which may come after the first
# count: pool threads, and the three threads and seven descriptors that pyzmq uses to free zero-copy messages.
SPARE_THREADS, SPARE_DESCRIPTORS = 6, 9
READ_THREADS = {"store": 9, "history": 9, "recorder": 9, "hub": 27}  # greedy readers fill these pools too


def draw_faults(seed, shape, count, spare_receiver=False):
    """Choose `count` fault names.

    Within the process faults, the long outages and the environment faults, every kind is drawn once before
    any is repeated.
    """
    choices = random.Random(seed)
    # In `up`, most process faults and every long outage stop nearly everything.
    process_faults, outages = (count // 4, count // 14) if shape == "split" else (count // 12, count // 30)

    def draw(kinds, count):
        kinds = [name for name in kinds if not (spare_receiver and _may_lose_rows(name, shape))]
        return [name for _ in range(count) for name in choices.sample(kinds, len(kinds))][:count]

    names = draw(PROCESS_FAULTS, process_faults) + draw(LONG_OUTAGES, outages)
    names += draw(ENVIRONMENT_FAULTS, count - len(names))
    return choices.sample(names, count)


def _may_lose_rows(name, shape):
    """Whether a fault stops the receiver or fills the disk."""
    ends_main_process = shape == "up" and name.startswith(("kill", "terminate", "damaged_registry"))
    return ends_main_process or name.endswith(("receiver", "hub", "full_disk"))


def fault_run(plant, seed, shape, names, seconds, durations_s=DURATIONS_S):
    with Scenario(plant, seed, shape, CONFIG) as scenario:
        try:
            scenario.start()
            before = scenario.hub.usage()
            scenario.clients.repeat_session(scenario.clients.command, _commands(seed, scenario.keys))
            names = [name for name in names if name != "full_disk" or scenario.disk.can_fill]
            _inject(scenario, seed, names, seconds, durations_s)
            scenario.finish()
            leaks = _leaks(scenario.hub, before)
            audit = scenario.audit()
        except BaseException:
            print(*scenario.hub.problems, *scenario.clients.problems, sep="\n")
            raise
        audit.problems += leaks
        audit.counts["faults"] = len(names)
    return audit


def _commands(seed, keys):
    """Return random commands that never start or stop the recorder.

    After a recStop, rows would rightly go unrecorded. With an odd seed the history budget is left alone too,
    so history keeps every sample.
    """
    return RandomCommands(seed, keys, leave_out=["recStart", "recStop", *["setHistoryBudget"] * (seed % 2)])


def _inject(scenario, seed, names, seconds, durations_s):
    choices, began, threads = random.Random(seed), time.monotonic(), []
    for at_s, name in zip(sorted(choices.uniform(0, seconds) for _ in names), names, strict=True):
        time.sleep(max(began + at_s - time.monotonic(), 0))
        duration_s = choices.choice(durations_s)
        print(f"{time.time():.2f}  {name}, {duration_s:g} s", flush=True)
        threads.append(
            scenario.clients.spawn(FAULTS[name], scenario, random.Random(choices.random()), duration_s)
        )
    for thread in threads:
        thread.join()


def _leaks(hub, before):
    def leaks():
        return [
            f"{name} began with {before[name]} and ended with {after}: {hub.descriptors(name)}"
            for name, after in hub.usage().items()
            if after.threads
            > before[name].threads + SPARE_THREADS * after.processes + READ_THREADS.get(name, 0)
            or after.descriptors > before[name].descriptors + SPARE_DESCRIPTORS * after.processes
            or after.processes != before[name].processes
        ]

    try:
        wait_until(lambda: not leaks(), 10)
    except TimeoutError:
        return leaks()
    return []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--shape", choices=SHAPES, default="split", help="a process for each actor, or `up`")
    parser.add_argument("--spare-receiver", action="store_true", help="never stop it or fill the disk")
    options = parser.parse_args()
    names = draw_faults(options.seed, options.shape, options.faults, options.spare_receiver)
    run_and_exit(lambda plant: fault_run(plant, options.seed, options.shape, names, 60 * options.minutes))
