"""The broker and the actor loop, on real sockets."""

import contextlib
import queue
import threading
import time
from concurrent.futures import Future
from functools import partial

import msgspec
import numpy as np
import pytest
import zmq
from harness import PATIENCE_S, free_bus, wait_until
from hypothesis import given
from hypothesis import strategies as st
from ramps import ramp

from streamhub.actors.registry.actor import Registry
from streamhub.bus.actor import Actor
from streamhub.bus.broker import MAX_PENDING, REQUEST_LIFETIME_S, SLOT_LIFETIME_S, Broker
from streamhub.bus.codec import BadMessage, Codec
from streamhub.bus.errors import Refused
from streamhub.bus.events import DEPARTURE_S, Events
from streamhub.bus.loop import ActorLoop, member_here
from streamhub.bus.messages.files import FileChunk, ReadFile
from streamhub.bus.messages.members import Claim, PeerStatus
from streamhub.bus.publisher import SamplePublisher
from streamhub.bus.settings import Settings
from streamhub.bus.sockets import Bus, Port
from streamhub.bus.sources import DerivedSource


class Running:
    def __init__(self, service):
        self.service = service
        self.ready = threading.Event()
        self.error = None
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def _run(self):
        try:
            self.service.run(self.ready.set)
        except Refused as error:
            self.error = error

    def stop(self):
        if self.thread.is_alive():
            self.service.stop()
            self.thread.join(PATIENCE_S)


class Rig:
    def __init__(self, url, directory):
        self.bus = Bus(url, context=zmq.Context())
        sources = (DerivedSource(id="a"), DerivedSource(id="b"))
        self.settings = Settings(data_dir=str(directory), sources=sources)
        self.running = []

    def start(self, service):
        self.running.append(Running(service))
        return self.running[-1]

    def actor(self, kind, *only, wait=True, **settings):
        settings = msgspec.structs.replace(self.settings, **settings)
        running = self.start(
            ActorLoop(self.bus, member_here(kind.role, only), lambda link: kind(link, settings))
        )
        assert not wait or running.ready.wait(PATIENCE_S)
        return running

    def start_broker_and_registry(self):
        self.broker = self.start(Broker(self.bus))
        self.actor(Registry)

    def ask(self, *frames):
        with self.bus.context.socket(zmq.REQ) as socket:
            socket.rcvtimeo, socket.linger = int(PATIENCE_S * 1000), 0
            socket.connect(self.bus.endpoint(0) if self.bus.is_tcp else f"{self.bus.url}.0")
            socket.send_multipart(frames)
            return msgspec.msgpack.decode(socket.recv_multipart()[0])

    def store_of(self, source):
        reply = self.ask(f"store/{source}".encode(), msgspec.msgpack.encode(ReadFile("who")))
        return reply["message"]


@contextlib.contextmanager
def rigged(url, directory):
    rig = Rig(url, directory)
    try:
        yield rig
    finally:
        for running in reversed(rig.running):
            running.stop()
        rig.bus.context.destroy(0)


@pytest.fixture
def rig(tmp_path):
    with rigged(free_bus(), tmp_path) as rig:
        yield rig


class Reader(Actor):
    role = "store"

    def __init__(self, link, settings):
        super().__init__(link, settings)
        self.rows = self.lost = 0
        self.owned = None

    def on_plan(self, plan, owned, now):
        self.owned = owned
        self.link.follow(dict.fromkeys(owned, 0))

    def on_batch(self, source, batch, after, now):
        self.lost += int(batch.gaps["rows"].sum())
        assert batch.blocks[0].values[0, 0] == self.rows + self.lost
        self.rows += batch.rows

    def on_request(self, request, now):
        raise Refused(self.link.name) if request.name == "who" else KeyError("a bug in the actor")


class Writer(Actor):
    role = "receiver"

    def __init__(self, link, settings):
        super().__init__(link, settings)
        self.publisher = SamplePublisher(link, settings)
        self.publisher.open("a")
        self.rows, self.now = 0, time.monotonic()  # a send may come before the first tick

    def send(self, batches, rows):
        def now():
            for _ in range(batches):
                self.publisher.send("a", ramp(self.rows, rows), self.now)
                self.rows += rows

        self.link.call_soon(now)

    def on_request(self, request, now):
        return self.publisher.on_request(request)

    def tick(self, now):
        self.now = now
        return self.publisher.tick(now)


