"""Resolving host names without making the other sources wait for a name server."""

import socket
import threading
from collections.abc import Callable

from ...bus.actor import Link
from .udp_sockets import Address


def resolve(host: str, port: int, flags: int = 0) -> Address:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM, flags=flags)
    except ValueError as error:
        raise OSError(f"invalid host name: {error}") from error
    # MARTe2 speaks IPv4, and "localhost" often gives ::1 first.
    family, *_, sockaddr = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return Address(family, sockaddr)


def look_up(link: Link, host: str, port: int, on_found: Callable[[Address | OSError], None]) -> None:
    """Call `on_found` on the actor's thread with the address or the error; at once if `host` is numeric."""

    def ask() -> None:
        try:
            found = resolve(host, port)
        except OSError as error:
            found = error
        link.call_soon(lambda: on_found(found))

    try:
        address = resolve(host, port, socket.AI_NUMERICHOST)
    except OSError:
        # A daemon thread, because the process would wait for an executor's thread when it exits.
        threading.Thread(target=ask, name="resolver", daemon=True).start()
    else:
        on_found(address)
