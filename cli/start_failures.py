"""Which failures to start are bad configuration, which exits 2, and which may pass, which exit 1."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import zmq

from ..bus.errors import Refused, Unavailable

# A path that names the wrong thing, or a certificate that is none, is the configuration's fault.
_LASTING = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError, ssl.SSLError)


@contextmanager
def passing_failures_as_unavailable() -> Iterator[None]:
    """Raise `Unavailable` in place of a `Refused` that the state of the host caused.

    A port may be in use, an address or a name server not up, or a directory locked or not mounted yet. The
    same command can then succeed later, so a service manager should try it again.
    """
    try:
        yield
    except Refused as error:
        cause = error.__cause__ or error.__context__
        if isinstance(cause, OSError | zmq.ZMQError) and not isinstance(cause, _LASTING):
            raise Unavailable(str(error)) from cause
        raise