@pytest.mark.parametrize("transport", ["tcp", "ipc", "inproc"])
def test_actors_start_in_any_order_and_a_late_one_gets_the_first_row(transport, tmp_path):
    url = {"tcp": free_bus(), "ipc": f"ipc://{tmp_path}/b", "inproc": "inproc://b"}[transport]
    with rigged(url, tmp_path) as rig:
        writer = rig.actor(Writer, wait=False).service.actor
        writer.send(5, 10_000)
        wait_until(lambda: writer.rows)
        reader = rig.actor(Reader, wait=False).service.actor
        rig.start_broker_and_registry()
        writer.send(5, 10_000)
        wait_until(lambda: reader.rows == 100_000)
        assert reader.lost == 0


@pytest.mark.parametrize("retain_mb", [1000, 4])
def test_a_stalled_reader_gets_each_row_or_a_gap_for_it(rig, retain_mb):
    rig.start_broker_and_registry()
    writer = rig.actor(Writer, retain_mb=retain_mb, retain_s=100).service.actor
    loop = rig.actor(Reader).service
    writer.send(1, 10_000)
    wait_until(lambda: loop.actor.rows)
    stall = queue.SimpleQueue()
    loop.call_soon(stall.get)
    writer.send(1999, 10_000)
    wait_until(lambda: writer.rows == 20_000_000)
    stall.put(None)
    wait_until(lambda: loop.actor.rows + loop.actor.lost == 20_000_000)
    assert (loop.actor.lost > 0) == (retain_mb == 4)


def test_a_request_goes_to_the_owner_of_its_source_also_after_the_broker_restarts(rig):
    rig.start_broker_and_registry()
    assert rig.store_of("a") == "no store is running for a"
    rest, named = rig.actor(Reader), rig.actor(Reader, "a")
    assert (rig.store_of("a"), rig.store_of("b")) == ("store@a", "store")
    wait_until(lambda: rest.service.actor.owned == {"b"})
    named.stop()
    wait_until(lambda: rig.store_of("a") == "the store@a is down")
    wait_until(lambda: not rest.service.roster.owner("store", "a").up)
    rig.broker.stop()

    def restarted():
        with contextlib.suppress(Refused):  # ZeroMQ frees the ports in the background
            return rig.start(Broker(rig.bus))

    wait_until(restarted)
    wait_until(lambda: rig.store_of("b") == "store")
    assert rig.store_of("a") == "the store@a is down"


def test_a_request_fails_as_soon_as_its_actor_is_known_to_be_down(rig):
    class Quitter(Reader):
        def on_request(self, request, now):
            store.service.stop()
            return Future()

    rig.start_broker_and_registry()
    store = rig.actor(Quitter)
    assert rig.store_of("a") == "the store went down before it answered"


def test_a_request_fails_soon_after_its_broker_has_gone(rig):
    asked, replies = threading.Event(), queue.SimpleQueue()

    class Silent(Reader):
        def on_request(self, request, now):
            asked.set()
            return Future()

    rig.start_broker_and_registry()
    link = rig.actor(Silent).service
    link.call_soon(lambda: link.request("store", ReadFile("x"), replies.put, timeout_s=3600))
    assert asked.wait(PATIENCE_S)
    rig.broker.stop()
    assert "no hub answers" in replies.get(timeout=PATIENCE_S).message


def test_a_request_that_is_never_answered_gives_up_its_slot_and_expires(rig):
    class Silent(Reader):
        def on_request(self, request, now):
            return super().on_request(request, now) if request.name == "who" else Future()

    clock_s = [0.0]
    rig.start(Broker(rig.bus, now=lambda: clock_s[0]))
    rig.actor(Registry)
    store = rig.actor(Silent).service
    with rig.bus.connect(zmq.DEALER, Port.REQUESTS, {zmq.RCVTIMEO: int(PATIENCE_S * 1000)}) as client:

        def send(id_, name):
            client.send_multipart([str(id_).encode(), b"", b"store", msgspec.msgpack.encode(ReadFile(name))])

        def reply():
            id_, _, message = client.recv_multipart()
            return int(id_), msgspec.msgpack.decode(message)["message"]

        def pass_time(seconds):
            """In steps that the store's heartbeats bridge."""
            for _ in range(round(seconds / 2)):
                clock_s[0] += 2
                answered = threading.Event()
                claim = Claim(member_here("store"))
                store.call_soon(partial(store.request, "broker", claim, lambda _, e=answered: e.set()))
                assert answered.wait(PATIENCE_S)

        for id_ in range(MAX_PENDING + 1):
            send(id_, "never")
        assert reply() == (MAX_PENDING, f"the store has not answered your last {MAX_PENDING} requests")
        pass_time(SLOT_LIFETIME_S + 2)
        send(1000, "who")
        assert [reply(), reply()] == [(0, "the store did not answer in time"), (1000, "store")]
        pass_time(REQUEST_LIFETIME_S)
        expired = [reply() for _ in range(1, MAX_PENDING)]
        assert expired == [(id_, "the store did not answer in time") for id_ in range(1, MAX_PENDING)]


