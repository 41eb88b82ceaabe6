"""How much of its disk history may use."""

import shutil
from pathlib import Path

from ...bus.settings import MB, Settings

_MAX_DEFAULT_BYTES = 8192 * MB
_RECORDER_MARGIN = 2
_ADDED_RATIO = 1.05  # allows for summaries, and for the last write before a stop


def default_total_bytes(root: Path, earlier: float | None) -> float:
    """Return the total where `TotalMB` is not set, given the one that an `earlier` run had.

    It never falls, or a disk that others fill would thin history. In a directory that another hub has
    filled, it leaves room for new samples.
    """
    used = sum(path.lstat().st_blocks * 512 for path in root.glob("*/[!.]*"))
    usual = min((shutil.disk_usage(root).free + used) / 10, _MAX_DEFAULT_BYTES)
    # Files that were added while no hub ran are counted in as well.
    is_new = earlier is None or used > earlier * _ADDED_RATIO
    return max(usual, used * _ADDED_RATIO + usual / 2 if is_new else 0, earlier or 0)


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
