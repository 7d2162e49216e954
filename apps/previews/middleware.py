"""The ASGI middleware that serves previews, which are ports of sandboxes that a reviewer has opened to browsers.

It stands before Django, so a preview's host name reaches none of our pages and gets no session. A viewer's token comes
in the link's query at first, and in a cookie from then on. The program in the sandbox is sent neither.
"""

import asyncio
import contextlib
import re
from collections.abc import Mapping
from typing import Any

from django.conf import settings

from apps.core.database import in_database_thread
from apps.core.errors import Conflict, SandgateError
from apps.core.request_limits import Application, Receive, Scope, Send
from apps.egress.headers import Headers, header_value, without_headers
from apps.egress.streams import DISCONNECT_ERRORS, first_of
from apps.lifecycle.ask_host.messages import Question
from apps.lifecycle.ask_host.stream import Stream, connect
from apps.previews import links
from apps.previews.forwarding import BadGateway, forward_request, forward_socket
from apps.sealing.errors import KeyGone

ACCESS_CHECK_SECONDS = 2
POLICY_VIOLATION = 1008  # a WebSocket's close code
INTERNAL_ERROR = 1011  # a WebSocket's close code
TOKEN_NAME = links.TOKEN_PARAMETER.encode()
TOKEN_IN_QUERY = re.compile(rb"(?:^|&)" + TOKEN_NAME + rb"=([\w.]*)(?=&|$)")
COOKIE_DOMAIN = re.compile(rb";\s*domain\s*=[^;]*", re.IGNORECASE)
if settings.PREVIEW_URL.startswith("https"):
    # The prefix keeps another preview from setting the cookie for the whole domain. Browsers allow it only over HTTPS.
    COOKIE_NAME = b"__Host-" + TOKEN_NAME
    COOKIE_ATTRIBUTES = b"; Path=/; HttpOnly; SameSite=Lax; Secure"
else:
    COOKIE_NAME = TOKEN_NAME
    COOKIE_ATTRIBUTES = b"; Path=/; HttpOnly; SameSite=Lax"

# A worker takes only a dozen questions about one run at once, so a page's burst of requests waits here.
_connecting = asyncio.Semaphore(8)


class PreviewMiddleware:
    def __init__(self, application: Application) -> None:
        self.application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host = header_value(scope["headers"], b"host").decode("latin-1")
        preview_id = links.preview_id_at(host)
        if preview_id is None:
            await self.application(scope, receive, send)
        else:
            await _PreviewRequest(preview_id, scope, receive, send).serve()


