"""Runs the fault run or the soak as a command, and prints its report."""

import shutil
import sys
import tempfile
from contextlib import closing

from harness import Plant


def run_and_exit(trial):
    """Run `trial(plant)`, print the `Audit` that it returns, and exit with status 1 if that has problems.

    The logs and files are kept unless it passes.
    """
    with closing(Plant(tempfile.mkdtemp(prefix="faults-"))) as plant:
        try:
            audit = trial(plant)
        finally:
            (plant.directory / "hub.log").write_text(plant.log)
            print(f"logs and files: {plant.directory}")
    for name, count in sorted(audit.counts.items()):
        print(f"{count:>12,}  {name}")
    print(*audit.problems, f"{len(audit.problems)} problems", sep="\n")
    if audit.problems:
        sys.exit(1)
    shutil.rmtree(plant.directory)
