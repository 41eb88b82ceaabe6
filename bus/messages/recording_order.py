"""What users have asked of the recorder: its part of the plan."""

from typing import Literal

import msgspec


class RecordingOrder(msgspec.Struct, frozen=True, kw_only=True):
    on: bool = False
    run: int = 0  # names the run: the Unix nanosecond at which it was started
    signals: Literal["all"] | tuple[str, ...] | None = None  # None: the recorder's configured ones
    label: str = ""
    changed_by: str = ""
