"""CURVE keys, and who may join the bus.

A key directory holds these, in ZeroMQ's certificate format:

    broker.key           the broker's public key; every host has it
    broker.key_secret    on the broker's host alone
    client.key_secret    this host's own key pair
    clients/*.key        on the broker's host: the public keys that it admits
"""

import logging
from collections.abc import Callable
from pathlib import Path

import zmq

from .errors import Refused
from .throttled_log import ThrottledLog

BROKER = "broker"
CLIENT = "client"
ADMITTED = "clients"


def secure_client(socket: zmq.Socket, keys: Path) -> None:
    """Give a socket this host's keys before it connects. Raises `Refused` if they cannot be read."""
    socket.curve_serverkey = _load(keys / f"{BROKER}.key")[0]
    socket.curve_publickey, socket.curve_secretkey = _load_pair(keys / f"{CLIENT}.key_secret")


def secure_broker(sockets: list[zmq.Socket], keys: Path) -> Callable[[], None]:
    """Admit only the listed keys on endpoints bound from now on. Return a function that stops the check."""
    from zmq.auth.thread import ThreadAuthenticator

    public, secret = _load_pair(keys / f"{BROKER}.key_secret")
    # Without an authenticator CURVE encrypts, but admits any key.
    authenticator = ThreadAuthenticator(sockets[0].context)
    authenticator.start()
    authenticator.configure_curve_callback(credentials_provider=_AdmittedKeys(keys / ADMITTED))
    for socket in sockets:
        socket.curve_publickey, socket.curve_secretkey, socket.curve_server = public, secret, True
    return authenticator.stop


class _AdmittedKeys:
    """Reads the directory at each handshake, so that keys can be added and removed without a restart."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._throttled_log = ThrottledLog(logging.getLogger(__name__))

    def callback(self, domain: str, key: bytes) -> bool:
        from zmq.auth.certs import load_certificates

        try:
            if key in load_certificates(self._directory):
                return True
            self._throttled_log.warn("key", f"the bus refused a key that is not in {self._directory}")
        except (OSError, ValueError) as error:
            self._throttled_log.warn(
                "keys", f"the bus refuses all keys: it cannot read {self._directory}: {error}"
            )
        return False


def _load(path: Path) -> tuple[bytes, bytes | None]:
    from zmq.auth.certs import load_certificate

    try:
        return load_certificate(path)
    except (OSError, ValueError) as error:
        raise Refused(f"cannot read the key {path}: {error}; `streamhub keys` makes keys") from error


def _load_pair(path: Path) -> tuple[bytes, bytes]:
    public, secret = _load(path)
    if secret is None:
        raise Refused(f"{path} holds no secret key")
    return public, secret
