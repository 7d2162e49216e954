"""A limit on how often one caller may ask, so that a program in a loop can't take a web process from everyone."""

import math
from collections import Counter
from collections.abc import Mapping
from time import monotonic
from typing import Any

from django.conf import settings
from django.http import parse_cookie

from apps.core.errors import TooFrequent
from apps.core.request_limits import Application, Receive, Scope, Send, refuse

POLICY_VIOLATION = 1008  # a WebSocket's close code


class RequestCounter:
    """Each caller's requests in this minute. It starts afresh each minute, so made-up callers can't fill memory."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._ends_at = -math.inf

    def count(self, caller: int) -> int:
        """Count one request, and return how many seconds its caller must wait, or 0."""
        now = monotonic()
        if now >= self._ends_at:
            self._counts = Counter()
            self._ends_at = now + 60
        self._counts[caller] += 1
        if self._counts[caller] > settings.REQUESTS_PER_MINUTE:
            return math.ceil(self._ends_at - now)
        return 0


counter = RequestCounter()


class RequestRate:
    """ASGI middleware that enforces the limit. With `counts_messages`, a socket's messages count as requests."""

    def __init__(self, application: Application, *, counts_messages: bool = False) -> None:
        self.application = application
        self._counts_messages = counts_messages

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = _caller_key(scope)
        if seconds := counter.count(caller):
            limit = f"{settings.REQUESTS_PER_MINUTE:,} requests a minute"
            error = TooFrequent(f"This is over the limit of {limit}. Try again in {seconds} s.")
            await refuse(scope, send, error, (b"retry-after", b"%d" % seconds))
            return

        async def counting_receive() -> Mapping[str, Any]:
            message = await receive()
            if message["type"] != "websocket.receive" or not counter.count(caller):
                return message
            await send({"type": "websocket.close", "code": POLICY_VIOLATION})
            return {"type": "websocket.disconnect", "code": POLICY_VIOLATION}

        await self.application(scope, counting_receive if self._counts_messages else receive, send)


def _caller_key(scope: Scope) -> int:
    """Identify a caller by token or sign-in, or else by address. Nothing is looked up, so a refusal costs no query."""
    headers = dict(scope["headers"])
    credential = headers.get(b"authorization")
    if not credential:
        cookies = parse_cookie(headers.get(b"cookie", b"").decode("latin-1"))
        credential = cookies.get(settings.SESSION_COOKIE_NAME)
    if credential:
        return hash(("credential", credential))
    client = scope.get("client")
    return hash(client[0] if client else "")
