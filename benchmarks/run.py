"""Measure the hub and its peers side by side. docs/performance.md has the method.

uv run --group peers python benchmarks/run.py                    every section
uv run --group peers python benchmarks/run.py headline large     some of them
uv run python benchmarks/run.py trial --msps 80                  one trial, with each thread's CPU
"""

import argparse
import sys
import time
import traceback
from pathlib import Path

from rig.hubs import PLACEMENTS
from rig.machine import describe, isolate
from rig.report import Report, draw_chart
from rig.search import Search
from rig.sections import SECTIONS, Bench
from rig.shapes import SCALARS, SHAPES
from rig.trial import hub_trial

_ROOT = Path(__file__).resolve().parents[1]


def parse_arguments():
    listing = "\n".join(f"  {name:10}{section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"sections:\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", default=list(SECTIONS))
    add("--seconds", type=float, default=10, help="of a full run (default 10)")
    add("--most-msps", type=float, default=float("inf"), help="search no higher, to try a section out")
    add("--json", type=Path, default=_ROOT / "benchmarks/results.json", help="the results to update")
    add("--chart", type=Path, default=_ROOT / "docs/performance.svg")
    add = parser.add_argument_group("trial").add_argument
    add("--msps", type=float, help="million samples a second (default: 50, or the shape's own)")
    add("--shape", choices=SHAPES, default="headline", metavar="NAME", help="\n".join(SHAPES))
    add("--placement", choices=PLACEMENTS, default="up")
    add("--config", default="", metavar="TEXT", help='more configuration, such as "RetainSec = 1"')
    add("--rmem-max", type=int, metavar="BYTES", help="run the hub as if net.core.rmem_max were that")
    add("--watch", type=int, metavar="N", help="subscribe to only N signals of the first source")
    arguments = parser.parse_args()
    if arguments.sections != ["trial"] and (unknown := set(arguments.sections) - set(SECTIONS)):
        parser.error(f"there is no section {min(unknown)!r}; there are {', '.join(SECTIONS)}")
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")
    return arguments


def run_trial(arguments):
    load = SHAPES[arguments.shape]
    load = load.at(arguments.msps or (load.msps if arguments.shape in SCALARS else 50))
    watch = [f"s0:ch{n}" for n in range(arguments.watch)] if arguments.watch else "all"
    outcome = hub_trial(
        load,
        arguments.seconds,
        placement=arguments.placement,
        config=arguments.config,
        rmem_max=arguments.rmem_max,
        watch=watch,
    )
    for title, used_s in (("process", outcome.cpu_s), ("thread", outcome.thread_cpu_s)):
        print(f"{title:40}  cores  ns a sample")
        for name, cpu_s in sorted(used_s.items(), key=lambda item: -item[1]):
            cores = cpu_s / outcome.seconds
            print(f"  {name:38} {cores:6.3f} {cores / outcome.msps * 1e3:9.2f}")
    lags = (f"{name} " + ("never" if s is None else f"{s:.2f} s") for name, s in outcome.lag_s.items())
    print(f"done after the end: {', '.join(lags)}")
    print(
        f"pushes in the worst second: {outcome.push_hz}; resident: {sum(outcome.rss_mb[-1].values()):.0f} MB"
    )
    print(outcome)
    return outcome.lossless


def run_sections(arguments):
    report = Report(arguments.json)
    bench = Bench(report, Search(arguments.seconds, min(arguments.seconds, 2), arguments.most_msps))
    failed = []
    for name in arguments.sections:
        start_s = time.monotonic()
        report.begin(name, seconds=arguments.seconds, **describe())
        try:
            SECTIONS[name](bench)
        except Exception:  # the other sections are still worth their minutes
            traceback.print_exc()
            failed.append(name)
        report.save()
        print(f"({name} took {time.monotonic() - start_s:.0f} s)")
    draw_chart(report, arguments.chart)
    report.print_table()
    if failed:
        sys.exit(f"these sections did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    options = parse_arguments()
    isolate()
    if options.sections == ["trial"]:
        sys.exit(not run_trial(options))
    run_sections(options)
