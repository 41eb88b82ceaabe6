"""How long `streamhub check` takes, from a small application to the largest file, and to refuse one."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def application(signals, other_gams=0):
    """One sender whose types come from its GAM, among GAMs of 20 signals that have nothing to do with it."""

    def outputs(count, target):
        return "\n".join(f"    S{i} = {{ DataSource = {target} Type = float32 }}" for i in range(count))

    gams = [
        f"+G{n} = {{ Class = IOGAM OutputSignals = {{ {outputs(20, 'DDB')} }} }}" for n in range(other_gams)
    ]
    declared = "\n".join(f"    S{i} = {{ NumberOfElements = 1 }}" for i in range(signals))
    return f"""$App = {{ Class = RealTimeApplication
        +Functions = {{ +Send = {{ Class = IOGAM OutputSignals = {{ {outputs(signals, "Out")} }} }}
                        {" ".join(gams)} }}
        +Data = {{ +Out = {{ Class = UDPSender Address = 127.0.0.1 ExecutionMode = RealTimeThread
                             Signals = {{ {declared} }} }} }} }}"""


def hub(sources):
    return "Sources = {" + "\n".join(f"S{i} = {{ Addr = host Port = {i + 1} }}" for i in range(sources)) + "}"


CASES = {
    "hub, 1 source": (hub(1), 0),
    "hub, 256 sources": (hub(256), 0),
    "application, 8 signals": (application(8), 0),
    "application, 4096 signals": (application(4096), 0),
    "application, 1,600 GAMs": (application(8, 1600), 0),
    "application, 16,000 GAMs": (application(8, 16_000), 0),
    "refused: too large": (application(8, 20_000), 2),
    "refused: too deep": ("A = {" * 3_000_000, 2),
}


def main():
    print(f"{'file':28}{'MB':>8}{'wall s':>8}{'CPU s':>8}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "case.cfg")
        for name, (text, status) in CASES.items():
            path.write_text(text)
            start_s, start_cpu_s = time.perf_counter(), sum(os.times()[2:4])
            result = subprocess.run([sys.executable, "-m", "streamhub", "check", path], capture_output=True)
            wall_s, cpu_s = time.perf_counter() - start_s, sum(os.times()[2:4]) - start_cpu_s
            assert result.returncode == status, result.stderr
            print(f"{name:28}{len(text) / 2**20:8.2f}{wall_s:8.2f}{cpu_s:8.2f}")


if __name__ == "__main__":
    main()
