"""HTTP requests that Sandgate itself makes to addresses that users chose. Each has a connection of its own."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import h11
import httpx2

from apps.core.host_names import Destination
from apps.egress.blocked import Blocked
from apps.egress.dialer import Route, start_tls
from apps.egress.headers import header_value, without_headers
from apps.egress.models import Cause
from apps.egress.peer import HttpPeer
from apps.egress.streams import DISCONNECT_ERRORS

MAX_RESPONSE_BYTES = 8 * 2**20
Connect = Callable[[Destination], Awaitable[Route]]


async def send(request: httpx2.Request, connect: Connect) -> httpx2.Response:
    """Send the request over a connection from `connect`, which must apply the address guard.

    Any failure raises Blocked, also while the response's body is read.
    """
    destination = Destination.of_url(str(request.url))
    body = await request.aread()
    headers = without_headers(request.headers.raw, b"accept-encoding", b"connection")
    headers += [(b"Accept-Encoding", b"identity"), (b"Connection", b"close")]
    route = await connect(destination)
    try:
        stream = route.stream
        if request.url.scheme == "https":
            stream = await start_tls(stream, destination.host)
        host = HttpPeer(stream, h11.CLIENT)
        with _errors_as_blocked():
            head = h11.Request(method=request.method, target=request.url.raw_path, headers=headers)
            await host.send(head, h11.Data(data=body), h11.EndOfMessage())
            response = await _read_final_head(host)
    except BaseException:
        route.socket.close()
        raise
    response_body = _ResponseBody(host, route)
    return httpx2.Response(response.status_code, headers=response.headers.raw_items(), stream=response_body)


async def _read_final_head(host: HttpPeer) -> h11.Response:
    response = await host.next()
    while isinstance(response, h11.InformationalResponse):
        response = await host.next()
    if not isinstance(response, h11.Response):
        raise Blocked(Cause.BAD_RESPONSE, "The host closed the connection without an answer.")
    # A compressed body could grow far past the limit, which counts the bytes as they arrive.
    if header_value(response.headers.raw_items(), b"content-encoding").lower() not in (b"", b"identity"):
        raise Blocked(Cause.BAD_RESPONSE, "The host compressed its answer, though it was asked not to.")
    return response


class _ResponseBody(httpx2.AsyncByteStream):
    def __init__(self, host: HttpPeer, route: Route) -> None:
        self._host = host
        self._route = route

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _errors_as_blocked():
            while event := await self._host.next_body_data():
                if self._route.socket.received > MAX_RESPONSE_BYTES:
                    raise Blocked(Cause.LIMIT, f"The answer is over {MAX_RESPONSE_BYTES // 2**20} MiB.")
                yield bytes(event.data)

    async def aclose(self) -> None:
        self._route.socket.close()


@contextlib.contextmanager
def _errors_as_blocked() -> Iterator[None]:
    try:
        yield
    except (*DISCONNECT_ERRORS, h11.ProtocolError):
        raise Blocked(Cause.BAD_RESPONSE, "The host's answer was cut short, or is not valid HTTP.") from None
