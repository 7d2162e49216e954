"""One connection through the proxy, from its first request to the record of its end.

The client is a program in a sandbox, or Sandgate itself. Once the gate has admitted the connection, it is carried in
one of four ways:

- A plain HTTP request is relayed, and then the connection is closed.
- A TLS tunnel to a host that the run has a credential for is intercepted: the proxy ends TLS itself, so that it can
  swap placeholders for secrets.
- A tunnel to port 80 is read as HTTP, so that no request in it can name another host.
- Any other tunnel is passed on unread.
"""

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
from apps.core.host_names import Destination
from apps.core.masking import Secrets
from apps.egress import credentials
from apps.egress.admission import AdmissionControl
from apps.egress.blocked import Blocked
from apps.egress.certificates import server_context
from apps.egress.credentials import UsableCredential
from apps.egress.dialer import Dialer, Route, start_tls
from apps.egress.headers import Headers
from apps.egress.http_relay import HttpRelay, PreparedRequest
from apps.egress.models import Cause, Connection
from apps.egress.peer import HttpPeer
from apps.egress.records import Admission, Traffic
from apps.egress.streams import DISCONNECT_ERRORS, SocketStream, first_of
from apps.egress.targets import destination_of, prepare_plain_request, prepare_tunnelled_request, require_same_host
from apps.egress.tls_hello import check_hello
from apps.egress.tunnel import Tunnel
from apps.policy.actions import Action, ActionKind
from apps.sealing.keys import KeyGone

logger = logging.getLogger(__name__)
CLIENT_SECONDS = 30  # for a client to send its first request's head, or to take a refusal


@dataclass(frozen=True)
class ConnectionPurpose:
    """Why Sandgate itself makes a connection for a run."""

    server: str | None  # This is an MCP server's label. Without one, the run's own network filter applies too.
    credential: UsableCredential | None = None  # The connection will carry it.


