"""ASGI middleware that refuses oversized and malformed requests, before Django spools or parses them."""

import json
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from django.conf import settings

from apps.core.errors import BadRequest, SandgateError, TooLarge

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Mapping[str, Any]], Awaitable[None]]
Application = Callable[[Any, Any, Any], Awaitable[None]]


class RequestLimits:
    def __init__(self, application: Application) -> None:
        self.application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limit = _body_limit(scope["path"])
        if error := _refusal(scope, limit):
            await refuse(scope, send, error)
            return
        received = 0

        async def counting_receive() -> Mapping[str, Any]:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                await refuse(scope, send, _too_large(limit))
                return {"type": "http.disconnect"}
            return message

        await self.application(scope, counting_receive, send)


def _body_limit(path: str) -> int:
    if re.fullmatch(settings.UPLOAD_PATHS, path):
        return settings.MAX_BODY_BYTES + settings.MAX_UPLOAD_BYTES
    return settings.MAX_BODY_BYTES


def _refusal(scope: Scope, body_limit: int) -> SandgateError | None:
    """Return what is wrong with the request's address or headers, if anything."""
    headers = dict(scope["headers"])
    if int(headers.get(b"content-length", 0)) > body_limit:
        return _too_large(body_limit)
    if "\0" in scope["path"] or b"%00" in scope["query_string"]:
        return BadRequest("The address holds a NUL character.")
    max_parameters = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS
    if scope["query_string"].count(b"&") >= max_parameters:
        return BadRequest(f"The address has over {max_parameters:,} parameters.")
    return None


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The request body is over the limit of {limit >> 20} MiB.")


async def refuse(scope: Scope, send: Send, error: SandgateError, *more_headers: tuple[bytes, bytes]) -> None:
    response = "websocket.http.response" if scope["type"] == "websocket" else "http.response"
    headers = [(b"content-type", b"application/json"), *more_headers]
    await send({"type": f"{response}.start", "status": error.status, "headers": headers})
    await send({"type": f"{response}.body", "body": json.dumps(error.envelope()).encode()})
