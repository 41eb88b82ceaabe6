"""What a trial sends, the process that sends it, and the check that a recording holds exactly that."""

import contextlib
from dataclasses import dataclass

import numpy as np
from harness import free_port
from msgspec.structs import replace

from streamhub.formats.recording.reader import read_recordings
from streamhub.sim.generator import Generator
from streamhub.sim.player import play
from streamhub.sim.rows import RowSender, packed_row
from streamhub.sim.workload import Workload

HEADLINE = Workload(signals=8, rows=42)
_GROUP = "239.0.0.1"


@dataclass(frozen=True)
class Load:
    """`sources` sources, s0, s1, …, each of which sends the workload with its own noise."""

    workload: Workload
    sources: int = 1
    multicast: bool = False
    joined: bool = True  # it sends bursts with UDP_SEGMENT, which reach the hub joined

    def at(self, msps):
        """At that many million samples a second, in all."""
        rate_hz = msps * 1e6 / self.sources / self.workload.signals
        return Load(replace(self.workload, rate_hz=rate_hz), self.sources, self.multicast, self.joined)

    @property
    def msps(self):
        return self.workload.rate_hz * self.workload.signals * self.sources / 1e6

    @property
    def samples_per_message(self):
        w = self.workload
        return w.signals * w.elements * (w.rows + (w.min_rows or w.rows)) / 2

    @property
    def message_hz(self):
        """Of each source."""
        return self.msps * 1e6 / self.sources / self.samples_per_message

    def generators(self, seconds):
        """Its last few messages hold a step, so that a trigger can show that it got to the end."""
        step_s = seconds - min(3 / self.message_hz, 0.15)
        return [Generator(replace(self.workload, seed=n, step_s=step_s)) for n in range(self.sources)]


def sender(load, seconds):
    """A `Worker` job. When ready it gives the hub's `Sources` block, and at the end, how late it was."""
    generators = load.generators(seconds)
    with contextlib.ExitStack() as stack:
        sources, blocks = zip(*(_open(generator, load.multicast) for generator in generators), strict=True)
        outlets = [stack.enter_context(source).outlet for source in sources]
        for outlet in outlets:
            outlet.segments &= load.joined
        yield "Sources = {\n" + "".join(f"s{n} = {{ {block} }}\n" for n, block in enumerate(blocks)) + "}\n"
        yield play([(outlet, g.chunks(seconds)) for outlet, g in zip(outlets, generators, strict=True)])


def _open(generator, multicast):
    if generator.workload.bare:
        port = free_port()
        signals = " ".join(
            f"{s.name} = {{ Type = {s.type} NumberOfElements = {s.elements}"
            + (" Kind = Waveform }" if s.shape else " }")
            for s in generator.layout.signals
        )
        block = f'Protocol = UDPSender Addr = "127.0.0.1" Port = {port} Signals = {{ {signals} }}'
        return RowSender(packed_row(generator.layout), ("127.0.0.1", port)), block
    group = (_GROUP, free_port()) if multicast else None
    server = generator.server(multicast=group)
    block = f'Addr = "127.0.0.1" Port = {server.port}'
    return server, block + (f' MulticastGroup = "{_GROUP}" DataPort = {group[1]}' if group else "")


class Sent:
    """What left one source, which is all that it made but for what the workload loses on purpose."""

    def __init__(self, generator, seconds):
        self._generator = generator
        self._kept = []  # for each loop, whether each of its messages went
        for datagrams, _ in generator.chunks(seconds):
            self._kept.append(np.bincount(datagrams.message, minlength=len(generator.rows)) > 0)
        self.messages = sum(int(kept.sum()) for kept in self._kept)
        self.rows = sum(int(generator.rows[kept].sum()) for kept in self._kept)

    def _table(self, loop):
        """A loop's rows as bytes, without the clock signals that come first in a row."""
        generator, rows = self._generator, int(self._generator.rows.sum())
        natives = (generator.layout.signals[i].native(generator.wave(i, loop)) for i in generator.waves)
        return np.hstack([values.view(np.uint8).reshape(rows, -1) for values in natives])

    def first_wrong_row(self, recording):
        """None if the recording, which has the right number of rows, has the right bytes in each."""
        generator, first = self._generator, min(self._generator.waves)
        row, row_bytes, plain = 0, recording.files[0].row_bytes, self._table(0)
        buffer = np.empty((len(plain), row_bytes), np.uint8)
        with contextlib.closing(_RowReader(recording.files)) as reader:
            for loop, kept in enumerate(self._kept):
                table = plain if generator.wave(first, loop) is generator.waves[first] else self._table(loop)
                expected = table if kept.all() else table[kept.repeat(generator.rows)]
                found = reader.fill(buffer[: len(expected)])[:, row_bytes - table.shape[1] :]
                if not np.array_equal(found, expected):
                    return row + int((found != expected).any(axis=1).argmax())
                row += len(expected)
        return None


class _RowReader:
    """The rows of a rotated run, in order."""

    def __init__(self, files):
        self._files, self._open, self._left = iter(files), None, 0

    def fill(self, rows):
        rest = rows
        while len(rest):
            if not self._left:
                self.close()
                file = next(self._files)
                self._open, self._left = file.path.open("rb"), file.rows
                self._open.seek(file.header_bytes)
                continue
            count = min(len(rest), self._left)
            self._open.readinto(rest[:count])
            rest, self._left = rest[count:], self._left - count
        return rows

    def close(self):
        if self._open:
            self._open.close()


def check_recordings(directory, sent):
    """What is wrong with the recordings, given a `Sent` for each source."""
    recordings = {recording.source: recording for recording in read_recordings([directory])}
    for source, expected in sent.items():
        rows = recordings[source].rows if source in recordings else 0
        if rows != expected.rows:
            yield f"{source}'s recording has {rows} of {expected.rows} rows"
        elif (row := expected.first_wrong_row(recordings[source])) is not None:
            yield f"{source}'s recording is wrong from row {row}"
