"""Seeded faults, all at once, on a hub at work; then every row sent must be accounted for.

uv run python tests/faults/run.py --seed 1 --minutes 3 --faults 100
"""

import argparse
import random
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from faults.bench import Bench
from faults.deployment import SHAPES
from faults.injections import AROUND_THE_HUB, AT_PROCESSES, FAULTS
from faults.verdict import run_and_exit
from harness import wait_until
from random_commands import RandomCommands

# With no guard on the free space, writes really fail. The longest faults outlast RetainSec.
CONFIG = """
RingTotalMB = 128  CapturesMB = 64  RetainSec = 4
History = { TotalMB = 256  DurationHours = 0.1  FlushIntervalSec = 1  MinDiskFreeMB = 0 }
Recorder = { MaxFileMB = 2  FlushIntervalSec = 1  MinDiskFreeMB = 0 }
"""
DURATIONS_S = (0.1, 0.5, 1, 1, 2, 3, 6)
# For each process. These start at their first use, which may come after the first count: the threads of
# pools, and the three threads and seven descriptors with which pyzmq frees what it sent without a copy.
SPARE_THREADS, SPARE_DESCRIPTORS = 6, 9


def draw_faults(seed, shape, count):
    """Each kind comes once before any of its sort comes again."""
    choices = random.Random(seed)
    at_processes = count // (3 if shape == "split" else 8)  # in `up`, most of them stop everything

    def deal(kinds, count):
        return [name for _ in range(count) for name in choices.sample(list(kinds), len(kinds))][:count]

    names = deal(AT_PROCESSES, at_processes) + deal(AROUND_THE_HUB, count - at_processes)
    return choices.sample(names, count)


def fault_run(plant, seed, shape, names, seconds, durations_s=DURATIONS_S):
    with Bench(plant, seed, shape, CONFIG) as bench:
        try:
            bench.start()
            before = bench.hub.usage()
            bench.clients.keep(bench.clients.command, _commands(seed, bench.keys))
            names = [name for name in names if name != "full_disk" or bench.disk.can_fill]
            _inject(bench, seed, names, seconds, durations_s)
            bench.finish()
            leaks = _leaks(bench.hub, before)
            audit = bench.audit()
        except BaseException:
            print(*bench.hub.problems, *bench.clients.problems, sep="\n")
            raise
        audit.problems += leaks
        audit.counts["faults"] = len(names)
    return audit


def _commands(seed, keys):
    """After a recStop, rows are meant to go unrecorded. With an odd seed history keeps its every sample."""
    return RandomCommands(seed, keys, leave_out=["recStart", "recStop", *["setHistoryBudget"] * (seed % 2)])


def _inject(bench, seed, names, seconds, durations_s):
    choices, began, threads = random.Random(seed), time.monotonic(), []
    for at_s, name in zip(sorted(choices.uniform(0, seconds) for _ in names), names, strict=True):
        time.sleep(max(began + at_s - time.monotonic(), 0))
        duration_s = choices.choice(durations_s)
        print(f"{time.time():.2f}  {name}, {duration_s:g} s", flush=True)
        threads.append(bench.clients.spawn(FAULTS[name], bench, random.Random(choices.random()), duration_s))
    for thread in threads:
        thread.join()


def _leaks(hub, before):
    def leaks():
        return [
            f"{name} began with {before[name]} and ended with {after}: {hub.descriptors(name)}"
            for name, after in hub.usage().items()
            if after.threads > before[name].threads + SPARE_THREADS * after.processes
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
    options = parser.parse_args()
    names = draw_faults(options.seed, options.shape, options.faults)
    run_and_exit(lambda plant: fault_run(plant, options.seed, options.shape, names, 60 * options.minutes))
