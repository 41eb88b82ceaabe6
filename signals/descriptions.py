"""What users say about signals beyond what their sources send: an array's kind, and a unit."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import asdict, replace

from .layout import MAX_CHANNELS, ArrayKind, Layout, Signal


class Description(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its fields are those of `Signal`. None leaves a field as the source gives it."""

    name: str
    kind: ArrayKind | None = None
    unit: str | None = None

    @property
    def given(self) -> dict[str, object]:
        return {field: value for field, value in asdict(self).items() if value is not None}


def described(layout: Layout, descriptions: Iterable[Description]) -> Layout:
    """Return the layout with the descriptions applied in order. Its groups stay the same."""
    signals = {signal.name: signal for signal in layout.signals}
    for each in descriptions:
        if each.name in signals:
            signals[each.name] = replace(signals[each.name], **each.given)
    changed = tuple(signals.values())
    return layout if changed == layout.signals else replace(layout, signals=changed)


def undescribed(layout: Layout) -> Layout:
    """Return the layout without its kinds and units."""
    return replace(layout, signals=tuple(replace(each, kind=None, unit="") for each in layout.signals))


def only_adds_units(before: Layout, after: Layout) -> bool:
    """Whether the layouts are equal, except that signals which had no unit may have one."""
    if (len(before.signals), before.accumulate) != (len(after.signals), after.accumulate):
        return False
    pairs = zip(before.signals, after.signals, strict=True)
    return all(old == new or old == replace(new, unit="") for old, new in pairs)


def kind_problem(signal: Signal, kind: ArrayKind | None) -> str | None:
    """Return why the signal cannot be of this kind, or None if it can."""
    if kind and signal.elements == 1:
        return f"{signal.name} is a scalar, and only an array has a kind"
    if kind == "channels" and signal.elements > MAX_CHANNELS:
        return f"{signal.name} has {signal.elements} elements, and the limit is {MAX_CHANNELS} channels"
    return None
