"""The hub's settings, from its file and from the options that override it."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, cast

from ..bus.protocols.base import Configured
from ..bus.settings import GatewaySettings, HistorySettings, RecorderSettings, Settings
from ..bus.sources import Source
from ..formats.cfg import values
from ..formats.cfg.application import is_application
from ..formats.cfg.tree import Block, Leaf, Node, excerpt, suggestion
from ..signals.layout import split_key
from .configuration_sources import check_conflicts, file_sources

log = logging.getLogger(__name__)

Reader = Callable[[Leaf], Any]

_MAX_MB = 1e9
_MAX_POINTS = (1 << 32) - 1
_YEAR_S = 366 * 86400


def _integer(least: int, most: int) -> Reader:
    return lambda leaf: leaf.integer(least, most)


def _number(least: float, most: float) -> Reader:
    return lambda leaf: leaf.number(least, most)


class Key(NamedTuple):
    field: str  # of Settings; `section.field` for a field of a nested struct
    read: Reader


KEYS = {
    "WSPort": Key("gateway.port", _integer(0, 65535)),
    "Listen": Key("gateway.listen", values.host),
    "AllowedOrigins": Key("gateway.allowed_origins", values.origins),
    "TlsCert": Key("gateway.tls_cert", values.path),
    "TlsKey": Key("gateway.tls_key", values.path),
    "Bus": Key("bus", values.bus_address),
    "Keys": Key("keys", values.path),
    "DataDir": Key("data_dir", values.path),
    "SourcesFile": Key("sources_file", values.path),
    "SocketBufferMB": Key("socket_buffer_mb", _number(0.01, 1023)),
    "PushRate": Key("push_rate_hz", _number(0.1, 1000)),
    "MaxPushPoints": Key("max_push_points", _integer(2, 2_000_000)),
    "StatsRate": Key("stats_rate_hz", _number(0.01, 100)),
    "Decimator": Key("decimator", lambda leaf: leaf.choice(("minmax", "lttb"))),
    "MaxPoints": Key("max_points", _integer(1, _MAX_POINTS)),
    "RingTemporal": Key("ring_temporal", _integer(1, _MAX_POINTS)),
    "RingScalar": Key("ring_scalar", _integer(1, _MAX_POINTS)),
    "RingMaxMB": Key("ring_max_mb", _number(0.001, _MAX_MB)),
    "RingMPts": Key("ring_mpts", _number(0.001, 1e6)),
    "RingTotalMB": Key("ring_total_mb", _number(0.1, _MAX_MB)),
    "RetainSec": Key("retain_s", _number(0, 86400)),
    "RetainMB": Key("retain_mb", _number(0, _MAX_MB)),
    "ReadMB": Key("read_mb", _number(1, _MAX_MB)),
    "CapturesMB": Key("captures_mb", _number(0, _MAX_MB)),
    "History.Enabled": Key("history.enabled", values.switch),
    "History.Directory": Key("history.directory", values.path),
    "History.DurationHours": Key("history.span_s", lambda leaf: 3600 * leaf.number(1e-6, _YEAR_S / 360)),
    "History.WindowSec": Key("history.window_s", _number(0.001, 10 * _YEAR_S)),
    "History.MaxMPtsPerSignal": Key("history.max_mpts", _number(0, _MAX_POINTS // 10**6)),
    "History.Decimation": Key("history.decimation", _integer(1, 1_000_000_000)),
    "History.FlushIntervalSec": Key("history.flush_interval_s", _number(0.01, 86400)),
    "History.MinDiskFreeMB": Key("history.min_free_mb", _number(0, 1000 * _MAX_MB)),
    "History.TrendDays": Key("history.trend_days", _number(0, 3660)),
    "History.TotalMB": Key("history.total_mb", _number(0.1, _MAX_MB)),
    "Recorder.Enabled": Key("recorder.enabled", values.switch),
    "Recorder.AutoStart": Key("recorder.auto_start", values.switch),
    "Recorder.Directory": Key("recorder.directory", values.path),
    "Recorder.Signals": Key("recorder.signals", values.signal_keys),
    "Recorder.MaxFileMB": Key("recorder.max_file_mb", _number(0.0001, _MAX_MB)),
    "Recorder.KeepFiles": Key("recorder.keep_files", _integer(0, 1_000_000_000)),
    "Recorder.StagingMB": Key("recorder.staging_mb", _number(0.001, _MAX_MB)),
    "Recorder.FlushIntervalSec": Key("recorder.flush_interval_s", _number(0.01, 86400)),
    "Recorder.MinDiskFreeMB": Key("recorder.min_free_mb", _number(0, 1000 * _MAX_MB)),
}
_SECTIONS = ("History", "Recorder")


class Configuration(NamedTuple):
    settings: Settings
    sources: list[Configured]


def configure(
    file: Block | None, options: Mapping[str, Leaf], added: list[Configured], *, with_sources: bool = True
) -> Configuration:
    """Combine a hub's file, `options` (by the key each overrides) and `added` sources. Raises `CfgError`."""
    if file and is_application(file):
        raise file.error("is a MARTe2 application, not a hub's file; give it with --marte")
    written = _by_key(file) if file else {}
    block = written.pop("Sources", None)
    fields = {"data_dir": values.path(Leaf(name="--data-dir", value=Settings().data_dir))}
    fields |= _fields(written) | _fields(options)
    if (key := options.get("TlsKey") or written.get("TlsKey")) and "gateway.tls_cert" not in fields:
        raise key.error("needs a certificate too: --tls-cert or TlsCert")
    sources = [*(file_sources(block.as_block()) if block and with_sources else []), *added]
    check_conflicts(sources)
    settings = _settings(fields, sources)
    if with_sources and settings.recorder.signals != "all":
        _check_recorded(written["Recorder.Signals"], settings.recorder.signals, sources)
    return Configuration(settings, sources)


