import logging
import os
import re
from typing import Annotated

import pytest
import typer
from harness import DATA, streamhub
from typer.testing import CliRunner

from streamhub.bus.errors import Refused
from streamhub.bus.settings import HistorySettings, RecorderSettings, Settings
from streamhub.bus.sources import UdpsSource
from streamhub.cli.configuration import KEYS
from streamhub.cli.options import load_settings, with_settings

SCALARS = DATA / "udpsender/scalar_1khz.cfg"
ELSEWHERE = "192.0.2.1"  # reserved for documentation, so never this host's

EVERY_REFERENCE_KEY = """
WSPort = 8099  MaxPoints = 30000  PushRate = 20  MaxPushPoints = 60  StatsRate = 2  // Hz
RingTemporal = 2000000  RingScalar = 200000  RingMaxMB = 64
SourcesFile = "saved.json"
AllowedOrigins = "http://127.0.0.1:8099,http://localhost:8099 https://Scope.example/"
Sources = {
    Src1 = { Label = "PSU"  Addr = "127.0.0.1" Port = 44500
             MulticastGroup = "239.0.0.1" DataPort = 44503 }
}
+History = { Directory = "/data/history" DurationHours = 2 Decimation = 10
             FlushIntervalSec= 3 MinDiskFreeMB = 0 }
+Recorder = { Enabled = 1 AutoStart = 1 Directory = "rec" Signals = "Src1:a, Src1:b" MaxFileMB = 32
              KeepFiles = 8 StagingMB = 4 FlushIntervalSec= 2 MinDiskFreeMB = 100 }
"""


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("STREAMHUB_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(text, name="hub.cfg"):
        path = tmp_path / "etc" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    return write


@pytest.fixture
def load(write):
    return lambda text, **options: load_settings(config=write(text), **options)


def from_command_line(*arguments, env=None):
    app, seen = typer.Typer(), []

    @app.command()
    @with_settings
    def command(settings: Settings, own: Annotated[bool, typer.Option("--own")] = False):
        seen.append(settings)
        assert own

    result = CliRunner().invoke(app, ["--own", *map(str, arguments)], env=env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return seen[0]


def test_every_key_of_the_reference_hubs_is_read(load, tmp_path):
    settings = load(EVERY_REFERENCE_KEY)
    assert (settings.gateway.port, settings.max_points, settings.max_push_points) == (8099, 30000, 60)
    assert (settings.push_rate_hz, settings.stats_rate_hz) == (20, 2)
    assert (settings.ring_temporal, settings.ring_scalar, settings.ring_max_mb) == (2_000_000, 200_000, 64)
    assert settings.sources_file == str(tmp_path / "etc/saved.json")
    assert settings.gateway.allowed_origins[1:] == ("http://localhost:8099", "https://scope.example")
    assert settings.sources == (
        UdpsSource(
            id="Src1", label="PSU", addr="127.0.0.1", port=44500, multicast_group="239.0.0.1", data_port=44503
        ),
    )
    assert settings.history == HistorySettings(
        directory="/data/history", span_s=7200, decimation=10, flush_interval_s=3, min_free_mb=0
    )
    assert settings.recorder == RecorderSettings(
        auto_start=True, directory=str(tmp_path / "etc/rec"), signals=("Src1:a", "Src1:b"), max_file_mb=32,
        keep_files=8, staging_mb=4, flush_interval_s=2, min_free_mb=100,
    )  # fmt: skip


def test_the_added_keys_are_read_in_blocks_or_dotted(load):
    settings = load("""RingTotalMB = 99 RetainSec = 9 RetainMB = 70 Decimator = lttb CapturesMB = 12
        History = { WindowSec = 30 MaxMPtsPerSignal = 0 TrendDays = 1 TotalMB = 500 }
        Recorder.Enabled = 0""")
    assert (settings.ring_total_mb, settings.retain_s, settings.retain_mb) == (99, 9, 70)
    assert (settings.decimator, settings.captures_mb, settings.recorder.enabled) == ("lttb", 12, False)
    assert settings.history == HistorySettings(
        span_s=30, follow_window=True, max_mpts=0, trend_days=1, total_mb=500
    )


def test_an_empty_file_changes_no_default(load, tmp_path):
    assert load("") == load_settings() == Settings(data_dir=str(tmp_path / "streamhub-data"))


@pytest.mark.parametrize("dash", ["-", "--"])
def test_the_reference_flags_override_the_file_with_one_dash_or_two(write, dash, tmp_path):
    flags = {"cfg": write(EVERY_REFERENCE_KEY), "port": 0, "maxPoints": 7, "ring-mpts": 2, "history-dir": "h",
             "history-window-sec": 9, "history-decimation": 3, "history-flush-sec": 1,
             "history-min-free-mb": 40, "history-max-mpts": 0.5}  # fmt: skip
    settings = from_command_line(*(word for flag, value in flags.items() for word in (dash + flag, value)))
    assert (settings.gateway.port, settings.max_points, settings.ring_mpts) == (0, 7, 2)
    assert settings.history == HistorySettings(
        directory=str(tmp_path / "h"), span_s=9, follow_window=True, decimation=3, flush_interval_s=1,
        min_free_mb=40, max_mpts=0.5,
    )  # fmt: skip
    assert settings.push_rate_hz == 20


def test_the_go_hubs_special_values_keep_their_meaning():
    assert not from_command_line("-history-dir", "").history.enabled
    assert from_command_line("-history-min-free-mb", -1).history.min_free_mb == 0
    assert from_command_line("-history-min-free-mb", 0).history.min_free_mb == 500


def test_variables_stand_between_options_and_the_file(write):
    variables = {"CONFIG": write("WSPort = 1 Listen = a MaxPoints = 3"), "PORT": 2, "LISTEN": "b",
                 "SOURCE": "x:1 y:2", "TOKEN": "secret", "VIEW_TOKEN": "other", "BUS": ""}  # fmt: skip
    settings = from_command_line(
        "--listen", "c", env={f"STREAMHUB_{k}": str(v) for k, v in variables.items()}
    )
    gateway = settings.gateway
    assert (settings.max_points, gateway.port, gateway.listen) == (3, 2, "c")
    assert (gateway.token, gateway.view_token, settings.bus) == ("secret", "other", Settings().bus)
    assert [source.id for source in settings.sources] == ["x_1", "y_2"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"port": "70000"}, "--port: 70000 is not between 0 and 65535"),
        ({"history_flush_sec": "nan"}, "--history-flush-sec: 'nan' is not a number"),
        ({"source": ["nowhere"]}, "--source: 'nowhere' is not HOST:PORT"),
        ({"bus": "tcp://host:65534"}, "--bus: .* 1 to 65533"),
        ({"time_signal": "T"}, "--time-signal: is for an application"),
        ({"tls_key": "k.pem"}, "--tls-key: needs a certificate"),
        ({"config": "absent.cfg"}, "absent.cfg: cannot be read: No such file"),
        ({"config": SCALARS}, "give it with --marte"),
        ({"marte": [SCALARS], "time_signal": "Tmie"}, "--time-signal: .*did you mean Time"),
        ({"marte": [SCALARS], "counter_signal": "Sine"}, "not a scalar of an integer type"),
        ({"marte": [DATA / "filewriter/scalars.cfg"]}, "has no UDPSender.*Class = UDP::UDPSender"),
    ],
)
def test_a_bad_option_is_refused_by_name(options, message):
    with pytest.raises(Refused, match=message):
        load_settings(**options)


