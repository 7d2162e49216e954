"""Getting a connection or a request past the gate, and closing a connection again when the policy or the turn changes.

Either is held while it waits for a reviewer. What is held and what is open are both watched: they are judged again
whenever the project changes, and at least once a second.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from django.conf import settings
from django.db import InterfaceError, OperationalError

from apps.approvals.models import Approval
from apps.core.database import in_database_thread
from apps.core.errors import NotFound
from apps.core.hints import Hint, listen
from apps.core.text import shorten
from apps.egress.blocked import Blocked
from apps.egress.models import Cause, Connection
from apps.egress.peer import HttpPeer
from apps.egress.records import Admission, ConnectionRecords, Traffic
from apps.egress.request_body import BodyRoom
from apps.egress.request_records import RequestRecords
from apps.egress.streams import first_of
from apps.policy.actions import ActionKind
from apps.policy.verdicts import Verdict
from apps.sealing.keys import KeyGone

logger = logging.getLogger(__name__)
T = TypeVar("T")
POLL_SECONDS = 1
MIN_SECONDS_BETWEEN_CHECKS = 0.05
MAX_HELD_BYTES = 32 * 2**20  # for all of a run's held requests together


@dataclass(eq=False)
class _Watched:
    admission: Admission
    # Only an open connection has these.
    connection_id: str = ""
    count_traffic: Callable[[], Traffic] = Traffic
    is_unread: Callable[[], bool] = lambda: False
    changed: asyncio.Future[Admission] = field(default_factory=asyncio.Future)
    recorded_traffic: Traffic = field(default_factory=Traffic)

    def signal_if_changed(self, latest: Admission) -> None:
        if self._differs_from(latest) and not self.changed.done():
            self.changed.set_result(latest)

    def _differs_from(self, latest: Admission) -> bool:
        before = self.admission
        if latest.ruling.verdict is not before.ruling.verdict:
            return True
        if before.is_held:
            return latest.approval_id != before.approval_id
        return latest.mapped_address != before.mapped_address or (latest.must_read and self.is_unread())


class AdmissionControl:
    """Admits, holds and withdraws the connections of one run."""

    def __init__(self, records: ConnectionRecords, project_id: str) -> None:
        self.records = records
        self.request_records = RequestRecords(records)
        self.body_room = BodyRoom()
        self.push_lock = asyncio.Lock()  # One run's pushes are examined one at a time.
        self._project_id = project_id
        self._query_lock = asyncio.Lock()  # With it, one run's flood of connections takes only one thread.
        self._held_bytes: dict[HttpPeer, int] = {}
        self._watched: set[_Watched] = set()
        self._watcher: asyncio.Task[None] | None = None

    @property
    def held_summaries(self) -> list[str]:
        """Describe each action that waits for a reviewer. Any thread may read this."""
        watched = list(self._watched)  # The egress thread can change the set meanwhile.
        return sorted({shorten(each.admission.action.summary, 300) for each in watched if each.admission.is_held})

    async def query_in_order(self, method: Callable[..., T], *arguments: Any) -> T:
        """Run a method of `records` after those before it, and to its end even if the caller is cancelled."""

        async def run_under_lock() -> T:
            async with self._query_lock:
                return await in_database_thread(method, *arguments)

        task = asyncio.create_task(run_under_lock())
        task.add_done_callback(_retrieve_exception)
        return await asyncio.shield(task)

    async def admit(
        self,
        judge: Callable[[str], Admission],
        client: HttpPeer,
        on_approval: Callable[[], Awaitable[None]] | None = None,
    ) -> Admission:
        """Return once an action is allowed, which can take a reviewer. Raise Blocked if it is not.

        `judge` puts the action to the gate, given the approval that has held it so far, if any. `on_approval` runs
        between a reviewer's approval and its use.
        """
        admission = await self.query_in_order(judge, "")
        deadline = asyncio.get_running_loop().time() + settings.HOLD_SECONDS
        while admission.is_held:
            latest = await self._hold(admission, client, deadline)
            if on_approval and latest.ruling.verdict is Verdict.ALLOW:
                await on_approval()
            admission = await self.query_in_order(judge, admission.approval_id)
        if admission.ruling.verdict is Verdict.DENY:
            cause = Cause.REVIEW if admission.approval_id else Cause.POLICY
            raise Blocked(cause, admission.ruling.because, admission.ruling.remedy)
        return admission

    async def raise_when_withdrawn(
        self, row: Connection, admission: Admission, count_traffic: Callable[[], Traffic], is_unread: Callable[[], bool]
    ) -> None:
        """Watch an open connection, and raise Blocked once its admission no longer holds."""
        latest = await self._wait_for_change(_Watched(admission, row.id, count_traffic, is_unread))
        if latest.ruling.verdict is Verdict.ALLOW and latest.mapped_address == admission.mapped_address:
            raise Blocked(Cause.WITHDRAWN, "It was closed, because requests to its host are now judged one by one.")
        if latest.ruling.verdict is Verdict.ALLOW:
            raise Blocked(Cause.WITHDRAWN, "It was closed, because the policy's network.hosts changed its address.")
        if latest.is_held and admission.grant_id:
            because = "Its grant has ended."
        elif latest.is_held and admission.approval_id:
            because = "Its approval ended with the turn."
        else:
            because = latest.ruling.because
        raise Blocked(Cause.WITHDRAWN, f"It was closed while open. {because}", latest.ruling.remedy)

    async def _hold(self, admission: Admission, client: HttpPeer, deadline: float) -> Admission:
        """Wait until the gate's answer changes, and return the new one."""
        try:
            async with asyncio.timeout_at(deadline):
                return await first_of(self._wait_for_change(_Watched(admission)), self._raise_if_client_leaves(client))
        except TimeoutError:
            because = f"No reviewer decided within {settings.HOLD_SECONDS} seconds. Its request stays open for a retry."
            if admission.action.kind is not ActionKind.NETWORK:
                because += f" Send the same again once it is approved: {Approval(id=admission.approval_id).url}"
            raise Blocked(Cause.NO_DECISION, because, admission.ruling.remedy) from None

    async def _raise_if_client_leaves(self, client: HttpPeer) -> NoReturn:
        """Raise when a held client disconnects, because an approval must not send a request that was given up.

        To see the disconnect, we have to read and keep all that comes before it. Blocked is raised if that is too much.
        """

        def has_room(size: int) -> bool:
            self._held_bytes[client] = self._held_bytes.get(client, 0) + size
            return sum(self._held_bytes.values()) <= MAX_HELD_BYTES

        try:
            await client.read_ahead(has_room)
        finally:
            self._held_bytes.pop(client, None)
        raise Blocked(Cause.LIMIT, "It is too large to hold for a reviewer. Its request stays open for a retry.")

    async def _wait_for_change(self, connection: _Watched) -> Admission:
        self._watched.add(connection)
        if self._watcher is None:
            self._watcher = asyncio.create_task(self._watch())
        try:
            return await connection.changed
        finally:
            self._watched.discard(connection)

    async def _watch(self) -> None:
        async with listen(Hint.PROJECT_CHANGED.about(self._project_id)) as listener:
            while self._watched:
                await asyncio.sleep(MIN_SECONDS_BETWEEN_CHECKS)
                await listener.wait(POLL_SECONDS)
                await self._check_or_cancel(list(self._watched))
            self._watcher = None

    async def _check_or_cancel(self, watched: list[_Watched]) -> None:
        try:
            # While Postgres is away no policy can change, so the connections stay as they are.
            with contextlib.suppress(OperationalError, InterfaceError):
                await self._check(watched)
        except Exception as error:
            run_has_ended = isinstance(error, NotFound | KeyGone)
            if not run_has_ended:
                logger.exception("The connections of %s could not be checked", self.records.run_id)
            for connection in watched:
                connection.changed.cancel()

    async def _check(self, watched: list[_Watched]) -> None:
        if not watched:
            return
        grown_traffic = {}
        for connection in watched:
            traffic = connection.count_traffic()
            if traffic != connection.recorded_traffic:
                connection.recorded_traffic = traffic
                grown_traffic[connection.connection_id] = traffic
        actions = [connection.admission.action for connection in watched]
        admissions = await self.query_in_order(self.records.judge_again, actions, grown_traffic)
        for connection, latest in zip(watched, admissions, strict=True):
            connection.signal_if_changed(latest)


def _retrieve_exception(task: asyncio.Task[Any]) -> None:
    """Keep asyncio from logging the text of an exception that a cancelled caller never saw."""
    if not task.cancelled():
        task.exception()