@pytest.mark.parametrize("transport", ["tcp", "inproc"])
def test_a_publisher_that_joins_late_learns_of_thousands_of_subscriptions(transport, tmp_path):
    topics = {f"samples/{number}/".encode() for number in range(3000)}
    url = free_bus() if transport == "tcp" else "inproc://many"
    with rigged(url, tmp_path) as rig, rig.bus.connect(zmq.SUB, Port.SUBSCRIBE) as subscriber:
        for topic in topics:
            subscriber.subscribe(topic)
        rig.start(Broker(rig.bus))
        for _ in range(2):
            with rig.bus.connect(zmq.XPUB, Port.PUBLISH, {zmq.RCVTIMEO: 10_000}) as publisher:
                assert {publisher.recv()[1:] for _ in topics} == topics


def test_the_states_of_guests_that_have_left_are_forgotten(rig):
    rig.start(Broker(rig.bus))
    heard = set()
    events = Events(rig.bus, Codec(), "listener", lambda sender, _: heard.add(sender))
    with events.publisher, events.subscriber, rig.bus.connect(zmq.PUB, Port.PUBLISH) as peers:
        events.listen([PeerStatus])
        guests = {f"guest-{number}" for number in range(100)}

        def all_heard():
            for name in {*guests, "store"} - heard:
                peers.send_multipart([f"probe/{name}/".encode(), msgspec.msgpack.encode(PeerStatus(name))])
            while events.read():
                pass
            return heard > guests

        started_at = time.monotonic()
        wait_until(all_heard)
        assert events.forget_departed({"store"}, started_at) == set()
        assert events.forget_departed({"store"}, time.monotonic() + DEPARTURE_S) == guests
        assert events.forget_departed(set(), time.monotonic() + DEPARTURE_S) == {"store"}


def test_a_second_owner_of_a_source_is_refused(rig):
    rig.start_broker_and_registry()
    rig.actor(Reader, "a")
    second = rig.actor(Reader, "a", "b", wait=False)
    assert "already has a store for a: process" in str(wait_until(lambda: second.error))
    assert rig.store_of("a") == "store@a"


def test_bad_requests_get_an_error_and_the_actor_keeps_running(rig):
    rig.start_broker_and_registry()
    rig.actor(Reader)
    pack = msgspec.msgpack.encode
    for frames, cause in [
        ([b"store"], "an address frame and then a message"),
        ([b"store", b"\xc1"], "unreadable message"),
        ([b"broker", pack({"type": "Claim"})], "member"),
        ([b"store", pack({"type": "Ok"})], "not a request"),
        ([b"store", pack(ReadFile("x"))], "a bug in the actor"),
        ([b"registry", pack(ReadFile("x"))], "does not answer ReadFile"),
        ([b"\xff/", pack(ReadFile("x"))], "is running"),
    ]:
        assert cause in rig.ask(*frames)["message"]
    assert rig.store_of("a") == "store"


@pytest.mark.parametrize("url", ["tcp://0.0.0.0:9000", "tcp://plant.example:9000"])
def test_off_loopback_the_bus_needs_keys(url):
    with pytest.raises(Refused, match="streamhub keys"):
        Bus(url)


@pytest.mark.parametrize("size", [0, 10, 1 << 20])
def test_arrays_cross_the_bus_unchanged(size):
    data = np.arange(2 * size).astype(np.uint8)[::2]
    frames = Codec().encode(FileChunk(data, 1))
    assert len(frames) == 1 + (size > 1000)
    assert np.array_equal(Codec().decode(frames).data, data)


ANYTHING = st.recursive(
    st.none()
    | st.integers(-2, 2**63 - 1)
    | st.binary()
    | st.sampled_from(["|u1", "O", "a:<i8,a:<i8", "<f3"]),
    lambda inner: st.lists(inner, max_size=3),
)
CODEC = Codec()


@given(st.dictionaries(st.sampled_from(["dtype", "shape", "data", "frame"]), ANYTHING) | ANYTHING)
def test_a_malformed_array_is_a_bad_message_and_nothing_worse(array):
    with contextlib.suppress(BadMessage):
        decoded = CODEC.decode([msgspec.msgpack.encode({"type": "FileChunk", "data": array, "size": 1})])
        assert decoded.data.dtype.kind in "biufV"
