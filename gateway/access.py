"""Who may connect, and who may change things."""

import logging
import re
import secrets
from http import HTTPStatus
from pathlib import Path
from urllib.parse import parse_qs, quote

import msgspec
from websockets.http11 import Request

from ..bus.errors import Refused
from ..bus.settings import Settings
from ..bus.sockets import is_loopback
from ..formats.atomic import replace_file

_VARIABLES = {"control": "STREAMHUB_TOKEN", "view": "STREAMHUB_VIEW_TOKEN"}

log = logging.getLogger(__name__)


class Denied(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Tokens(msgspec.Struct, frozen=True):
    control: str
    view: str


class Access:
    def __init__(self, settings: Settings) -> None:
        gateway = settings.gateway
        self._loopback = is_loopback(gateway.listen)
        self._origins = {origin.lower().rstrip("/") for origin in gateway.allowed_origins}
        needs_token = not self._loopback or gateway.token or gateway.view_token
        self.tokens = _tokens(settings) if needs_token else None
        self._given = {gateway.token, gateway.view_token}

    def links(self, url: str) -> list[str]:
        """The lines to print once the hub is ready. A token that the user gave is named, and never shown."""
        lines = [url]
        for role, token in (msgspec.structs.asdict(self.tokens) if self.tokens else {}).items():
            shown = f"${_VARIABLES[role]}" if token in self._given else quote(token)
            lines.append(f"{role + ':':9}{url}?token={shown}")
        return lines

    def check_sender(self, request: Request) -> None:
        """Raise `Denied` for a foreign Host or Origin, so that no web site can use its visitor's browser."""
        host = "".join(request.headers.get_all("Host")).lower()
        if self._loopback and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
            raise Denied(
                HTTPStatus.FORBIDDEN, "this hub listens on loopback, so Host must be a loopback name"
            )
        for origin in map(str.lower, request.headers.get_all("Origin")):
            if origin not in self._origins and origin not in (f"http://{host}", f"https://{host}"):
                raise Denied(HTTPStatus.FORBIDDEN, "this Origin is not in AllowedOrigins")

    def may_change(self, request: Request) -> bool:
        """Return True for control access and False for view access. Raises `Denied` without a valid token."""
        if self.tokens is None:
            return True
        offered = parse_qs(request.path.partition("?")[2]).get("token", [])
        for header in request.headers.get_all("Authorization"):
            scheme, _, token = header.partition(" ")
            offered += [token.strip()] if scheme.lower() == "bearer" else []
        for may_change, token in ((True, self.tokens.control), (False, self.tokens.view)):
            if any(secrets.compare_digest(each.encode(errors="replace"), token.encode()) for each in offered):
                return may_change
        raise Denied(HTTPStatus.UNAUTHORIZED, "this hub needs a token: use a link that it printed")


def _tokens(settings: Settings) -> Tokens:
    given = Tokens(settings.gateway.token, settings.gateway.view_token)
    if given.control and given.control == given.view:
        raise Refused("the view token is the same as the control token, so every viewer would have control")
    if given.control and given.view:
        return given
    path = Path(settings.data_dir, "tokens.json")
    try:
        if (saved := _saved_tokens(path)) is None:
            saved = Tokens(secrets.token_urlsafe(24), secrets.token_urlsafe(24))
            replace_file(path, msgspec.json.encode(saved), mode=0o600)
    except OSError as error:
        raise Refused(f"cannot keep the tokens in {path}: {error}") from error
    return Tokens(given.control or saved.control, given.view or saved.view)


def _saved_tokens(path: Path) -> Tokens | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Tokens)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        log.warning("%s is damaged, so there are new tokens, and the old links no longer work", path)
        return None
