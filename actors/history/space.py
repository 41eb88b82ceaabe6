"""How much of its disk history may use."""

import shutil
from pathlib import Path

from ...bus.settings import MB, Settings

_MAX_DEFAULT_BYTES = 8192 * MB
_RECORDER_MARGIN = 2


def total_bytes(root: Path, settings: Settings) -> float:
    """Return `TotalMB` in bytes. The default is at least what is used, or a full disk would thin it all."""
    if settings.history.total_mb is not None:
        return settings.history.total_mb * MB or float(shutil.disk_usage(root).total)
    used = sum(path.lstat().st_blocks * 512 for path in root.glob("*/[!.]*"))
    return min(max((shutil.disk_usage(root).free + used) / 10, used), _MAX_DEFAULT_BYTES)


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
