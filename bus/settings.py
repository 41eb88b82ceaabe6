"""The configuration of one process, fixed at start-up. What users change at run time is in the plan."""

from pathlib import Path
from typing import Literal

import msgspec

from ..signals.trace import Method
from .sources import Source

MB = 1 << 20
DEFAULT_BUS = "tcp://127.0.0.1:8091"


class HistorySettings(msgspec.Struct, frozen=True, kw_only=True):
    enabled: bool = True
    directory: str = ""  # empty: see Settings.history_dir
    span_s: float = 3600.0
    follow_window: bool = False  # keep the active window where it is longer than span_s
    max_mpts: float | None = None  # None: as last set at run time; read the plan's history_mpts
    decimation: int = 1
    flush_interval_s: float = 5.0
    min_free_mb: float = 500.0  # 0: no check
    trend_days: float = 7.0
    total_mb: float | None = None  # None: 8 GB or a tenth of the free disk, whichever is less


class RecorderSettings(msgspec.Struct, frozen=True, kw_only=True):
    enabled: bool = True
    auto_start: bool = False
    directory: str = ""  # empty: see Settings.recordings_dir
    signals: Literal["all"] | tuple[str, ...] = "all"
    max_file_mb: float = 256.0
    keep_files: int = 0
    staging_mb: float = 8.0
    flush_interval_s: float = 5.0
    min_free_mb: float = 500.0  # 0: no check


class GatewaySettings(msgspec.Struct, frozen=True, kw_only=True):
    listen: str = "127.0.0.1"
    port: int = 8090
    allowed_origins: tuple[str, ...] = ()
    token: str = ""  # empty: generated, and kept in the data directory
    view_token: str = ""
    tls_cert: str = ""
    tls_key: str = ""


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    bus: str = DEFAULT_BUS
    keys: str = ""  # the directory that `streamhub keys` wrote; empty: no CURVE
    data_dir: str = "streamhub-data"
    sources: tuple[Source, ...] = ()
    sources_file: str = ""  # empty: see sources_path
    socket_buffer_mb: float = 16.0  # what the receiver asks the kernel for
    push_rate_hz: float = 30.0
    max_push_points: int = 50
    stats_rate_hz: float = 1.0
    decimator: Method = "minmax"
    max_points: int | None = None  # None: as last set at run time; read the plan's max_points
    ring_temporal: int = 1_000_000
    ring_scalar: int = 100_000
    ring_max_mb: float = 128.0  # per signal
    ring_mpts: float | None = None  # per signal; None: only ring_max_mb limits it
    ring_total_mb: float | None = None  # None: see memory.py
    retain_s: float = 5.0
    retain_mb: float | None = None  # None: see memory.py
    read_mb: float | None = None  # None: see memory.py
    captures_mb: float = 2048.0
    history: HistorySettings = HistorySettings()
    recorder: RecorderSettings = RecorderSettings()
    gateway: GatewaySettings = GatewaySettings()

    @property
    def history_dir(self) -> Path:
        return Path(self.history.directory or Path(self.data_dir, "history"))

    @property
    def recordings_dir(self) -> Path:
        return Path(self.recorder.directory or Path(self.data_dir, "recordings"))

    @property
    def captures_dir(self) -> Path:
        return Path(self.data_dir, "captures")

    @property
    def sources_path(self) -> Path:
        return Path(self.sources_file or Path(self.data_dir, "sources.json"))
