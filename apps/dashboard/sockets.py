"""The pages' WebSockets: who may open one, and which broadcast it joins."""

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
from apps.core.database import in_database_thread
from apps.core.errors import Forbidden, SandgateError
from apps.dashboard.broadcast import Broadcast, Viewer, access_by_session
from apps.dashboard.counts_broadcast import CountsBroadcast, CountsViewer
from apps.dashboard.query_values import whole_number
from apps.dashboard.run_broadcast import RunBroadcast, RunViewer
from apps.runs.selectors import get_run


class LiveSocket(AsyncWebsocketConsumer):
    """Forwards a broadcast's updates to a page. This base class admits nobody, so it also serves unknown addresses."""

    channel_layer_alias = None  # the broadcast subscribes to hints, so that no socket needs a queue of its own
    broadcast_class: type[Broadcast]
    _forwarding: asyncio.Task[None] | None = None

    def admit(self, session_key: str, access: Access) -> tuple[Viewer, list[str]]:
        """Return the viewer and the ids of the subjects that it watches. Raise if the person may not watch them."""
        raise Forbidden("There is no socket at this address.")

    async def connect(self) -> None:
        session_key = self.scope["cookies"].get(settings.SESSION_COOKIE_NAME)
        try:
            self._check_origin()
            viewer, subject_ids = await in_database_thread(
                lambda: self.admit(session_key, access_by_session(session_key))
            )
        except SandgateError:
            await self.close()
            return
        await self.accept()
        self._forwarding = asyncio.create_task(self._forward_updates(viewer, subject_ids))

    async def receive(self, *args: Any, **kwargs: Any) -> None:
        """Ignore whatever a page sends. Pages act through HTTP, where CSRF is checked."""

    async def disconnect(self, code: int) -> None:
        if self._forwarding:
            self._forwarding.cancel()

    async def _forward_updates(self, viewer: Viewer, subject_ids: list[str]) -> None:
        with (
            contextlib.suppress(OSError, RuntimeError),  # sending raises these once the page has left
            self.broadcast_class.join(viewer, subject_ids) as broadcast,
        ):
            update = await broadcast.next_update(viewer)
            while isinstance(update, str):
                await self.send(update)
                update = await broadcast.next_update(viewer)
            await self.close(code=update)

    def _check_origin(self) -> None:
        """Browsers send our cookie from other ports of this host too, so the port must match as well."""
        headers = dict(self.scope["headers"])
        origin = headers.get(b"origin", b"").decode("latin-1")
        host = headers.get(b"host", b"").decode("latin-1")
        domain, _port = split_domain_port(host)
        is_from_allowed_host = validate_host(domain, settings.ALLOWED_HOSTS) and origin == f"http://{host}"
        if origin != settings.PUBLIC_URL and not is_from_allowed_host:
            raise Forbidden("The page is from another origin.")


class CountsSocket(LiveSocket):
    broadcast_class = CountsBroadcast

    def admit(self, session_key: str, access: Access) -> tuple[Viewer, list[str]]:
        return CountsViewer(session_key, access), sorted(access.project_ids())


class RunSocket(LiveSocket):
    """The socket of a run's page. Its updates start after the event whose number is in `?after=`."""

    broadcast_class = RunBroadcast

    def admit(self, session_key: str, access: Access) -> tuple[Viewer, list[str]]:
        run = get_run(access, self.scope["url_route"]["kwargs"]["run_id"])
        parameters = parse_qs(self.scope["query_string"].decode("latin-1"))
        after = parameters.get("after", ["0"])[0]
        viewer = RunViewer(session_key, access)
        viewer.last_event = whole_number(after) or 0
        return viewer, [run.id]


socket_application = CookieMiddleware(
    URLRouter(
        [
            path("ws/projects/", CountsSocket.as_asgi()),
            path("ws/runs/<str:run_id>/", RunSocket.as_asgi()),
            re_path("", LiveSocket.as_asgi()),
        ]
    )
)
