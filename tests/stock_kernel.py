"""The socket buffers that a stock Linux gives a process without privileges, whatever this host allows."""

import errno
import socket

STOCK_RMEM_MAX = 212_992
_SO_RCVBUFFORCE = 33


def capped_setsockopt(rmem_max=STOCK_RMEM_MAX):
    """A replacement for `socket.socket.setsockopt` that acts as the kernel does with that `rmem_max`."""
    real = socket.socket.setsockopt

    def setsockopt(sock, level, option, value, *rest):
        if (level, option) == (socket.SOL_SOCKET, _SO_RCVBUFFORCE):
            raise PermissionError(errno.EPERM, "Operation not permitted")
        if (level, option) == (socket.SOL_SOCKET, socket.SO_RCVBUF):
            value = min(value, rmem_max)
        real(sock, level, option, value, *rest)

    return setsockopt
