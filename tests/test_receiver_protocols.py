"""The table of protocols."""

import importlib

import msgspec
import pytest

from streamhub.bus.sources import PROTOCOLS, DerivedSource, RowSource, Source, UdpsSource
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.rows import packed_row

ROW = packed_row(Layout((Signal("a"),)))


def listening(addr, port=5, interface=None):
    return RowSource(id="s", addr=addr, port=port, row=ROW, interface=interface)


@pytest.mark.parametrize("protocol", PROTOCOLS.values())
def test_each_protocol_can_be_configured_described_and_received(protocol):
    assert {"from_block", "describe"} <= vars(protocol).keys()
    assert callable(importlib.import_module(f"streamhub.actors.receiver.{protocol.receiver_module}").connect)


@pytest.mark.parametrize(
    ("source", "tag", "fields"),
    [
        (UdpsSource(id="s", addr="a", port=5), "UDPS", "addr port multicast_group data_port interface"),
        (listening("127.0.0.1"), "UDPSender", "addr port row interface application"),
        (DerivedSource(id="s"), "derived", ""),
    ],
)
def test_the_stored_form_of_a_source(source, tag, fields):
    stored = msgspec.to_builtins(source)
    assert (stored["protocol"], list(stored)) == (
        tag,
        ["protocol", "id", "label", "descriptions", *fields.split()],
    )
    assert msgspec.convert(stored, Source) == source


@pytest.mark.parametrize(
    ("one", "other", "clash"),
    [
        (listening("127.0.0.1"), listening("127.0.0.1"), True),
        (listening("127.0.0.1"), listening("0.0.0.0"), True),
        (listening("127.0.0.1"), listening("127.0.0.2"), False),
        (listening("127.0.0.1"), listening("127.0.0.1", port=6), False),
        (listening("239.0.0.1", interface="lo"), listening("239.0.0.1", interface="lo"), True),
        (listening("239.0.0.1", interface="lo"), listening("239.0.0.1", interface="eth0"), False),
        (listening("127.0.0.1"), UdpsSource(id="u", addr="127.0.0.1", port=5), False),
    ],
)
def test_only_sources_that_would_get_the_same_datagrams_clash(one, other, clash):
    assert (one.clashes_with(other), other.clashes_with(one)) == (clash, clash)
