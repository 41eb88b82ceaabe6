"""Reassembling CONFIG messages from their fragments, and decoding each distinct one only once."""

from typing import NamedTuple

from ...formats.datagrams.udps import MAX_CONFIG_BYTES, Header, UdpsError, decode_config
from ...formats.datagrams.udps_data import DataDecoder
from ...signals.layout import MAX_SIGNALS
from .sequencer import FRAGMENT_TIMEOUT_NS

_CACHED_CONFIGS = 2


class ConfigVersion(NamedTuple):
    """A decoded CONFIG: the layout and clock frequency that apply from `counter` on."""

    decoder: DataDecoder  # the same object for as long as the source repeats the same payload
    hrt_freq: int
    counter: int


class ConfigAssembler:
    def __init__(self) -> None:
        self._decoded: dict[bytes, tuple[DataDecoder, int]] = {}
        self._message = (0, 0)  # the counter and fragment count of the message being reassembled
        self._fragments: dict[int, bytes] = {}
        self._bytes = 0
        self._last_ns = 0

    def add(self, header: Header, payload: bytes, now_ns: int) -> ConfigVersion | None:
        """Return the CONFIG if this fragment completes it. Raises `UdpsError` if it is unreadable."""
        if header.fragments > 1:
            if (whole := self._join(header, payload, now_ns)) is None:
                return None
            payload = whole
        # The source answers every ACK with its CONFIG, and one of 2000 signals takes milliseconds to decode.
        decoded = self._decoded.pop(payload, None)
        if decoded is None:
            layout, hrt_freq = decode_config(payload)
            decoded = DataDecoder(layout), hrt_freq
        self._decoded = dict([*self._decoded.items(), (payload, decoded)][-_CACHED_CONFIGS:])
        return ConfigVersion(*decoded, header.counter)

    def _join(self, header: Header, payload: bytes, now_ns: int) -> bytes | None:
        message = header.counter, header.fragments
        # The next copy, a second later, may bring the missing fragments, so keep these until then.
        expired = abs(now_ns - self._last_ns) > 2 * FRAGMENT_TIMEOUT_NS
        if message != self._message or expired or self._fragments.get(header.fragment, payload) != payload:
            self._message, self._fragments, self._bytes = message, {}, 0
        self._last_ns = now_ns
        if header.fragment not in self._fragments:
            self._fragments[header.fragment] = payload
            self._bytes += len(payload)
        if self._bytes > MAX_CONFIG_BYTES:
            self._fragments, self._bytes = {}, 0
            raise UdpsError(f"it has over {MAX_CONFIG_BYTES} bytes; the limit is {MAX_SIGNALS} signals")
        if len(self._fragments) < header.fragments:
            return None
        fragments, self._fragments, self._bytes = self._fragments, {}, 0
        return b"".join(fragments[index] for index in range(header.fragments))
