import errno
import json
import math
import os
from typing import ClassVar

import pytest
from fakes import FakeLink
from harness import DATA

from streamhub.actors.registry.actor import Registry
from streamhub.bus.errors import Refused
from streamhub.bus.messages.plan import Plan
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
