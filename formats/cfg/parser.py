"""A parser for MARTe2's StandardParser syntax. docs/configuration.md lists where the two differ."""

import json
import re
from collections import deque
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from .numbers import CAST_TYPES, convert, is_number
from .tree import MAX_DEPTH, MAX_FILE_BYTES, Block, CfgError, Leaf, Node, Value, excerpt, typo_advice

_GRAMMAR = r"""
start: _entry*
_entry: block | leaf | cast | expression
block: _atom _IS _OPEN _entry+ _CLOSE
leaf: _atom _IS _value
cast: _atom _IS "(" _atom ")" _value
expression: _atom _IS "(" _atom "|" _atom ")"
_value: _atom | vector | matrix
matrix: _OPEN vector+ _CLOSE
vector: _OPEN _atom+ _CLOSE
_atom: WORD | QUOTED

_IS: "="
_OPEN: "{"
_CLOSE: "}"
QUOTED: /"(?:[^"\\]++|\\.)*+"/s
WORD: /(?!")(?:[^ \t\r\n,={}()|\/]++|\/(?![\/*]))++/
%ignore /(?:[ \t\r\n,]++|\/\/[^\r\n]*+|\/\*.*?(?:\*\/|\Z))++/s
"""
_ESCAPE = re.compile(r'\\([ntr"\\])')
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", '"': '"', "\\": "\\"}
_DIRECTIVES = ("#include", "#define", "#if", "#ifdef", "#ifndef", "#pragma")
_TOO_DEEP = f"blocks are nested deeper than the limit of {MAX_DEPTH}"


@dataclass
class _Fault(Exception):
    line: int | None
    cause: str


def read_cfg(path: Path) -> Block:
    """Read and parse a file. Raises `CfgError` with the line and the cause."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise CfgError(f"{path}: cannot be read: {error.strerror}") from None
    return parse_cfg(data, str(path))


def parse_cfg(data: bytes, file: str) -> Block:
    if len(data) > MAX_FILE_BYTES:
        raise CfgError(f"{file}: is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    text = data.decode(json.detect_encoding(data), errors="replace")
    try:
        root = _parse(text)
        _set_file(root, file, depth=0)
    except _Fault as fault:
        raise CfgError(f"{file}:{fault.line or 1}: {fault.cause}") from None
    return root


def _parse(text: str) -> Block:
    if "\0" in text:
        raise _Fault(text.count("\n", 0, text.index("\0")) + 1, "holds a NUL byte, so it is not a text file")
    parser = _parser().parse_interactive(text)
    history = _TokenHistory()
    try:
        for token in parser.iter_parse():
            history.follow(token)
        root: Any = parser.feed_eof()
    except UnexpectedCharacters as error:  # every character but a lone quote starts some token
        unclosed = _Fault(error.line, _unclosed(text, error.pos_in_stream or 0))
        raise history.runaway_string() or unclosed from None
    except UnexpectedToken as error:
        raise history.runaway_string() or history.explain(error.token) from None
    return root


def _unclosed(text: str, start: int) -> str:
    opening = text[start : start + 200].splitlines()[0]
    advice = typo_advice(opening)
    if '\\"' in opening:
        advice = "a backslash escapes the quote after it; write paths with /"
    return f"the string {excerpt(opening)} is never closed" + (f": {advice}" if advice else "")


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Builder())


class _TokenHistory:
    """The most recent tokens and the open braces: enough to limit nesting and to explain a syntax error."""

    def __init__(self) -> None:
        self._recent: deque[Token] = deque(maxlen=6)
        self._open: list[Token] = []  # the name of each open brace

    def follow(self, token: Token) -> None:
        if token.type == "_OPEN":
            self._open.append(self._recent[-2] if len(self._recent) > 1 else token)
            if len(self._open) > MAX_DEPTH + 2:  # a matrix adds two braces and no block
                raise _Fault(token.line, _TOO_DEEP)
        elif token.type == "_CLOSE" and self._open:
            self._open.pop()
        self._recent.append(token)

    def runaway_string(self) -> _Fault | None:
        """A string that lacks its closing quote ends at the next string's opening one."""
        for token in self._recent:
            if token.type == "QUOTED" and ("\n" in token or token.rstrip('" ').endswith("=")):
                return _Fault(token.line, _unclosed(token[:-1], 0))
        return None

    def explain(self, found: Token) -> _Fault:
        for token in self._recent:
            if token.type == "WORD" and (advice := typo_advice(token)):
                return _Fault(token.line, f"at {excerpt(token.value)}, {advice}")
            if token.value in _DIRECTIVES:
                return _Fault(token.line, f"{token} needs the C preprocessor; give the output of `cpp -P`")
            if token.type == "WORD" and token.startswith("#"):
                return _Fault(token.line, "# does not start a comment; write //")
        at_end = found.type == "$END"
        before = list(self._recent)[: None if at_end else -1]
        is_value = len(before) > 1 and before[-2].type == "_IS"
        match [token.type for token in before[-3:]], found.type:
            case [*_, "WORD" | "QUOTED", "_IS"], "_CLOSE" | "$END":
                return _key_error(before[-2], "has no value")
            case ["WORD" | "QUOTED", "_IS", "WORD" | "QUOTED"], "_IS":
                return _key_error(before[-3], "has no value")
            case ["WORD" | "QUOTED", "_IS", "_OPEN"], "_CLOSE":
                return _key_error(before[-3], "MARTe2 allows no empty { }; leave it out")
            case _, "$END" if self._open:
                return _key_error(self._open[-1], "its { is never closed")
            case [*_, "WORD" | "QUOTED"], _ if found.type != "_IS" and not is_value:
                cause = "is not followed by =; a value with a space or a comma needs quotes"
                return _Fault(before[-1].line, f"{excerpt(before[-1].value)} {cause}")
        if at_end:
            return _Fault(before[-1].line, "the file ends in the middle of an entry")
        return _Fault(found.line, f"{excerpt(found.value)} is not expected here")


