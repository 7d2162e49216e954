"""Serving previews. It stands before Django, so a preview's host name reaches none of our pages and gets no session."""

import asyncio
import contextlib
import re
from collections.abc import Mapping
from typing import Any

from django.conf import settings

from apps.core.database import query
from apps.core.errors import Conflict, SandgateError
from apps.core.request_limits import Application, Receive, Scope, Send
from apps.egress.exchanges import Headers, value_of, without
from apps.egress.wire import HANG_UPS, first_of
from apps.lifecycle.ask_host.messages import Question
from apps.lifecycle.ask_host.stream import Stream, connect
from apps.previews import links
from apps.previews.carrying import BadGateway, carry_request, carry_socket
from apps.sealing.errors import KeyGone

CHECK_SECONDS = 2
OURS = links.PARAMETER.encode()
IN_QUERY = re.compile(rb"(?:^|&)" + OURS + rb"=([\w.]*)(?=&|$)")
# Over HTTPS, the prefix keeps another preview from setting it for the whole domain.
COOKIE = b"__Host-" + OURS if settings.PREVIEW_URL.startswith("https") else OURS
COOKIE_TERMS = b"; Path=/; HttpOnly; SameSite=Lax" + b"; Secure" * settings.PREVIEW_URL.startswith("https")


class Previews:
    def __init__(self, application: Application) -> None:
        self.application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        preview_id = links.preview_at(value_of(scope["headers"], b"host").decode("latin-1"))
        if preview_id is None:
            return await self.application(scope, receive, send)
        return await _Request(preview_id, scope, receive, send).serve()


class _Request:
    def __init__(self, preview_id: str, scope: Scope, receive: Receive, send: Send) -> None:
        self._preview_id, self._scope, self._receive, self._send = preview_id, scope, receive, send
        self._has_answered = False
        cookies = [each.strip() for name, value in scope["headers"] if name == b"cookie" for each in value.split(b";")]
        self._cookies = [each for each in cookies if each and not each.startswith(COOKIE + b"=")]
        self._by_link = IN_QUERY.search(scope["query_string"])
        stored = next((each.partition(b"=")[2] for each in cookies if each.startswith(COOKIE + b"=")), b"")
        self._token = (self._by_link[1] if self._by_link else stored).decode("latin-1")

    async def serve(self) -> None:
        try:
            visit = await query(self._admit)
            if self._by_link and value_of(self._scope["headers"], b"sec-fetch-dest") == b"document":
                return await self._hide_token(visit)
            async with await _connect(visit) as stream:
                carry = carry_socket if self._scope["type"] == "websocket" else carry_request
                await first_of(carry(self._inward(visit), stream, self._receive, self._outward), self._closing())
        except SandgateError as error:
            await self._refuse(502 if isinstance(error, Conflict) else error.status, error.message)
        except (*HANG_UPS, KeyGone, BadGateway):
            await self._refuse(502, "The program in the sandbox gave no valid answer.")

    def _admit(self) -> links.Visit:
        """One preview's page must not act in another with the viewer's cookie, though they are the same site."""
        names = (b"origin", b"host", b"sec-fetch-site", b"sec-fetch-dest")
        origin, host, site, purpose = (value_of(self._scope["headers"], name) for name in names)
        is_visit = purpose == b"document" and self._scope.get("method") == "GET"
        is_foreign = (origin and origin.partition(b"://")[2] != host) or (site.endswith(b"-site") and not is_visit)
        return links.admit(self._preview_id, "" if is_foreign and not self._by_link else self._token)

    async def _hide_token(self, visit: links.Visit) -> None:
        """It moves to a cookie, so that neither the page's scripts nor the address bar have it."""
        here = b"/" + self._inward(visit)["target"].lstrip(b"/\\")
        await self._outward({"type": "http.response.start", "status": 303, "headers": [(b"location", here)]})
        await self._outward({"type": "http.response.body"})

    async def _closing(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            await query(self._admit)

    def _inward(self, visit: links.Visit) -> Scope:
        """Without the link's token. Development servers answer only to their own address."""
        scope, own = self._scope, f"localhost:{visit.port}".encode()
        headers = [(b"host", own), *without(scope["headers"], b"host", b"cookie", b"origin", b"referer")]
        headers += [(b"origin", b"http://" + own)] * bool(value_of(scope["headers"], b"origin"))
        headers += [(b"cookie", b"; ".join(self._cookies))] * bool(self._cookies)
        headers += [(b"x-forwarded-host", value_of(scope["headers"], b"host"))]
        rest = IN_QUERY.sub(b"", scope["query_string"]).removeprefix(b"&")
        self._own_origin = b"http://" + own
        return scope | {"headers": headers, "target": scope["raw_path"] + b"?" * bool(rest) + rest}

    async def _outward(self, message: Mapping[str, Any]) -> None:
        self._has_answered = True
        if message["type"] == "http.response.start":
            headers = [
                (name, self._confined(name, value)) for name, value in without(message["headers"], b"referrer-policy")
            ]
            headers += [(b"set-cookie", COOKIE + b"=" + self._token.encode() + COOKIE_TERMS)] * bool(self._by_link)
            message = {**message, "headers": [*headers, (b"referrer-policy", b"same-origin")]}
        await self._send(message)

    def _confined(self, name: bytes, value: bytes) -> bytes:
        if name == b"location" and value.startswith(self._own_origin + b"/"):
            return b"/" + value.removeprefix(self._own_origin).lstrip(b"/")
        return re.sub(rb"(?i);\s*domain\s*=[^;]*", b"", value) if name == b"set-cookie" else value

    async def _refuse(self, status: int, message: str) -> None:
        if self._scope["type"] == "websocket":
            with contextlib.suppress(RuntimeError, OSError):  # it has closed already
                await self._send({"type": "websocket.close", "code": 1008 if status == 403 else 1011})
        elif not self._has_answered:
            headers: Headers = [(b"content-type", b"text/plain; charset=utf-8"), (b"cache-control", b"no-store")]
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
            await self._send({"type": "http.response.body", "body": f"Sandgate: {message}\n".encode()})


async def _connect(visit: links.Visit) -> Stream:
    if not visit.run.host_id:
        raise Conflict("The run's sandbox is not running.")
    return await connect(visit.run, Question(about="connect", port=visit.port))
