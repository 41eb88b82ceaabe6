"""The classic BPF programs with which Linux shares one source's datagrams between several sockets.

Such a program has no state and no clock, so it goes by the IPv4 header's identification, which senders
count up. Runs of small datagrams go to the same socket, so that few sockets need reading at a time.
"""

import ctypes
import ipaddress
import socket
import struct
from typing import Any

RUN_BYTES = 2048  # no longer datagram is steered in runs, as a run must be a small part of a socket's buffer
_RUN_BITS = 4
_LEAST_PRIME = 67  # above the 64 datagrams that the kernel joins at most
_HASH_FACTOR = 0x9E3779B1
_UDP_HEADER_BYTES = 8
_HASHED_BYTES = 32

# Linux's numbers, from asm/socket.h and linux/filter.h. A is the accumulator, and X the index register.
_SO_ATTACH_FILTER, _SO_ATTACH_REUSEPORT_CBPF = 26, 51
_IP_HEADER, _RANDOM = -0x100000, -0x1000 + 56
_LOAD_WORD, _LOAD_HALF, _LOAD_BYTE, _LOAD_HALF_AT_X, _LOAD_LENGTH = 0x20, 0x28, 0x30, 0x48, 0x80
_SET_X, _SET_X_TO_IPV4_HEADER_BYTES, _A_TO_X, _X_TO_A = 0x01, 0xB1, 0x07, 0x87
_ADD, _ADD_X, _MULTIPLY, _SHIFT_RIGHT, _MODULO = 0x04, 0x0C, 0x24, 0x74, 0x94
_SKIP, _IF_EQUAL, _IF_GREATER, _RETURN, _RETURN_A = 0x05, 0x15, 0x25, 0x06, 0x16

# Each instruction is an operation and its operand. A test adds how many to skip if true, and if false.
Program = list[tuple[int, ...]]


def steer_unicast(sock: socket.socket, count: int, run_bytes: int, peer: tuple[Any, ...] | None) -> None:
    """Share the datagrams between the `count` sockets that are bound with `sock` by `SO_REUSEPORT`.

    Those of up to `run_bytes` go in runs. With a `peer`, one more socket was bound before the others, and it
    gets what anybody else sends.
    """
    program = _choose(count, run_bytes, [(_LOAD_WORD, _RANDOM)])
    if peer:
        program = [*_return_0_unless_from(peer), *program, (_ADD, 1)]
    _attach(sock, _SO_ATTACH_REUSEPORT_CBPF, [*program, (_RETURN_A, 0)])


def accept_share(sock: socket.socket, index: int, count: int) -> None:
    """Keep only this socket's share of a multicast group, of which each of `count` sockets gets a copy."""
    program = _choose(count, _UDP_HEADER_BYTES + RUN_BYTES, _hash_content())
    _attach(sock, _SO_ATTACH_FILTER, [*program, (_IF_EQUAL, index, 0, 1), (_RETURN, -1), (_RETURN, 0)])


def accept_nothing(sock: socket.socket) -> None:
    """Make the socket drop every datagram. The kernel counts them as its drops."""
    _attach(sock, _SO_ATTACH_FILTER, [(_RETURN, 0)])


def _choose(count: int, run_bytes: int, otherwise: Program) -> Program:
    """Leave a number below `count` in A. `otherwise` gives the key if the identification is absent or 0."""
    # A joined burst adds its length to the identification. Any such step visits every residue of a prime.
    prime = next(n for n in range(max(count, _LEAST_PRIME), 1, -1) if all(n % d for d in range(2, n)))
    by_identification = [
        (_A_TO_X, 0),
        (_LOAD_LENGTH, 0),
        (_IF_GREATER, run_bytes, 3, 0),
        (_X_TO_A, 0),
        (_SHIFT_RIGHT, _RUN_BITS),
        (_SKIP, 3 + len(otherwise)),
        (_X_TO_A, 0),
        (_MODULO, prime),
        (_SKIP, len(otherwise)),
    ]
    return [
        (_LOAD_BYTE, _IP_HEADER),
        (_SHIFT_RIGHT, 4),
        (_IF_EQUAL, 4, 0, 2 + len(by_identification)),
        (_LOAD_HALF, _IP_HEADER + 4),
        (_IF_EQUAL, 0, len(by_identification), 0),
        *by_identification,
        *otherwise,
        (_MODULO, count),
    ]


def _hash_content() -> Program:
    """Hash the UDP checksum and the first bytes. Unlike a random number, it is the same for every socket."""
    program: Program = [(_X_TO_A, 0), (_SHIFT_RIGHT, 16)]
    for offset in range(_UDP_HEADER_BYTES - 2, _UDP_HEADER_BYTES + _HASHED_BYTES, 2):
        add = [(_LOAD_HALF, offset), (_ADD_X, 0), (_MULTIPLY, _HASH_FACTOR), (_A_TO_X, 0)]
        # A load past the end would drop the datagram.
        program = [(_LOAD_LENGTH, 0), (_IF_GREATER, offset + 1, 0, len(add)), *add, *program]
    return [(_SET_X, 0), *program]


def _return_0_unless_from(peer: tuple[Any, ...]) -> Program:
    address = ipaddress.ip_address(peer[0])
    address = getattr(address, "ipv4_mapped", None) or address
    if address.version == 4:
        program, address_at = [(_SET_X_TO_IPV4_HEADER_BYTES, _IP_HEADER)], _IP_HEADER + 12
    else:
        program, address_at = [(_SET_X, 40)], _IP_HEADER + 8
    words = enumerate(struct.iter_unpack(">I", address.packed))
    checks = [((_LOAD_WORD, address_at + 4 * index), word) for index, (word,) in words]
    for load, expected in [*checks, ((_LOAD_HALF_AT_X, _IP_HEADER), peer[1])]:
        program += [load, (_IF_EQUAL, expected, 1, 0), (_RETURN, 0)]
    return program


def _attach(sock: socket.socket, option: int, program: Program) -> None:
    packed = b"".join(
        struct.pack("HBBI", operation, *(skips or (0, 0)), operand % 2**32)
        for operation, operand, *skips in program
    )
    code = ctypes.create_string_buffer(packed)
    sock.setsockopt(socket.SOL_SOCKET, option, struct.pack("HP", len(program), ctypes.addressof(code)))