def _check_recorded(where: Node, keys: tuple[str, ...], sources: list[Configured]) -> None:
    """Check `Recorder.Signals` now, or a mistyped key would be noticed only when the recording is needed."""
    by_id = {source.id: source for source, *_ in sources}
    for source_id, name in map(split_key, keys):
        source = by_id.get(source_id)
        if source is None:
            cause = f"no source {excerpt(source_id)} is configured, so it must be added"
            log.warning("%s", where.error(cause))
        elif (layout := source.known_layout()) and not layout.locate(name):
            raise where.error(f"{source_id} has no signal {excerpt(name)}; {suggestion(name, layout.places)}")


def _by_key(file: Block) -> dict[str, Node]:
    found: dict[str, Node] = {}
    for key, node in _entries(file):
        if key not in KEYS and key != "Sources":
            raise node.error(f"unknown key; {_suggest_key(key)}")
        if key in found:
            raise node.error(f"is already set on line {found[key].line}")
        found[key] = node
    return found


def _entries(file: Block) -> Iterator[tuple[str, Node]]:
    for node in file.entries.values():
        if node.bare_name in _SECTIONS:
            for name, inner in node.as_block().entries.items():
                yield f"{node.bare_name}.{name}", inner
        else:
            yield node.bare_name, node


def _suggest_key(key: str) -> str:
    section, dot, name = key.rpartition(".")
    if same_name := [known for known in KEYS if known.rpartition(".")[2] == name]:
        return f"did you mean {' or '.join(same_name)}?"
    prefix = section + dot if section in _SECTIONS else ""
    siblings = [known.removeprefix(prefix) for known in KEYS if known.rpartition(".")[0] == prefix[:-1]]
    return suggestion(key.removeprefix(prefix), siblings if prefix else [*siblings, *_SECTIONS, "Sources"])


def _fields(given: Mapping[str, Node]) -> dict[str, Any]:
    fields = {KEYS[key].field: KEYS[key].read(node.as_leaf()) for key, node in given.items()}
    if window_s := fields.pop("history.window_s", None):
        fields["history.span_s"] = max(window_s, fields.get("history.span_s", 0))
        fields["history.follow_window"] = True
    return fields


def _settings(fields: dict[str, Any], sources: list[Configured]) -> Settings:
    sections: dict[str, dict[str, Any]] = {"": {}, "gateway": {}, "history": {}, "recorder": {}}
    for path, value in fields.items():
        section, _, name = path.rpartition(".")
        sections[section][name] = value
    return Settings(
        sources=tuple(cast(Source, configured.source) for configured in sources),
        gateway=GatewaySettings(**sections["gateway"]),
        history=HistorySettings(**sections["history"]),
        recorder=RecorderSettings(**sections["recorder"]),
        **sections[""],
    )
