"""Everything on the gateway's port that is not the WebSocket: the scope, health, metrics and downloads."""

import contextlib
import mimetypes
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote, unquote

from websockets.asyncio.server import ServerConnection
from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from ..bus.errors import HubError, Refused
from ..bus.messages.files import CHUNK_BYTES
from ..client import files
from . import metrics
from .access import Access, Denied
from .gateway import Gateway
from .outbox import encode_json

MAX_CLIENTS = 256

_STATIC = Path(__file__).with_name("static")
_DOWNLOADS = {"recordings": "recorder", "captures": "store"}
_DOWNLOAD_BYTES = 3 * CHUNK_BYTES  # the first chunk, the current one, and its copy in the socket's buffer
_JSON = "application/json"
_HEADERS = {
    "Connection": "close",
    "Cache-Control": "no-cache",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'self'",
}


class Routes:
    def __init__(self, gateway: Gateway, access: Access) -> None:
        self._gateway = gateway
        self._access = access
        # Only the files listed here are served, which rules out path traversal.
        found = (path for path in _STATIC.rglob("*") if path.is_file())
        self._static = {f"/static/{path.relative_to(_STATIC).as_posix()}": path for path in found}
        self._static["/"] = _STATIC / "index.html"

    async def respond(self, socket: ServerConnection, request: Request) -> Response | None:
        """Return the response to an HTTP request, or None to continue with the WebSocket handshake."""
        try:
            return await self._route(socket, request)
        except Denied as denied:
            response = _text(denied.status, str(denied))
            if denied.status is HTTPStatus.UNAUTHORIZED:
                response.headers["WWW-Authenticate"] = "Bearer"
            return response
        except HubError as error:
            missing = isinstance(error, Refused)
            return _text(HTTPStatus.NOT_FOUND if missing else HTTPStatus.SERVICE_UNAVAILABLE, str(error))

    async def _route(self, socket: ServerConnection, request: Request) -> Response | None:
        path = unquote(request.path.partition("?")[0])
        self._access.check_sender(request)
        if path == "/healthz":
            down = self._gateway.client.down
            status = HTTPStatus.SERVICE_UNAVAILABLE if down else HTTPStatus.OK
            return _response(status, encode_json({"ok": not down, "down": down}), _JSON)
        if file := self._static.get(path):
            return _response(HTTPStatus.OK, file.read_bytes(), mimetypes.guess_type(file)[0] or "text/plain")
        may_change = self._access.may_change(request)
        match path.split("/", 2):
            case ["", "ws"]:
                if len(self._gateway.sessions) >= MAX_CLIENTS:
                    raise Denied(
                        HTTPStatus.SERVICE_UNAVAILABLE, f"the limit is {MAX_CLIENTS} WebSocket clients"
                    )
                return None
            case ["", "session"]:
                role = "control" if may_change else "view"
                return _response(HTTPStatus.OK, encode_json({"role": role}), _JSON)
            case ["", "metrics"]:
                return _response(HTTPStatus.OK, *metrics.render(self._gateway))
            case ["", folder, name] if folder in _DOWNLOADS:
                await self._gateway.sessions.budget.reserve(socket, _DOWNLOAD_BYTES, "download")
                remote = await files.open_file(self._gateway.client, _DOWNLOADS[folder], name)
                return await _download(socket, remote)
        raise Refused("there is no such page")


async def _download(socket: ServerConnection, file: files.RemoteFile) -> Response:
    """Stream a file and close the connection. This bypasses the library, which sends only whole bodies."""
    head = _response(HTTPStatus.OK, b"", "application/octet-stream", file.size)
    head.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(file.name, safe='')}"
    socket.transport.write(head.serialize())
    # After a failure the body is shorter than its Content-Length, which tells the client.
    with contextlib.suppress(HubError, OSError):
        async for chunk in file.chunks():
            if socket.transport.is_closing():
                break
            socket.transport.write(chunk)
            await socket.drain()
    socket.transport.close()
    await socket.wait_closed()
    return head


def _text(status: HTTPStatus, text: str) -> Response:
    return _response(status, f"{text}\n".encode(errors="replace"), "text/plain")


def _response(status: HTTPStatus, body: bytes, content_type: str, length: int | None = None) -> Response:
    if content_type.startswith("text/") and "charset" not in content_type:
        content_type += "; charset=utf-8"
    length = len(body) if length is None else length
    headers = Headers(_HEADERS | {"Content-Type": content_type, "Content-Length": str(length)})
    return Response(status.value, status.phrase, headers, body)
