"""The pages' WebSockets: who may open one, and which audience it joins."""

import asyncio
import contextlib
from typing import Any
from urllib.parse import parse_qs

from channels.generic.websocket import AsyncWebsocketConsumer
from channels.routing import URLRouter
from channels.sessions import CookieMiddleware
from django.conf import settings
from django.http.request import split_domain_port, validate_host
from django.urls import path, re_path

from apps.accounts.access import Access
from apps.core.database import query
from apps.core.errors import Forbidden, SandgateError
from apps.dashboard.audiences import Audience, Viewer, access_by_session
from apps.dashboard.live import CountsViewer, ProjectsAudience, RunAudience, RunViewer
from apps.runs.selectors import get_run


class LiveSocket(AsyncWebsocketConsumer):
    channel_layer_alias = None  # its audience does the subscribing, without a queue for each socket
    audience: type[Audience]
    pump: asyncio.Task[None] | None = None

    def admit(self, session_key: str, access: Access) -> tuple[Viewer, list[str]]:
        """Also returns what to listen for. Raises if the person may not."""
        raise Forbidden("There is no socket at this address.")

    async def connect(self) -> None:
        session_key = self.scope["cookies"].get(settings.SESSION_COOKIE_NAME)
        try:
            self._check_origin()
            viewer, subject_ids = await query(lambda: self.admit(session_key, access_by_session(session_key)))
        except SandgateError:
            await self.close()
            return
        await self.accept()
        self.pump = asyncio.create_task(self._pump(viewer, subject_ids))

    async def receive(self, *args: Any, **kwargs: Any) -> None:
        """Pages act through HTTP, where CSRF is checked. Whatever they send here is ignored."""

    async def disconnect(self, code: int) -> None:
        if self.pump:
            self.pump.cancel()

    async def _pump(self, viewer: Viewer, subject_ids: list[str]) -> None:
        with (
            contextlib.suppress(OSError, RuntimeError),
            self.audience.joined(viewer, subject_ids) as audience,
        ):  # it has left
            while isinstance(outcome := await audience.next_for(viewer), str):
                await self.send(outcome)
            await self.close(outcome)

    def _check_origin(self) -> None:
        """Browsers send our cookie from other ports of this host too, so the port must match as well."""
        headers = dict(self.scope["headers"])
        origin, host = (headers.get(name, b"").decode("latin-1") for name in (b"origin", b"host"))
        is_our_host = validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)
        if origin != settings.PUBLIC_URL and not (is_our_host and origin == f"http://{host}"):
            raise Forbidden("The page is from another origin.")


class ProjectsSocket(LiveSocket):
    audience = ProjectsAudience

    def admit(self, session_key: str, access: Access) -> tuple[Viewer, list[str]]:
        return CountsViewer(session_key, access), sorted(access.project_ids())


class RunSocket(LiveSocket):
    """It goes on from the event number in `?after=`."""

    audience = RunAudience

    def admit(self, session_key: str, access: Access) -> tuple[Viewer, list[str]]:
        run, viewer = get_run(access, self.scope["url_route"]["kwargs"]["run_id"]), RunViewer(session_key, access)
        after = parse_qs(self.scope["query_string"].decode("latin-1")).get("after", ["0"])[0]
        viewer.after = int(after) if after.isdecimal() and len(after) < 10 else 0
        return viewer, [run.id]


socket_application = CookieMiddleware(
    URLRouter(
        [
            path("ws/projects/", ProjectsSocket.as_asgi()),
            path("ws/runs/<str:run_id>/", RunSocket.as_asgi()),
            re_path("", LiveSocket.as_asgi()),
        ]
    )
)
