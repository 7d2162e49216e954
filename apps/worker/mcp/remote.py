"""An MCP server over HTTP. Each request passes the run's proxy, and carries its credential as it is then."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

import httpx2
from django.core.cache import cache
from mcp.client.streamable_http import streamable_http_client

from apps.core.database import in_database_thread
from apps.core.errors import SandgateError
from apps.core.host_names import Destination
from apps.egress import outbound
from apps.egress.blocked import Blocked
from apps.egress.credentials import UsableCredential
from apps.egress.gateway import Gateway
from apps.egress.models import Cause
from apps.egress.proxy_connection import ConnectionPurpose
from apps.runs.content import McpServer
from apps.runs.models import Run
from apps.vault import oauth
from apps.vault.models import Credential
from apps.vault.selectors import credential_for_server

RENEWAL_LOCK_SECONDS = 30


class RemoteTransport(httpx2.AsyncBaseTransport):
    def __init__(self, run_id: str, server: McpServer, gateway: Gateway) -> None:
        self.problem = ""
        self.ended = asyncio.Event()
        self._run_id = run_id
        self._server = server
        self._gateway = gateway
        self._url = server.url or ""

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        async with (
            httpx2.AsyncClient(transport=self, headers=self._server.headers, trust_env=False, timeout=None) as http,
            streamable_http_client(
                self._url,
                http_client=http,
                max_sse_event_size=outbound.MAX_RESPONSE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method == "GET" and "last-event-id" not in request.headers:
            return httpx2.Response(405)  # nothing listens for what a server says unasked
        with self.noting_problems():
            if Destination.of_url(str(request.url)) != Destination.of_url(self._url):
                raise Blocked(Cause.OTHER_NAME, "It redirected to another host.")
            response = await self._send_with_credential(request)
        if response.status_code in (401, 403):
            self.problem = f"It answered with the status {response.status_code}. Check its credential."
        elif response.status_code >= 500:
            self.problem = f"It answered with the status {response.status_code}."
        elif response.is_success:
            self.problem = ""
        response.stream = _ResponseStream(response.stream, self)
        return response

    async def _send_with_credential(self, request: httpx2.Request) -> httpx2.Response:
        credential = await in_database_thread(self._find_credential)
        if credential and oauth.needs_renewal(credential):
            credential = await self._renew(credential)
        response = await self._send(request, credential)
        if response.status_code == 401 and credential and credential.auth.refresh:
            await response.aclose()
            credential = await self._renew(credential)
            response = await self._send(request, credential)
        return response

    async def _send(self, request: httpx2.Request, credential: Credential | None) -> httpx2.Response:
        if credential:
            request.headers["Authorization"] = f"Bearer {credential.secrets['value'].strip()}"
        return await outbound.send(request, self._connector(credential))

    async def _renew(self, stale: Credential) -> Credential | None:
        async with _renewal_lock(stale.id):
            current = await in_database_thread(self._find_credential)
            if current is None or current.secrets != stale.secrets:  # it was removed or renewed meanwhile
                return current
            response = await outbound.send(oauth.renewal_request(current), self._connector(current))
            try:
                await response.aread()
            finally:
                await response.aclose()
            return await in_database_thread(oauth.store_renewal, current, response)

    def _connector(self, credential: Credential | None) -> outbound.Connect:
        offer = (
            UsableCredential(credential.id, credential.name or "", asks_first=credential.asks_first)
            if credential
            else None
        )
        label = None if self._server.is_from_environment else self._server.label
        return partial(self._gateway.connect, ConnectionPurpose(label, offer))

    def _find_credential(self) -> Credential | None:
        if "authorization" in map(str.lower, self._server.headers):
            return None
        run = Run.objects.get(id=self._run_id)
        return credential_for_server(run.vault_ids, run.owner_id, self._url, self._server.credential_id)

    @contextlib.contextmanager
    def noting_problems(self) -> Iterator[None]:
        """Keep the reason for a refusal in `problem`, and give the MCP client an error that it knows."""
        try:
            yield
        except (Blocked, SandgateError) as error:
            self.problem = error.because if isinstance(error, Blocked) else error.message
            raise httpx2.NetworkError("refused") from None


@contextlib.asynccontextmanager
async def _renewal_lock(credential_id: str) -> AsyncIterator[None]:
    """Let one run at a time renew a credential, on any worker. Many providers void a refresh token once it is used."""
    key = f"renewing:{credential_id}"
    while not await asyncio.to_thread(cache.add, key, True, RENEWAL_LOCK_SECONDS):
        await asyncio.sleep(0.2)
    try:
        yield
    finally:
        await asyncio.to_thread(cache.delete, key)


class _ResponseStream(httpx2.AsyncByteStream):
    """A response's body, which tells the transport if it is cut off by a refusal."""

    def __init__(self, stream: Any, transport: RemoteTransport) -> None:
        self._stream = stream
        self._transport = transport

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._transport.noting_problems():
            async for data in self._stream:
                yield data

    async def aclose(self) -> None:
        await self._stream.aclose()