def _key_error(key: Token, cause: str) -> _Fault:
    return _Fault(key.line, f"{_text(key)[:100]}: {cause}")


def _text(token: Token) -> str:
    text = token[1:-1] if token.type == "QUOTED" else token.value.removesuffix('"')
    return _ESCAPE.sub(lambda match: _ESCAPED[match[1]], text) if "\\" in text else text


def _is_number(token: Token) -> bool:
    return token.type == "WORD" and is_number(token)


def _name(token: Token) -> str:
    if _is_number(token):
        raise _Fault(token.line, f"the number {_text(token)[:100]} cannot be a name unless it is quoted")
    return _text(token)


_Written = Token | list[Token] | list[list[Token]]


def _value(name: Token, written: _Written, type_: str | None) -> Value:
    if isinstance(written, list):
        return [_value(name, item, type_) for item in written]
    value = convert(_text(written), type_) if type_ else _text(written)
    if value is None:
        cause = f"{excerpt(_text(written))} cannot be cast to {type_}"
        raise _Fault(written.line, f"{_text(name)[:100]}: {cause}")
    return value


def _leaf(name: Token, written: _Written, type_: str | None = None) -> Leaf:
    tokens = [written]
    if isinstance(written, list):
        rows = [row if isinstance(row, list) else [row] for row in written]
        tokens = [token for row in rows for token in row]
        if len({len(row) for row in rows}) > 1:
            raise _key_error(name, "the rows of a matrix must be equally long")
        if len({_is_number(token) for token in tokens}) > 1:
            raise _key_error(name, "a list cannot mix numbers and text; quote them all")
    bare = all(isinstance(token, Token) and token.type == "WORD" for token in tokens)
    value = _value(name, written, type_)
    return Leaf(name=_name(name), line=name.line or 0, value=value, type=type_, bare=bare)


def _add_entry(parent: Block, node: Node) -> None:
    """Add an entry. A dotted block name opens nested blocks, or continues those just before it."""
    if isinstance(node, Block):
        *outer, node.name = node.name.split(".", MAX_DEPTH)
        for name in outer:
            last = next(reversed(parent.entries.values()), None)
            if not (isinstance(last, Block) and last.name == name):
                _add_entry(parent, last := Block(name=name, line=node.line))
            parent = last
        if taken := parent.entries.get(node.name):
            raise _Fault(node.line, f"{node.name[:100]}: the name is already used on line {taken.line}")
    node.parent = parent
    parent.entries[node.name] = node


def _with_entries(block: Block, entries: tuple[Node, ...]) -> Block:
    for node in entries:
        _add_entry(block, node)
    return block


def _set_file(block: Block, file: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise _Fault(block.line, _TOO_DEEP)
    block.file = file
    for node in block.entries.values():
        node.file = file
        if isinstance(node, Block):
            _set_file(node, file, depth + 1)


@v_args(inline=True)
class _Builder(Transformer[Token, Block]):
    def start(self, *entries: Node) -> Block:
        return _with_entries(Block(name=""), entries)

    def block(self, name: Token, *entries: Node) -> Block:
        return _with_entries(Block(name=_name(name), line=name.line or 0), entries)

    def leaf(self, name: Token, written: _Written) -> Leaf:
        return _leaf(name, written)

    def cast(self, name: Token, type_: Token, written: _Written) -> Leaf:
        return _leaf(name, written, _text(type_) if _text(type_) in CAST_TYPES else None)

    def expression(self, name: Token, type_: Token, text: Token) -> Leaf:
        line = name.line or 0
        return Leaf(name=_name(name), line=line, value=_text(text), type=_text(type_), expression=True)

    def vector(self, *tokens: Token) -> list[Token]:
        return list(tokens)

    def matrix(self, *rows: list[Token]) -> list[list[Token]]:
        return list(rows)
