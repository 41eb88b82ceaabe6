"""How much of its disk history may use."""

import shutil
from pathlib import Path

from ...bus.settings import MB, Settings

_MOST_BY_DEFAULT_BYTES = 8192 * MB
_RECORDER_MARGIN = 2


def total_bytes(root: Path, settings: Settings) -> float:
    """`TotalMB`. The default never falls below what is there, or a full disk would coarsen all of it."""
    if settings.history.total_mb is not None:
        return settings.history.total_mb * MB or float(shutil.disk_usage(root).total)
    used = sum(path.lstat().st_blocks * 512 for path in root.glob("*/[!.]*"))
    return min(max((shutil.disk_usage(root).free + used) / 10, used), _MOST_BY_DEFAULT_BYTES)


def lack_of_space(root: Path, settings: Settings) -> str | None:
    """Why history must pause, if it must. It leaves the last of a shared disk to the recorder."""
    least_mb, recorder = settings.history.min_free_mb, settings.recorder
    if least_mb <= 0:
        return None
    if recorder.enabled and _device(root) == _device(settings.recordings_dir):
        least_mb = max(least_mb, _RECORDER_MARGIN * recorder.min_free_mb)
    if shutil.disk_usage(_nearest(root)).free >= least_mb * MB:
        return None
    return f"history is paused, as less than {least_mb:.0f} MB is free on the disk of {root}"


def _nearest(path: Path) -> Path:
    path = path.absolute()
    return next(folder for folder in (path, *path.parents) if folder.exists())


def _device(path: Path) -> int:
    return _nearest(path).stat().st_dev
