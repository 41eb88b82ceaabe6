"""The options that commands share, and the settings that result from them."""

import functools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from msgspec.structs import replace

from ..bus.errors import Refused
from ..bus.settings import DEFAULT_BUS, Settings
from ..formats.cfg import values
from ..formats.cfg.row_formats import ClockOptions
from ..formats.cfg.tree import CfgError, Leaf
from .configuration import configure
from .configuration_sources import marte_sources, option_source

log = logging.getLogger(__name__)

_BUS_HELP = "The bus: requests on P, subscriptions on P+1, publications on P+2."
_KEYS_HELP = "The directory that `streamhub keys` wrote. A bus off loopback needs it."


@contextmanager
def refusing_bad_configuration() -> Iterator[None]:
    try:
        yield
    except CfgError as error:
        raise Refused(str(error)) from None


def refuse_clock_options(clock: ClockOptions) -> None:
    if given := clock.time or clock.counter or clock.unit:
        raise given.error("is for an application; a hub's file has TimeSignal, CounterSignal and TimeUnit")


def _checked_bus(address: str) -> str:
    with refusing_bad_configuration():
        return values.bus_address(Leaf(name="--bus", value=address))


_BUS = typer.Option(envvar="STREAMHUB_BUS", metavar="tcp://HOST:P", help=_BUS_HELP, callback=_checked_bus)
BusOption = Annotated[str, _BUS]
KeysOption = Annotated[str, typer.Option("--keys", envvar="STREAMHUB_KEYS", metavar="DIR", help=_KEYS_HELP)]


