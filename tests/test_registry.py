import errno
import json
import math
import os
import stat
from concurrent.futures import Future
from typing import ClassVar

import pytest
from fakes import FakeLink
from harness import DATA

from streamhub.actors.registry.actor import Registry
from streamhub.bus.errors import Refused
from streamhub.bus.messages.base import Failure
from streamhub.bus.messages.members import Roster
from streamhub.bus.messages.plan import Plan
from streamhub.bus.messages.recorder import HOLD_INTERVAL_S, HoldRun, StartRecording, StopRecording
from streamhub.bus.messages.recording_plan import MAX_OWNED_RUNS
from streamhub.bus.messages.sources import AddSource, RemoveSource, SaveSources, SetMaxPoints
from streamhub.bus.settings import Settings
from streamhub.bus.sources import MAX_SOURCES, UdpsSource


def source(port, id_="new"):
    return UdpsSource(id=id_, addr="127.0.0.1", port=port)


class Stepped:
    """A registry. The one before it in that directory is stopped first."""

    running: ClassVar = {}

    def __init__(self, directory, **settings):
        if before := self.running.pop(directory, None):
            before.close()
        self.link = FakeLink()
        self.registry = Registry(self.link, Settings(data_dir=str(directory), **settings))
        self.running[directory] = self.registry

    def ask(self, request):
        reply = self.registry.on_request(request, 0.0)
        if not isinstance(reply, Future):
            return reply
        if not isinstance(request, SaveSources):
            self.link.run_until(reply.done)
        return reply.result()

    def add(self, port):
        return self.ask(AddSource(source(port), numbered=True)).sources[-1].id

    @property
    def plan(self):
        return self.link.states[Plan]

    @property
    def ports(self):
        return {source.id: source.port for source in self.plan.sources}


def test_added_sources_survive_a_restart_and_ids_are_never_reused(tmp_path):
    first = Stepped(tmp_path, sources=(source(1, "psu"),))
    assert [first.add(2), first.add(3)] == ["s1", "s2"]
    first.ask(RemoveSource("s2"))
    second = Stepped(tmp_path)
    assert second.ports == {"s1": 2}
    assert second.add(4) == "s3"


def test_a_second_hub_in_one_data_directory_is_refused_and_changes_nothing(tmp_path):
    Stepped(tmp_path).add(1)
    saved = (tmp_path / "registry.json").read_bytes()
    with pytest.raises(Refused, match="another hub is using"):
        Registry(FakeLink(), Settings(data_dir=str(tmp_path)))
    assert (tmp_path / "registry.json").read_bytes() == saved


def test_the_configuration_wins_for_what_it_sets(tmp_path):
    Stepped(tmp_path).ask(SetMaxPoints(5, 4))
    assert Stepped(tmp_path).plan.max_points == 5
    assert Stepped(tmp_path, max_points=7).plan.max_points == 7


def test_a_configured_budget_ends_with_its_configuration(tmp_path):
    Stepped(tmp_path, max_points=77).add(1)
    assert Stepped(tmp_path).plan.max_points == Plan().max_points


def test_max_points_past_the_ring_budget_is_refused(tmp_path):
    with pytest.raises(Refused, match="RingTotalMB is 1"):
        Stepped(tmp_path, ring_total_mb=1).ask(SetMaxPoints(1_000_000, 4))


def test_the_same_address_twice_and_one_source_too_many_are_refused(tmp_path):
    stepped = Stepped(tmp_path, sources=tuple(source(n, f"c{n}") for n in range(1, MAX_SOURCES)))
    with pytest.raises(Refused, match="already the source 'c1'"):
        stepped.add(1)
    stepped.add(1000)
    with pytest.raises(Refused, match="the limit is 256"):
        stepped.add(1001)


def test_saved_sources_load_in_another_hub_and_a_removed_one_stays_removed(tmp_path):
    file = str(tmp_path / "saved.json")
    first = Stepped(tmp_path / "one", sources_file=file)
    first.add(2)
    first.ask(SaveSources())
    assert Stepped(tmp_path / "two", sources_file=file).ports == {"s1": 2}
    first.ask(RemoveSource("s1"))
    assert Stepped(tmp_path / "one", sources_file=file).ports == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sources_file_written_by_hand_loads_once(tmp_path, encoding):
    text = json.dumps([{"addr": "127.0.0.1", "port": "7", "label": "µ"}], indent=1, ensure_ascii=False)
    (tmp_path / "sources.json").write_text(text, encoding, newline="\r\n")
    assert Stepped(tmp_path).ports == Stepped(tmp_path).ports == {"s1": 7}


def test_an_unreadable_sources_file_is_reported_and_never_overwritten(tmp_path, caplog):
    (tmp_path / "sources.json").write_text("[{oops")
    stepped = Stepped(tmp_path)
    assert "sources.json" in caplog.text
    with pytest.raises(Refused, match="left as it is"):
        stepped.ask(SaveSources())
    assert (tmp_path / "sources.json").read_text() == "[{oops"


