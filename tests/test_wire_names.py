"""The names that other programs see on the bus."""

import re
from pathlib import Path

from streamhub.bus.codec import message_kinds
from streamhub.bus.discovery import subclasses
from streamhub.bus.messages.base import Message

# What docs/bus.md of release 0.1.0 names.
RELEASED = {
    "AddSource", "Adopt", "ArmTrigger", "Captured", "CatchUp", "Claim", "Failure", "Feeds", "Fetch",
    "FileChunk", "Fired", "ForceTrigger", "GetLayout", "GetRoster", "GetTrigger", "Harvested", "Ok", "Plan",
    "ReadFile", "RecorderStatus", "Retained", "Roster", "Samples", "SetTrigger", "SourceLayout",
    "StartRecording", "Statistics", "Traces", "Traffic", "TriggerStatus", "Zoom",
}  # fmt: skip


def test_released_messages_keep_their_tags_and_stay_documented():
    assert {kind.__struct_config__.tag for kind in message_kinds()} >= RELEASED
    assert set(re.findall(r"\w+", (Path(__file__).parents[1] / "docs/bus.md").read_text())) >= RELEASED


def test_every_concrete_message_has_a_tag_of_its_own():
    tags = [kind.__struct_config__.tag for kind in message_kinds()]
    assert len(set(tags)) == len(tags)
    assert {kind for kind in subclasses(Message) if not kind.__subclasses__()} == set(message_kinds())
