import json
import struct

import numpy as np
import pytest
from harness import DATA
from msgspec.structs import replace

from streamhub.formats.cfg.application import find_senders
from streamhub.formats.cfg.parser import parse_cfg, read_cfg
from streamhub.formats.cfg.tree import CfgError

CAPTURES = [path for path in sorted((DATA / "udpsender").glob("*.cfg")) if path.stem != "padded_struct"]


def gam(name, outputs):
    return f"+{name} = {{ Class = IOGAM OutputSignals = {{ {outputs} }} }}"


def state(name, *threads):
    listed = (f"+T{i} = {{ Class = RealTimeThread Functions = {{ {t} }} }}" for i, t in enumerate(threads))
    return f"+{name} = {{ Class = RealTimeState +Threads = {{ {' '.join(listed)} }} }}"


def sender(signals, gams="", states="", *, keys="ExecutionMode = RealTimeThread", types="", default="DDB"):
    text = f"""{types}
    $App = {{ Class = RealTimeApplication
        +Functions = {{ Class = ReferenceContainer {gams} }}
        +Data = {{ DefaultDataSource = {default}
            +Out = {{ Class = UDPSender Address = 127.0.0.1 {keys} Signals = {{ {signals} }} }} }}
        +States = {{ Class = ReferenceContainer {states} }} }}"""
    return find_senders(parse_cfg(text.encode(), "app.cfg"))[0]


def described(row):
    return [(s.name, s.type, s.shape, at) for s, at in zip(row.layout.signals, row.offsets, strict=True)]


@pytest.mark.parametrize("path", CAPTURES, ids=lambda path: path.stem)
def test_each_capture_has_the_layout_that_marte2_sent(path):
    real = json.loads(path.with_suffix(".json").read_bytes())
    (found,) = find_senders(read_cfg(path))
    row = found.row
    assert [(s.name, s.type, s.elements) for s in row.layout.signals] == [
        (s["name"], s["type"], s["elements"]) for s in real["signals"]
    ]
    assert list(row.offsets) == real["udp"]["signal_offsets"]
    assert (row.size,) == struct.unpack_from("<I", path.with_suffix(".udp").read_bytes())
    assert row.datagrams_per_row == (2 if path.stem == "two_gams" else 1)
    assert (found.name, found.port, list(found.warnings())) == ("Sender", 44611, [])


def test_samples_become_one_array():
    path = DATA / "udpsender/samples3.cfg"
    row = find_senders(read_cfg(path))[0].row
    burst = row.layout.signals[1]
    sent = np.frombuffer(
        path.with_suffix(".udp").read_bytes(), burst.dtype, burst.elements, 4 + row.offsets[1]
    )
    assert (sent.tolist(), burst.time_mode) == ([1, 2, 3], "FIRST_SAMPLE")


def test_a_compiled_struct_is_refused_with_the_cause():
    with pytest.raises(CfgError, match=r"padded_struct\.cfg:\d+: .*'Padded'.*compiled C\+\+ struct"):
        _ = find_senders(read_cfg(DATA / "udpsender/padded_struct.cfg"))[0].row


def test_the_cycle_rate_comes_from_the_sending_thread():
    assert find_senders(read_cfg(DATA / "udpsender/array_1000.cfg"))[0].cycle_hz == 50


def test_sub_blocks_flatten_depth_first_and_locked_is_no_signal():
    row = sender(
        "Locked = 1  A = { X = { Type = uint8 } In = { Y = { Type = int16 } } } B = { Type = bool }"
    ).row
    assert described(row) == [("A.X", "uint8", (), 0), ("A.In.Y", "int16", (), 1), ("B", "bool", (), 3)]


def test_a_gam_signal_without_a_data_source_goes_to_the_default_one():
    gams = gam("G", "A = { Type = int16 NumberOfElements = 3 }")
    assert described(sender("A = { Default = 0 }", gams, default="Out").row) == [("A", "int16", (3,), 0)]
    with pytest.raises(CfgError, match="A: has no Type"):
        _ = sender("A = { Default = 0 }", gams).row


def test_a_gam_group_of_signals_passes_on_its_data_source_and_alias():
    gams = gam("G", "Mine = { DataSource = Out Alias = Theirs X = { Type = float64 } }")
    assert described(sender("Theirs = { X = { Default = 0 } }", gams).row) == [("Theirs.X", "float64", (), 0)]


