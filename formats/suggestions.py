"""Suggestions for mistyped names."""

import difflib
from collections.abc import Callable, Iterable


def did_you_mean(word: str, known: Iterable[str], show: Callable[[str], str] = repr) -> str:
    """Return "; did you mean X?" for the known name closest to `word`, or "" if none is close.

    Case is ignored. `show` writes the name as the message should have it.
    """
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:200].lower(), by_lower, n=1, cutoff=0.5)
    return f"; did you mean {show(by_lower[close[0]])}?" if close else ""
