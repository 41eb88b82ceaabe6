"""A scripted shot: record, wait for the demo's next coil pulse, and plot it at full resolution.

streamhub up --demo, then: python examples/shot.py
"""

from matplotlib.figure import Figure

from streamhub import Hub, read_recording

SIGNALS = ["coil:Reference", "coil:Current", "supply:Current"]

with Hub(name="shot.py") as hub:
    with hub.record("coil:Current", label="example shot") as run:
        hub.arm(
            "coil:Reference",
            kind="edge",
            edge="rising",
            threshold=1,
            window_s=1,
            pre_percent=10,
            mode="single",
        )
        capture = hub.wait_capture(SIGNALS, timeout_s=30)
    hub.save_capture(capture.id, "example shot")
    print(f"recorded {read_recording(run.fetch('shot')).rows} rows")

figure = Figure(figsize=(8, 6), layout="constrained")
for axes, key in zip(figure.subplots(len(SIGNALS), sharex=True), SIGNALS, strict=True):
    signal = capture[key]
    axes.plot((signal.t_ns - capture.trigger_ns) / 1e6, signal.values, linewidth=0.8)
    axes.set_ylabel(f"{key} ({signal.unit})")
    print(f"{key}: {len(signal)} samples")
figure.supxlabel("ms after the trigger")
figure.savefig("shot.png")
