"""Results as rows that are printed, kept in a JSON file, and drawn."""

import json
import operator
from dataclasses import asdict

_COMPARE = {">=": operator.ge, "<=": operator.le}


class Report:
    """It starts from what the file holds, so that one section can be run again and others can build on it."""

    def __init__(self, path):
        self._path = path
        self.sections = json.loads(path.read_text()) if path.exists() else {}
        self._rows = {}

    def begin(self, section, **conditions):
        print(f"\n== {section}", flush=True)
        self._rows = {}
        self.sections[section] = {"conditions": conditions, "rows": self._rows}

    def add(self, name, value, unit, target=None, outcome=None):
        """`target` is such as (">=", 2). A value of None was not reached, and meets no target."""
        row = self._rows[name] = {"value": value, "unit": unit}
        if target:
            row |= {"target": target, "met": value is not None and _COMPARE[target[0]](value, target[1])}
        if outcome:
            row["trial"] = asdict(outcome) | {"ns_per_sample": outcome.ns_per_sample}
        print(_line(name, row), flush=True)

    def add_rate(self, name, outcome):
        self.add(name, outcome.msps if outcome.lossless else None, "MS/s", outcome=outcome)

    def value(self, section, name):
        return self.sections.get(section, {"rows": {}})["rows"].get(name, {}).get("value")

    def save(self):
        self._path.write_text(json.dumps(self.sections, indent=1) + "\n")

    def print_table(self):
        print("\n| section | measure | result | target | CPU a sample |\n|---|---|---|---|---|")
        for section, results in self.sections.items():
            for name, row in results["rows"].items():
                print(f"| {section} {_line(name, row)}")


def _number(value):
    return f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}"


def _line(name, row):
    result = "not reached" if row["value"] is None else f"{_number(row['value'])} {row['unit']}"
    target = (
        f"{row['target'][0]} {_number(row['target'][1])}: " + ("met" if row["met"] else "MISSED")
        if "target" in row
        else ""
    )
    cpu = f"{row['trial']['ns_per_sample']:.1f} ns" if "trial" in row else ""
    return f"| {name} | {result} | {target} | {cpu} |"


def draw_chart(report, path):
    """The lossless rates of the hub and its peers, for both sizes of message."""
    import matplotlib

    matplotlib.use("svg")
    import matplotlib.pyplot as plt

    titles = {"headline": "8 float32 signals, 42 rows a message", "large": "256 KB a message"}
    panels = {
        title: {
            name: row["value"]
            for name, row in report.sections[section]["rows"].items()
            if row["unit"] == "MS/s" and row["value"]
        }
        for section, title in titles.items()
        if section in report.sections
    }
    panels = {title: rates for title, rates in panels.items() if rates}
    if not panels:
        return
    heights = [len(rates) + 1 for rates in panels.values()]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "streamhub", "font.size": 10})
    figure, axes = plt.subplots(
        len(panels),
        figsize=(8, 0.6 + 0.4 * sum(heights)),
        height_ratios=heights,
        squeeze=False,
        layout="constrained",
    )
    for axis, (title, rates) in zip(axes.flat, panels.items(), strict=True):
        colours = ["#1f6feb" if name.startswith("StreamHub") else "#9aa4b2" for name in rates]
        axis.bar_label(
            axis.barh(list(rates), list(rates.values()), 0.65, color=colours), fmt="%.0f", padding=3
        )
        axis.invert_yaxis()
        axis.margins(x=0.08)
        axis.set_title(title, loc="left")
        axis.spines[["top", "right"]].set_visible(False)
    axes.flat[-1].set_xlabel("highest lossless rate, million samples a second")
    figure.savefig(path, metadata={"Date": None})
