"""Names, times and values as the cells of CSV files that people open in spreadsheets."""

import msgspec
import numpy as np

from ...signals.arrays import Array, Floats, Ints
from ...signals.timeaxis import SECOND_NS

_FORMULA_STARTS = ("=", "+", "-", "@", "'")  # the quote too, so that distinct names stay distinct
_POWERS_OF_TEN = np.array([float(10**n) for n in range(23)])  # all that a float64 holds exactly


def as_text(name: str) -> str:
    """A leading quote keeps a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(_FORMULA_STARTS) or name.startswith(("\t", "\r")) else name


def seconds_text(times_ns: Ints) -> list[str]:
    """Seconds with nine decimals, which a float could not hold."""
    whole, part_ns = np.divmod(np.abs(times_ns), SECOND_NS)
    digits = _json_cells(part_ns + SECOND_NS, ",1")  # the leading 1 keeps the zeros after it
    cells = list(map(".".join, zip(_json_cells(whole), digits, strict=True)))
    for at in np.flatnonzero(times_ns < 0).tolist():
        cells[at] = "-" + cells[at]
    return cells


def values_text(values: Array) -> list[str]:
    """The shortest text that gives each value back in its own type: a float32's 0.1 is `0.1`."""
    if values.dtype.kind != "f":
        return _json_cells(values)
    cells = _json_cells(_shortest(values) if values.itemsize == 4 else values)
    for at in np.flatnonzero(~np.isfinite(values)).tolist():
        cells[at] = str(values[at])
    return cells


def _json_cells(numbers: Array, separator: str = ",") -> list[str]:
    """The JSON encoder writes numbers several times faster than `str` or numpy."""
    text = msgspec.json.encode(numbers.tolist()).decode()[1:-1]
    return f",{text}".split(separator)[1:] if text else []


def _shortest(values: Array) -> Floats:
    """For each float32, the float64 of fewest decimal digits that rounds to it."""
    with np.errstate(all="ignore"):
        exact = values.astype(np.float64)
        ordinary = np.isfinite(exact) & (exact != 0)
        exponent = np.floor(np.log10(np.abs(np.where(ordinary, exact, 1)))).astype(np.intp)
        shortest = exact
        for digits in (9, 8, 7, 6):  # any fewer show as trailing zeros
            shift = digits - 1 - exponent
            up, down = _POWERS_OF_TEN.take(shift, mode="clip"), _POWERS_OF_TEN.take(-shift, mode="clip")
            rounded = np.rint(exact * up / down) * down / up
            shortest = np.where(rounded.astype(np.float32) == values, rounded, shortest)
    beyond = (exponent < -14) | (exponent > 27)  # the powers above do not reach them
    shortest[beyond] = values[beyond].astype(str).astype(np.float64)
    return shortest
