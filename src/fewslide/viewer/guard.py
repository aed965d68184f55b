"""Who may talk to the viewer, and what the browser may do with its answers."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
"""Any port will do, since an SSH tunnel may have another. Any other name may be rebound by its owner."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'self'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",  # The browser's disk cache would keep pictures of patients.
}


class Guard:
    """Lets in only requests with the token, as `?token=` or as the path's first part.

    A cookie would not do: browsers send it to every port of the host, and so to other users' servers.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host) or headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("The viewer answers only its own page, at 127.0.0.1 or localhost.", 403)
        offered = QueryParams(scope["query_string"]).get("token") or scope["path"][1:].partition("/")[0]
        if not secrets.compare_digest(offered.encode(errors="replace"), self._token.encode()):
            return PlainTextResponse(
                "Open the whole address that `fewslide view` printed, with its token.", 403
            )
        return None
