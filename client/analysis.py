"""Measurements and spectra. An actor that has the samples computes them, and none passes through here."""

import asyncio
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ..bus.messages.reads import Analyse, check_points
from ..signals.coverage import Detail, is_raw
from ..signals.measurements import Measurement, measure_envelope
from ..signals.spectrum import Spectrum, no_spectrum
from . import reads
from .connection import Connection
from .reads import ATTEMPTS, DEFAULT_POINTS, Asker, Located, ReadRange, ReadResults


async def measurements(client: Connection, what: ReadRange) -> ReadResults[Measurement]:
    """Measure each key. Where only an envelope is left of some samples, only the extremes are given."""
    results, missing = await _analyse(client, what, None)
    if keys := [key for key in what.keys if key not in results]:
        traces, unanswered = await reads.zoom(client, what._replace(keys=keys, channels={}), 2)
        missing = reads.distinct([missing, unanswered])
        results |= {key: measure_envelope(trace.v) for key, trace in traces.items()}
    return ReadResults({key: results[key] for key in what.keys}, missing)


async def spectra(client: Connection, what: ReadRange, points: int = DEFAULT_POINTS) -> ReadResults[Spectrum]:
    """Return a spectrum of at most `points` points for each key. Raises `Refused` for too many points."""
    check_points(points, len(what.keys))
    results, missing = await _analyse(client, what, points)
    problem = "only an envelope or nothing remains of some of this range: choose a later or shorter one"
    return ReadResults(
        {key: results.get(key) or no_spectrum(problem, exact=False) for key in what.keys}, missing
    )


async def _analyse(client: Connection, what: ReadRange, spectrum_points: int | None) -> ReadResults[Any]:
    """Return results for the keys whose samples can be had."""
    results: dict[str, Measurement | Spectrum] = {}
    missing: list[str] = []
    keys = what.keys
    for attempt in range(ATTEMPTS):
        located, unanswered = await reads.locate(client, what._replace(keys=keys))
        located = {key: each for key, each in located.items() if _can_analyse(each)}
        # Samples may be evicted while another actor fetches them. The store has a snapshot, so it retries.
        roles = {key: _main_role(each) if not attempt else "store" for key, each in located.items()}
        asker = Asker(client, what)

        def request(own: tuple[str, ...], located: dict[str, list[Located]] = located) -> Analyse:
            parts = tuple(tuple(reads.readable_parts(located[key])) for key in own)
            return Analyse(own, what.t0_ns, what.t1_ns, parts, spectrum_points, what.capture)

        asked = (
            asker.ask(role, [k for k in roles if roles[k] == role], request) for role in set(roles.values())
        )
        for reply in (reply for replies in await asyncio.gather(*asked) for reply in replies):
            for key, result in reply.results.items():
                is_whole = is_raw(stretch for stretch, _ in located[key])
                results[key] = replace(result, exact=result.exact and is_whole)
        failed = {key: asker.doubts(key, ()) for key in located if key not in results}
        missing = reads.distinct([missing, unanswered, *failed.values()])
        if not (keys := [key for key, reasons in failed.items() if not reasons]):
            break
    return ReadResults(results, missing)


def _can_analyse(located: Sequence[Located]) -> bool:
    details = {stretch.detail for stretch, _ in located}
    return Detail.ENVELOPE not in details and (Detail.RAW in details or not details)


def _main_role(located: Sequence[Located]) -> str:
    """Choose the role that usually has the most of a range, so that the fewest samples cross the bus."""
    roles = {role for stretch, role in located if stretch.detail == Detail.RAW}
    return "recorder" if "recorder" in roles else "history" if roles == {"history"} else "store"
