"""Sends live updates to all the pages that watch the same thing.

A *viewer* is one page's socket. A *broadcast* is one task that serves all the viewers of the same *subjects*, which
are a run or a set of projects. It reads and renders once for all of them. An *update* is rendered state and not a
change, so a repeat is harmless and a gap is impossible.
"""

import asyncio
import contextlib
import contextvars
import logging
from abc import ABC, abstractmethod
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
from apps.core.database import in_database_thread
from apps.core.errors import Forbidden, SandgateError
from apps.core.hints import Hint, Listener, calling
from apps.sealing.keys import KeyGone

logger = logging.getLogger(__name__)

# The codes with which a socket is closed. After any code but ACCESS_ENDED, the page reconnects.
ACCESS_ENDED = 4403
FAILED = 1000
POLL_SECONDS = 3

Update = str | int  # a message, or the code to close the socket with


def access_by_session(session_key: str | None) -> Access:
    request = HttpRequest()
    request.session = SessionStore(session_key)
    user = get_user(request)
    if not isinstance(user, User):
        raise Forbidden("Sign in first.")
    return access_of(user)


class Viewer:
    """One page's socket. It gets no update while its last one is unsent, and catches up afterwards."""

    def __init__(self, session_key: str, access: Access) -> None:
        self.session_key = session_key
        self.access = access
        self.awaited_update: asyncio.Future[Update] | None = None
        self.may_be_behind = True
        self._access_facts: object = None

    def check_access(self, facts: object) -> None:
        """Raise if the person is signed out or has lost a role.

        `facts` are all the stored values that the access follows from, so it is loaded again only when they change.
        """
        if facts == self._access_facts:
            return
        access = access_by_session(self.session_key)
        for project_id, earlier_roles in self.access.roles.items():
            if not earlier_roles <= access.roles.get(project_id, frozenset()):
                raise Forbidden("A role was removed, so the page shows more than it should.")
        self.access = access
        self._access_facts = facts


class Broadcast(ABC):
    """Serves the viewers of the same subjects. It checks each viewer's sign-in and roles again before each update."""

    hint: ClassVar[Hint]  # the hint that says that a subject has changed
    pause_seconds = 0.1  # after a round that sent something
    _running: ClassVar[dict[tuple[object, ...], "Broadcast"]] = {}  # by class and subjects

    def __init__(self, subject_ids: Sequence[str]) -> None:
        self.subject_ids = subject_ids
        self._was_hinted = False
        self._viewers: set[Viewer] = set()
        self._listener = Listener()
        self._task = asyncio.create_task(self._serve(), context=contextvars.Context())

    @abstractmethod
    def read_updates(self, viewers: list[Any]) -> dict[Viewer, Update]:
        """Return an update for each viewer that needs one, and set its `may_be_behind`. This runs on a thread."""

    @classmethod
    @contextlib.contextmanager
    def join(cls, viewer: Viewer, subject_ids: Sequence[str]) -> Iterator["Broadcast"]:
        """Add the viewer for the length of the block. The first viewer starts the broadcast, and the last ends it."""
        key = (cls, *subject_ids)
        if key not in cls._running:
            cls._running[key] = cls(subject_ids)
        broadcast = cls._running[key]
        broadcast._viewers.add(viewer)
        try:
            with calling(broadcast._wake, Hint.ACCESS_CHANGED.about(viewer.access.user.id)):
                yield broadcast
        finally:
            broadcast._viewers.remove(viewer)
            if not broadcast._viewers:
                del cls._running[key]
                broadcast._task.cancel()

    async def next_update(self, viewer: Viewer) -> Update:
        if viewer.may_be_behind:
            self._wake()
        viewer.awaited_update = asyncio.get_running_loop().create_future()
        return await viewer.awaited_update

    def _wake(self) -> None:
        self._listener.heard.set()

    def _on_hint(self) -> None:
        self._was_hinted = True
        self._wake()

    async def _serve(self) -> None:
        topics = [self.hint.about(subject_id) for subject_id in self.subject_ids]
        with calling(self._on_hint, *topics):
            while True:
                await self._listener.wait(POLL_SECONDS)
                has_sent = await self._send_round()
                if has_sent:
                    await asyncio.sleep(self.pause_seconds)

    async def _send_round(self) -> bool:
        """Give each viewer that is waiting its update, if it needs one. Return whether any did."""
        if self._was_hinted:
            for viewer in self._viewers:
                viewer.may_be_behind = True
            self._was_hinted = False
        waiting: dict[Viewer, asyncio.Future[Update]] = {}
        for viewer in self._viewers:
            if viewer.awaited_update and not viewer.awaited_update.done():
                waiting[viewer] = viewer.awaited_update
        if not waiting:
            return False
        try:
            updates = await in_database_thread(self._check_and_read, list(waiting))
        except Exception:
            logger.exception("A page's socket failed")
            updates = dict.fromkeys(waiting, FAILED)
        for viewer, update in updates.items():
            if not waiting[viewer].done():  # it is cancelled if the page has left meanwhile
                waiting[viewer].set_result(update)
        return bool(updates)

    def _check_and_read(self, viewers: list[Viewer]) -> dict[Viewer, Update]:
        refused = _without_access(viewers)
        allowed = [viewer for viewer in viewers if viewer not in refused]
        try:
            updates = self.read_updates(allowed)
        except (SandgateError, KeyGone):
            return dict.fromkeys(viewers, ACCESS_ENDED)
        for viewer in refused:
            updates[viewer] = ACCESS_ENDED
        return updates


def _without_access(viewers: list[Viewer]) -> set[Viewer]:
    """Return the viewers who are signed out or have lost a role. While nothing changes, this takes two queries."""
    sessions = _session_data_by_key(viewers)
    accounts = _account_facts_by_user(viewers)
    refused = set()
    for viewer in viewers:
        try:
            viewer.check_access((sessions.get(viewer.session_key), accounts[viewer.access.user.id]))
        except SandgateError:
            refused.add(viewer)
    return refused


def _session_data_by_key(viewers: list[Viewer]) -> dict[str, str]:
    keys = [viewer.session_key for viewer in viewers]
    sessions = Session.objects.filter(session_key__in=keys, expire_date__gt=timezone.now())
    return dict(sessions.values_list("session_key", "session_data"))


def _account_facts_by_user(viewers: list[Viewer]) -> defaultdict[str, list[object]]:
    user_ids = {viewer.access.user.id for viewer in viewers}
    users = User.objects.filter(id__in=user_ids).order_by("memberships__project_id")
    rows = users.values_list("id", "password", "is_active", "memberships__project_id", "memberships__roles")
    facts_by_user: defaultdict[str, list[object]] = defaultdict(list)
    for user_id, *facts in rows:
        facts_by_user[user_id].append(facts)
    return facts_by_user
