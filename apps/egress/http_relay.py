"""Passing HTTP requests on to a host, and its responses back with any secret in them masked."""

import asyncio
import contextlib
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field

import anyio
import h11

from apps.core.masking import Masker, Secrets
from apps.egress.blocked import Blocked
from apps.egress.headers import HOP_BY_HOP_HEADERS, Headers, header_value, without_headers
from apps.egress.models import Cause
from apps.egress.peer import HttpPeer
from apps.egress.request_body import BodyRoom, RequestBody
from apps.egress.streams import DISCONNECT_ERRORS, READ_BYTES, copy_stream, first_of

QUIET_SECONDS = 0.05
MAX_IDLE_SECONDS = 1  # If a request has waited longer, the host may have closed the connection.
GZIP_OR_ZLIB = zlib.MAX_WBITS | 32  # With this, zlib tells the two formats apart by their headers.


@dataclass
class Request:
    """A request on its way to the host. Whoever prepares it may change it."""

    method: bytes
    target: bytes
    headers: Headers
    body: RequestBody
    secrets: Secrets = field(default_factory=Secrets)  # to mask in the response
    on_status: Callable[[int], Awaitable[None]] | None = None  # is told the response's status
    on_data: Callable[[bytes], Awaitable[None]] | None = None  # is shown each piece of its body, uncompressed


class HttpRelay:
    """Relays one connection. `connect` opens its far half. `prepare` gets each request, and may raise Blocked."""

    def __init__(
        self,
        client: HttpPeer,
        connect: Callable[[], Awaitable[HttpPeer]],
        prepare: Callable[[Request], Awaitable[None]],
        body_room: BodyRoom,
    ) -> None:
        self._client = client
        self._connect = connect
        self._prepare = prepare
        self._body_room = body_room
        self._host: HttpPeer
        self._secrets = Secrets()

    async def run(self, only_request: h11.Request | None = None) -> None:
        """Relay requests until either side closes, or only `only_request`, whose head is already read."""
        self._host = await self._connect()
        while head := only_request or await first_of(self._next_head(), self._wait_until_host_leaves()):
            with contextlib.closing(RequestBody(self._client, self._body_room)) as body:
                request = Request(head.method, head.target, _headers_for_host(head), body)
                await self._relay(request, closing=bool(only_request))
            if self._client.http.our_state is h11.SWITCHED_PROTOCOL:
                await first_of(self._copy_upgraded_to_host(), self._copy_upgraded_to_client())
                return
            if not (self._client.is_reusable and self._host.is_reusable):
                return
            self._client.http.start_next_cycle()
            self._host.http.start_next_cycle()

    async def _next_head(self) -> h11.Request | None:
        with _bad_http_as_blocked():
            head = await self._client.next()
        return head if isinstance(head, h11.Request) else None

    async def _wait_until_host_leaves(self) -> None:
        """Return when the host closes the idle connection. If it speaks unasked, it is about to."""
        with contextlib.suppress(*DISCONNECT_ERRORS):
            await self._host.stream.receive()

    async def _relay(self, request: Request, *, closing: bool) -> None:
        started = time.monotonic()
        with _bad_http_as_blocked():
            await self._prepare(request)
        if time.monotonic() - started > MAX_IDLE_SECONDS:
            self._host = await self._connect()
        self._secrets = request.secrets
        await first_of(self._forward_response(request, closing=closing), self._forward_request(request))

    async def _forward_request(self, request: Request) -> None:
        """Send the request to the host, and then wait: this returns only if the client leaves."""
        # A host may answer, and close, before it has read the whole request.
        with _bad_http_as_blocked(), contextlib.suppress(BrokenPipeError, ConnectionResetError):
            await self._host.send(self._head_for_host(request))
            async for piece in request.body.pieces():
                await self._host.send(h11.Data(data=piece))
            await self._host.send(h11.EndOfMessage())
        await self._client.wait_for_disconnect()

    def _head_for_host(self, request: Request) -> h11.Request:
        headers = request.headers
        if self._secrets.forms or request.on_data:  # Masking can't see into what is compressed.
            headers = without_headers(headers, b"accept-encoding", b"sec-websocket-extensions")
            headers.append((b"Accept-Encoding", b"identity"))
        if request.body.size is not None:
            headers = without_headers(headers, b"content-length", b"transfer-encoding", b"expect")
            headers.append((b"Content-Length", b"%d" % request.body.size))
        return h11.Request(method=request.method, target=request.target, headers=headers)

    async def _forward_response(self, request: Request, *, closing: bool) -> None:
        try:
            response = await self._host.next()
            while isinstance(response, h11.InformationalResponse):
                await self._client.send(self._head_for_client(response))
                if response.status_code == 101:  # Switching Protocols
                    return
                response = await self._host.next()
            if isinstance(response, h11.Response):
                if request.on_status:
                    await request.on_status(response.status_code)
                await self._forward_final_response(request, response, closing)
        except (h11.ProtocolError, zlib.error):
            raise Blocked(Cause.BAD_RESPONSE, "The host's response was cut short, or is not valid HTTP.") from None

    async def _forward_final_response(self, request: Request, response: h11.Response, closing: bool) -> None:
        encoding = header_value(response.headers.raw_items(), b"content-encoding").lower()
        must_decompress = bool(self._secrets.forms) and encoding not in (b"", b"identity")
        if must_decompress and encoding not in (b"gzip", b"x-gzip", b"deflate"):
            raise Blocked(Cause.BAD_RESPONSE, "The response is compressed in a way that can't be checked for secrets.")
        dropped_headers = (b"content-encoding", b"content-length") if must_decompress else ()
        await self._client.send(self._head_for_client(response, *dropped_headers, closing=closing))
        masker = Masker(lambda: self._secrets)
        decompressor = _Decompressor()
        while event := await self._host.next_body_data():
            data = bytes(event.data)
            pieces = decompressor.feed(data) if must_decompress else [data]
            for piece in pieces:
                if request.on_data:
                    await request.on_data(piece)
                await self._send_body_data(masker.feed(piece))
        await self._send_body_data(masker.flush())
        await self._client.send(h11.EndOfMessage())

    async def _send_body_data(self, data: bytes) -> None:
        if data:
            await self._client.send(h11.Data(data=data))
        await asyncio.sleep(0)  # A body that decompresses to a great size mustn't keep the loop to itself.

    def _head_for_client(
        self, head: h11.Response | h11.InformationalResponse, *dropped_headers: bytes, closing: bool = False
    ) -> h11.Event:
        mask = self._secrets.mask
        kept = _with_one_length(without_headers(head.headers.raw_items(), *dropped_headers))
        headers = [(mask(name), mask(value)) for name, value in kept]
        if closing:
            headers.append((b"Connection", b"close"))
        return type(head)(status_code=head.status_code, reason=mask(head.reason), headers=headers)

    async def _copy_upgraded_to_host(self) -> None:
        await self._host.stream.send(self._client.unparsed_bytes)
        await copy_stream(self._client.stream, self._host.stream)

    async def _copy_upgraded_to_client(self) -> None:
        """Copy with masking. We can't see where a message ends, so what the masker holds goes on after a pause."""
        masker = Masker(lambda: self._secrets)
        released = masker.feed(self._host.unparsed_bytes)
        with contextlib.suppress(anyio.EndOfStream):
            while True:
                await self._client.stream.send(released)
                try:
                    async with asyncio.timeout(QUIET_SECONDS if masker.held else None):
                        released = masker.feed(await self._host.stream.receive())
                except TimeoutError:
                    released = masker.flush()
        await self._client.stream.send(masker.flush())


