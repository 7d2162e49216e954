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

POLICY_VIOLATION = 1008


class Tally:
    """It starts afresh each minute, so made-up callers can't fill our memory."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._ends_at = -math.inf

    def count(self, caller: int) -> int:
        """How many seconds the caller must wait, or 0."""
        if (now := monotonic()) >= self._ends_at:
            self._counts, self._ends_at = Counter(), now + 60
        self._counts[caller] += 1
        return math.ceil(self._ends_at - now) if self._counts[caller] > settings.REQUESTS_PER_MINUTE else 0


tally = Tally()


class RequestRate:
    def __init__(self, application: Application, *, counts_messages: bool = False) -> None:
        self.application, self._counts_messages = application, counts_messages

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if seconds := tally.count(caller := _caller(scope)):
            limit = f"{settings.REQUESTS_PER_MINUTE:,} requests a minute"
            error = TooFrequent(f"This is over the limit of {limit}. Try again in {seconds} s.")
            return await refuse(scope, send, error, (b"retry-after", b"%d" % seconds))

        async def counting_receive() -> Mapping[str, Any]:
            message = await receive()
            if message["type"] != "websocket.receive" or not tally.count(caller):
                return message
            await send({"type": "websocket.close", "code": POLICY_VIOLATION})
            return {"type": "websocket.disconnect", "code": POLICY_VIOLATION}

        return await self.application(scope, counting_receive if self._counts_messages else receive, send)


def _caller(scope: Scope) -> int:
    """A token or a sign-in, and otherwise an address. Nothing is looked up, so a refusal costs no query."""
    headers = dict(scope["headers"])
    credential = headers.get(b"authorization") or parse_cookie(headers.get(b"cookie", b"").decode("latin-1")).get(
        settings.SESSION_COOKIE_NAME
    )
    return hash(("credential", credential) if credential else (scope.get("client") or [""])[0])
