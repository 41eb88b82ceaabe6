"""`streamhub sim`."""

import math
import socket
import threading
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import typer

from ..bus.errors import Refused
from ..formats.datagrams import udps
from ..formats.datagrams.udps import ETHERNET_PAYLOAD_BYTES
from ..signals.timeaxis import SECOND_NS
from ..sim.demo import DEMO_SOURCES, play_demo, serve_demo
from ..sim.generator import Generator
from ..sim.player import play
from ..sim.rows import RowSender, packed_row
from ..sim.workload import Workload
from .serving import DEFAULT_PORT, ListenOption, MulticastOption, PortOption, parse_address, serving

T = TypeVar("T")


def _option(panel: str, metavar: str | None, help_: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help_, rich_help_panel=panel)


def _choose(option: str, name: str, known: Sequence[T]) -> T:
    for candidate in known:
        if str(candidate).lower() == name.strip().lower():
            return candidate
    raise Refused(f"{option} is one of {', '.join(str(k) for k in known if k)}, not {name!r}")


def sim(
    listen: ListenOption = "127.0.0.1",
    port: PortOption = DEFAULT_PORT,
    multicast: MulticastOption = None,
    udpsender: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Send bare rows there, as a stock UDPSender does.")
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Serve the demo plant, on --port and up.")] = False,
    seconds: Annotated[float, typer.Option(min=0, metavar="S", help="Stop after this long.")] = math.inf,
    signals: Annotated[int, _option("Signals", "N", "How many: ch0, ch1, …")] = 4,
    rate: Annotated[float, _option("Signals", "HZ", "Samples a second, of each signal.")] = 1000,
    types: Annotated[str, _option("Signals", "TYPES", "int16,float64,… or all.", "--type")] = "float32",
    quant: Annotated[str, _option("Signals", "TYPE", "Quantise to uint8, int8, uint16 or int16.")] = "none",
    elements: Annotated[int, _option("Signals", "N", "Make each an array of this many samples.")] = 1,
    rows: Annotated[int, _option("Signals", "N", "ACCUMULATE this many rows in a message.")] = 1,
    min_rows: Annotated[int | None, _option("Signals", "N", "Vary the count, from this to --rows.")] = None,
    fragment_bytes: Annotated[
        int, _option("Signals", "N", "The most payload bytes in a datagram.")
    ] = ETHERNET_PAYLOAD_BYTES,
    time_mode: Annotated[str, _option("Time", "MODE", f"{', '.join(udps.TIME_MODES)}.")] = "PACKET",
    time_type: Annotated[str, _option("Time", "TYPE", "Of the time signal that other modes add.")] = "uint64",
    hrt_freq: Annotated[int, _option("Time", "HZ", "Of the packets' clock; 0 for none.")] = SECOND_NS,
    pulse_sec: Annotated[float | None, _option("Time", "S", "Send in pulses of this length.")] = None,
    pause_sec: Annotated[float, _option("Time", "S", "The silence between pulses.")] = 5,
    clock_pauses: Annotated[
        bool, _option("Time", None, "Stop the clock between pulses.", "--clock-pauses")
    ] = False,
    step_sec: Annotated[float, _option("Faults", "S", "From then on ch0 stays at 127.")] = math.inf,
    loss: Annotated[float, _option("Faults", "P", "The chance, 0 to 1, that a datagram is lost.")] = 0,
    reorder: Annotated[float, _option("Faults", "P", "That it is sent after the next.")] = 0,
    duplicate: Annotated[float, _option("Faults", "P", "That it is sent twice.")] = 0,
    drift_ppm: Annotated[float, _option("Faults", "PPM", "How fast the clock runs; negative is slow.")] = 0,
    rewind_sec: Annotated[float, _option("Faults", "S", "Rewind the clock to 0 this often.")] = math.inf,
    seed: Annotated[int, _option("Faults", "N", "The same seed gives the same noise and faults.")] = 0,
) -> None:
    """Act as a UDPS source of noisy sines, or of the demo plant."""
    group, target = parse_address("--multicast", multicast), parse_address("--udpsender", udpsender)
    if demo + bool(group) + bool(target) > 1:
        raise Refused("give only one of --demo, --multicast and --udpsender")
    names = udps.TYPES if types == "all" else types.split(",")
    try:
        workload = Workload(
            signals=signals,
            types=tuple(_choose("--type", name, udps.TYPES) for name in names),
            quant=_choose("--quant", quant, udps.QUANT_TYPES),
            rate_hz=rate,
            elements=elements,
            rows=rows,
            min_rows=min_rows,
            time_mode=_choose("--time-mode", time_mode, udps.TIME_MODES),
            time_type=_choose("--time-type", time_type, udps.TYPES),
            hrt_freq=hrt_freq,
            fragment_bytes=fragment_bytes,
            bare=bool(target),
            pulse_s=math.inf if pulse_sec is None else pulse_sec,
            pause_s=pause_sec,
            clock_pauses=clock_pauses,
            step_s=step_sec,
            drift_ppm=drift_ppm,
            rewind_s=rewind_sec,
            loss=loss,
            reorder=reorder,
            duplicate=duplicate,
            seed=seed,
        )
        generator = Generator(workload)
    except ValueError as error:
        raise Refused(str(error)) from None
    if demo and workload != Workload(pause_s=5):
        raise Refused("the demo plant has its own signals, clocks and no faults: leave those options out")
    with serving(listen, port) as stop:
        if demo:
            _serve_demo(listen, port, seconds, stop)
        elif target:
            _send_rows(generator, target, seconds, stop)
        else:
            with generator.server(host=listen, port=port, multicast=group) as server:
                typer.echo(f"{listen}:{server.port}")
                generator.run(server, stop, seconds)


def _serve_demo(listen: str, port: int, seconds: float, stop: threading.Event) -> None:
    ports = [port and port + index for index in range(len(DEMO_SOURCES))]
    if ports[-1] > 65535:
        raise Refused(f"the demo needs {len(ports)} ports from --port on, and the last port is 65535")
    with serve_demo(ports, listen) as servers:
        for server, (_, label) in zip(servers, DEMO_SOURCES, strict=True):
            typer.echo(f"{listen}:{server.port} {label}")
        play_demo(servers, stop, seconds)


def _send_rows(generator: Generator, target: tuple[str, int], seconds: float, stop: threading.Event) -> None:
    host, port = target
    with RowSender(packed_row(generator.layout), (socket.gethostbyname(host), port), host="") as sender:
        signals = "".join(
            f"\n    {s.name} = {{ Type = {s.type}  NumberOfElements = {s.elements}"
            + ("  Kind = Waveform }" if s.shape else " }")
            for s in generator.layout.signals
        )
        typer.echo(f'Sources = {{ Sim = {{ Protocol = UDPSender  Addr = "{host}"  Port = {port}')
        typer.echo(f"  Signals = {{{signals}\n}} }} }}")
        play([(sender.outlet, generator.chunks(seconds))], stop)
