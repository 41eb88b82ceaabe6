"""How much of its disk history may use."""

import shutil
from pathlib import Path

from ...bus.settings import MB, Settings

_MAX_DEFAULT_BYTES = 8192 * MB
_RECORDER_MARGIN = 2
_OVERSHOOT = 1.05  # how far the last write before a stop can take the files past the total


def default_total_bytes(root: Path, stored: float, earlier: float | None) -> float:
    """Return the total where `TotalMB` is not set, given the bytes `stored` and an `earlier` run's total.

    It never falls, or a disk that others fill would thin history. Where another hub has left many files,
    it leaves room for new samples beside them.
    """
    usual = min((shutil.disk_usage(root).free + stored) / 10, _MAX_DEFAULT_BYTES)
    is_inherited = earlier is None or stored > earlier * _OVERSHOOT
    return max(usual, stored + usual / 2 if is_inherited else 0, earlier or 0)


def lack_of_space(root: Path, settings: Settings) -> str | None:
    """Return why history must pause, or None. It leaves the last of a shared disk to the recorder."""
    min_mb, recorder = settings.history.min_free_mb, settings.recorder
    if min_mb <= 0:
        return None
    if recorder.enabled and _device(root) == _device(settings.recordings_dir):
        min_mb = max(min_mb, _RECORDER_MARGIN * recorder.min_free_mb)
    if shutil.disk_usage(_existing_parent(root)).free >= min_mb * MB:
        return None
    return f"history is paused, as less than {min_mb:.0f} MB is free on the disk of {root}"


def _existing_parent(path: Path) -> Path:
    path = path.absolute()
    return next(folder for folder in (path, *path.parents) if folder.exists())


def _device(path: Path) -> int:
    return _existing_parent(path).stat().st_dev
