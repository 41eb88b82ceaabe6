"""A shared oscilloscope for MARTe2 signal streams. docs/python.md describes this API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .bus.errors import HubError, Refused, Unavailable
    from .client.hub import Hub
    from .formats.history.reader import read_history
    from .formats.recording.reader import read_recording, read_recordings
    from .signals.batch import Cause

__all__ = [
    "Cause",
    "Hub",
    "HubError",
    "Refused",
    "Unavailable",
    "read_history",
    "read_recording",
    "read_recordings",
]

# Each name is imported on first use, so that importing the package is fast.
_MODULES = {
    "Cause": "signals.batch",
    "Hub": "client.hub",
    "HubError": "bus.errors",
    "Refused": "bus.errors",
    "Unavailable": "bus.errors",
    "read_history": "formats.history.reader",
    "read_recording": "formats.recording.reader",
    "read_recordings": "formats.recording.reader",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
