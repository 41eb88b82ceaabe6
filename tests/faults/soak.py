"""Run `streamhub up` under load for a long time: its memory, threads and descriptors must not grow.

uv run python tests/faults/soak.py --minutes 30
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))

from faults.deployment import Usage
from faults.injected_faults import FaultKind, Period
from faults.report import run_and_exit
from faults.scenario import Scenario

# The budgets are small, so that all of them are reached within the first third of the run.
CONFIG = """
RingTotalMB = 64  RetainMB = 32  CapturesMB = 32
History = { TotalMB = 64 }
Recorder = { MaxFileMB = 16  KeepFiles = 4 }
"""
ROWS_PER_MESSAGE = 300
SAMPLE_S = 2.0
PARTS = 6
ALLOWED_GROWTH = Usage(memory_mb=8, threads=0, descriptors=2, processes=0)


def soak(plant, minutes):
    with Scenario(plant, 0, "up", CONFIG, ROWS_PER_MESSAGE) as scenario:
        scenario.start()
        began = time.time()
        for source in scenario.sources:
            source.loss = source.swaps = 1e-4
        print("minute  memory MB  threads  descriptors  processes  cores  (medians)")
        medians = [_watch(scenario, minutes / PARTS, part) for part in range(1, PARTS + 1)]
        for source in scenario.sources:
            source.loss = source.swaps = 0
            source.injected_faults.append(Period(began, time.time(), FaultKind.SOURCE))
        scenario.finish()
        audit = scenario.audit(first_recorded_row=None)
    growth = medians[-1] - medians[PARTS // 3]
    for name, grown, allowed in zip(Usage._fields, growth, ALLOWED_GROWTH, strict=True):
        if grown > allowed:
            audit.problems.append(f"{name} grew by {grown:g} after the first third")
    return audit


def _watch(scenario, minutes, part):
    samples, began, cpu_s = [], time.monotonic(), scenario.hub.cpu_s()
    while time.monotonic() < began + 60 * minutes:
        samples.append(scenario.hub.usage()["hub"])
        time.sleep(SAMPLE_S)
    cores = (scenario.hub.cpu_s() - cpu_s) / (time.monotonic() - began)
    median = np.median(samples, axis=0)
    print("{:6g} {:10.1f} {:8g} {:12g} {:10g} {:6.2f}".format(part * minutes, *median, cores), flush=True)
    return median


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=30)
    options = parser.parse_args()
    run_and_exit(lambda plant: soak(plant, options.minutes))
