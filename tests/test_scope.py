"""The scope's main use cases, in Chromium against a real hub."""

import csv
import io
import itertools
import json
import re
import threading
from datetime import datetime, timedelta
from urllib.parse import quote
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from browser import CHROMIUM, ScopePage, chromium, link
from harness import DATA, wait_until
from playwright.sync_api import expect
from recorded import T0_NS, random_batch, write_recording

from streamhub import Hub
from streamhub.formats.recording.names import recording_name
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.player import ScheduledDatagrams, play
from streamhub.sim.server import UdpsServer

AWKWARD_NAMES = ["<img src=x onerror=alert(1)>", '=1+1,"µ"', "a:b/../[0]"]


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens the scope for a new user. An error in any user's console fails the test."""
    users = []

    def visit(url, before=lambda page: None, **options):
        users.append(user := ScopePage(browser, **options))
        before(user.page)
        user.page.goto(url)
        return user

    yield visit
    for user in users:
        user.close()
    assert [error for user in users for error in user.errors] == []


@pytest.fixture(scope="module")
def demo(browser, shared_plant):
    shared_plant.up("--demo")
    return shared_plant


@pytest.fixture
def ws(demo):
    """Another client of the hub. It leaves the trigger as it found it."""
    ws = demo.connect(max_queue=None)
    ws.call("subscribe", signals=[])
    ws.call("setWindow", seconds=0.2)
    yield ws
    ws.call("disarm")
    ws.call("setTrigger", kind="edge", windowSec=1, prePercent=20, mode="normal")
    ws.close()


@pytest.fixture
def source(ws):
    """Adds a source with a layout to the hub, and returns its id. `chunks(server)` is what it sends."""
    stop, added = threading.Event(), []

    def add(layout, chunks=lambda server: iter(()), label="Bench"):
        server = UdpsServer(layout, fragment_bytes=60_000)
        id_ = ws.call("addSource", addr="127.0.0.1", port=server.port, label=label)["id"]
        server.wait_for_hub()
        player = threading.Thread(target=play, args=([(server.outlet, chunks(server))], stop))
        player.start()
        added.append((id_, server, player))
        return id_

    yield add
    stop.set()
    for id_, server, player in added:
        player.join()
        ws.call("removeSource", id=id_)
        server.close()


def repeating(values, lost=slice(0)):
    """Sends the same half second over and over, in 50 messages, and loses some of them."""

    def chunks(server):
        kept = np.delete(np.arange(50), lost)
        for start_s in itertools.count(step=0.5):
            due_s = start_s + np.arange(1, 51) / 100
            datagrams = server.encode(values, np.rint(due_s * server.hrt_freq))
            sent = np.flatnonzero(np.isin(datagrams.message, kept))
            yield ScheduledDatagrams(datagrams[sent], due_s[datagrams.message[sent]])

    return chunks


def extremes(columns):
    drawn = [column for column in columns if column]
    return (min(low for low, _ in drawn), max(high for _, high in drawn)) if drawn else (0, 0)


