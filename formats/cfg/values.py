"""Readers for the paths, addresses and lists in the hub's configuration. They raise `CfgError`."""

import ipaddress
import re
from pathlib import Path
from typing import Literal

from .tree import Block, Leaf, excerpt

ADDRESS = re.compile(r"[\w.:%-]{1,253}", re.ASCII)
_HOST_NAME = re.compile(r"(?![0-9.]*$)[A-Za-z0-9_]([A-Za-z0-9_-]{0,62})(\.[A-Za-z0-9_-]{1,63})*\.?")
_WINDOWS_PATH = re.compile(r"[\\\n\r\t]|^[A-Za-z]:/")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/?#@\s*]+")
_SWITCH = {"1": True, "0": False, "true": True, "false": False, "yes": True, "no": False}


def read_tree(path: Path) -> Block:
    from .parser import read_cfg  # lark is slow to import, and a hub may have no file

    return read_cfg(path)


def readable_bytes(count: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} TB"


def switch(leaf: Leaf) -> bool:
    return _SWITCH[leaf.choice(_SWITCH)]


def path(leaf: Leaf) -> str:
    """An absolute path. A relative one starts at the file, or at the working directory for an option."""
    text = leaf.text()
    if not text:
        raise leaf.error("is empty")
    if leaf.file and _WINDOWS_PATH.search(text):
        raise leaf.error(
            f"{excerpt(text)} is a Windows path, and in this syntax a backslash starts an escape;"
            " write a path on the hub's host, with /"
        )
    try:
        return str((Path(leaf.file).parent / Path(text).expanduser()).resolve())
    except (OSError, RuntimeError) as error:
        raise leaf.error(f"{excerpt(text)} is not a usable path: {error}") from None


def host(leaf: Leaf, text: str = "") -> str:
    """The leaf's value, or the part of it in `text`, checked to be an IP address or a host name."""
    text = text or leaf.text()
    if not (ADDRESS.fullmatch(text) and (ip_address(text) or _HOST_NAME.fullmatch(text))):
        raise leaf.error(f"{excerpt(text)} is not an IP address or a host name")
    return text


def host_and_port(leaf: Leaf, text: str, *, last_port: int = 65535) -> tuple[str, int]:
    name, _, port = text.rpartition(":")
    if not name or not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) <= last_port:
        raise leaf.error(f"{excerpt(text)} is not HOST:PORT with a port from 1 to {last_port}")
    return host(leaf, name.removeprefix("[").removesuffix("]")), int(port)


def ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def is_multicast(text: str) -> bool:
    address = ip_address(text)
    return address is not None and address.is_multicast


def bus_address(leaf: Leaf) -> str:
    text = leaf.text()
    if not text.startswith("tcp://"):
        raise leaf.error(f"{excerpt(text)} is not tcp://HOST:PORT{_comment_hint(leaf)}")
    text = text.replace("tcp://*:", "tcp://0.0.0.0:")
    host_and_port(leaf, text.removeprefix("tcp://"), last_port=65533)  # the bus takes three ports
    return text


def origins(leaf: Leaf) -> tuple[str, ...]:
    found = tuple(word.lower().removesuffix("/") for word in " ".join(leaf.texts()).replace(",", " ").split())
    for origin in found:
        if not _ORIGIN.fullmatch(origin):
            raise leaf.error(f"{excerpt(origin)} is not like http://host:8099{_comment_hint(leaf)}")
    return found


def signal_keys(leaf: Leaf) -> Literal["all"] | tuple[str, ...]:
    """Accept `all`, comma-separated keys, or a vector of keys, whose names may then contain commas."""
    words = leaf.texts() if isinstance(leaf.value, list) else leaf.text().split(",")
    keys = tuple(word.strip() for word in words if word.strip())
    if [key.lower() for key in keys] == ["all"]:
        return "all"
    for key in keys or ("",):
        if not re.fullmatch(r"[^:]+:.+", key):
            raise leaf.error(f'{excerpt(key)} is neither "all" nor a key like source:signal')
    return keys


def _comment_hint(leaf: Leaf) -> str:
    return "; quote it, since // starts a comment" if leaf.bare else ""
