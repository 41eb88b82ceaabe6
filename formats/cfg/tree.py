"""The tree of a file in MARTe2's syntax. Each node knows its file and line, for error messages."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from ..suggestions import did_you_mean
from .numbers import to_float, to_integer

MAX_FILE_BYTES = 16 << 20
MAX_DEPTH = 64

Value = str | int | float | list["Value"]
_Choice = TypeVar("_Choice", bound=str)

# Typos caused by editors and other languages' habits. MARTe2 takes these characters as part of the word.
_TYPOS = {
    re.compile(r"[“”„«»]|^[‘’]"): 'typographic quotes do not quote; write straight ones (")',
    re.compile(r"^'"): 'single quotes do not quote; write double ones (")',
    re.compile(r";$"): "a semicolon does not end an entry in this syntax; remove it",
    re.compile(r"[\xa0\u2000-\u200f\u202f\u2060\ufeff]"): "it holds an invisible character; retype it",
}


class CfgError(ValueError):
    """What is wrong with a file, in one line: file, line, key and cause."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def typo_advice(word: str) -> str | None:
    return next((advice for pattern, advice in _TYPOS.items() if pattern.search(word)), None)


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:60] + "…")


def suggestion(word: str, known: Collection[str]) -> str:
    """The end of a message about a word that is not among the known ones."""
    if advice := typo_advice(word):
        return advice
    listed = ", ".join(list(known)[:40]) + (", …" if len(known) > 40 else "")
    return did_you_mean(word, known, str).removeprefix("; ") or f"expected one of {listed}"


@dataclass(slots=True, eq=False, kw_only=True)
class Node:
    name: str
    file: str = ""  # empty for a value from the command line, whose name is the option
    line: int = 0
    parent: "Block | None" = field(default=None, repr=False)

    @property
    def bare_name(self) -> str:
        """The name without the `+` or `$` that tells MARTe2 to build an object."""
        return self.name[1:] if self.name.startswith(("+", "$")) else self.name

    @property
    def key(self) -> str:
        above = self.parent.key if self.parent else ""
        return f"{above}.{self.bare_name[:100]}" if above else self.bare_name[:100]

    def error(self, cause: str) -> CfgError:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return CfgError(": ".join(part for part in (place, self.key, cause) if part))

    def as_leaf(self) -> "Leaf":
        if not isinstance(self, Leaf):
            raise self.error("takes a value, not a block")
        return self

    def as_block(self) -> "Block":
        if not isinstance(self, Block):
            raise self.error(f"takes a block: {self.name} = {{ Key = value … }}")
        return self

    def decoded(self, text: str) -> str:
        """Refuse text that lost bytes in decoding. Comments and unused values may be in any encoding."""
        if "\ufffd" in text:
            raise self.error(f"{excerpt(text)} is not UTF-8; save the file as UTF-8")
        return text


@dataclass(slots=True, eq=False, kw_only=True)
class Leaf(Node):
    """A value. Its methods convert it, and raise `CfgError` if it has the wrong form or is out of range."""

    value: Value  # text, unless it was cast
    type: str | None = None  # of the cast
    bare: bool = False  # written without quotes
    expression: bool = False

    def texts(self) -> list[str]:
        """A vector's elements, or the one value."""
        if self.expression:
            raise self.error(f"the hub does not evaluate {excerpt(str(self.value))}; write its value")
        values = self.value if isinstance(self.value, list) else [self.value]
        if isinstance(values[0], list):
            raise self.error("cannot be a matrix")
        texts = [self.decoded(str(value)) for value in values]
        for text in texts:
            if self.bare and (advice := typo_advice(text)):
                raise self.error(f"in {excerpt(text)}, {advice}")
        return texts

    def text(self) -> str:
        if isinstance(self.value, list):
            raise self.error("takes one value, not a list")
        return self.texts()[0]

    def integers(self, least: int, most: int) -> list[int]:
        return [self._integer(text, least, most) for text in self.texts()]

    def integer(self, least: int, most: int) -> int:
        return self._integer(self.text(), least, most)

    def number(self, least: float = -math.inf, most: float = math.inf) -> float:
        number = to_float(self.text())
        if number is None:
            raise self.error(f"{excerpt(self.text())} is not a number")
        if not least <= number <= most:
            raise self.error(f"{self.text()[:60]} is not between {least:g} and {most:g}")
        return number

    def choice(self, choices: Collection[_Choice]) -> _Choice:
        text = self.text()
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise self.error(f"{excerpt(text)} is not one of {', '.join(choices)}")

    def _integer(self, text: str, least: int, most: int) -> int:
        whole = to_integer(text)
        if whole is None:
            raise self.error(f"{excerpt(text)} is not a whole number in plain digits with no leading zero")
        if not least <= whole <= most:
            raise self.error(f"{whole} is not between {least} and {most}")
        return whole


@dataclass(slots=True, eq=False, kw_only=True)
class Block(Node):
    entries: dict[str, Node] = field(default_factory=dict)

    def blocks(self) -> Iterator["Block"]:
        return (node for node in self.entries.values() if isinstance(node, Block))

    def leaf(self, name: str) -> Leaf | None:
        return self.entries[name].as_leaf() if name in self.entries else None

    def block(self, name: str) -> "Block | None":
        """The block of that name, with or without a prefix."""
        found = (self.entries.get(prefix + name) for prefix in ("", "+", "$"))
        return next((node.as_block() for node in found if node), None)

    def required(self, name: str) -> Leaf:
        if leaf := self.leaf(name):
            return leaf
        raise self.error(f"{name} is missing")

    def text(self, name: str, default: str = "") -> str:
        return leaf.text() if (leaf := self.leaf(name)) else default

    def integer(self, name: str, least: int, most: int, *, default: int) -> int:
        return leaf.integer(least, most) if (leaf := self.leaf(name)) else default

    def allow_only(self, known: Collection[str]) -> None:
        for node in self.entries.values():
            if (node.bare_name if isinstance(node, Block) else node.name) not in known:
                raise node.error(f"unknown key; {suggestion(node.name, known)}")
