"""The sockets that watch the same thing. One task reads and renders for them all."""

import asyncio
import contextlib
import contextvars
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from django.contrib.auth import get_user
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session
from django.http import HttpRequest
from django.utils import timezone

from apps.accounts.access import Access, access_of
from apps.accounts.models import User
from apps.core.database import query
from apps.core.errors import Forbidden, SandgateError
from apps.core.hints import Hint, Listener, calling
from apps.sealing.keys import KeyGone

logger = logging.getLogger(__name__)
ACCESS_ENDED = 4403
FAILED = 1000  # with any other code than ACCESS_ENDED, the page reconnects
POLL_SECONDS = 3
Outcome = str | int  # a message, or the code to close with


def access_by_session(session_key: str | None) -> Access:
    request = HttpRequest()
    request.session = SessionStore(session_key)
    user = get_user(request)
    if not isinstance(user, User):
        raise Forbidden("Sign in first.")
    return access_of(user)


class Viewer:
    """One socket. It is given nothing while its last message is unsent, and catches up afterwards."""

    def __init__(self, session_key: str, access: Access) -> None:
        self.session_key, self.access = session_key, access
        self.outcome: asyncio.Future[Outcome] | None = None
        self.may_be_behind = True
        self._standing: object = None

    def check(self, standing: object) -> None:
        """`standing` is all that its access follows from."""
        if standing != self._standing:
            access = access_by_session(self.session_key)
            if any(not roles <= access.roles.get(id, frozenset()) for id, roles in self.access.roles.items()):
                raise Forbidden("A role was removed, so the page shows more than it should.")
            self.access, self._standing = access, standing


class Audience:
    """It checks every sign-in and its roles again before each message."""

    hint: ClassVar[Hint]  # that says its subjects have changed
    pause_seconds = 0.1
    _all: ClassVar[dict[tuple[object, ...], "Audience"]] = {}

    def __init__(self, subject_ids: Sequence[str]) -> None:
        self.subject_ids = subject_ids
        self._was_hinted = False
        self._viewers: set[Viewer] = set()
        self._listener = Listener()
        self._task = asyncio.create_task(self._serve(), context=contextvars.Context())

    def read(self, viewers: list[Any]) -> dict[Viewer, Outcome]:
        """Runs on a thread, and sets each viewer's `may_be_behind` anew."""
        raise NotImplementedError

    @classmethod
    @contextlib.contextmanager
    def joined(cls, viewer: Viewer, subject_ids: Sequence[str]) -> Iterator["Audience"]:
        key = (cls, *subject_ids)
        audience = cls._all[key] = cls._all.get(key) or cls(subject_ids)
        audience._viewers.add(viewer)
        try:
            with calling(audience._listener.heard.set, Hint.ACCESS_CHANGED.about(viewer.access.user.id)):
                yield audience
        finally:
            audience._viewers.remove(viewer)
            if not audience._viewers:
                cls._all.pop(key)._task.cancel()

    async def next_for(self, viewer: Viewer) -> Outcome:
        if viewer.may_be_behind:
            self._listener.heard.set()
        viewer.outcome = asyncio.get_running_loop().create_future()
        return await viewer.outcome

    def _hear(self) -> None:
        self._was_hinted = True
        self._listener.heard.set()

    async def _serve(self) -> None:
        with calling(self._hear, *map(self.hint.about, self.subject_ids)):
            while True:
                await self._listener.wait(POLL_SECONDS)
                if await self._round():
                    await asyncio.sleep(self.pause_seconds)

    async def _round(self) -> bool:
        """Returns whether it sent anything."""
        for viewer in self._viewers:
            viewer.may_be_behind |= self._was_hinted
        self._was_hinted = False
        ready = {each: each.outcome for each in self._viewers if each.outcome and not each.outcome.done()}
        try:
            outcomes = await query(self._check_and_read, list(ready)) if ready else {}
        except Exception:
            logger.exception("A page's socket failed")
            outcomes = dict.fromkeys(ready, FAILED)
        for viewer, outcome in outcomes.items():
            if not ready[viewer].done():  # or the page has left
                ready[viewer].set_result(outcome)
        return bool(outcomes)

    def _check_and_read(self, viewers: list[Viewer]) -> dict[Viewer, Outcome]:
        sessions = dict(
            list(
                Session.objects.filter(
                    session_key__in=[each.session_key for each in viewers], expire_date__gt=timezone.now()
                ).values_list("session_key", "session_data")
            )
        )
        people, ended = defaultdict(list), dict[Viewer, Outcome]()
        for user_id, *facts in list(
            User.objects.filter(id__in=list({each.access.user.id for each in viewers}))
            .order_by("memberships__project_id")
            .values_list("id", "password", "is_active", "memberships__project_id", "memberships__roles")
        ):
            people[user_id].append(facts)
        for viewer in viewers:
            try:
                viewer.check((sessions.get(viewer.session_key), people[viewer.access.user.id]))
            except SandgateError:
                ended[viewer] = ACCESS_ENDED
        try:
            return self.read([each for each in viewers if each not in ended]) | ended
        except (SandgateError, KeyGone):
            return dict.fromkeys(viewers, ACCESS_ENDED)
