"""Reading the times that select what is exported."""

import re
from datetime import MAXYEAR, datetime
from decimal import Decimal

from ...signals.timeaxis import SECOND_NS

TIME_FORMS = (
    "Unix seconds, a date and time (2026-03-01T14:05:00, local unless it has a zone), "
    "or +SECONDS from the first row."
)
_FRACTION = re.compile(r"(?<=\d\d)[.,](\d+)")


def parse_time(text: str, first_ns: int) -> int:
    """Return the Unix nanoseconds that `text` names in one of the `TIME_FORMS`, given the first row's time.

    Raises `ValueError` for any other text, and for a local time that a change of the clocks repeats or skips.
    """
    try:
        if ":" not in text and "-" not in text[1:5]:
            return round(Decimal(text) * SECOND_NS) + first_ns * text.startswith("+")
        # `datetime` would drop the digits after the microseconds.
        fraction = _FRACTION.search(text)
        part_ns = round(Decimal(f"0.{fraction[1]}") * SECOND_NS) if fraction else 0
        moment = datetime.fromisoformat(text).replace(microsecond=0)
        # The second reading of a local time cannot be computed at the end of the last year.
        folds = [moment, moment.replace(fold=int(moment.year < MAXYEAR))]
        seconds = {round(each.timestamp()) for each in folds}
    except (ValueError, ArithmeticError):
        raise ValueError(f"{text!r} is no time. Give {TIME_FORMS}") from None
    if len(seconds) > 1:
        readings = [each.astimezone() for each in folds]
        happens = "happens twice" if readings[0].replace(tzinfo=None) == moment else "is skipped"
        zones = " or ".join(reading.isoformat()[len("2026-03-01T14:05:00") :] for reading in readings)
        raise ValueError(f"the local time {text} {happens} when the clocks change. Add its zone: {zones}")
    return seconds.pop() * SECOND_NS + part_ns
