"""The peers, given the same chunks at the same pace as the hub: a publishing process and a receiving one."""

import asyncio
import contextlib
import itertools
import json
import logging
import socket
import time

import numpy as np
from websockets.asyncio.client import connect
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from streamhub.sim.generator import Generator

from .machine import MB, Meter, scratch
from .trial import LAG_LIMIT_S, Outcome
from .worker import Worker, sleep_until

_TICK_S = 0.001
_NAP_S = 0.002  # between a receiver's batches
_FOXGLOVE_PROTOCOL = "foxglove.sdk.v1"
_FOXGLOVE_PREFIX_BYTES = 13  # an opcode, the subscription and a time


def _chunks(load):
    """Each message of the workload's loop as `rows × signals`."""
    generator = Generator(load.workload)
    return list(
        np.column_stack(list(generator.waves.values())).reshape(-1, load.workload.rows, len(generator.waves))
    )


def _messages(load, seconds):
    return int(load.message_hz * seconds)


def _publish(send, chunks, load, seconds, start_s):
    """Send each chunk when it is due. Returns the seconds by which that overran, or None if it gave up."""
    tape, sent, total = itertools.cycle(chunks), 0, _messages(load, seconds)
    while sent < total:
        now_s = time.monotonic() - start_s
        if now_s > seconds + LAG_LIMIT_S:
            return None
        due = min(int(now_s * load.message_hz), total, sent + int(0.05 * load.message_hz) + 1)
        for chunk in itertools.islice(tape, due - sent):
            send(chunk)
        if due == int(now_s * load.message_hz):
            sleep_until(start_s + now_s + _TICK_S)
        sent = due
    return time.monotonic() - start_s - seconds


def _receive(pull, total, end_s):
    """Pull until `total` has come. Returns the seconds after `end_s` that this took, or None."""
    while time.monotonic() < end_s + LAG_LIMIT_S:
        total -= pull()
        if total <= 0:
            return None if total else time.monotonic() - end_s
    return None


def _lsl():
    import pylsl

    # By default it sets aside 5 s of samples, which at these rates is gigabytes.
    pylsl.set_config_content(
        "[log]\nlevel = -3\n[ports]\nIPv6 = disable\n"
        "[tuning]\nOutletBufferReserveMs = 100\nInletBufferReserveMs = 100\n"
    )
    return pylsl


def lsl_outlet(load, seconds, _, synchronous):
    pylsl, w, chunks = _lsl(), load.workload, _chunks(load)
    info = pylsl.StreamInfo("bench", "bench", w.signals, w.rate_hz, "float32", "bench")
    flags = pylsl.util.transp_sync_blocking if synchronous else 0
    outlet = pylsl.StreamOutlet(info, max_buffered=1, transport_flags=flags)
    start_s = yield
    yield _publish(outlet.push_chunk, chunks, load, seconds, start_s)


def lsl_inlet(load, seconds, _):
    pylsl, w = _lsl(), load.workload
    inlet = pylsl.StreamInlet(
        pylsl.resolve_byprop("name", "bench", timeout=20)[0], max_buflen=1, as_numpy=True
    )
    inlet.open_stream(20)
    block = np.empty((16384, w.signals), np.float32)

    def pull():
        rows = len(inlet.pull_chunk(max_samples=len(block), dest_obj=block)[1])
        if rows < len(block):
            time.sleep(_NAP_S)
        return rows

    start_s = yield
    yield _receive(pull, _messages(load, seconds) * w.rows, start_s + seconds)


def foxglove_server(load, seconds, directory, _):
    import foxglove
    from foxglove.mcap import MCAPWriteOptions

    logging.disable()  # it would report the end of each trial as a broken connection
    chunks, path = [chunk.tobytes() for chunk in _chunks(load)], directory / "bench.mcap"
    server = foxglove.start_server(port=0, message_backlog_size=max(int(load.message_hz * LAG_LIMIT_S), 1024))
    schema = foxglove.Schema(name="rows", encoding="raw", data=b"float32")
    channel = foxglove.Channel("/bench", schema=schema, message_encoding="raw")
    options = MCAPWriteOptions(compression=None, calculate_chunk_crcs=False, calculate_data_section_crc=False)
    with foxglove.open_mcap(path, writer_options=options):
        start_s = yield server.port
        late_s = _publish(channel.log, chunks, load, seconds, start_s)
    whole = late_s is not None and path.stat().st_size > _messages(load, seconds) * len(chunks[0])
    yield time.monotonic() - start_s - seconds if whole else None


