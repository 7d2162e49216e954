from apps.core.request_limits import Application, Receive, Scope, Send


class Liveness:
    """ASGI middleware that answers `/healthz`, which says only that this process serves.

    It comes before Django, so that it answers for any Host header, and while the database is down.
    """

    def __init__(self, application: Application) -> None:
        self.application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != "/healthz":
            await self.application(scope, receive, send)
            return
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"application/json")]})
        await send({"type": "http.response.body", "body": b'{"alive": true}'})