def source(body):
    return f"Sources = {{ S = {{ {body} }} }}"


ROW = "Protocol = UDPSender Addr = 127.0.0.1 Port = 5 Signals = { A = { Type = uint8 } }"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("PushRtae = 3", "PushRtae: unknown key; did you mean PushRate?"),
        ("+Histroy = { Enabled = 0 }", "Histroy: unknown key; did you mean History?"),
        ("+Recorder = { KeepFile = 3 }", "Recorder.KeepFile: unknown key; did you mean KeepFiles?"),
        ("AutoStart = 1", "AutoStart: unknown key; did you mean Recorder.AutoStart?"),
        ("History = { Enabled = 1 } +History = { Enabled = 0 }", "History.Enabled: is already set on line 2"),
        ("History = 0", "History: takes a block"),
        ("WSPort = { A = 1 }", "WSPort: takes a value"),
        ("WSPort = {1 2}", "WSPort: takes one value"),
        ("PushRate = 0", "PushRate: 0 is not between"),
        ("MaxPoints = 20.000", "MaxPoints: '20.000' is not a whole number"),
        ("Decimator = mean", "Decimator: 'mean' is not one of minmax, lttb"),
        ("AllowedOrigins = http://a:1", "AllowedOrigins: 'http:' is not like http://host:8099; quote it"),
        ('History = { Directory = "C:\\temp\\new" }', "History.Directory: 'C:\\temp\\new' is a Windows path"),
        ('Recorder = { Signals = "Sine" }', "Recorder.Signals: 'Sine' is neither"),
        (
            source(ROW) + 'Recorder = { Signals = "S:a" }',
            "Recorder.Signals: S has no signal 'a'; did you mean A?",
        ),
        (source("Addr = a"), "Sources.S: Port is missing"),
        (source("Address = a Port = 1"), "Sources.S.Address: unknown key; did you mean Addr?"),
        (source("Addr = 10.0.0.256 Port = 1"), "Sources.S.Addr: '10.0.0.256' is not an IP address"),
        (
            source("Addr = a Port = 1 MulticastGroup = 10.0.0.1"),
            "Sources.S.MulticastGroup: '10.0.0.1' is not",
        ),
        (source("Addr = a Port = 1 MulticastGroup = 239.0.0.1"), "Sources.S: DataPort is missing"),
        ('Sources = { "a/b" = { Addr = a Port = 1 } }', "Sources.a/b: a source id holds no"),
        (f"Sources = {{ R = {{ {ROW} }} S = {{ {ROW} }} }}", "Sources.S: R already listens on 127.0.0.1:5"),
        (source("Protocol = UDPSender Addr = a"), "Sources.S: a UDPSender source needs an Application"),
        (
            source("Addr = a Signals = { A = uint8 B = { Type = int8 } }"),
            "Sources.S.Signals.A: takes a block",
        ),
        (
            source("Addr = a Signals = { A = { Type = int8 Units = V } }"),
            "Sources.S.Signals.A.Units: unknown",
        ),
        (source(ROW + " CounterStep = 2"), "Sources.S.CounterStep: needs a counter signal"),
        (source(ROW + " Clock = plant"), "Sources.S.Clock: needs a time signal"),
        (source(ROW + " TimeBase = unix"), "Sources.S.TimeBase: needs a time signal"),
        (source(ROW + " TimeUnit = min"), "Sources.S.TimeUnit: 'min' is not one of s, ms, us, ns"),
        (source('Application = "absent.cfg"'), "Sources.S.Application: there is no file"),
        (
            source(f'Application = "{SCALARS}" DataSource = Sendr'),
            "Sources.S.DataSource: the application has no",
        ),
        (
            source(f'Application = "{SCALARS}" Signals = {{ Sin = {{ Unit = V }} }}'),
            "Sources.S.Signals.Sin: the",
        ),
    ],
)
def test_a_bad_file_is_refused_with_line_key_and_cause(load, text, message):
    with pytest.raises(Refused, match=re.escape(f"hub.cfg:2: {message}")):
        load("// first line\n" + text)


