"""The lines of `streamhub check` about the memory and disk that a configuration would use."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from ..bus.memory import memory_bytes, read_bytes, retain_bytes, ring_total_bytes
from ..bus.messages.plan import DEFAULT_WINDOW_S, Plan
from ..bus.protocols.base import Configured
from ..bus.settings import MB, Settings
from ..formats.cfg.values import readable_bytes


def describe_memory(settings: Settings, sources: list[Configured]) -> Iterator[str]:
    rings, retained = ring_total_bytes(settings), retain_bytes(settings)
    points = f" or {settings.ring_mpts:g} M samples" if settings.ring_mpts else ""
    per_signal = readable_bytes(settings.ring_max_mb * MB) + points
    yield f"rings and held captures  up to {readable_bytes(rings)}, and {per_signal} a signal"
    backlog = f"what an actor has yet to get, up to {readable_bytes(retained)}"
    yield f"batches kept for repair  {settings.retain_s:g} s and {backlog}"
    yield f"reads of all clients     up to {readable_bytes(read_bytes(settings))} (ReadMB)"
    if rate := _known_bytes_per_s(sources):
        window = readable_bytes(rate * DEFAULT_WINDOW_S)
        yield f"a {DEFAULT_WINDOW_S:g} s window of the sources with a known rate is {window} of samples"
    if rings + retained + read_bytes(settings) > memory_bytes():
        yield f"warning: together that is more than this host's {readable_bytes(memory_bytes())}"


def describe_disk(settings: Settings, sources: list[Configured]) -> Iterator[str]:
    yield f"state       {_with_free_space(settings.data_dir)}"
    yield f"captures    up to {readable_bytes(settings.captures_mb * MB)} in {settings.captures_dir}"
    yield from _describe_history(settings)
    yield from _describe_recorder(settings, _known_bytes_per_s(sources))


def _describe_history(settings: Settings) -> Iterator[str]:
    history = settings.history
    if not history.enabled:
        yield "history     off"
        return
    mpts = Plan().history_mpts if history.max_mpts is None else history.max_mpts
    total = readable_bytes(history.total_mb * MB) if history.total_mb else "8 GB or a tenth of the free disk"
    span = f"{history.span_s / 3600:g} h" if history.span_s >= 3600 else f"{history.span_s:g} s"
    yield f"history     {_with_free_space(settings.history_dir)}"
    yield _detail_line(
        f"the active window and at least {span}" if history.follow_window else f"the last {span}",
        f"up to {mpts:g} M points a signal" if mpts else "",
        f"decimated by {history.decimation}" if history.decimation > 1 else "",
        f"a trend of {history.trend_days:g} days" if history.trend_days else "",
        f"at most {total} in all",
    )


def _describe_recorder(settings: Settings, bytes_per_s: float) -> Iterator[str]:
    recorder = settings.recorder
    if not recorder.enabled:
        yield "recordings  off"
        return
    yield f"recordings  {_with_free_space(settings.recordings_dir)}"
    keep = recorder.keep_files
    yield _detail_line(
        "from start-up" if recorder.auto_start else "on request",
        "all signals" if recorder.signals == "all" else " and ".join(recorder.signals),
        f"files of {readable_bytes(recorder.max_file_mb * MB)}",
        f"all but the newest {keep} a source deleted" if keep else "none deleted",
        f"stops at {readable_bytes(recorder.min_free_mb * MB)} free" if recorder.min_free_mb else "",
    )
    if bytes_per_s:
        hourly = readable_bytes(bytes_per_s * 3600)
        yield _detail_line(f"all signals of the sources with a known rate take {hourly} an hour")


def _detail_line(*clauses: str) -> str:
    return " " * 12 + ", ".join(filter(None, clauses))


def _with_free_space(directory: str | Path) -> str:
    try:
        existing = next(path for path in (Path(directory), *Path(directory).parents) if path.exists())
        if not existing.is_dir():
            return f"{directory} (warning: {existing} is not a directory)"
        return f"{directory} ({readable_bytes(shutil.disk_usage(existing).free)} free)"
    except OSError as error:
        return f"{directory} (warning: {error.strerror})"


def _known_bytes_per_s(sources: list[Configured]) -> float:
    return sum(
        cycle_hz * sum(signal.elements * signal.dtype.itemsize for signal in layout.signals)
        for source, _, cycle_hz in sources
        if cycle_hz and (layout := source.known_layout())
    )