@contextlib.contextmanager
def _bad_http_as_blocked() -> Iterator[None]:
    try:
        yield
    except h11.ProtocolError:
        raise Blocked(Cause.BAD_REQUEST, "The request is not valid HTTP/1.1.") from None


def _headers_for_host(request: h11.Request) -> Headers:
    if request.method == b"CONNECT":
        raise Blocked(Cause.BAD_REQUEST, "A tunnel can't be opened inside another.")
    headers = _with_one_length(without_headers(request.headers.raw_items(), *HOP_BY_HOP_HEADERS))
    if header_value(headers, b"upgrade").lower() in (b"", b"websocket"):
        return headers
    return without_headers(headers, b"upgrade", b"connection")


def _with_one_length(headers: Headers) -> Headers:
    """Drop the length of a chunked message. With both, we and the next hop could disagree about where it ends."""
    if header_value(headers, b"transfer-encoding"):
        return without_headers(headers, b"content-length")
    return headers


class _Decompressor:
    """Decompresses in pieces of bounded size, so that a small body can't fill our memory."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj(GZIP_OR_ZLIB)

    def feed(self, data: bytes) -> Iterator[bytes]:
        may_have_more = False
        while data or may_have_more:
            if self._stream.eof:  # A gzip body can have several members.
                self._stream = zlib.decompressobj(GZIP_OR_ZLIB)
            piece = self._stream.decompress(data, READ_BYTES)
            yield piece
            may_have_more = len(piece) == READ_BYTES and not self._stream.eof
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