class ProxyConnection:
    """`registries` is given during setup, and only then. `purpose` is given only if the client is Sandgate itself."""

    def __init__(
        self,
        client_socket: SocketStream,
        control: AdmissionControl,
        dialer: Dialer,
        registries: Collection[Destination] | None,
        purpose: ConnectionPurpose | None = None,
    ) -> None:
        self._client_socket = client_socket
        self._control = control
        self._records = control.records
        self._dialer = dialer
        self._registries = registries
        self._purpose = purpose
        self._row = Connection(run_id=self._records.run_id, in_setup=registries is not None)
        # When HTTP is read inside a tunnel, this is replaced, so that a refusal answers the inner request.
        self._client = HttpPeer(client_socket, h11.SERVER)
        self._destination: Destination | None = None
        self._route: Route | None = None
        # These are kept for the connection's life, since a later response can echo an earlier request.
        self._masked_values: set[bytes] = set()

    async def run(self) -> None:
        try:
            await self._carry_or_refuse()
        except (*DISCONNECT_ERRORS, NotFound, KeyGone):
            pass  # A side has left, or the run has ended.
        except Exception:
            logger.exception("A connection of %s failed", self._records.run_id)
            await self._refuse(Blocked(Cause.POLICY, "It could not be judged or recorded. See the worker's log."))
        finally:
            self._client_socket.close()
            self._close_route()
            with contextlib.suppress(Exception):  # The next worker closes a record that is left open.
                await self._control.query_in_order(self._records.record_end, self._row, self._count_traffic())

    async def _carry_or_refuse(self) -> None:
        try:
            await self._admit_and_carry()
        except Blocked as blocked:
            await self._control.query_in_order(self._records.record_blocked, self._row, self._destination, blocked)
            await self._refuse(blocked)

    async def _refuse(self, blocked: Blocked) -> None:
        self._close_route()
        await first_of(self._client.refuse(blocked), asyncio.sleep(CLIENT_SECONDS))
        await self._client_socket.drain_before_close()

    def _close_route(self) -> None:
        if self._route:
            self._route.socket.close()

    def _count_traffic(self) -> Traffic:
        if self._route is None:
            return Traffic()
        return Traffic(self._route.socket.sent, self._route.socket.received)

    async def _admit_and_carry(self) -> None:
        request = await self._read_request()
        destination = destination_of(request)
        self._destination = destination
        action = self._action_for(destination)
        admission = await self._control.admit(self._row, action, self._client)
        if self._purpose and self._purpose.credential:
            credential = self._purpose.credential
            if credential.asks_first:
                await self._admit_first_use(credential, destination)
            await self._record_use([credential])
        await first_of(
            self._carry(request, destination, admission),
            self._control.raise_when_withdrawn(self._row, action, admission, self._count_traffic),
        )

    async def _read_request(self) -> h11.Request:
        try:
            async with asyncio.timeout(CLIENT_SECONDS):
                request = await self._client.next()
        except h11.ProtocolError:
            raise Blocked(Cause.BAD_REQUEST, "The request to the proxy is not valid HTTP.") from None
        if not isinstance(request, h11.Request):
            raise anyio.EndOfStream
        return request

    def _action_for(self, destination: Destination) -> Action:
        in_setup = self._registries is not None
        is_registry = destination in (self._registries or ())
        return Action(
            kind=ActionKind.NETWORK,
            host=destination.host,
            port=destination.port,
            # An action's JSON leaves out what is None, and would keep a False.
            in_setup=in_setup or None,
            is_registry=is_registry or None,
            server=self._purpose.server if self._purpose else None,
        )

    async def _carry(self, request: h11.Request, destination: Destination, admission: Admission) -> None:
        is_plain_http = request.method != b"CONNECT"
        route = await self._dialer.dial(destination, admission.mapped_address, is_plain_http=is_plain_http)
        self._route = route
        if is_plain_http:
            await self._relay_plain_request(request, route, destination)
            return
        await self._client.send(h11.Response(status_code=200, reason="Connected", headers=[]))
        self._client_socket.unread(self._client.unparsed_bytes)
        may_have_placeholders = admission.has_credential and not self._purpose
        if may_have_placeholders and await check_hello(self._client_socket, destination.host):
            await self._intercept_tls(route, destination)
        elif destination.port == 80:
            await self._relay_tunnelled_http(route, destination)
        else:
            await self._pass_on_unread(route, destination, admission)

    async def _relay_plain_request(self, request: h11.Request, route: Route, destination: Destination) -> None:
        host = HttpPeer(route.stream, h11.CLIENT)
        prepare = functools.partial(prepare_plain_request, destination, route.proxy_headers)
        await HttpRelay(self._client, host, prepare).run(request)

    async def _relay_tunnelled_http(self, route: Route, destination: Destination) -> None:
        self._client = HttpPeer(self._client_socket, h11.SERVER)
        host = HttpPeer(route.stream, h11.CLIENT)
        prepare = functools.partial(prepare_tunnelled_request, destination)
        await HttpRelay(self._client, host, prepare).run()

    async def _pass_on_unread(self, route: Route, destination: Destination, admission: Admission) -> None:
        tunnel = Tunnel(self._client_socket, route, destination.host)
        await tunnel.carry()
        if tunnel.handshake_was_aborted:
            await self._check_certificate(destination, admission)

    async def _check_certificate(self, destination: Destination, admission: Admission) -> None:
        """Shake hands ourselves to learn if a bad certificate made the client abort. Its reason is encrypted."""
        try:
            probe = await self._dialer.dial(destination, admission.mapped_address)
            with contextlib.closing(probe.socket):
                await start_tls(probe.stream, destination.host)
        except Blocked as blocked:
            if blocked.cause == Cause.CERTIFICATE:
                raise

    async def _intercept_tls(self, route: Route, destination: Destination) -> None:
        context = server_context(destination.host)
        client_stream = await TLSStream.wrap(
            self._client_socket, server_side=True, ssl_context=context, standard_compatible=False
        )
        self._client = HttpPeer(client_stream, h11.SERVER)
        host_stream = await start_tls(route.stream, destination.host)
        host = HttpPeer(host_stream, h11.CLIENT)
        prepare = functools.partial(self._prepare_with_secrets, destination)
        await HttpRelay(self._client, host, prepare).run()

    async def _prepare_with_secrets(self, destination: Destination, target: bytes, headers: Headers) -> PreparedRequest:
        require_same_host(destination, target, headers)
        usable, project_secrets = await self._load_approved_credentials(destination, headers)
        used = credentials.named_in(headers, usable)
        if used:
            await self._record_use(used)
        headers, basic_tokens = credentials.swap_placeholders(headers, used)
        self._masked_values.update(project_secrets.forms)
        self._masked_values.update(credential.value for credential in usable)
        to_mask = Secrets(map(bytes.decode, basic_tokens), verbatim=[*self._masked_values, *basic_tokens])
        return PreparedRequest(target, headers, to_mask)

    async def _load_approved_credentials(
        self, destination: Destination, headers: Headers
    ) -> tuple[list[UsableCredential], Secrets]:
        """Return the usable credentials and the project's secrets, once all that the headers name may be used."""
        approved_ids: set[str] = set()
        while True:  # During a wait for a reviewer, a credential may have been rotated or revoked.
            usable, project_secrets = await self._control.query_in_order(self._records.load_credentials, destination)
            used = credentials.named_in(headers, usable)
            _require_unexpired(used)
            unapproved = [each for each in used if each.asks_first and each.id not in approved_ids]
            if not unapproved:
                return usable, project_secrets
            await self._admit_first_use(unapproved[0], destination)
            approved_ids.add(unapproved[0].id)

    async def _admit_first_use(self, credential: UsableCredential, destination: Destination) -> None:
        action = Action(
            kind=ActionKind.NETWORK,
            credential=credential.id,
            name=credential.name,
            host=destination.host,
            port=destination.port,
        )
        await self._control.admit(self._row, action, self._client)

    async def _record_use(self, used: list[UsableCredential]) -> None:
        await self._control.query_in_order(self._records.record_credential_use, self._row, used)


def _require_unexpired(used: list[UsableCredential]) -> None:
    for credential in used:
        if credential.is_expired:
            raise Blocked(Cause.CREDENTIAL, f"The credential {credential.name} has expired.", "An admin can extend it.")
