"""Seeded WebSocket commands: every kind, with fields that are plausible, extreme or of the wrong type."""

import random
import time

from streamhub.gateway.dispatch import Dispatcher

_NUMBERS = [0, 1, -1, 2, 1e-9, 0.5, 50, 2000, 1e18, -1e300, 2**63, 2**64]
_JUNK = [None, True, "", "µ\0<b>", [], [None], {}, "all"]
_WORDS = {
    "edge": ["rising", "falling", "both"],
    "kind": ["edge", "pulse", "window", "dropout"],
    "mode": ["single", "normal", "auto"],
    "method": ["minmax", "lttb"],
    "label": ["", "=1+1", "../x"],
    "name": ["", "<b>"],
    "stopped": [True, False],
}


class RandomCommands:
    def __init__(self, seed, keys, leave_out=()):
        """`addSource` would reach out to any address, and `removeSource` take what a test needs."""
        self._random = random.Random(seed)
        self._keys = list(keys)
        left_out = {"addSource", "removeSource", *leave_out}
        self._kinds = {
            name: kind for name, kind in sorted(Dispatcher().kinds.items()) if name not in left_out
        }

    def next(self):
        name = self._random.choice(list(self._kinds))
        kind = self._kinds[name]
        required = len(kind.__struct_fields__) <= 2
        wanted = [
            field
            for field in kind.__struct_encode_fields__
            if self._random.random() < (0.95 if required or field in ("signals", "t0", "t1") else 0.25)
        ]
        return name, {field: self._value(field) for field in wanted}

    def _value(self, field):
        choose = self._random.choice
        if self._random.random() < 0.05:
            return choose(_JUNK)
        if field == "signal":
            return choose(self._keys)
        if field == "signals":
            return [choose(self._keys) + choose(["", "", "", "[1]"]) for _ in range(choose([0, 1, 2]))]
        if field in ("t0", "t1") and self._random.random() < 0.7:
            return time.time() - choose([0, 1e-6, 0.1]) - (field == "t0") * choose([0, 1e-3, 1, 1e6])
        return choose(_WORDS.get(field, _NUMBERS))