def test_structures_nest_and_hold_arrays():
    types = """+Types = {
        +Point = { Class = IntrospectionStructure X = { Type = int16 NumberOfElements = {2 3} } }
        +Pair = { Class = IntrospectionStructure
                  N = { Type = uint8 NumberOfElements = {1} } P = { Type = Point NumberOfElements = 2 } } }"""
    gams = gam("G", "Local = { DataSource = Out Type = Pair Alias = R }")
    assert described(sender("R = { Type = Pair }", gams, types=types).row) == [
        ("R.N", "uint8", (), 0),
        ("R.P[0].X", "int16", (2, 3), 1),
        ("R.P[1].X", "int16", (2, 3), 13),
    ]


A, B = "A = { DataSource = Out }", "B = { DataSource = Out }"
BOTH = "A = { Type = uint32 } B = { Type = uint32 }"
TWO_GAMS = gam("G", A) + gam("H", B)


@pytest.mark.parametrize(
    ("gams", "states", "count"),
    [
        (TWO_GAMS, state("Run", "G"), 1),
        (TWO_GAMS, state("Idle", "G") + state("Run", "H"), 1),
        (TWO_GAMS + gam("I", "C = { Type = int8 }"), state("Idle", "I") + state("Run", "G H", "I"), 2),
        (
            f"+Group = {{ Class = GAMGroup +In = {{ Class = GAMGroup {TWO_GAMS} }} }}",
            state("Run", "Group"),
            2,
        ),
        (f"+Group = {{ Class = ReferenceContainer {TWO_GAMS} }}", state("Run", "Group.H"), 1),
    ],
)
def test_only_the_gams_that_run_together_count_as_writers(gams, states, count):
    assert sender(BOTH, gams, states).row.datagrams_per_row == count


@pytest.mark.parametrize(
    ("signals", "options", "cause"),
    [
        (BOTH, {"gams": TWO_GAMS, "states": state("Run", "G", "H")}, "several threads"),
        (BOTH, {"gams": TWO_GAMS, "keys": ""}, "several threads"),
        (BOTH, {"gams": TWO_GAMS, "states": state("X", "G") + state("Y", "G H")}, "differs between states"),
        (BOTH, {"gams": TWO_GAMS, "states": state("Run", "J")}, "no GAM or group 'J'"),
        (BOTH, {"gams": gam("G", "A = { DataSource = Out Samples = 2 }")}, "NumberOfBuffers = 2"),
        (BOTH, {"gams": gam("G", "C = { DataSource = Out Type = int8 }")}, "'C' is not among the Signals"),
        (BOTH, {"gams": gam("G", "A = { DataSource = Out Type = float64 }")}, "types of different sizes"),
        (BOTH, {"keys": "NumberOfBuffers = 2"}, "only with ExecutionMode = RealTimeThread"),
        ("A" * 1001 + " = { Type = int8 }", {}, "limit of 1000 characters"),
        ("A = { Type = string }", {}, "pointer"),
        ("A = { Type = flaot32 }", {}, "did you mean float32"),
        ("A = { Type = uint8 NumberOfElements = 0 }", {}, "not between 1 and"),
        ('A = { Type = uint8 NumberOfElements = (uint32|"2 * 2") }', {}, "does not evaluate"),
        ("A = { Type = uint8 NumberOfElements = 65507 } B = { Type = uint8 }", {}, "65508 bytes"),
        ("A = { Type = T }", {"types": "+T = { Class = IntrospectionStructure M = { Type = T } }"}, "itself"),
        ("A = { Type = T NumberOfElements = {60000 60000} }",
         {"types": "+T = { Class = IntrospectionStructure M = { Type = int8 } }"}, "limit of 4096"),
    ],
)  # fmt: skip
def test_a_layout_that_the_file_does_not_settle_is_refused(signals, options, cause):
    with pytest.raises(CfgError, match=rf"app\.cfg:\d+: .*{cause}"):
        _ = sender(signals, **options).row


@pytest.mark.parametrize(("order", "place"), [("G H", 0), ("H G", 1)])
def test_the_row_knows_which_datagram_brings_the_new_counter(order, place):
    found = sender(BOTH, TWO_GAMS, state("Run", order))
    row = found.with_stamp_datagram(replace(found.row, counter_signal=0, time_signal=1))
    assert row.stamp_datagram == place


def test_the_largest_datagram_and_signal_count_are_accepted():
    assert sender("A = { Type = uint8 NumberOfElements = 65507 }").row.size == 65507
    assert sender(" ".join(f"S{i} = {{ Type = uint8 }}" for i in range(4096))).row.size == 4096


def test_what_would_keep_marte2_from_sending_is_pointed_out():
    warnings = " | ".join(sender(BOTH, gam("G", "A = { DataSource = Out Type = int32 }"), keys="").warnings())
    for expected in ("uint8 Trigger first", "NumberOfPreTriggers = 0", "read as uint32"):
        assert expected in warnings
    assert "sends nothing" in next(sender(BOTH).warnings())