def rows_of(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def wait_for_a_full_plot(user):
    expect(user["#showing"]).to_have_text("LIVE")
    wait_until(lambda: user[".plot"].count() and np.mean([bool(c) for c in user.drawn_columns()]) > 0.7)


def test_a_newcomer_sees_moving_signals_whatever_the_browsers_clock_says(visit, demo):
    user = visit(
        demo.url, before=lambda page: page.add_init_script("Date.now = (now => () => now() - 4e11)(Date.now)")
    )
    expect(user[".legend .name"].first).to_have_text("Current")
    expect(user[".plot"]).to_have_count(4)
    first = wait_until(lambda: any(columns := user.drawn_columns()) and columns)
    low, high = extremes(first)
    assert 100 < low < high < 800
    wait_until(lambda: user.drawn_columns() != first)
    expect(user[".legend .value"].first).to_have_text(re.compile(r"\d{3}\.\d+ A"))

    user.click("Details of Main supply")
    expect(user["dialog .histogram > *"]).to_have_count(20)
    expect(user["dialog"]).to_contain_text("connected")


def test_a_clock_far_from_real_time_is_marked_above_the_plot(visit, demo, source):
    def at_half_speed(server):
        for chunk in repeating([np.zeros(50)])(server):
            yield ScheduledDatagrams(chunk[0], 2 * chunk[1])

    user = visit(link(demo.url, [source(Layout((Signal("x"),)), at_half_speed) + ":x"]))
    note = re.compile(r"Bench: its clock runs at 0\.\d+ times real time")
    expect(user["#showing-note"]).to_contain_text(note, timeout=20_000)
    expect(user[".legend .warning"]).to_have_attribute("title", re.compile("times real time"))


def test_spikes_keep_their_height_and_gaps_stay_open_down_to_single_samples(visit, demo, source):
    wave = np.sin(np.linspace(0, 2 * np.pi, 500_000, endpoint=False))
    wave[[100_000, 100_001, 100_002, 200_000, 200_100]] = [9, -7, np.nan, np.inf, -np.inf]
    layout = Layout((Signal("Wave", shape=(10_000,), unit="V", time_mode="LAST_SAMPLE", sampling_rate=1e6),))
    key = source(layout, repeating([wave], lost=slice(30, 40))) + ":Wave"
    user = visit(link(demo.url, [key]))

    def shows_both_spikes():
        return extremes(user.drawn_columns()) == pytest.approx((-7, 9), abs=0.15)

    wait_for_a_full_plot(user)
    wait_until(shows_both_spikes)
    user.click("Pause")
    wait_until(
        lambda: np.mean([column is None for column in user.drawn_columns()]) == pytest.approx(0.2, abs=0.06)
    )

    while user.evaluate("scope.view.span_s") > 30e-6:
        wait_until(shows_both_spikes)
        heights = [column[1] if column else 0 for column in user.drawn_columns()]
        across, span_s = (np.argmax(heights) + 1.5) / (len(heights) + 2), user.evaluate("scope.view.span_s")
        user.page.keyboard.down("Shift")
        user.drag(user.point(max(across - 0.015, 0.001)), user.point(min(across + 0.015, 0.999)))
        user.page.keyboard.up("Shift")
        wait_until(lambda: user.evaluate("scope.view.span_s") < span_s / 10)  # noqa: B023
        user.page.mouse.move(0, 0)
        user.wait_for_fetch()
    expect(user["#showing-note"]).to_contain_text("every sample")

    rows = rows_of(user.download(lambda: user.click("CSV")))
    values = [row["value"] for row in rows]
    assert values[values.index("9") :][:3] == ["9", "-7", ""]
    assert set(np.diff([int(row["utc"][-10:-1]) for row in rows]) % 10**9) == {1000}
    assert {row["kind"] for row in rows} == {"sample"}


def test_names_stay_text_among_thousands_of_signals(visit, demo, source):
    source(Layout(tuple(Signal(f"Probe{index}") for index in range(4000))), label="Many")
    layout = Layout(tuple(Signal(name, unit="<b>") for name in AWKWARD_NAMES))
    id_ = source(layout, repeating([np.arange(50)] * 3), label="<i>Rig")
    user = visit(link(demo.url, []))
    expect(user["#tree"]).to_contain_text("Probe0")
    assert user["#tree .node"].count() < 100
    user["#search"].fill("many 3999")
    expect(user["#tree .name"]).to_have_text(["Many", "Probe3999"])

    user["#search"].fill("<i>rig")
    for name in AWKWARD_NAMES:
        user.signal(f"{id_}:{name}").click()
    expect(user[".legend .name"]).to_have_text(AWKWARD_NAMES)
    expect(user[".legend .value"].last).to_have_text(re.compile(r"\d <b>"))
    assert user["main img, main i, main b, #tree img, #tree i, #tree b"].count() == 0
    wait_for_a_full_plot(user)
    rows = rows_of(user.download(lambda: user.click("CSV")))
    assert {(row["signal"], row["unit"]) for row in rows} == {
        (f"{id_}:{name}", "<b>") for name in AWKWARD_NAMES
    }
    assert user.download(lambda: user.click("PNG")).startswith(b"\x89PNG")


def test_a_formula_in_a_unit_does_not_run_in_a_spreadsheet(visit, demo, source):
    id_ = source(Layout((Signal("a", unit="=1+1"),)), repeating([np.arange(50)]))
    user = visit(link(demo.url, [f"{id_}:a"], span=30))  # so that a pause of the sender cannot empty the view
    wait_until(lambda: user[".plot"].count() and sum(map(bool, user.drawn_columns())) > 10)
    assert {row["unit"] for row in rows_of(user.download(lambda: user.click("CSV")))} == {"'=1+1"}


def test_cursors_measurements_and_spectrum_read_a_known_sine(visit, demo, source):
    layout = Layout((Signal("Sine", shape=(1000,), unit="V", time_mode="LAST_SAMPLE", sampling_rate=1e5),))
    key = source(layout, repeating([2 * np.sin(2 * np.pi * np.arange(50_000) / 100)])) + ":Sine"
    user = visit(link(demo.url, [key], span=0.3))
    wait_for_a_full_plot(user)
    for shortcut in "cms":
        user.page.keyboard.press(shortcut)
    expect(user["#cursor-times"]).to_have_text("Δt 100.00 ms 1/Δt 10.000 Hz")
    cells = user["#measurement-table td"]
    expect(cells.nth(2)).to_have_text("4.0000 V")
    expect(cells.nth(4)).to_have_text(re.compile(r"1\.41\d+ V"))
    expect(cells.nth(5)).to_have_text("1.0000 kHz")
    expect(user["#spectrum-peaks"]).to_contain_text(
        re.compile(r"peak (2\.0|1\.9)\d+ V at (1\.00\d k|99\d\.\d )Hz")
    )
    expect(user["#spectrum-peaks"]).to_contain_text("resolution 10 Hz")
    user.drag(user.point(2 / 3), user.point(5 / 6))
    expect(user["#cursor-times"]).to_contain_text(re.compile(r"Δt (149|150)\.\d+ ms"))


def test_a_missing_measurement_has_its_reason_and_rounded_integers_are_not_called_samples(
    visit, demo, source
):
    layout = Layout((Signal("Big", "uint64"), Signal("Density", "float64")))
    id_ = source(layout, repeating([2**61 + np.arange(50, dtype=np.uint64), np.full(50, 1e19)]))
    user = visit(link(demo.url, [f"{id_}:Big", f"{id_}:Density"], span=1))
    expect(user["#showing"]).to_have_text("LIVE")
    user.page.keyboard.press("m")
    expect(user["#measurement-table td"].nth(2)).to_have_text("49")
    expect(user["#measurement-problems"]).to_contain_text(
        f"Frequency, Rise time: the signal does not change ({id_}:Density)"
    )
    rows = rows_of(user.download(lambda: user.click("CSV")))
    kinds = {(row["signal"], row["kind"]) for row in rows if row["kind"] != "gap"}
    assert kinds == {(f"{id_}:Big", "rounded"), (f"{id_}:Density", "sample")}


def test_a_trigger_is_set_dragged_captured_and_kept_while_others_see_who_did_it(visit, demo, ws):
    user = visit(link(demo.url, ["supply:Current"]))
    other = visit(link(demo.url, []))
    user["#who"].click()
    user.page.get_by_label("Name").fill("Night shift")
    user.click("Save")
    wait_for_a_full_plot(user)
    user.click("More")
    user.set_trigger(
        signal="supply:Current", threshold="0.405k", hysteresis="2", windowSec="20 ms", mode="single"
    )
    expect(other["[name=threshold]"]).to_have_value("405 A")
    expect(other["#trigger-note"]).to_contain_text("changed by Night shift")
    user.set_trigger(windowSec="soon")
    expect(user["#notices"]).to_contain_text("“soon” is not a number")
    expect(user["[name=windowSec]"]).to_have_value("20 ms")

    user.click("Arm")
    expect(user["#showing"]).to_have_text("CAPTURE")
    expect(other["#trigger-state"]).to_have_text("TRIGGERED")
    user.drag(user.point(0.2, 0.1), user.point(0.5, 0.1))
    expect(other["[name=prePercent]"]).to_have_value("50 %")
    share = user.evaluate("stack.plots[0].y.pixel(405) / stack.plots[0].surface.height")
    user.drag(user.point(0.9, share), user.point(0.9, share + 0.1))
    expect(other["[name=threshold]"]).not_to_have_value("405 A")

    user.set_trigger(windowSec="1 s", prePercent="10")
    badges = user.watch("#showing")
    user.click("Force")
    wait_until(lambda: badges()[-2:] == ["FILLING", "CAPTURE"])
    user["#captures-tab"].click()
    expect(user[".capture"].first).to_contain_text("1 s")
    user[".capture"].filter(has_text=re.compile(r"\d20 ms")).get_by_title("Label and keep").click()
    user["dialog input"].fill("first edge")
    user.click("Save")
    user[".capture"].get_by_text("first edge").click()
    expect(user["#showing"]).to_have_text("CAPTURE HELD")
    expect(user["#span option:checked"]).to_have_text("20 ms")
    user.click("Share")
    other.page.goto(user["dialog input"].input_value())
    expect(other["#showing"]).to_have_text("CAPTURE HELD")
    user.click("Cancel")
    user[".capture.kept"].get_by_title("Files of this capture").click()
    assert b"Current" in user.download(user["dialog a"].filter(has_text=re.compile(r"supply.*\.bin")).click)


def test_persistence_keeps_earlier_captures_and_every_kind_of_trigger_can_be_chosen(visit, demo, source, ws):
    pulses = np.repeat([0, 1, 0, 2], 1250)
    layout = Layout((Signal("Pulse", shape=(100,), time_mode="LAST_SAMPLE", sampling_rate=1e4),))
    key = source(layout, repeating([pulses])) + ":Pulse"
    user = visit(link(demo.url, [key]))
    user.click("More")
    user.set_trigger(
        signal=key, threshold="0.5", hysteresis="0", holdoffSec="0", windowSec="50m", mode="normal"
    )
    user["#persistence"].select_option("infinite")
    user.click("Arm")
    expect(user["#showing"]).to_have_text("CAPTURE")
    wait_until(lambda: user.drawn_columns()[-100] == pytest.approx([1, 2], abs=0.05))
    user.click("Disarm")

    for kind, field in (("pulse", "minWidthSec"), ("window", "thresholdHigh"), ("dropout", "timeoutSec")):
        user.set_trigger(kind=kind, **{field: "3"})
        ws.state("triggerState", lambda state: (state["kind"], state[field]) == (kind, 3))  # noqa: B023


def test_the_trigger_shows_how_far_memory_has_filled_for_a_wider_window(visit, demo, ws):
    user = visit(link(demo.url, ["supply:Current"], span=0.2))
    everything = {"signals": ["supply:Current"], "t0": 0, "t1": 4e9}
    wait_until(lambda: not ws.call("measure", **everything)["signals"]["supply:Current"]["exact"])
    ws.call("setTrigger", signal="supply:Current", threshold=1e6, windowSec=25, prePercent=100)
    user.click("Trigger")
    user.page.keyboard.press("Shift+A")
    expect(user["#trigger-state"]).to_have_text(re.compile(r"ARMED \d+%"))
    user.click("Disarm")
    expect(user["#trigger-state"]).to_have_text("IDLE")


def test_the_trigger_shows_that_it_waits_for_its_signal(visit, demo, ws):
    user = visit(link(demo.url, ["supply:Current"]))
    with Hub(demo.bus) as hub:
        with hub.publish("gone", {"x": ""}):
            hub.arm("gone:x")
        expect(user["#trigger-state"]).to_have_text("NO SIGNAL")
        expect(user["#trigger-note"]).to_contain_text("waits for its signal")
        hub.disarm()
        ws.call("setTrigger", signal="supply:Current")
        hub.remove_source("gone")


def test_a_recording_is_started_stopped_and_downloaded(visit, demo):
    user = visit(link(demo.url, ["cooling:Flow"]))
    user["#recordings-tab"].click()
    user["#record-label"].fill("shot 42")
    user["#record-signals"].select_option("plotted")
    user.click("Start recording")
    expect(user["#recorder-state"]).to_contain_text("Recording “shot 42”")
    expect(user["#recording"]).to_contain_text(re.compile(r"[1-9]\d* rows · 0 dropped"))
    user["#record"].click()
    expect(user["#recorder-state"]).to_contain_text("Not recording")
    user["#runs summary"].get_by_text("shot 42").click()
    assert b"Flow" in user.download(user["#runs a"].filter(has_text=".bin").first.click)

    user["#history-state"].click()
    user["dialog input"].fill("2")
    user.click("Apply")
    expect(user["#history-state"]).to_have_text("History 2 Mpts")


def test_the_panel_shows_a_scripts_run_and_stopping_another_leaves_it_alone(visit, demo):
    user = visit(link(demo.url, []))
    user["#recordings-tab"].click()
    with Hub(demo.bus, name="<ana>") as hub, hub.record("cooling:Flow", label="hers"):
        expect(user["#recorder-state"]).to_contain_text(re.compile("Recording “hers”.*started by <ana>"))
        demo.connect().call("recStart", signals=["cooling:Flow"], label="ours")
        expect(user["#recorder-state"]).to_contain_text(re.compile("Recording “ours”.*1 other run"))
        expect(user["#recording"]).to_contain_text("Also recording “hers”")
        user["#record"].click()
        expect(user["#recorder-state"]).to_contain_text("Recording “hers”")
    expect(user["#recorder-state"]).to_contain_text("Not recording")


def test_runs_are_listed_a_page_at_a_time(visit, plant):
    batch, folder = random_batch(Layout((Signal("x"),)), 1), plant.data_dir / "recordings"
    folder.mkdir(parents=True)
    for number in range(205):
        run_ns = T0_NS + number * 10**9
        path = folder / recording_name("rig", run_ns // 1000)
        write_recording(path, [batch], run=run_ns, label=f"shot {number}.")
    plant.up()
    user = visit(link(plant.url, []))
    user["#recordings-tab"].click()
    for button, newest, count, buttons in [
        (None, 204, 100, ["Older"]),
        ("Older", 104, 100, ["Newer", "Older"]),
        ("Older", 4, 5, ["Newer"]),
        ("Newer", 104, 100, ["Newer", "Older"]),
        ("Newer", 204, 100, ["Older"]),
    ]:
        if button:
            user.click(button)
        expect(user["#runs summary"].first).to_contain_text(f"shot {newest}.")
        expect(user["#runs summary"].first).to_be_in_viewport()
        expect(user["#runs summary"]).to_have_count(count)
        expect(user["#runs .row > button"].filter(has_text=re.compile("Newer|Older"))).to_have_text(buttons)


def test_sources_are_added_and_removed_and_a_refusal_is_explained(visit, demo):
    user = visit(link(demo.url, []))
    with UdpsServer(Layout((Signal("Quiet"),))) as server:
        user.click("Add source")
        user.page.get_by_label("Address").fill("127.0.0.1")
        user.page.get_by_label("Port", exact=True).fill(str(server.port))
        user.page.get_by_label("Label (optional)").fill("New rig")
        user.page.get_by_label("Multicast group").fill("no group")
        user.click("Add")
        expect(user["dialog .error"]).to_contain_text("no group")
        user.page.get_by_label("Multicast group").fill("")
        user.click("Add")
        user["#tree"].get_by_text("Quiet").click()
        expect(user[".legend .warning"]).to_contain_text("no data for")
        expect(user["#showing"]).to_have_text("NO DATA")
        user.click("Details of New rig")
        user.click("Remove source")
        user.click("Remove")
        expect(user["#tree"]).not_to_contain_text("New rig")
    expect(user["dialog"]).to_have_count(0)
    user["#search"].fill("current[9999]")
    user.signal("supply:Current[9999]").click()
    expect(user[".legend .value"].last).to_have_text(re.compile(r"\d A"))


def test_a_stored_layout_opens_survives_a_reload_and_is_shared_with_its_moment(visit, demo):
    stored = (DATA / "stored" / "scope-layout-1.json").read_text()
    user = visit(f"{demo.url}#layout={quote(stored)}", timezone_id="Asia/Kolkata")
    expect(user[".legend .name"]).to_have_text(["Current", "Field", "Away"])
    expect(user[".legend .warning"].last).to_have_text("not available")
    user.signal("cooling:Flow").click()
    user.page.reload()
    expect(user[".legend .name"]).to_have_text(["Current", "Field", "Flow", "Away"])
    expect(user["#zone"]).to_have_text("UTC")
    assert user.evaluate("[stack.plots[0].y.low, stack.plots[0].y.high, scope.view.liveSpan_s]") == [
        -1,
        15,
        5,
    ]

    user["#zone"].click()
    expect(user["#zone"]).to_contain_text("UTC+05:30")
    then = datetime.now(ZoneInfo("Asia/Kolkata")).replace(microsecond=0) - timedelta(days=3)
    user.click("Go to")
    user.page.get_by_label("Date and time").fill(f"{then:%Y-%m-%dT%H:%M}")
    user["dialog"].get_by_label("Span").fill("2 min")
    user.click("Go")
    user.click("Share")
    other = visit(user["dialog input"].input_value())
    expect(other["#showing"]).to_have_text("PAUSED")
    middle = other.evaluate("scope.hub.clock.origin + scope.view.t0 + 60")
    assert middle == pytest.approx(then.replace(second=0).timestamp(), abs=1e-3)
    other.click("Fit")
    wait_until(lambda: np.mean([bool(column) for column in other.drawn_columns()]) > 0.9)

    other.page.goto(f"{demo.url}#layout=%7B")
    expect(other["#notices"]).to_contain_text("The layout in this link cannot be read")
    expect(other[".plot"]).to_have_count(2)


def test_a_tab_that_slept_is_live_again_with_the_data_it_missed(visit, demo):
    user = visit(link(demo.url, ["supply:Voltage"], span=2))
    wait_for_a_full_plot(user)
    sockets = []
    user.page.on("websocket", lambda socket: sockets.append(socket))
    user.page.evaluate("for (const end = performance.now() + 2700; performance.now() < end; );")
    wait_until(
        lambda: user.evaluate("scope.hub.isOpen") and sockets, what="a new socket, without the backlog"
    )
    wait_until(lambda: all(user.drawn_columns()[:-100]))

    hide = """(value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }"""
    sent = []
    sockets[-1].on("framesent", lambda text: sent.append(json.loads(text)))
    for hidden, signals in ((True, []), (False, ["supply:Voltage"])):
        user.page.evaluate(hide, hidden)
        wait_until(lambda: user.evaluate("true") and [m for m in sent if m["type"] == "subscribe"])
        assert [m["signals"] for m in sent if m["type"] == "subscribe"][-1] == signals
        sent.clear()
    wait_until(lambda: all(user.drawn_columns()[:-100]))


def test_tokens_are_asked_for_and_kept_out_of_links_and_the_page_reconnects(visit, plant):
    tokens = {"STREAMHUB_TOKEN": "control-token-0123456789", "STREAMHUB_VIEW_TOKEN": "view-token-0123456789"}
    hub = plant.up("--demo", env=tokens)
    viewer = visit(link(f"{plant.url}?token={tokens['STREAMHUB_VIEW_TOKEN']}"))
    expect(viewer["#who"]).to_contain_text("view only")
    for control in ("#arm", "#record", "#add-source", "[name=threshold]"):
        expect(viewer[control]).to_be_disabled()
    viewer.click("Share")
    assert "token" not in viewer.page.url + viewer["dialog input"].input_value()
    viewer.close()

    user = visit(link(plant.url, ["coil:Current"]))
    user.page.get_by_label("Token", exact=True).fill("wrong")
    user.click("Connect")
    expect(user["dialog .error"]).to_contain_text("does not accept")
    user.page.get_by_label("Token", exact=True).fill(tokens["STREAMHUB_TOKEN"])
    user.click("Connect")
    expect(user["#arm"]).to_be_enabled()

    hub.kill()
    expect(user["#alarm"]).to_contain_text("connection to the hub is lost")
    expect(user["#showing"]).to_have_text("OFFLINE")
    plant.up("--demo", env=tokens)
    expect(user["#alarm"]).to_be_hidden()
    expect(user[".legend .value"]).to_have_text([re.compile("kA")])
    # Chromium itself logs each refused request.
    user.errors[:] = [
        error for error in user.errors if not re.search("401|ERR_CONNECTION|ERR_EMPTY_RESPONSE", error)
    ]


def test_hours_of_pushes_fit_a_fixed_buffer_and_keep_spikes_and_breaks(visit, demo):
    pushes = """{
      const points = new Points(), odd = { 500: 9, 501: -7, 90000: NaN };
      for (let first = 0; first < 2e6; first += 16) {
        const [unixTime, value] = [(i) => (first + i) / 100, (i) => odd[first + i] ?? Math.sin(first + i)];
        points.makeRoom(16, 30000);
        points.append({ length: 16, unixTime, value }, 0);
      }
      const kept = [...points.v.subarray(0, points.length)].map((v, i) => [points.t[i], String(v)]);
      return [points.t.length, points.newest, kept.filter(([, v]) => !(Math.abs(v) <= 1))];
    }"""
    capacity, newest, odd = visit(link(demo.url)).evaluate(pushes, "model/points.js", "Points")
    assert (capacity, newest) == (32768, 19999.99)
    assert odd == [[5, "9"], [5.01, "-7"], [900, "NaN"]]


def test_numbers_are_written_and_read_with_prefixes_only_where_the_unit_takes_one(visit, demo):
    user = visit(link(demo.url))
    written = {
        "reading(0.0012345, 'V')": "1.2345 mV",
        "reading(-999.9999, 'A')": "−1.0000 kA",
        "reading(0.012, 'kA')": "0.012000 kA",
        "reading(4294967295, '')": "4294967295",
        "reading(NaN, 'V')": "–",
        "quantity(100, '%')": "100 %",
        "quantity(2e-7, 's')": "200 ns",
        "parseQuantity('20 ms', 's')": 0.02,
        "parseQuantity('5 min', 's')": 300,
        "parseQuantity('−3u', 'V')": -3e-6,
        "parseQuantity('2 kA', 'kA')": 2,
        "parseQuantity('5 m', 'm')": 5,
        "String(parseQuantity('5 V', 's'))": "NaN",
    }
    results = user.evaluate(f"[{', '.join(written)}]", "text/units.js", "reading, quantity, parseQuantity")
    assert dict(zip(written, results, strict=True)) == written


def test_a_refused_zoom_is_shown_as_out_of_date_and_asked_for_again(demo, visit, ws):
    is_busy = threading.Event()

    def refuse_zooms(route):
        server = route.connect_to_server()

        def on_command(text):
            command = json.loads(text)
            if command["type"] == "zoom" and is_busy.is_set():
                refusal = {"type": "error", "reqId": command["reqId"], "message": "busy", "busy": True}
                route.send(json.dumps(refusal))
            else:
                server.send(text)

        route.on_message(on_command)

    source = next(iter(ws.connected().values()))
    key = f"{source['id']}:{source['signals'][-1]['name']}"
    user = visit(link(demo.url, [key]), lambda page: page.route_web_socket(re.compile("/ws"), refuse_zooms))
    wait_until(lambda: user.evaluate("scope.hub.isOpen && scope.traces.keys.length"))
    is_busy.set()
    user.click("Pause")
    expect(user["#showing-note"]).to_contain_text("out of date")
    is_busy.clear()
    expect(user["#showing-note"]).not_to_contain_text("out of date")
    user.wait_for_fetch()