def test_it_starts_on_a_full_disk_and_saves_once_there_is_room(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        stepped = Stepped(tmp_path)
        stepped.add(7)
    assert stepped.registry.tick(stepped.registry.tick(0.0)) == math.inf
    assert Stepped(tmp_path).ports == {"s1": 7}


def test_the_first_stored_format_opens(tmp_path):
    for name in ("registry.json", "sources.json"):
        (tmp_path / name).write_bytes((DATA / "stored" / "registry-1" / name).read_bytes())
    stepped = Stepped(tmp_path)
    assert stepped.ports == {"s1": 44500, "s2": 44501}
    assert (stepped.plan.max_points, stepped.plan.trigger.setup.signal) == (5000, "s1:I")


def test_an_empty_sources_file_holds_no_sources_and_can_be_saved_to(tmp_path):
    (tmp_path / "sources.json").write_text("\n")
    stepped = Stepped(tmp_path)
    stepped.add(2)
    stepped.ask(SaveSources())
    assert json.loads((tmp_path / "sources.json").read_text())[0]["port"] == 2


def test_a_registry_file_of_a_later_format_is_refused_and_left_alone(tmp_path):
    (tmp_path / "registry.json").write_text(text := '{"plan": "as it will be", "format": 2}')
    with pytest.raises(Refused, match="has format 2"):
        Stepped(tmp_path)
    assert (tmp_path / "registry.json").read_text() == text


@pytest.mark.parametrize("damage", [lambda _: b"", lambda data: data[:99], lambda data: bytes(len(data))])
def test_a_damaged_registry_file_gives_way_to_its_last_good_copy(tmp_path, caplog, damage):
    Stepped(tmp_path).add(7)
    Stepped.running.pop(tmp_path).close()
    path = tmp_path / "registry.json"
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert Stepped(tmp_path).ports == {"s1": 7}
    assert "last good copy" in caplog.text
    assert (tmp_path / "registry.json.damaged").read_bytes() == damaged


def test_it_starts_on_an_empty_registry_file_with_no_copy(tmp_path, caplog):
    (tmp_path / "registry.json").touch()
    assert Stepped(tmp_path).add(7) == "s1"
    assert "no good copy" in caplog.text


def test_directories_are_synced_and_one_that_cannot_be_stops_nothing(tmp_path, monkeypatch, caplog):
    refused = []

    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            refused.append(descriptor)
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr(os, "fsync", fsync)
    Stepped(tmp_path).add(7)
    assert (Stepped(tmp_path).ports, bool(refused), caplog.text) == ({"s1": 7}, True, "")


def test_a_removed_entry_with_no_id_stays_removed_until_it_is_added_again(tmp_path):
    entries = [{"addr": "127.0.0.1", "port": port} for port in (7, 8)]
    (tmp_path / "sources.json").write_text(json.dumps(entries))
    Stepped(tmp_path).ask(RemoveSource("s1"))
    assert Stepped(tmp_path).ports == Stepped(tmp_path).ports == {"s2": 8}
    for listed in (entries[1:], entries):
        (tmp_path / "sources.json").write_text(json.dumps(listed))
        assert sorted(Stepped(tmp_path).ports.values()) == [entry["port"] for entry in listed]


def test_a_run_that_the_released_version_left_on_is_the_shared_run(tmp_path):
    saved = json.loads((DATA / "stored/data-0.1.0/registry.json").read_text())
    run = saved["plan"]["recording"]
    run |= {"on": True, "follows": run["run"] - 1}
    (tmp_path / "registry.json").write_text(json.dumps(saved))
    shared = Stepped(tmp_path).plan.recording
    assert (shared.on, shared.owned, shared.run, shared.label) == (True, False, run["run"], "shot 1")


def test_owned_runs_have_a_limit_and_ended_ones_do_not_pile_up(tmp_path):
    stepped = Stepped(tmp_path)
    for _ in range(3):
        for _ in range(MAX_OWNED_RUNS):
            stepped.ask(StartRecording(owned=True, by="ana"))
        with pytest.raises(Refused, match="16 runs, which is the limit; they belong to ana"):
            stepped.ask(StartRecording(owned=True))
        assert not stepped.ask(StopRecording()).is_recording
    assert len(stepped.plan.other_runs) == 32


def test_only_a_held_run_whose_owner_is_silent_while_the_broker_answers_is_stopped(tmp_path):
    stepped = Stepped(tmp_path)
    alive, dead, unheld = (
        stepped.ask(StartRecording(owned=True, by="ana")).other_runs[-1].run for _ in "abc"
    )
    stepped.ask(HoldRun(dead))
    for step in range(300):
        assert stepped.ask(HoldRun(alive)).runs[dead].on or step > 280
        stepped.registry.tick(step * HOLD_INTERVAL_S)
        stepped.link.requests.pop()[2](Failure("no broker", True) if step < 200 else Roster())
    assert [stepped.plan.runs[run].on for run in (alive, dead, unheld)] == [True, False, True]
    assert "ana was not heard from for 900 s" in stepped.plan.runs[dead].problem
