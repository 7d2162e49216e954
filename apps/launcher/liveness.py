from apps.core.request_limits import Application, Receive, Scope, Send


class Liveness:
    """`/healthz` says only that this process serves. It is ahead of Django, so any Host and a lost database pass."""

    def __init__(self, application: Application) -> None:
        self.application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != "/healthz":
            return await self.application(scope, receive, send)
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"application/json")]})
        return await send({"type": "http.response.body", "body": b'{"alive": true}'})
