"""Resolves the signal names that users give into keys, and suggests corrections for unknown ones."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal

from ..bus.errors import Refused
from ..bus.messages.history import Archived
from ..bus.messages.recorder import Recorded, RecordedSignal
from ..formats.suggestions import did_you_mean
from ..signals.layout import Layout, Signal, channel_keys, names_by_source, split_key
from .connection import Connection

Signals = Literal["all"] | Sequence[str]


def live_keys(client: Connection) -> list[str]:
    """Return the key of every signal that the sources send: scalars, waveforms and each channel."""
    sources = client.directory.sources.items()
    return [f"{source}:{name}" for source, info in sources if info.layout for name in info.layout.listed]


def stored_keys(client: Connection) -> list[str]:
    """The keys that history or recordings have, whether or not their sources still send them."""
    archived = [key for state in client.states(Archived).values() for key in state.keys]
    return [*archived, *recorded_signals(client)]


def recorded_signals(client: Connection) -> dict[str, RecordedSignal]:
    states = client.states(Recorded, include_down=True).values()
    return {key: each for state in states for key, each in state.signals.items()}


def signal_of(client: Connection, key: str) -> Signal | None:
    """Return a key's definition as its source sends it or as it was last recorded, or None."""
    source, name = split_key(key)
    if (layout := client.directory.layout(source)) and (place := layout.locate(name)):
        return place.signal
    recorded = recorded_signals(client).get(key)
    return recorded and Signal(name, recorded.type, recorded.shape, recorded.unit)


def resolve(client: Connection, signals: Signals, *, also: Collection[str] = ()) -> list[str]:
    """Return the distinct keys that `signals` names. Raises `Refused` for one neither live nor in `also`.

    Any signal name is accepted for a source whose layout is not known yet. The key of an array of channels
    is left as it is if it was given, and "all" has its channels instead.
    """
    if signals == "all":
        keys = [*live_keys(client), *also]
        return expand(keys, channels_of(client, also))
    keys = list(dict.fromkeys(signals))
    if unknown := [key for key in keys if not _may_be_live(client, key)]:
        known = set(also)
        for key in unknown:
            if key not in known and not channel_keys(key, known) and not _is_view(client, key, known):
                raise Refused(_not_found(client, key, known))
    return keys


def channels_of(client: Connection, keys: Iterable[str], also: Collection[str] = ()) -> dict[str, list[str]]:
    """For each of the keys that names an array of channels, return the keys of its channels.

    An array that is no longer sent has those that are among the stored keys `also`, unless it is declared
    a waveform.
    """
    found, known = {}, set(also)
    for key in keys:
        source, name = split_key(key)
        if (layout := client.directory.layout(source)) and (place := layout.places.get(name)):
            if place.signal.has_channels:
                found[key] = [f"{source}:{each}" for each in place.signal.listed_names]
        elif (channels := channel_keys(key, known)) and _declared_kind(client, source, name) != "waveform":
            found[key] = channels
    return found


def stored_as_channels(keys: Iterable[str], known: Collection[str]) -> dict[str, list[str]]:
    """For each of the keys whose channels are `known`, return the keys of those."""
    return {key: found for key in keys if (found := channel_keys(key, known))}


def are_live_scalars(client: Connection, signals: Signals) -> bool:
    """Whether each key names a scalar or an array's element that its source sends."""

    def is_scalar(source: str, name: str) -> bool:
        place = (layout := client.directory.layout(source)) and layout.locate(name)
        return bool(place and (place.element is not None or place.signal.elements == 1))

    return signals != "all" and all(is_scalar(*split_key(key)) for key in signals)


def _declared_kind(client: Connection, source: str, name: str) -> str | None:
    info = client.directory.sources.get(source)
    descriptions = client.plan.descriptions_of(info.source) if info else ()
    return next((each.kind for each in reversed(descriptions) if each.name == name and each.kind), None)


def expand(keys: Iterable[str], channels: Mapping[str, list[str]]) -> list[str]:
    """Return the distinct keys, with each array that is in `channels` replaced by its channels."""
    return list(dict.fromkeys(each for key in keys for each in channels.get(key, (key,))))


def _is_view(client: Connection, key: str, known: Collection[str]) -> bool:
    """Whether a key is a `name[i]` view of a known array."""
    array = key.rpartition("[")[0]
    signal = signal_of(client, array) if array in known else None
    return signal is not None and Layout((signal,)).locate(split_key(key)[1]) is not None


def _may_be_live(client: Connection, key: str) -> bool:
    source, name = split_key(key)
    info = client.directory.sources.get(source)
    return bool(info and name and (info.layout is None or info.layout.locate(name)))


def _not_found(client: Connection, key: str, also: Collection[str]) -> str:
    key = key[:200]
    source, name = split_key(key)
    if ":" not in key:
        keys = {split_key(known)[1]: known for known in reversed(live_keys(client))}
        hint = did_you_mean(key, keys, lambda near: repr(keys[near]))
        return f"there is no signal {key!r}: a key is written source:signal{hint}"
    stored = names_by_source(also).get(source, [])
    if source not in client.directory.sources and not stored:
        hint = did_you_mean(source, client.directory.sources, lambda near: repr(f"{near}:{name}"))
        return f"there is no signal {key!r}, as there is no source {source!r}{hint}"
    layout = client.directory.layout(source)
    names = [*stored, *(layout.places if layout else ())]
    return f"there is no signal {key!r}" + did_you_mean(name, names, lambda near: repr(f"{source}:{near}"))
