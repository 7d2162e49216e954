"""Giving keys to workers on other machines.

This middleware sits in front of Django, so it needs no database connection, no thread and no known Host header.
"""

from apps.core.request_limits import Application, Receive, Scope, Send
from apps.sealing import key_exchange, keys
from apps.sealing.worker_token import worker_token


class KeyServer:
    def __init__(self, application: Application) -> None:
        self.application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["path"].startswith(key_exchange.PATH):
            await self.application(scope, receive, send)
            return
        proof = dict(scope["headers"]).get(key_exchange.HEADER.encode(), b"").decode("latin-1")
        status, body = _reply(scope["path"].removeprefix(key_exchange.PATH), proof)
        headers = [(b"content-length", b"%d" % len(body)), (b"cache-control", b"no-store")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


def _reply(key_id: str, proof: str) -> tuple[int, bytes]:
    if not keys.KEY_ID.fullmatch(key_id) or key_id == keys.SIGNING_KEY:
        return 404, b"That is not a key's id."
    try:
        answer = key_exchange.Answer(worker_token(), key_id, proof)
    except key_exchange.BadExchange:
        return 401, b"This needs proof of the worker token."
    # The key is read from its file, because the seconds in our cache would add to those in the worker's.
    return 200, answer.seal(keys.read_stored(key_id))
