"""CONFIG messages: putting their fragments together, and reading each layout once."""

from typing import NamedTuple

from ...formats.datagrams.udps import MAX_CONFIG_BYTES, Header, UdpsError, decode_config
from ...formats.datagrams.udps_data import DataDecoder
from ...signals.layout import MAX_SIGNALS
from .sequencer import PARTIAL_LIFE_NS

_REMEMBERED = 2


class ConfigVersion(NamedTuple):
    """What a CONFIG says: a layout and a clock, from a counter on."""

    decoder: DataDecoder  # the same object for as long as the source repeats the same payload
    hrt_freq: int
    counter: int


class ConfigAssembler:
    def __init__(self) -> None:
        self._decoded: dict[bytes, tuple[DataDecoder, int]] = {}
        self._message = (0, 0)  # the counter and number of fragments of the one being put together
        self._fragments: dict[int, bytes] = {}
        self._bytes = 0
        self._last_ns = 0

    def add(self, header: Header, payload: bytes, now_ns: int) -> ConfigVersion | None:
        """The era, once this fragment completes its message. Raises `UdpsError` for an unreadable one."""
        if header.fragments > 1:
            whole = self._join(header, payload, now_ns)
            if whole is None:
                return None
            payload = whole
        # Every ACK brings the CONFIG again, and one of 2000 signals takes milliseconds to read.
        decoded = self._decoded.pop(payload, None)
        if decoded is None:
            layout, hrt_freq = decode_config(payload)
            decoded = DataDecoder(layout), hrt_freq
        self._decoded = dict([*self._decoded.items(), (payload, decoded)][-_REMEMBERED:])
        return ConfigVersion(*decoded, header.counter)

    def _join(self, header: Header, payload: bytes, now_ns: int) -> bytes | None:
        message = header.counter, header.fragments
        # What one copy lacks the next may bring, so fragments outlive the second between two copies.
        expired = abs(now_ns - self._last_ns) > 2 * PARTIAL_LIFE_NS
        if message != self._message or expired or self._fragments.get(header.fragment, payload) != payload:
            self._message, self._fragments, self._bytes = message, {}, 0
        self._last_ns = now_ns
        if header.fragment not in self._fragments:
            self._fragments[header.fragment] = payload
            self._bytes += len(payload)
        if self._bytes > MAX_CONFIG_BYTES:
            self._fragments, self._bytes = {}, 0
            raise UdpsError(
                f"it has over {MAX_CONFIG_BYTES} bytes, and a source has at most {MAX_SIGNALS} signals"
            )
        if len(self._fragments) < header.fragments:
            return None
        fragments, self._fragments, self._bytes = self._fragments, {}, 0
        return b"".join(fragments[index] for index in range(header.fragments))