class _Option(NamedTuple):
    spellings: str  # the first one names the environment variable
    metavar: str
    help: str
    key: str = ""  # the file's key that it overrides
    list_type: Any = None  # its type, if it can be repeated

    @property
    def flag(self) -> str:
        return self.spellings.split()[0]

    @property
    def name(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")

    @property
    def variable(self) -> str:
        return f"STREAMHUB_{self.name.upper()}"

    def leaf(self, value: object) -> Leaf:
        from_environment = os.environ.get(self.variable) == value
        return Leaf(name=self.variable if from_environment else self.flag, value=str(value))

    def parameter(self, panel: str) -> Parameter:
        flags = self.spellings.split()
        option = typer.Option(
            *flags, envvar=self.variable, metavar=self.metavar, help=self.help, rich_help_panel=panel
        )
        annotation = Annotated[self.list_type or str | None, option]
        return Parameter(self.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _history(name: str, metavar: str, help_: str, key: str) -> _Option:
    return _Option(f"--history-{name} -history-{name}", metavar, help_, f"History.{key}")


_PANELS = {
    "Sources": (
        _Option("--config --cfg -cfg", "FILE", "The hub's configuration. Options override it."),
        _Option("--source", "HOST:PORT", "Add a UDPS source. Repeatable.", list_type=list[str] | None),
        _Option("--marte", "APP.cfg", "Listen to an application's UDPSenders.", list_type=list[Path] | None),
        _Option("--time-signal", "NAME", "With --marte: the scalar that times a row. Default: Time."),
        _Option("--time-unit", "UNIT", "With --marte: s, ms, us or ns. Default: worked out."),
        _Option("--counter-signal", "NAME", "With --marte: the cycle counter. Default: Counter."),
    ),
    "Network": (
        _Option("--port -port", "N", "The gateway's port; 0 takes any free one. Default: 8090.", "WSPort"),
        _Option("--listen", "ADDR", "The gateway's address. Default: 127.0.0.1.", "Listen"),
        _Option("--allowed-origins", "URLS", "Other pages that may open the WebSocket.", "AllowedOrigins"),
        _Option("--tls-cert", "FILE", "Serve HTTPS with this PEM certificate chain.", "TlsCert"),
        _Option("--tls-key", "FILE", "The certificate's private key.", "TlsKey"),
        _Option("--bus", "tcp://HOST:P", f"{_BUS_HELP} Default: {DEFAULT_BUS}.", "Bus"),
        _Option("--keys", "DIR", _KEYS_HELP, "Keys"),
    ),
    "Memory and disk": (
        _Option("--data-dir", "DIR", "History, recordings and state. Default: ./streamhub-data.", "DataDir"),
        _Option("--max-points --maxPoints -maxPoints", "N", "The least capacity of any ring.", "MaxPoints"),
        _Option("--ring-mpts -ring-mpts", "M", "Millions of samples in memory, a signal.", "RingMPts"),
        _history("dir", "DIR", "Where history goes; empty turns it off.", "Directory"),
        _history("window-sec", "S", "Keep the active window, and no less than this.", "WindowSec"),
        _history("decimation", "N", "Keep the two extremes of each 2N samples.", "Decimation"),
        _history("flush-sec", "S", "Seconds between flushes. Default: 5.", "FlushIntervalSec"),
        _history("min-free-mb", "MB", "Pause below this; 0 means 500, negative never.", "MinDiskFreeMB"),
        _history("max-mpts", "M", "Million points a signal on disk; 0 is no limit.", "MaxMPtsPerSignal"),
    ),
}
_OPTIONS = {option.name: option for options in _PANELS.values() for option in options}


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter with the hub's options, and pass it the resulting `Settings`."""
    own = list(signature(command, eval_str=True).parameters.values())[1:]
    shared = [option.parameter(panel) for panel, options in _PANELS.items() for option in options]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _OPTIONS}
        with_sources = "registry" in arguments.get("actors", ["registry"])
        command(load_settings(with_sources=with_sources, **given), **arguments)

    wrapper.__dict__["__signature__"] = Signature([*own, *shared])
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
    return wrapper


def load_settings(*, with_sources: bool = True, **given: Any) -> Settings:
    """Return the settings for options given by name: `load_settings(config="hub.cfg", port=0)`.

    Raises `Refused` for bad configuration. Only the registry needs `with_sources`. Other actors share its
    file, but their hosts may lack the applications' files, or not be the senders' destination.
    """
    given = {name: value for name, value in given.items() if value is not None}
    sources, applications = given.pop("source", ()), given.pop("marte", ())
    leaves = {name: _OPTIONS[name].leaf(value) for name, value in given.items()}
    clock = ClockOptions(*map(leaves.get, ("time_signal", "counter_signal", "time_unit")))
    with refusing_bad_configuration():
        if not applications:
            refuse_clock_options(clock)
        file = values.read_tree(Path(given["config"])) if "config" in given else None
        if not with_sources:
            if sources or applications:
                log.warning("--source and --marte have no effect here: give them to the registry")
            sources = applications = ()
        added = [option_source(_OPTIONS["source"].leaf(source)) for source in dict.fromkeys(sources)]
        for path in dict.fromkeys(applications):
            added += marte_sources(values.read_tree(Path(path)), clock)
        settings, configured = configure(file, _overrides(leaves), added, with_sources=with_sources)
    for source, *_ in configured:
        if description := source.describe_clock():
            log.info("%s on %s:%d: %s", source.id, source.addr, source.port, description)
    return _with_tokens(settings)


def _overrides(leaves: dict[str, Leaf]) -> dict[str, Leaf]:
    """The options by the file's key that each overrides. Two of the Go hub's flags need translating."""
    keys = {_OPTIONS[name].key: leaf for name, leaf in leaves.items() if _OPTIONS[name].key}
    if directory := keys.get("History.Directory"):
        keys["History.Enabled"] = Leaf(name=directory.name, value=int(bool(directory.text())))
        if not directory.text():
            del keys["History.Directory"]
    if (min_free := keys.get("History.MinDiskFreeMB")) and min_free.number() <= 0:
        min_free.value = Settings().history.min_free_mb if min_free.number() == 0 else 0
    return keys


def _with_tokens(settings: Settings) -> Settings:
    """Read the tokens from the environment only, since every user of the host can read a command line."""
    token, view_token = (os.environ.get(name, "") for name in ("STREAMHUB_TOKEN", "STREAMHUB_VIEW_TOKEN"))
    if token and token == view_token:
        raise Refused("STREAMHUB_VIEW_TOKEN: equals STREAMHUB_TOKEN, which would give every viewer control")
    return replace(settings, gateway=replace(settings.gateway, token=token, view_token=view_token))
