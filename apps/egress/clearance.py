"""Getting a connection past the gate, and taking that back when the policy or the turn changes."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from django.conf import settings
from django.db import InterfaceError, OperationalError

from apps.core.database import query
from apps.core.errors import NotFound
from apps.core.hints import Hint, listen
from apps.egress.blocked import Blocked
from apps.egress.ledger import Ledger, Ticket
from apps.egress.models import Cause, Connection
from apps.egress.peer import Peer
from apps.egress.wire import first_of
from apps.policy.actions import Action
from apps.policy.decide import Verdict
from apps.sealing.keys import KeyGone

logger = logging.getLogger(__name__)
T = TypeVar("T")
POLL_SECONDS = 1
MAX_HELD_BYTES = 32 * 2**20  # of the requests that wait
REST_SECONDS = 0.05
Traffic = Callable[[], tuple[int, int]]


@dataclass(eq=False)
class _Stake:
    row: Connection
    action: Action
    ticket: Ticket
    traffic: Traffic
    changed: asyncio.Future[Ticket] = field(default_factory=asyncio.Future)
    recorded: tuple[int, int] = (0, 0)

    def review(self, now: Ticket) -> None:
        before = self.ticket.standing
        is_same = now.standing.ruling.verdict is before.ruling.verdict and now.mapped == self.ticket.mapped
        if before.ruling.verdict is Verdict.ASK:
            is_same = is_same and now.standing.approval_id == before.approval_id
        if not is_same and not self.changed.done():
            self.changed.set_result(now)


class Clearance:
    """One for each run."""

    def __init__(self, ledger: Ledger, project_id: str) -> None:
        self.ledger = ledger
        self._project_id = project_id
        self._turn_taking = asyncio.Lock()  # so that one run's flood takes one thread
        self._buffered: dict[Peer, int] = {}
        self._stakes: set[_Stake] = set()
        self._watcher: asyncio.Task[None] | None = None

    @property
    def held(self) -> list[str]:
        """What waits for a reviewer. Any thread may read this."""
        waiting = (stake for stake in list(self._stakes) if stake.ticket.standing.ruling.verdict is Verdict.ASK)
        return sorted({stake.action.summary for stake in waiting})

    async def call(self, method: Callable[..., T], *arguments: Any) -> T:
        """Runs one of the ledger's methods, in order, and to its end even if the caller is cancelled."""

        async def in_turn() -> T:
            async with self._turn_taking:
                return await query(method, *arguments)

        task = asyncio.create_task(in_turn())
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # or asyncio would log its text
        return await asyncio.shield(task)

    async def obtain(self, row: Connection, action: Action, client: Peer) -> Ticket:
        ticket = await self.call(self.ledger.admit, row, action, "")
        try:
            async with asyncio.timeout(settings.HOLD_SECONDS):
                while ticket.standing.ruling.verdict is Verdict.ASK:
                    await first_of(
                        self._change_of(_Stake(row, action, ticket, lambda: (0, 0))), self._abandonment(client)
                    )
                    ticket = await self.call(self.ledger.admit, row, action, ticket.standing.approval_id)
        except TimeoutError:
            because = f"No reviewer decided within {settings.HOLD_SECONDS} seconds. Its request stays open for a retry."
            raise Blocked(Cause.NO_DECISION, because, ticket.standing.ruling.remedy) from None
        ruling = ticket.standing.ruling
        if ruling.verdict is Verdict.DENY:
            raise Blocked(Cause.REVIEW if ticket.standing.approval_id else Cause.POLICY, ruling.because, ruling.remedy)
        return ticket

    async def withdrawal(self, row: Connection, action: Action, ticket: Ticket, traffic: Traffic) -> None:
        """Raises Blocked once the ticket no longer holds."""
        ruling = (await self._change_of(_Stake(row, action, ticket, traffic))).standing.ruling
        if ruling.verdict is Verdict.ALLOW:
            raise Blocked(Cause.WITHDRAWN, "It was closed, because the policy's network.hosts changed its address.")
        has_lapsed = ticket.standing.approval_id and ruling.verdict is Verdict.ASK
        because = "Its approval ended with the turn." if has_lapsed else ruling.because
        if ticket.standing.grant_id and ruling.verdict is Verdict.ASK:
            because = "Its grant has ended."
        raise Blocked(Cause.WITHDRAWN, f"It was closed while open. {because}", ruling.remedy)

    async def _abandonment(self, client: Peer) -> Ticket:
        """Only raises. An approval must not send a request whose command has long given up."""

        def has_room(size: int) -> bool:
            self._buffered[client] = self._buffered.get(client, 0) + size
            return sum(self._buffered.values()) <= MAX_HELD_BYTES

        try:
            await client.read_ahead(has_room)
        finally:
            self._buffered.pop(client, None)
        raise Blocked(Cause.LIMIT, "It is too large to hold for a reviewer. Its request stays open for a retry.")

    async def _change_of(self, stake: _Stake) -> Ticket:
        self._stakes.add(stake)
        self._watcher = self._watcher or asyncio.create_task(self._watch())
        try:
            return await stake.changed
        finally:
            self._stakes.discard(stake)

    async def _watch(self) -> None:
        async with listen(Hint.PROJECT_CHANGED.about(self._project_id)) as listener:
            while self._stakes:
                await asyncio.sleep(REST_SECONDS)
                await listener.wait(POLL_SECONDS)
                stakes = list(self._stakes)
                try:
                    with contextlib.suppress(OperationalError, InterfaceError):  # no policy changes without Postgres
                        await self._review(stakes)
                except Exception as error:
                    if not isinstance(error, NotFound | KeyGone):
                        logger.exception("The connections of %s could not be checked", self.ledger.run_id)
                    for stake in stakes:
                        stake.changed.cancel()
            self._watcher = None

    async def _review(self, stakes: list[_Stake]) -> None:
        grown = {}
        for stake in stakes:
            if stake.traffic() != stake.recorded:
                grown[stake.row.id] = stake.recorded = stake.traffic()
        tickets = await self.call(self.ledger.review, {stake.action for stake in stakes}, grown) if stakes else {}
        for stake in stakes:
            stake.review(tickets[stake.action])
