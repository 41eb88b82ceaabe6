"""What all commands of the WebSocket API share, and who may connect."""

import asyncio
import json
import socket
import ssl
import stat

import pytest
import trustme
from harness import free_port
from random_commands import RandomCommands
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosedError, InvalidStatus


@pytest.fixture(scope="module")
def hub(shared_plant):
    shared_plant.up("--demo", config='AllowedOrigins = "http://localhost:8099"')
    return shared_plant


def refusal(connect):
    with pytest.raises(InvalidStatus) as refused:
        connect()
    return refused.value.response.status_code


def test_a_new_client_gets_the_hubs_state_and_every_source_live(hub):
    ws = hub.connect()
    ws.state("session")
    assert [m["type"] for m in ws.messages][:4] == ["sources", "triggerState", "historyInfo", "recStatus"]
    for source, info in ws.connected(2).items():
        frame = ws.frame(lambda frame, source=source: frame.source == source)
        assert set(frame.traces) <= {signal["name"] for signal in info["signals"]}


def test_sources_are_added_saved_and_removed_for_everybody(hub):
    ws, other = hub.connect(), hub.connect()
    port = free_port()
    source = ws.call("addSource", addr="127.0.0.1", port=port, label="<b>")["id"]
    other.state("sources", lambda m: any((s["id"], s["label"]) == (source, "<b>") for s in m["sources"]))
    ws.call("saveSources")
    assert [saved["port"] for saved in json.loads((hub.data_dir / "sources.json").read_text())] == [port]
    ws.call("removeSource", id=source)
    other.state("sources", lambda m: all(s["id"] != source for s in m["sources"]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "JSON object"),
        ("[]", "JSON object"),
        ("[" * 100_000, "JSON object"),
        ('{"a":' * 100_000, "JSON object"),
        (b"\0", "binary"),
        ("{}", '"type"'),
        ('{"type":"subscrbe"}', "did you mean 'subscribe'"),
        ('{"type":"subscribe","signals":7}', "signals"),
        ('{"type":"subscribe","signals":["nowhere:x"]}', "no source 'nowhere'"),
        ('{"type":"addSource","addr":"127.0.0.1","port":70000}', "1 to 65535"),
        ('{"type":"addSource","addr":"a b","port":1}', "no host name"),
        ('{"type":"removeSource","id":"s99"}', "no source 's99'"),
        ('{"type":"setWindow","seconds":-1}', "seconds"),
        ('{"type":"setMaxPoints","maxPoints":1000000000000}', "RingTotalMB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_command_gets_its_cause_and_the_connection_goes_on(hub, text, cause):
    ws = hub.connect()
    ws.socket.send(text)
    assert cause in ws.message("error")["message"]
    assert ws.call("getSources")["type"] == "sources"
    ws.close()


def test_an_integer_may_have_a_decimal_point_and_a_key_outside_a_list_is_refused(hub):
    ws = hub.connect()
    ws.connected(3)
    assert ws.ask("zoom", signals=["coil:Current"], t0=0, t1=1, origin=1.7e9, n=100.0)["type"] == "zoom"
    assert "a list of keys" in ws.ask("subscribe", signals="coil:Current")["message"]
    ws.close()


def test_a_command_of_a_mebibyte_is_answered_and_a_longer_one_closes_the_connection(hub):
    ws = hub.connect()
    ws.socket.send('{"type":"ping"}'.ljust(1 << 20))
    ws.message("pong")
    with pytest.raises(ConnectionClosedError) as closed:
        ws.socket.send('{"type":"ping"}'.ljust((1 << 20) + 1))
        ws.message("pong")
    assert closed.value.rcvd.code == 1009


def test_other_web_sites_are_kept_out(hub):
    assert refusal(lambda: hub.connect(origin="http://other.example")) == 403
    assert refusal(lambda: hub.connect(origin="http://127.0.0.1:1")) == 403
    assert hub.get("/metrics", {"Host": "rebound.example"})[0] == 403
    assert hub.get("/metrics", {"Host": "["})[0] == 403
    for origin in (hub.url.rstrip("/"), "http://localhost:8099"):
        assert hub.connect(origin=origin).call("ping")["type"] == "pong"


@pytest.mark.parametrize(
    "path",
    ["/static/../server.py", "/static/%2e%2e/server.py", "/recordings/..%2fregistry.json", "/captures/%00"],
)
def test_no_path_leads_out_of_its_directory(hub, path):
    assert hub.get(path)[0] == 404


def test_health_and_metrics(hub):
    hub.connect().state("stats", lambda m: any(s["packets"] for s in m["sources"].values()))
    assert hub.get("/healthz") == (200, b'{"ok":true,"down":[]}')
    status, body = hub.get("/metrics")
    assert status == 200
    assert b'streamhub_actor_up{actor="store"} 1.0' in body
    assert b"streamhub_packets_total{source=" in body


def test_a_client_that_stops_reading_gets_a_dropped_message_and_slows_no_other(hub):
    narrow = socket.socket()
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    narrow.connect(("127.0.0.1", hub.port))
    stalled, other = hub.connect(sock=narrow, max_queue=1), hub.connect()
    stalled.call("subscribe", signals="all", points=20_000)
    for _ in range(3):
        other.messages.clear()
        other.message("stats")
    assert stalled.call("ping")["type"] == "pong"
    dropped = stalled.message("dropped")
    assert dropped["frames"] > 0
    assert dropped["t0"] < dropped["t1"]
    assert "dropped" not in other.latest
    stalled.close()


def test_any_command_with_any_fields_gets_one_reply_and_no_internal_error(hub):
    ws = hub.connect()
    keys = [f"{id_}:{s['name']}" for id_, source in ws.connected(2).items() for s in source["signals"]]
    ws.call("subscribe", signals=[])
    commands = RandomCommands(1, keys)
    for _ in range(300):
        name, fields = commands.next()
        assert "failed on" not in ws.ask(name, **fields).get("message", ""), (name, fields)
    for command in ("recStop", "disarm"):
        ws.call(command)
    assert not [message for message in ws.messages if "reqId" in message]
    ws.close()


def test_off_loopback_a_token_is_needed_and_a_viewer_changes_nothing(plant):
    def start():
        process = plant.up("--listen", "0.0.0.0")
        return process, [process.line().partition("?token=")[2] for _ in range(2)]

    process, (control, view) = start()
    assert [plant.get(path)[0] for path in ("/", "/healthz", "/metrics", "/recordings/x")] == [
        200,
        200,
        401,
        401,
    ]
    assert refusal(plant.connect) == refusal(lambda: plant.connect("?token=%C3%A9")) == 401
    assert plant.get("/metrics", {"Authorization": f"Bearer {view}"})[0] == 200
    viewer = plant.connect(f"?token={view}")
    viewer.call("subscribe", signals="all")
    for command in ("arm", "recStart", "saveSources", "setHistoryBudget", "saveCapture", "forceTrigger"):
        assert "may only view" in viewer.ask(command)["message"]
    plant.connect(additional_headers={"Authorization": f"Bearer {control}"}).call("saveSources")
    assert stat.S_IMODE((plant.data_dir / "tokens.json").stat().st_mode) == 0o600
    process.stop()
    assert start()[1] == [control, view]


def test_the_gateway_serves_tls(plant, tmp_path):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "hub.pem")
    hub = plant.start("up", "--tls-cert", tmp_path / "hub.pem", "--tls-key", tmp_path / "hub.pem")
    assert hub.line() == f"https://127.0.0.1:{plant.port}/"
    context = ssl.create_default_context()
    authority.configure_trust(context)

    async def first_message():  # the threaded client can corrupt a TLS 1.3 session: it uses two threads
        async with connect(f"wss://127.0.0.1:{plant.port}/ws", ssl=context, proxy=None) as ws:
            return json.loads(await ws.recv())

    assert asyncio.run(first_message()) == {"type": "sources", "sources": []}


def test_the_257th_client_is_refused(plant):
    plant.up()
    clients = [plant.connect() for _ in range(256)]
    clients[-1].call("ping")
    assert refusal(plant.connect) == 503
