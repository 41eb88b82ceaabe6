"""Text and times for CSV files that people open in spreadsheets."""

from ..signals.arrays import Ints
from ..signals.timeaxis import SECOND_NS

_FORMULA_STARTS = ("=", "+", "-", "@", "'")  # the quote too, so that distinct names stay distinct


def as_text(name: str) -> str:
    """A leading quote keeps a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(_FORMULA_STARTS) or name.startswith(("\t", "\r")) else name


def seconds_text(times_ns: Ints) -> list[str]:
    """Seconds with nine decimals, which a float could not hold."""
    return [f"{'-' * (t < 0)}{abs(t) // SECOND_NS}.{abs(t) % SECOND_NS:09d}" for t in times_ns.tolist()]
