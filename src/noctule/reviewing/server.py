"""The page's server. It listens on this computer only, and answers only under its random key."""

import errno
import json
import secrets
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast, get_args

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from noctule.foundation.errors import InputError
from noctule.reviewing.actions import Action
from noctule.reviewing.session import OutOfDateError, Session
from noctule.reviewing.viewing import Projection

HOST = "127.0.0.1"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # so that no scan stays in the browser's files
}
NO_KEY = "Open the whole address that `noctule review` printed. It is new each time."


def listen(port: int) -> socket.socket:
    """Open a port, or any free one for 0."""
    if not 0 <= port < 2**16:
        raise InputError(f"--port is {port}. Give a number up to 65535, or leave it out.")
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        reason = "is in use" if error.errno == errno.EADDRINUSE else "is not allowed"
        raise InputError(f"Port {port} {reason}. Give another --port, or leave it out.") from None
    # Otherwise each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(session: Session, listener: socket.socket, ready: Callable[[str], None]) -> None:
    """Call `ready` with the page's address, and serve it until the process is interrupted."""
    key = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        _application(session, key), log_level="error", lifespan="off", ws="none"
    )
    ready(f"http://{HOST}:{listener.getsockname()[1]}/{key}/")
    uvicorn.Server(config).run([listener])


def _application(session: Session, key: str) -> Starlette:
    def number(request: Request) -> int:
        return range(len(session.cases))[int(request.path_params["case"])]

    def cut(request: Request) -> Response:
        scan, plane, index = (request.path_params[name] for name in ("scan", "plane", "index"))
        if (projection := request.path_params["projection"]) not in get_args(Projection):
            raise KeyError(projection)
        content = session.cut(number(request), scan, plane, index, cast("Projection", projection))
        return Response(content, media_type="application/octet-stream")

    async def act(request: Request) -> Response:
        action = Action.model_validate_json(await request.body())
        return _json(await run_in_threadpool(session.act, number(request), action))

    def heat_map(request: Request) -> Response:
        return Response(session.heat_map(number(request)), media_type="image/png")

    routes = [
        Route("/worklist", lambda request: _json(session.worklist())),
        Route("/cases/{case:int}", lambda request: _json(session.show(number(request)))),
        Route("/cases/{case:int}/actions", act, methods=["POST"]),
        Route("/cases/{case:int}/heat", heat_map),
        Route("/cases/{case:int}/{scan:int}/{plane:int}/{index:int}/{projection}", cut),
        Mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True)),
    ]
    return Starlette(
        routes=[Mount(f"/{key}", routes=routes)],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]),
            Middleware(_Guard, key=key),
        ],
        exception_handlers={
            OutOfDateError: lambda request, error: PlainTextResponse(_text(error), 409),
            InputError: lambda request, error: PlainTextResponse(_text(error), 422),
            ValueError: lambda request, error: PlainTextResponse("The request is not valid.", 400),
            LookupError: lambda request, error: PlainTextResponse("There is no such thing.", 404),
            OSError: lambda request, error: PlainTextResponse(_not_saved(error), 507),
        },
    )


class _Guard:
    """Refuses a request without the key, and tells the browser to keep each answer to itself."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self.app, self.key = app, key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        given = scope["raw_path"].lstrip(b"/").partition(b"/")[0]
        app = (
            self.app if secrets.compare_digest(given, self.key) else PlainTextResponse(NO_KEY, 403)
        )
        await app(scope, receive, with_headers)


def _json(content: Any) -> Response:
    # File names may hold bytes that are no Unicode, which only escaped JSON can carry.
    return Response(json.dumps(content), media_type="application/json")


def _text(error: Exception) -> bytes:
    return str(error).encode(errors="replace")


def _not_saved(error: Exception) -> str:
    reason = getattr(error, "strerror", error)
    return f"Your last step was not saved ({reason}). Fix that, and take the step again."