class _PreviewRequest:
    """One HTTP request or WebSocket from a browser to a preview."""

    def __init__(self, preview_id: str, scope: Scope, receive: Receive, send: Send) -> None:
        self._preview_id = preview_id
        self._scope = scope
        self._receive = receive
        self._send = send
        self._has_answered = False
        self._program_host = b""  # known once the request is authorized
        cookie_token, self._program_cookies = _split_cookies(scope["headers"])
        in_query = TOKEN_IN_QUERY.search(scope["query_string"])
        self._has_token_in_query = in_query is not None
        token = in_query[1] if in_query else cookie_token
        self._token = token.decode("latin-1")

    async def serve(self) -> None:
        try:
            open_port = await in_database_thread(self._authorize)
            self._program_host = f"localhost:{open_port.port}".encode()
            if self._has_token_in_query and self._header(b"sec-fetch-dest") == b"document":
                await self._redirect_without_token()
            else:
                await self._forward(open_port)
        except SandgateError as error:
            status = 502 if isinstance(error, Conflict) else error.status
            await self._refuse(status, error.message)
        except (*DISCONNECT_ERRORS, KeyGone, BadGateway):
            await self._refuse(502, "The program in the sandbox gave no valid answer.")

    def _authorize(self) -> links.OpenPort:
        """Check the token. One preview's page must not act in another with the viewer's cookie.

        Previews are all the same site to a browser, so the cookie's `SameSite` doesn't prevent that.
        """
        token = self._token
        if not self._has_token_in_query and self._is_from_another_origin():
            token = ""
        return links.authorize(self._preview_id, token)

    def _is_from_another_origin(self) -> bool:
        """Return whether another origin's page made this request. Following a link to the preview doesn't count."""
        origin = self._header(b"origin")
        if origin and origin.partition(b"://")[2] != self._header(b"host"):
            return True
        is_navigation = self._header(b"sec-fetch-dest") == b"document" and self._scope.get("method") == "GET"
        if is_navigation:
            return False
        return self._header(b"sec-fetch-site").endswith(b"-site")  # `same-site` or `cross-site`

    async def _redirect_without_token(self) -> None:
        """Move the token to a cookie, so that neither the page's scripts nor the address bar have it."""
        location = b"/" + self._target().lstrip(b"/\\")  # a second slash would make it another host's address
        await self._send_to_browser(
            {"type": "http.response.start", "status": 303, "headers": [(b"location", location)]}
        )
        await self._send_to_browser({"type": "http.response.body"})

    async def _forward(self, open_port: links.OpenPort) -> None:
        forward = forward_socket if self._scope["type"] == "websocket" else forward_request
        async with await _connect(open_port) as stream:
            scope = self._scope | {"headers": self._headers_for_program(), "target": self._target()}
            await first_of(forward(scope, stream, self._receive, self._send_to_browser), self._raise_when_access_ends())

    async def _raise_when_access_ends(self) -> None:
        while True:
            await asyncio.sleep(ACCESS_CHECK_SECONDS)
            await in_database_thread(self._authorize)

    def _target(self) -> bytes:
        """Return the request's path and query, without the token."""
        path: bytes = self._scope["raw_path"]
        query_string = TOKEN_IN_QUERY.sub(b"", self._scope["query_string"]).removeprefix(b"&")
        if query_string:
            return path + b"?" + query_string
        return path

    def _headers_for_program(self) -> Headers:
        """Leave out the token, and address the request to localhost, since development servers answer only to that."""
        headers = [(b"host", self._program_host)]
        headers += without_headers(self._scope["headers"], b"host", b"cookie", b"origin", b"referer")
        if self._header(b"origin"):
            headers.append((b"origin", b"http://" + self._program_host))
        if self._program_cookies:
            headers.append((b"cookie", b"; ".join(self._program_cookies)))
        headers.append((b"x-forwarded-host", self._header(b"host")))
        return headers

    async def _send_to_browser(self, message: Mapping[str, Any]) -> None:
        self._has_answered = True
        if message["type"] == "http.response.start":
            message = {**message, "headers": self._headers_for_browser(message["headers"])}
        await self._send(message)

    def _headers_for_browser(self, given: Headers) -> Headers:
        headers = [
            (name, self._confine_header(name, value)) for name, value in without_headers(given, b"referrer-policy")
        ]
        if self._has_token_in_query:
            headers.append((b"set-cookie", COOKIE_NAME + b"=" + self._token.encode() + COOKIE_ATTRIBUTES))
        headers.append((b"referrer-policy", b"same-origin"))  # other sites must not learn the link
        return headers

    def _confine_header(self, name: bytes, value: bytes) -> bytes:
        """Keep the program's cookies, and its redirects to itself, on this preview's host name."""
        program_origin = b"http://" + self._program_host
        if name == b"location" and value.startswith(program_origin + b"/"):
            return b"/" + value.removeprefix(program_origin).lstrip(b"/")
        if name == b"set-cookie":
            return COOKIE_DOMAIN.sub(b"", value)
        return value

    async def _refuse(self, status: int, message: str) -> None:
        if self._scope["type"] == "websocket":
            code = POLICY_VIOLATION if status == 403 else INTERNAL_ERROR
            with contextlib.suppress(RuntimeError, OSError):  # the socket may be closed already
                await self._send({"type": "websocket.close", "code": code})
        elif not self._has_answered:
            headers: Headers = [(b"content-type", b"text/plain; charset=utf-8"), (b"cache-control", b"no-store")]
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
            await self._send({"type": "http.response.body", "body": f"Sandgate: {message}\n".encode()})

    def _header(self, name: bytes) -> bytes:
        return header_value(self._scope["headers"], name)


def _split_cookies(headers: Headers) -> tuple[bytes, list[bytes]]:
    """Return the token in our own cookie, or nothing, and the other cookies, which are the program's."""
    cookies = []
    for name, value in headers:
        if name == b"cookie":
            cookies += [cookie.strip() for cookie in value.split(b";")]
    prefix = COOKIE_NAME + b"="
    tokens = [cookie.removeprefix(prefix) for cookie in cookies if cookie.startswith(prefix)]
    others = [cookie for cookie in cookies if cookie and not cookie.startswith(prefix)]
    token = tokens[0] if tokens else b""
    return token, others


async def _connect(open_port: links.OpenPort) -> Stream:
    if not open_port.run.host_id:
        raise Conflict("The run's sandbox is not running.")
    async with _connecting:
        return await connect(open_port.run, Question(about="connect", port=open_port.port))
