"""A sender's address as three integers, the start of Linux's `sockaddr`, so that arrays can compare them."""

import socket
import struct
from collections.abc import Sequence
from functools import lru_cache

WORDS = 3
_WORDS = struct.Struct("<3q")
_IPV4, _IPV6 = 2, 10


@lru_cache(maxsize=64)
def pack_sender(host: str, port: int) -> tuple[int, ...]:
    """The integers of a numeric IPv4 or IPv6 address and a port."""
    if ":" in host:
        family, address = _IPV6, bytes(4) + socket.inet_pton(socket.AF_INET6, host.partition("%")[0])
    else:
        family, address = _IPV4, socket.inet_aton(host) + bytes(16)
    return _WORDS.unpack(family.to_bytes(2, "little") + port.to_bytes(2, "big") + address)


def describe_sender(words: Sequence[int]) -> str:
    """The address as `host:port`."""
    packed = _WORDS.pack(*words)
    host = (
        f"[{socket.inet_ntop(socket.AF_INET6, packed[8:])}]"
        if packed[0] == _IPV6
        else socket.inet_ntoa(packed[4:8])
    )
    return f"{host}:{int.from_bytes(packed[2:4], 'big')}"
