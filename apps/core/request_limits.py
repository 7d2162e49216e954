"""Refuses oversized and malformed requests before Django spools or parses them."""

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
        limit = settings.MAX_BODY_BYTES + settings.MAX_UPLOAD_BYTES * bool(
            re.fullmatch(settings.UPLOAD_PATHS, scope["path"])
        )
        too_large = TooLarge(f"The request body is over the limit of {limit >> 20} MiB.")
        if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
            return await refuse(scope, send, too_large)
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            return await refuse(scope, send, BadRequest("The address holds a NUL character."))
        if scope["query_string"].count(b"&") >= (most := settings.DATA_UPLOAD_MAX_NUMBER_FIELDS):
            return await refuse(scope, send, BadRequest(f"The address has over {most:,} parameters."))
        received = 0

        async def counting_receive() -> Mapping[str, Any]:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                await refuse(scope, send, too_large)
                return {"type": "http.disconnect"}
            return message

        return await self.application(scope, counting_receive, send)


async def refuse(scope: Scope, send: Send, error: SandgateError, *more_headers: tuple[bytes, bytes]) -> None:
    response = "websocket.http.response" if scope["type"] == "websocket" else "http.response"
    headers = [(b"content-type", b"application/json"), *more_headers]
    await send({"type": f"{response}.start", "status": error.status, "headers": headers})
    await send({"type": f"{response}.body", "body": json.dumps(error.envelope()).encode()})
