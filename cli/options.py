"""The options that commands share, and the settings that they add up to."""

import functools
import inspect
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from msgspec.structs import replace

from ..bus.errors import Refused
from ..bus.settings import DEFAULT_BUS, Settings
from ..formats.cfg.tree import CfgError, Leaf
from . import configuration_values as values
from .configuration import configure, log_clocks
from .configuration_sources import ClockOptions, application_sources, option_source, read_tree

log = logging.getLogger(__name__)

_BUS_HELP = "The bus: requests on P, subscriptions on P+1, publications on P+2."
_KEYS_HELP = "The directory that `streamhub keys` wrote. A bus off loopback needs it."


@contextmanager
def refusing_bad_configuration() -> Iterator[None]:
    try:
        yield
    except CfgError as error:
        raise Refused(str(error)) from None


def _checked_bus(address: str) -> str:
    with refusing_bad_configuration():
        return values.bus_address(Leaf(name="--bus", value=address))


BusOption = Annotated[
    str,
    typer.Option(
        "--bus", envvar="STREAMHUB_BUS", metavar="tcp://HOST:P", help=_BUS_HELP, callback=_checked_bus
    ),
]
KeysOption = Annotated[str, typer.Option("--keys", envvar="STREAMHUB_KEYS", metavar="DIR", help=_KEYS_HELP)]


class _Option(NamedTuple):
    spellings: str  # the first one names the environment variable
    metavar: str
    help: str
    key: str = ""  # the file's key that it overrides
    many: Any = None  # its type, if it can be repeated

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

    def parameter(self, panel: str) -> inspect.Parameter:
        flags = self.spellings.split()
        option = typer.Option(
            *flags, envvar=self.variable, metavar=self.metavar, help=self.help, rich_help_panel=panel
        )
        annotation = Annotated[self.many or str | None, option]
        return inspect.Parameter(
            self.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )


def _history(name: str, metavar: str, help_: str, key: str) -> _Option:
    return _Option(f"--history-{name} -history-{name}", metavar, help_, f"History.{key}")


_PANELS = {
    "Sources": (
        _Option("--config --cfg -cfg", "FILE", "The hub's configuration. Options override it."),
        _Option("--source", "HOST:PORT", "Add a UDPS source. Repeatable.", many=list[str] | None),
        _Option("--marte", "APP.cfg", "Listen to an application's UDPSenders.", many=list[Path] | None),
        _Option("--time-signal", "NAME", "With --marte: the scalar that times a row. Default: Time."),
        _Option("--time-unit", "UNIT", "With --marte: s, ms, us or ns. Default: us."),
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
        _history(
            "max-mpts", "M", "Millions of points on disk, a signal; 0 is no budget.", "MaxMPtsPerSignal"
        ),
    ),
}
_OPTIONS = {option.name: option for options in _PANELS.values() for option in options}


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the hub's options in place of its first parameter, which gets their `Settings`."""
    own = list(inspect.signature(command, eval_str=True).parameters.values())[1:]
    shared = [option.parameter(panel) for panel, options in _PANELS.items() for option in options]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _OPTIONS}
        with_sources = "registry" in arguments.get("actors", ["registry"])
        command(load_settings(with_sources=with_sources, **given), **arguments)

    signature = inspect.Signature([*own, *shared])
    wrapper.__dict__["__signature__"] = signature
    wrapper.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    return wrapper


def load_settings(*, with_sources: bool = True, **given: Any) -> Settings:
    """The settings for options named as parameters: `load_settings(config="hub.cfg", port=0)`.

    Only the registry reads sources. Other actors share its file, on hosts that lack the applications'
    files or that no sender is aimed at, so they go without.
    """
    given = {name: value for name, value in given.items() if value is not None}
    sources, applications = given.pop("source", ()), given.pop("marte", ())
    leaves = {name: _OPTIONS[name].leaf(value) for name, value in given.items()}
    clock = ClockOptions(*map(leaves.get, ("time_signal", "counter_signal", "time_unit")))
    with refusing_bad_configuration():
        if not applications:
            clock.refuse_without_application()
        file = read_tree(Path(given["config"])) if "config" in given else None
        if not with_sources:
            if sources or applications:
                log.warning("--source and --marte have no effect here: give them to the registry")
            sources = applications = ()
        added = [option_source(_OPTIONS["source"].leaf(source)) for source in dict.fromkeys(sources)]
        for path in dict.fromkeys(applications):
            added += application_sources(read_tree(Path(path)), clock)
        settings = configure(file, _overrides(leaves), added, with_sources=with_sources).settings
    log_clocks(settings)
    return _with_tokens(settings)


def _overrides(leaves: dict[str, Leaf]) -> dict[str, Leaf]:
    """The options under the file's keys. Two of the Go hub's flags mean more than their keys do."""
    keys = {_OPTIONS[name].key: leaf for name, leaf in leaves.items() if _OPTIONS[name].key}
    if directory := keys.get("History.Directory"):
        keys["History.Enabled"] = Leaf(name=directory.name, value=int(bool(directory.text())))
        if not directory.text():
            del keys["History.Directory"]
    if (floor := keys.get("History.MinDiskFreeMB")) and floor.number() <= 0:
        floor.value = Settings().history.min_free_mb if floor.number() == 0 else 0
    return keys


def _with_tokens(settings: Settings) -> Settings:
    """Tokens have no option, since a command line is open to every user of the host."""
    token, view_token = (os.environ.get(name, "") for name in ("STREAMHUB_TOKEN", "STREAMHUB_VIEW_TOKEN"))
    if token and token == view_token:
        raise Refused("STREAMHUB_VIEW_TOKEN: equals STREAMHUB_TOKEN, which would give every viewer control")
    return replace(settings, gateway=replace(settings.gateway, token=token, view_token=view_token))
