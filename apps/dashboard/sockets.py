"""The pages' WebSockets. They send rendered state, not changes, so a repeat is harmless and a gap impossible."""

import asyncio
import contextlib
import logging
from typing import Any
from urllib.parse import parse_qs

from channels.generic.websocket import AsyncJsonWebsocketConsumer
from channels.routing import URLRouter
from channels.sessions import CookieMiddleware
from django.conf import settings
from django.contrib.auth import get_user
from django.contrib.sessions.backends.db import SessionStore
from django.http import HttpRequest
from django.http.request import split_domain_port, validate_host
from django.template.loader import render_to_string
from django.urls import path, re_path

from apps.accounts.access import Access, access_of
from apps.accounts.models import Role, User
from apps.approvals.selectors import count_awaiting
from apps.core.database import query
from apps.core.errors import Forbidden, SandgateError
from apps.core.hints import listen
from apps.dashboard.steps import run_context, shown_items, steps_for
from apps.operations.alerts import count_unacknowledged
from apps.runs.models import Event
from apps.runs.selectors import get_run
from apps.sealing.keys import KeyGone

logger = logging.getLogger(__name__)
ACCESS_ENDED = 4403
POLL_SECONDS = 3
EVENT_BATCH = 1000
RUN_REGIONS = ("header", "banner", "facts")
Message = dict[str, Any]


class LiveSocket(AsyncJsonWebsocketConsumer):
    """Checks the sign-in and the roles again before every message."""

    channel_layer_alias = None  # `listen` does the subscribing, without a queue for each socket
    pause_seconds = 0.1
    pump: asyncio.Task[None] | None = None

    def topics(self, access: Access) -> list[str]:
        """What to listen for. Raises if the person may not."""
        raise Forbidden("There is no socket at this address.")

    def read(self, access: Access, was_hinted: bool) -> Message | None:
        return None

    async def connect(self) -> None:
        try:
            self._check_origin()
            access = await query(self._access)
            topics = await query(self.topics, access)
        except SandgateError:
            await self.close()
            return
        self.roles = access.roles
        await self.accept()
        self.pump = asyncio.create_task(self._pump([access.user.id, *topics]))

    async def receive(self, *args: Any, **kwargs: Any) -> None:
        """Pages act through HTTP, where CSRF is checked. Whatever they send here is ignored."""

    async def disconnect(self, code: int) -> None:
        if self.pump:
            self.pump.cancel()

    async def _pump(self, topics: list[str]) -> None:
        code = None  # with any other code than ACCESS_ENDED, the page reconnects
        try:
            await self._send_changes(topics)
        except (SandgateError, KeyGone):
            code = ACCESS_ENDED
        except OSError:
            pass  # the page has left
        except Exception:
            logger.exception("A page's socket failed")
        with contextlib.suppress(OSError, RuntimeError):  # it is closed already
            await self.close(code)

    async def _send_changes(self, topics: list[str]) -> None:
        async with listen(*topics) as listener:
            was_hinted = True
            while True:
                if message := await query(self._read, was_hinted):
                    await self.send_json(message)
                    await asyncio.sleep(self.pause_seconds)
                was_hinted = bool(message and message.get("more")) or await listener.wait(POLL_SECONDS)

    def _read(self, was_hinted: bool) -> Message | None:
        access = self._access()
        if any(not roles <= access.roles.get(project_id, frozenset()) for project_id, roles in self.roles.items()):
            raise Forbidden("A role was removed, so the page shows more than it should.")
        self.roles = access.roles
        return self.read(access, was_hinted)

    def _access(self) -> Access:
        request = HttpRequest()
        request.session = SessionStore(self.scope["cookies"].get(settings.SESSION_COOKIE_NAME))
        user = get_user(request)
        if not isinstance(user, User):
            raise Forbidden("Sign in first.")
        return access_of(user)

    def _check_origin(self) -> None:
        """Browsers send our cookie from other ports of this host too, so the port must match as well."""
        headers = dict(self.scope["headers"])
        origin, host = (headers.get(name, b"").decode("latin-1") for name in (b"origin", b"host"))
        is_our_host = validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)
        if origin != settings.PUBLIC_URL and not (is_our_host and origin == f"http://{host}"):
            raise Forbidden("The page is from another origin.")


class ProjectsSocket(LiveSocket):
    """Tells a page the counts of requests and alerts, and that its list may have changed."""

    pause_seconds = 0.3
    counts: Message | None = None

    def topics(self, access: Access) -> list[str]:
        return access.project_ids()

    def read(self, access: Access, was_hinted: bool) -> Message | None:
        counts = {"pending": count_awaiting(access)}
        if access.project_ids(Role.OPERATOR):
            counts["alerts"] = count_unacknowledged(access)
        before, self.counts = self.counts, counts
        return counts if was_hinted or counts != before else None


class RunSocket(LiveSocket):
    """Sends every step that changed after the event number in `?after=`."""

    def topics(self, access: Access) -> list[str]:
        self.run_id = get_run(access, self.scope["url_route"]["kwargs"]["run_id"]).id
        after = parse_qs(self.scope["query_string"].decode("latin-1")).get("after", ["0"])[0]
        self.after = int(after) if after.isdecimal() and len(after) < 10 else 0
        self.sent_regions: dict[str, str] = {}
        return [self.run_id]

    def read(self, access: Access, was_hinted: bool) -> Message | None:
        run = get_run(access, self.run_id)
        if run.last_event <= self.after:
            return None
        last = min(run.last_event, self.after + EVENT_BATCH)
        changed = Event.objects.filter(run=run, number__gt=self.after, number__lte=last).values("item_id")
        steps = steps_for(access, run, list(shown_items(run).filter(id__in=changed).order_by("position")))
        context = run_context(access, run)
        regions: dict[str, str] = {
            f"run-{name}": render_to_string(f"runs/{name}.html", context) for name in RUN_REGIONS
        }
        new_regions = {name: html for name, html in regions.items() if html != self.sent_regions.get(name)}
        self.after, self.sent_regions = last, regions
        return {
            "after": last,
            "more": last < run.last_event,
            "regions": new_regions,
            "steps": [render_to_string("runs/step.html", {"run": run, "step": step}) for step in steps],
        }


socket_application = CookieMiddleware(
    URLRouter(
        [
            path("ws/projects/", ProjectsSocket.as_asgi()),
            path("ws/runs/<str:run_id>/", RunSocket.as_asgi()),
            re_path("", LiveSocket.as_asgi()),
        ]
    )
)
