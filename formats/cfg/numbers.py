"""Numbers as MARTe2 reads them from text."""

import math
import re

_INTEGER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,19})|0x[0-9a-fA-F]{1,16}|0b[01]{1,64}|0o[0-7]{1,22}")
_FLOAT = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
_STARTS_WITH_DIGIT = re.compile(r"[+-]?[0-9]")
_BITS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (8, 16, 32, 64)}
_LARGEST = {"float32": 3.4028235e38, "float64": math.inf}

# MARTe2 ignores a cast to a type that it does not know, and one to `string` changes nothing.
CAST_TYPES = frozenset({*_BITS, *_LARGEST, "bool", "char8"})


def to_integer(text: str) -> int | None:
    return int(text, 0) if _INTEGER.fullmatch(text) else None


def to_float(text: str) -> float | None:
    number = float(text) if _FLOAT.fullmatch(text) else to_integer(text)
    return float(number) if number is not None and math.isfinite(number) else None


def is_number(word: str) -> bool:
    """Whether an unquoted word is a NUMBER token, which cannot be a name or share a vector with text."""
    return bool(_STARTS_WITH_DIGIT.match(word)) and to_float(word) is not None


def convert(text: str, type_: str) -> int | float | None:
    """The text as a value of that type, or None where MARTe2 fails."""
    if type_ in _LARGEST:
        number = to_float(text)
        return number if number is not None and abs(number) <= _LARGEST[type_] else None
    whole = to_integer(text)
    if whole is None or type_ not in _BITS:
        return None
    size = 1 << _BITS[type_]
    least = 0 if type_.startswith("u") else -size // 2
    if text.startswith(("0x", "0b", "0o")) and least + size <= whole < size:
        whole -= size  # a bit pattern may set the sign
    return whole if least <= whole < least + size else None