def test_sources_are_accepted_up_to_the_limit(load):
    text = "Sources = {" + " ".join(f"S{i} = {{ Addr = a Port = {i + 1} }}" for i in range(256)) + "}"
    assert len(load(text).sources) == 256
    with pytest.raises(Refused, match="limit of 256"):
        load(text, source=["b:1"])


def test_a_sender_is_described_by_its_application_or_written_out(load, write):
    write((DATA / "udpsender/array_1000.cfg").read_text(), "rig.cfg")
    rig, adc = load("""Sources = {
        Rig = { Protocol = UDPSender  Application = "rig.cfg"  DataSource = Sender  TimeSignal = Time
                TimeUnit = ms  Signals = { Wave = { Unit = A  SamplingRate = 5e4 } } }
        Adc = { Protocol = UDPSender  Addr = "0.0.0.0"  Port = 44488  CounterSignal = Seq
                Signals = { Seq  = { Type = uint32 }
                    Wave = { Type = int16  NumberOfElements = 512  SamplingRate = 1e6  Unit = "V" } } }
    }""").sources
    assert (rig.id, rig.addr, rig.port) == ("Rig", "127.0.0.1", 44611)
    assert (rig.row.time_signal, rig.row.counter_signal, rig.row.time_unit_ns) == (1, 0, 1_000_000)
    assert [(s.unit, s.sampling_rate) for s in rig.known_layout().signals] == [("", 0), ("", 0), ("A", 5e4)]
    assert (adc.row.offsets, adc.row.size, adc.row.time_signal, adc.row.counter_signal) == (
        (0, 4),
        1028,
        None,
        0,
    )
    assert [(s.shape, s.time_mode) for s in adc.row.layout.signals] == [
        ((), "PACKET"),
        ((512,), "FIRST_SAMPLE"),
    ]