def _subscription(advertisement):
    channel = json.loads(advertisement)["channels"][0]["id"]
    return json.dumps({"op": "subscribe", "subscriptions": [{"id": 0, "channelId": channel}]})


def foxglove_client(load, seconds, port):
    """An ordinary client, which takes each message from the websockets library."""

    async def subscribe():
        options = {
            "subprotocols": [_FOXGLOVE_PROTOCOL],
            "compression": None,
            "max_queue": None,
            "proxy": None,
        }
        client = await connect(f"ws://127.0.0.1:{port}", **options)
        while '"advertise"' not in (text := await client.recv()):
            pass
        await client.send(_subscription(text))
        return client

    async def receive(client, missing, end_s):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(end_s + LAG_LIMIT_S - time.monotonic()):
                while missing:
                    missing -= isinstance(await client.recv(), bytes)
        return None if missing else time.monotonic() - end_s

    with asyncio.Runner() as runner:
        client = runner.run(subscribe())
        start_s = yield
        yield runner.run(receive(client, _messages(load, seconds), start_s + seconds))


def foxglove_drain(load, seconds, port):
    """The cheapest client that there can be: once subscribed, it only counts the bytes."""
    protocol = ClientProtocol(parse_uri(f"ws://127.0.0.1:{port}"), subprotocols=[_FOXGLOVE_PROTOCOL])
    with socket.create_connection(("127.0.0.1", port), 20) as tcp:
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * MB)  # as the hub asks
        protocol.send_request(protocol.connect())
        tcp.sendall(b"".join(protocol.data_to_send()))
        advertisements = []
        while not advertisements:
            protocol.receive_data(tcp.recv(65536))
            frames = [event for event in protocol.events_received() if isinstance(event, Frame)]
            advertisements = [frame.data for frame in frames if b'"advertise"' in frame.data]
        protocol.send_text(_subscription(advertisements[0]).encode())
        tcp.sendall(b"".join(protocol.data_to_send()))
        frame = Frame(Opcode.BINARY, bytes(_FOXGLOVE_PREFIX_BYTES + _chunks(load)[0].nbytes))
        block = bytearray(MB)

        def pull():
            with contextlib.suppress(TimeoutError):
                if (size := tcp.recv_into(block)) < len(block) / 16:
                    time.sleep(_NAP_S)
                return size
            return 0

        tcp.settimeout(0.1)
        start_s = yield
        yield _receive(pull, _messages(load, seconds) * len(frame.serialize(mask=False)), start_s + seconds)


# Ways of using a peer, each (publisher, its option, receiver).
PYLSL = {"queued": (lsl_outlet, False, lsl_inlet), "synchronous": (lsl_outlet, True, lsl_inlet)}
FOXGLOVE = {"websockets client": (foxglove_server, None, foxglove_client)}
FOXGLOVE_DRAINED = {"byte-counting client": (foxglove_server, None, foxglove_drain)}


def peer_trial(way, load, seconds):
    publish, option, receive = way
    outcome = Outcome(load.msps, seconds)
    with (
        scratch() as directory,
        Worker(publish, load, seconds, directory, option) as publisher,
        Worker(receive, load, seconds, publisher.answer()) as receiver,
    ):
        receiver.answer()
        workers = (publisher, receiver)
        meter = Meter({worker.name: worker.process for worker in workers})
        start_s = time.monotonic() + 0.2  # for the subscription to arrive
        for worker in workers:
            worker.start(start_s)
        outcome.lag_s = {worker.name: worker.answer(seconds + 60) for worker in workers}
        outcome.cpu_s, outcome.thread_cpu_s = meter.cpu_s(), meter.thread_cpu_s()
    outcome.hub = list(outcome.cpu_s)
    outcome.judge_lags()
    return outcome
