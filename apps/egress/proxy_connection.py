"""One connection through the proxy, from its first request to the record of its end.

The client is a program in a sandbox, or Sandgate itself. Once the gate has admitted the connection, it is carried in
one of four ways. In the first three the proxy **reads** it, and each request passes the gate too.

- A plain HTTP request is relayed, and then the connection is closed.
- A TLS tunnel is intercepted, so that the proxy ends TLS itself, if the policy needs its requests judged or the run has
  a credential for its host.
- A tunnel without TLS is read as HTTP if the policy needs its requests judged. So is one to port 80, so that no request
  in it can name another host.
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
from apps.egress import request_kinds
from apps.egress.admission import AdmissionControl
from apps.egress.blocked import Answer, Blocked, RequestRefused
from apps.egress.certificates import server_context
from apps.egress.credential_swap import CredentialSwap
from apps.egress.credentials import UsableCredential
from apps.egress.dialer import Dialer, Route, start_tls
from apps.egress.http_relay import HttpRelay, Request
from apps.egress.models import Cause, Connection
from apps.egress.peer import HttpPeer
from apps.egress.push_gate import PushGate
from apps.egress.records import Admission, Traffic
from apps.egress.request_gate import ReadConnection, admit_request
from apps.egress.streams import DISCONNECT_ERRORS, SocketStream, first_of
from apps.egress.targets import address_plain_request, address_to_upstream_proxy, destination_of, require_same_host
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
        self._routes: list[Route] = []  # The last is in use. A request that has waited long gets a new one.
        self._is_unread = False

    async def run(self) -> None:
        try:
            await self._carry_or_refuse()
        except (*DISCONNECT_ERRORS, NotFound, KeyGone):
            pass  # A side has left, or the run has ended.
        except Exception:
            logger.exception("A connection of %s failed", self._records.run_id)
            blocked = Blocked(Cause.POLICY, "It could not be judged or recorded. See the worker's log.")
            await self._refuse(blocked.as_answer("make this connection"))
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
            await self._refuse(blocked.as_answer("make this connection"))
        except RequestRefused as refused:
            await self._refuse(refused.answer)

    async def _refuse(self, answer: Answer) -> None:
        self._close_route()
        await first_of(self._client.send_last_answer(answer), asyncio.sleep(CLIENT_SECONDS))
        await self._client_socket.drain_before_close()

    def _close_route(self) -> None:
        if self._routes:
            self._routes[-1].socket.close()

    def _count_traffic(self) -> Traffic:
        sockets = [route.socket for route in self._routes]
        return Traffic(sum(each.sent for each in sockets), sum(each.received for each in sockets))

    async def _admit_and_carry(self) -> None:
        request = await self._read_request()
        destination = destination_of(request)
        self._destination = destination
        judge = functools.partial(self._records.admit, self._row, self._action_for(destination))
        admission = await self._control.admit(judge, self._client)
        if self._purpose and self._purpose.credential:
            await self._credential_swap(destination).admit_and_record(self._purpose.credential)
        await first_of(
            self._carry(request, admission),
            self._control.raise_when_withdrawn(self._row, admission, self._count_traffic, lambda: self._is_unread),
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
            is_own_client=bool(self._purpose) or None,
        )

    async def _carry(self, request: h11.Request, admission: Admission) -> None:
        destination = admission.action.destination
        is_plain_http = request.method != b"CONNECT"
        route = await self._dial(admission, is_plain_http=is_plain_http)
        if is_plain_http:
            await self._relay(admission, "http", only_request=request)
            return
        await self._client.send(h11.Response(status_code=200, reason="Connected", headers=[]))
        self._client_socket.unread(self._client.unparsed_bytes)
        wants_to_read = (admission.must_read or admission.has_credential) and not self._purpose
        if wants_to_read and await check_hello(self._client_socket, destination.host):
            await self._end_tls(destination)
            await self._relay(admission, "https")
        elif admission.must_read or destination.port == 80:
            self._client = HttpPeer(self._client_socket, h11.SERVER)
            await self._require_no_other_protocol()
            await self._relay(admission, "http")
        else:
            self._is_unread = True
            await self._pass_on_unread(route, destination, admission)

    async def _dial(self, admission: Admission, *, is_plain_http: bool) -> Route:
        self._close_route()
        destination = admission.action.destination
        route = await self._dialer.dial(destination, admission.mapped_address, is_plain_http=is_plain_http)
        self._routes.append(route)
        return route

    async def _end_tls(self, destination: Destination) -> None:
        context = server_context(destination.host)
        stream = await TLSStream.wrap(
            self._client_socket, server_side=True, ssl_context=context, standard_compatible=False
        )
        self._client = HttpPeer(stream, h11.SERVER)

    async def _require_no_other_protocol(self) -> None:
        """Refuse at once what isn't HTTP. git can also push over SSH or its own protocol, and we can read neither."""
        first_bytes = await self._client_socket.peek()
        if first_bytes.startswith(b"SSH-") or not first_bytes[:1].isupper():
            because = "Only HTTP and HTTPS can go to this host, since its requests are judged one by one."
            raise Blocked(Cause.BAD_REQUEST, because, "With git, use the repository's https:// address.")

    async def _relay(self, admission: Admission, scheme: str, only_request: h11.Request | None = None) -> None:
        """Relay the client's requests, each once it has passed the gate."""
        destination = admission.action.destination
        is_plain_http = only_request is not None
        has_secrets = scheme == "https" and admission.has_credential
        connection = ReadConnection(
            control=self._control,
            row=self._row,
            action=admission.action,
            client=self._client,
            scheme=scheme,
            connect=lambda _: self._dialer.dial(destination, admission.mapped_address),
            credential_swap=self._credential_swap(destination) if has_secrets else None,
        )
        unused_routes = self._routes[:]

        async def connect() -> HttpPeer:
            route = unused_routes.pop() if unused_routes else await self._dial(admission, is_plain_http=is_plain_http)
            stream = await start_tls(route.stream, destination.host) if scheme == "https" else route.stream
            return HttpPeer(stream, h11.CLIENT)

        async def prepare(request: Request) -> None:
            if is_plain_http:
                address_plain_request(request, destination)
            require_same_host(request, destination)
            await self._judge(connection, request)
            if (proxy_headers := self._routes[-1].proxy_headers) is not None:
                address_to_upstream_proxy(request, proxy_headers)

        await HttpRelay(self._client, connect, prepare, self._control.body_room).run(only_request)

    async def _judge(self, connection: ReadConnection, request: Request) -> None:
        if self._purpose:  # The gate has judged the MCP call that this request carries.
            return
        if request_kinds.is_push(request):
            await PushGate(connection, request).admit()
        else:
            await admit_request(connection, request)

    def _credential_swap(self, destination: Destination) -> CredentialSwap:
        return CredentialSwap(self._control, self._row, destination, self._client)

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