def test_a_padded_struct_can_be_written_out_with_offsets(load):
    (padded,) = load(
        source("""Addr = 127.0.0.1  DatagramBytes = 28  Signals = { Counter = { Type = uint32 }
        Rec = { A = { Type = uint8 } B = { Type = float64 Offset = 12 } C = { Type = uint16 } } }""")
    ).sources
    assert (padded.row.offsets, padded.row.size) == ((0, 4, 12, 20), 28)


def test_start_up_says_which_signals_are_the_clock(caplog):
    caplog.set_level(logging.INFO)
    load_settings(marte=[SCALARS])
    assert (
        "time signal Time (us, unless the arrivals show another unit); counter signal Counter" in caplog.text
    )
    (sender,) = load_settings(marte=[SCALARS], time_signal="", counter_signal="Level").sources
    assert (sender.id, sender.row.time_signal, sender.row.counter_signal) == ("Sender", None, 4)
    assert "a row's time is its arrival; counter signal Level" in caplog.text


def test_a_sender_aimed_at_another_host_is_skipped_with_the_block_to_add(write, caplog):
    control = f"+Control = {{ Class = UDPSender Address = {ELSEWHERE} Signals = {{ U = {{ Type = Odd }} }} }}"
    application = write(SCALARS.read_text().replace("+DDB =", f"{control} +DDB ="))
    assert [source.id for source in load_settings(marte=[application]).sources] == ["Sender"]
    assert re.search(f"skipped .*Control: sends to {ELSEWHERE}.*UDPSender .* Port = 44489", caplog.text)


def test_a_file_whose_senders_all_aim_elsewhere_waits_for_that_address(write, load, caplog):
    application = write(SCALARS.read_text().replace("127.0.0.1", ELSEWHERE), "app.cfg")
    assert [source.addr for source in load_settings(marte=[application]).sources] == [ELSEWHERE]
    assert re.search(f"no sender is usable yet: .*{ELSEWHERE}, which is not this host", caplog.text)
    assert load(source("Application = app.cfg")).sources[0].addr == ELSEWHERE
    assert load(source("Application = app.cfg Addr = 0.0.0.0")).sources[0].port == 44611
    assert load(source("Application = app.cfg"), with_sources=False).sources == ()


def test_check_describes_a_file_and_creates_nothing(write, tmp_path):
    result = streamhub("check", write(source(f'Application = "{SCALARS}"') + "RingTotalMB = 100"))
    assert result.returncode == 0, result.stderr
    for expected in (
        "127.0.0.1:44611",
        "22 bytes; 1000 cycles",
        "time signal Time",
        "100 MB",
        "75.5 MB an hour",
    ):
        assert expected in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["etc"]


def test_check_takes_an_application():
    result = streamhub("check", DATA / "udpsender/two_gams.cfg", "--time-unit", "ns")
    assert "the last of each 2 is the row" in result.stdout and "Time (ns)" in result.stdout


@pytest.mark.parametrize("command", [["check"], ["up", "--config"]])
def test_a_bad_file_exits_2_with_one_line_before_anything_starts(write, command, tmp_path):
    path = write("\nPushRate = fast")
    result = streamhub(*command, path)
    assert (result.returncode, result.stderr) == (
        2,
        f"streamhub: {path}:2: PushRate: 'fast' is not a number\n",
    )
    assert not (tmp_path / "streamhub-data").exists()


def test_the_manual_names_every_key():
    manual = (DATA.parents[1] / "docs/configuration.md").read_text()
    assert [key for key in KEYS if f"`{key.rpartition('.')[2]}`" not in manual] == []


def test_the_clock_keys_and_what_an_application_implies(tmp_path):
    supply = f'Protocol = UDPSender  Application = "{DATA / "supply/shot1.cfg"}"'
    (tmp_path / "hub.cfg").write_text(f"""Sources = {{
        Fast = {{ {supply} }}
        Slow = {{ {supply} }}
        Copy = {{ {supply}  DataSource = Fast  Port = 1 }}
        Named = {{ {supply}  DataSource = Slow  Port = 2  Clock = plant  CounterStep = 20  TimeUnit = us }}
        Ptp = {{ {supply}  DataSource = Slow  Port = 3  TimeBase = unix }}
    }}""")
    fast, slow, copy, named, ptp = (s.row for s in load_settings(config=tmp_path / "hub.cfg").sources)
    assert fast.timer == slow.timer != copy.timer and fast.timer.startswith("App.Timer.Time of ")
    assert (fast.counter_step, slow.counter_step, named.counter_step) == (None, 10, 20)
    assert (named.timer, named.learns_time_unit, fast.learns_time_unit) == ("plant", False, True)
    assert (ptp.unix_time, fast.unix_time) == (True, False)
