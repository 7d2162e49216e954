"""A repository on a forge, and the relay through which the worker's own git reaches it.

git speaks plain HTTP to a relay on loopback. The relay adds the login and connects through the address guard, so git
sees no secret, looks up no name, and can reach nothing but this one repository.
"""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import h11

from apps.core.host_names import Destination
from apps.egress.blocked import Blocked
from apps.egress.dialer import Route, start_tls
from apps.egress.headers import Headers, without_headers
from apps.egress.http_relay import HttpRelay, Request
from apps.egress.models import Cause
from apps.egress.outbound import Connect
from apps.egress.peer import HttpPeer
from apps.egress.request_body import BodyRoom
from apps.egress.streams import DISCONNECT_ERRORS, SocketStream

LOGIN_REMEDY = "Check that its token is valid, and may write to this repository."


@dataclass(frozen=True)
class Remote:
    url: str  # of the repository, without a login
    headers: Headers = field(repr=False)  # They log in.
    connect: Connect

    def problem_with(self, status: int) -> Blocked | None:
        """Return what an HTTP status says about this repository, if it is not success."""
        if status < 300:
            return None
        if status < 400:
            return Blocked(Cause.BAD_RESPONSE, f"{self.url} has moved ({status}). Use its new address.")
        if status in (401, 403):
            return Blocked(Cause.CREDENTIAL, f"The forge refused the login for {self.url} ({status}).", LOGIN_REMEDY)
        if status == 404:
            return Blocked(Cause.BAD_RESPONSE, f"The forge has no repository {self.url} that this login can see (404).")
        return Blocked(Cause.BAD_RESPONSE, f"The forge answered {status} for {self.url}. Try again later.")


class RemoteRelay:
    def __init__(self, remote: Remote) -> None:
        self.problem: Blocked | None = None  # why a request failed. git itself would only say that it did
        self._remote = remote
        self._destination = Destination.of_url(remote.url)
        self._address = urlsplit(remote.url)
        # Other users of the machine can connect to loopback too, but can't know this.
        self._secret_path = f"/{secrets.token_hex(16)}"
        self._routes: list[Route] = []

    @property
    def received_bytes(self) -> int:
        return sum(route.socket.received for route in self._routes)

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Yield the address that git should use for the repository."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            task = asyncio.create_task(self._accept_all(listener))
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}{self._secret_path}"
            finally:
                task.cancel()
                await asyncio.wait([task])
                for route in self._routes:
                    route.socket.close()

    async def _accept_all(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
                tasks.create_task(self._serve(SocketStream(accepted)))

    async def _serve(self, stream: SocketStream) -> None:
        client = HttpPeer(stream, h11.SERVER)
        with contextlib.closing(stream), contextlib.suppress(*DISCONNECT_ERRORS):
            try:
                await HttpRelay(client, self._connect, self._prepare, BodyRoom()).run()
            except Blocked as blocked:
                self.problem = blocked

    async def _connect(self) -> HttpPeer:
        route = await self._remote.connect(self._destination)
        self._routes.append(route)
        if self._address.scheme == "https":
            return HttpPeer(await start_tls(route.stream, self._destination.host), h11.CLIENT)
        return HttpPeer(route.stream, h11.CLIENT)

    async def _prepare(self, request: Request) -> None:
        secret_path = request.target[: len(self._secret_path)]
        if not secrets.compare_digest(secret_path, self._secret_path.encode()):
            raise ConnectionResetError
        request.target = self._address.path.encode() + request.target.removeprefix(secret_path)
        host = (b"Host", self._address.netloc.encode())
        request.headers = [host, *without_headers(request.headers, b"host"), *self._remote.headers]
        request.on_status = self._check_status

    async def _check_status(self, status: int) -> None:
        if problem := self._remote.problem_with(status):
            raise problem
