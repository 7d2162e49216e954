"""Judging each request on a connection that the proxy reads. `apps/egress/push_gate.py` has the steps of a push."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from apps.approvals.shapes import PinnedFiles
from apps.core.masking import Secrets
from apps.core.text import decode, shorten
from apps.egress import request_kinds
from apps.egress.admission import AdmissionControl
from apps.egress.blocked import Blocked, RequestRefused
from apps.egress.credential_swap import CredentialSwap
from apps.egress.headers import Headers
from apps.egress.http_relay import Request
from apps.egress.models import Cause, Connection, RequestRecord
from apps.egress.outbound import Connect
from apps.egress.peer import HttpPeer
from apps.egress.request_contents import examine_request
from apps.egress.request_records import NeedsContents, RequestRecords
from apps.policy.actions import Action, ActionKind

MAX_TARGET_BYTES = 16 * 1024


@dataclass(frozen=True)
class ReadConnection:
    """A connection whose requests the proxy reads, with all that judging one of them needs."""

    control: AdmissionControl
    row: Connection
    action: Action  # on which the connection itself was admitted
    client: HttpPeer
    scheme: str
    connect: Connect  # It opens another connection to the same host.
    credential_swap: CredentialSwap | None  # Only a connection with TLS to a credential's host has one.

    @property
    def records(self) -> RequestRecords:
        return self.control.request_records

    def new_row(self, request: Request) -> RequestRecord:
        row = RequestRecord(run_id=self.row.run_id, connection_id=self.row.id, is_git=request_kinds.is_git(request))
        fields = {
            "kind": ActionKind.REQUEST,
            "method": shorten(decode(request.method), 50),
            "path": shorten(request_kinds.target_of(request), MAX_TARGET_BYTES),
        }
        row.action = self.action.model_copy(update=fields)
        return row

    async def with_secrets(self, headers: Headers) -> tuple[Headers, Secrets]:
        if self.credential_swap is None:
            return headers, Secrets()
        return await self.credential_swap.swap(headers)

    async def admit(
        self, row: RequestRecord, contents: PinnedFiles | None, on_approval: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        await self.control.admit(functools.partial(self.records.admit, row, contents), self.client, on_approval)

    async def release(self, request: Request, row: RequestRecord) -> None:
        """Make an admitted request ready for its host. Only now does it get its secrets, which may be newer."""
        request.headers, request.secrets = await self.with_secrets(request.headers)
        request.on_status = functools.partial(self.control.query_in_order, self.records.record_status, row)

    async def record_blocked(self, row: RequestRecord, blocked: Blocked) -> None:
        await self.control.query_in_order(self.records.record_blocked, row, blocked)


async def admit_request(connection: ReadConnection, request: Request) -> None:
    """Return once the request may go to its host, which can take a reviewer. Raise RequestRefused if it may not."""
    row = connection.new_row(request)
    try:
        require_short_target(request)
        await _judge(connection, request, row)
        await connection.release(request, row)
    except Blocked as blocked:
        await connection.record_blocked(row, blocked)
        raise RequestRefused(blocked.as_answer("send this request")) from None


def require_short_target(request: Request) -> None:
    if len(request.target) > MAX_TARGET_BYTES:
        raise Blocked(Cause.LIMIT, f"Its path and query are over {MAX_TARGET_BYTES // 1024} KiB long.")


async def _judge(connection: ReadConnection, request: Request, row: RequestRecord) -> None:
    other_methods = await request_kinds.other_methods(request)
    is_read = not other_methods and await request_kinds.is_read(request, row.action.destination.host)
    row.action = row.action.model_copy(update={"is_read": is_read, "other_methods": other_methods or None})
    try:
        await connection.admit(row, contents=None)
    except NeedsContents:
        body = await request.body.read_whole()
        secrets = await connection.control.query_in_order(connection.records.load_secrets)
        fields, contents = await asyncio.to_thread(examine_request, request.headers, body, secrets)
        row.action = row.action.model_copy(update=fields)
        await connection.admit(row, PinnedFiles(request=contents))
