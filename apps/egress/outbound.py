"""HTTP requests that Sandgate itself makes to addresses that users chose. Each has a connection of its own."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import h11
import httpx2

from apps.core.hosts import Destination
from apps.egress.blocked import Blocked
from apps.egress.dialer import Route, secured
from apps.egress.exchanges import value_of, without
from apps.egress.models import Cause
from apps.egress.peer import Peer
from apps.egress.wire import HANG_UPS

MAX_RESPONSE_BYTES = 8 * 2**20
Connect = Callable[[Destination], Awaitable[Route]]


async def send(request: httpx2.Request, connect: Connect) -> httpx2.Response:
    """`connect` stands for the address guard. Raises Blocked, also while the body is read."""
    destination, body = Destination.of_url(str(request.url)), await request.aread()
    headers = without(request.headers.raw, b"accept-encoding", b"connection")
    headers += [(b"Accept-Encoding", b"identity"), (b"Connection", b"close")]
    route = await connect(destination)
    try:
        stream = await secured(route.stream, destination.host) if request.url.scheme == "https" else route.stream
        with _as_blocked():
            host = Peer(stream, h11.CLIENT)
            head = h11.Request(method=request.method, target=request.url.raw_path, headers=headers)
            await host.send(head, h11.Data(data=body), h11.EndOfMessage())
            while isinstance(response := await host.next(), h11.InformationalResponse):
                continue
        if not isinstance(response, h11.Response):
            raise Blocked(Cause.BAD_RESPONSE, "The host closed the connection without an answer.")
        if value_of(response.headers.raw_items(), b"content-encoding").lower() not in (b"", b"identity"):
            raise Blocked(Cause.BAD_RESPONSE, "The host compressed its answer, though it was asked not to.")
    except BaseException:
        route.wire.close()
        raise
    return httpx2.Response(response.status_code, headers=response.headers.raw_items(), stream=_Body(host, route))


class _Body(httpx2.AsyncByteStream):
    def __init__(self, host: Peer, route: Route) -> None:
        self._host, self._route = host, route

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_blocked():
            while isinstance(event := await self._host.next(), h11.Data):
                if self._route.wire.received > MAX_RESPONSE_BYTES:
                    raise Blocked(Cause.LIMIT, f"The answer is over {MAX_RESPONSE_BYTES >> 20} MiB.")
                yield bytes(event.data)

    async def aclose(self) -> None:
        self._route.wire.close()


@contextlib.contextmanager
def _as_blocked() -> Iterator[None]:
    try:
        yield
    except (*HANG_UPS, h11.ProtocolError):
        raise Blocked(Cause.BAD_RESPONSE, "The host's answer was cut short, or is not valid HTTP.") from None
