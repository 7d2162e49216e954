"""One connection from a sandbox, from its first line to its record."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Collection
from dataclasses import dataclass

import anyio
import h11
from anyio.streams.tls import TLSStream

from apps.core.errors import NotFound
from apps.core.hosts import Destination
from apps.core.masking import Secrets
from apps.egress import credentials
from apps.egress.blocked import Blocked
from apps.egress.certificates import server_context
from apps.egress.clearance import Clearance
from apps.egress.credentials import Offer
from apps.egress.dialer import Dialer, Route, secured
from apps.egress.exchanges import Exchanges, Headers, Prepared
from apps.egress.hello import check_hello
from apps.egress.ledger import Ticket
from apps.egress.models import Cause, Connection
from apps.egress.peer import Peer
from apps.egress.targets import destination_of, for_origin, for_same_host
from apps.egress.tunnel import Tunnel
from apps.egress.wire import HANG_UPS, Wire, first_of
from apps.policy.actions import Action, ActionKind
from apps.sealing.keys import KeyGone

logger = logging.getLogger(__name__)
HEAD_SECONDS = 30


@dataclass(frozen=True)
class Errand:
    """Why Sandgate itself makes a connection for a run."""

    server: str | None  # the label of an MCP server. Without one, the run's own network applies too
    credential: Offer | None = None  # that it will carry


class Passage:
    def __init__(
        self,
        wire: Wire,
        clearance: Clearance,
        dialer: Dialer,
        registries: Collection[Destination] | None,
        errand: Errand | None = None,
    ) -> None:
        """`registries` is given during setup, and only then."""
        self._errand = errand
        self._wire, self._clearance, self._dialer, self._registries = wire, clearance, dialer, registries
        self._ledger = clearance.ledger
        self._row = Connection(run_id=self._ledger.run_id, in_setup=registries is not None)
        self._client = Peer(wire, h11.SERVER)  # whom a refusal answers
        self._destination: Destination | None = None
        self._route: Route | None = None
        self._masked: set[bytes] = set()

    async def run(self) -> None:
        try:
            try:
                await self._pass()
            except Blocked as blocked:
                await self._clearance.call(self._ledger.block, self._row, self._destination, blocked)
                await self._refuse(blocked)
        except (*HANG_UPS, NotFound, KeyGone):
            pass
        except Exception:
            logger.exception("A connection of %s failed", self._ledger.run_id)
            await self._refuse(Blocked(Cause.POLICY, "It could not be judged or recorded. See the worker's log."))
        finally:
            self._wire.close()
            if self._route:
                self._route.wire.close()
            with contextlib.suppress(Exception):  # the next worker closes what is left open
                await self._clearance.call(self._ledger.close, self._row, *self._traffic())

    async def _refuse(self, blocked: Blocked) -> None:
        if self._route:
            self._route.wire.close()
        await first_of(self._client.refuse(blocked), asyncio.sleep(HEAD_SECONDS))
        await self._wire.linger()

    def _traffic(self) -> tuple[int, int]:
        return (self._route.wire.sent, self._route.wire.received) if self._route else (0, 0)

    async def _pass(self) -> None:
        request = await self._read_request()
        self._destination = destination = destination_of(request)
        in_setup = self._registries is not None
        action = Action(
            kind=ActionKind.NETWORK,
            host=destination.host,
            port=destination.port,
            in_setup=in_setup or None,
            is_registry=destination in (self._registries or ()) or None,
            server=self._errand.server if self._errand else None,
        )
        ticket = await self._clearance.obtain(self._row, action, self._client)
        if self._errand and (offer := self._errand.credential):
            if offer.asks_first:
                await self._clear_first_use(offer, destination)
            await self._clearance.call(self._ledger.record_use, self._row, [offer])
        withdrawal = self._clearance.withdrawal(self._row, action, ticket, self._traffic)
        await first_of(self._serve(request, destination, ticket), withdrawal)

    async def _read_request(self) -> h11.Request:
        try:
            async with asyncio.timeout(HEAD_SECONDS):
                request = await self._client.next()
        except h11.ProtocolError:
            raise Blocked(Cause.BAD_REQUEST, "The request to the proxy is not valid HTTP.") from None
        if not isinstance(request, h11.Request):
            raise anyio.EndOfStream
        return request

    async def _serve(self, request: h11.Request, destination: Destination, ticket: Ticket) -> None:
        is_plain = request.method != b"CONNECT"
        self._route = route = await self._dialer.dial(destination, ticket.mapped, is_plain_http=is_plain)
        if is_plain:
            prepare = functools.partial(for_origin, destination, route.proxy_headers)
            return await Exchanges(self._client, Peer(route.stream, h11.CLIENT), prepare).relay(request)
        await self._client.send(h11.Response(status_code=200, reason="Connected", headers=[]))
        self._wire.unread(self._client.trailing)
        if ticket.has_credential and not self._errand and await check_hello(self._wire, destination.host):
            return await self._intercept(route, destination)
        if destination.port == 80:
            self._client = Peer(self._wire, h11.SERVER)
            prepare = functools.partial(for_same_host, destination)
            return await Exchanges(self._client, Peer(route.stream, h11.CLIENT), prepare).relay()
        tunnel = Tunnel(self._wire, route, destination.host)
        await tunnel.carry()
        if tunnel.handshake_was_aborted:
            await self._check_certificate(destination, ticket)
        return None

    async def _check_certificate(self, destination: Destination, ticket: Ticket) -> None:
        """The client's reason is encrypted, so we shake hands ourselves to learn it."""
        try:
            probe = await self._dialer.dial(destination, ticket.mapped)
            with contextlib.closing(probe.wire):
                await secured(probe.stream, destination.host)
        except Blocked as blocked:
            if blocked.cause == Cause.CERTIFICATE:
                raise

    async def _intercept(self, route: Route, destination: Destination) -> None:
        context = server_context(destination.host)
        inner = await TLSStream.wrap(self._wire, server_side=True, ssl_context=context, standard_compatible=False)
        self._client = Peer(inner, h11.SERVER)
        host = Peer(await secured(route.stream, destination.host), h11.CLIENT)
        await Exchanges(self._client, host, functools.partial(self._with_credentials, destination)).relay()

    async def _with_credentials(self, destination: Destination, target: bytes, headers: Headers) -> Prepared:
        await for_same_host(destination, target, headers)
        approved: set[str] = set()
        while True:  # after a wait, the credential may have been rotated or revoked
            available, secrets = await self._clearance.call(self._ledger.offers, destination)
            used = credentials.wanted(available, headers)
            if expired := next((offer for offer in used if offer.is_expired), None):
                raise Blocked(
                    Cause.CREDENTIAL, f"The credential {expired.name} has expired.", "An admin can extend it."
                )
            if not (asking := next((offer for offer in used if offer.asks_first and offer.id not in approved), None)):
                break
            await self._clear_first_use(asking, destination)
            approved.add(asking.id)
        if used:
            await self._clearance.call(self._ledger.record_use, self._row, used)
        headers, tokens = credentials.swapped(used, headers)
        # Kept for the connection's life, since a later response can echo an earlier request.
        self._masked |= {*secrets.forms, *(offer.value for offer in available)}
        return target, headers, Secrets(map(bytes.decode, tokens), verbatim=[*self._masked, *tokens])

    async def _clear_first_use(self, offer: Offer, destination: Destination) -> None:
        action = Action(kind=ActionKind.NETWORK, credential=offer.id, name=offer.name, **vars(destination))
        await self._clearance.obtain(self._row, action, self._client)
