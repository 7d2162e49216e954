"""Passing HTTP requests on to a host, and its responses back with any secret in them masked."""

import asyncio
import contextlib
import zlib
from collections.abc import Awaitable, Callable, Iterator

import anyio
import h11

from apps.core.masking import Masker, Secrets
from apps.egress.blocked import Blocked
from apps.egress.models import Cause
from apps.egress.peer import Peer
from apps.egress.wire import READ_BYTES, first_of, pump

Headers = list[tuple[bytes, bytes]]
# A request's target and headers as the host should get them, and what to mask in the response
Prepared = tuple[bytes, Headers, Secrets]
Prepare = Callable[[bytes, Headers], Awaitable[Prepared]]
FOR_THIS_HOP = (b"proxy-connection", b"proxy-authorization", b"keep-alive", b"te", b"http2-settings")
QUIET_SECONDS = 0.05


def without(headers: Headers, *names: bytes) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


def value_of(headers: Headers, name: bytes) -> bytes:
    return b", ".join(value for each, value in headers if each.lower() == name)


class Exchanges:
    def __init__(self, client: Peer, host: Peer, prepare: Prepare) -> None:
        self._client, self._host, self._prepare = client, host, prepare
        self._secrets = Secrets()

    async def relay(self, only: h11.Request | None = None) -> None:
        """Until either side closes, or for `only` that request, whose head is already read."""
        sides = (self._client.http, self._host.http)
        while True:
            await first_of(self._forward_response(closing=bool(only)), self._forward_request(only))
            if self._client.http.our_state is h11.SWITCHED_PROTOCOL:
                return await first_of(self._upgraded_outward(), self._upgraded_inward())
            if any(state is not h11.DONE for side in sides for state in side.states.values()):
                return None
            for side in sides:
                side.start_next_cycle()

    async def _forward_request(self, given: h11.Request | None) -> None:
        try:
            request = given or await self._client.next()
            if not isinstance(request, h11.Request):
                return
            target, headers, self._secrets = await self._prepare(request.target, _outward(request))
            if self._secrets.forms:  # masking can't see into what is compressed
                headers = without(headers, b"accept-encoding", b"sec-websocket-extensions")
                headers.append((b"Accept-Encoding", b"identity"))
            await self._host.send(h11.Request(method=request.method, target=target, headers=headers))
            while isinstance(event := await self._client.next(), h11.Data):
                await self._host.send(event)
            await self._host.send(h11.EndOfMessage())
        except h11.ProtocolError:
            raise Blocked(Cause.BAD_REQUEST, "The request is not valid HTTP/1.1.") from None
        except (BrokenPipeError, ConnectionResetError):
            pass  # a host may answer, and close, before it has read the whole request
        await self._client.hang_up()

    async def _forward_response(self, *, closing: bool) -> None:
        try:
            while isinstance(response := await self._host.next(), h11.InformationalResponse):
                await self._client.send(self._inward(response))
                if response.status_code == 101:
                    return
            if isinstance(response, h11.Response):
                await self._forward_final(response, closing)
        except (h11.ProtocolError, zlib.error):
            raise Blocked(Cause.BAD_RESPONSE, "The host's response was cut short, or is not valid HTTP.") from None

    async def _forward_final(self, response: h11.Response, closing: bool) -> None:
        encoding = value_of(response.headers.raw_items(), b"content-encoding").lower()
        must_decode = bool(self._secrets.forms) and encoding not in (b"", b"identity")
        if must_decode and encoding not in (b"gzip", b"x-gzip", b"deflate"):
            raise Blocked(Cause.BAD_RESPONSE, "The response is compressed in a way that can't be checked for secrets.")
        dropped = (b"content-encoding", b"content-length") * must_decode
        await self._client.send(self._inward(response, *dropped, closing=closing))
        masker, inflater = Masker(lambda: self._secrets), _Inflater()
        while isinstance(event := await self._host.next(), h11.Data):
            for piece in inflater.feed(bytes(event.data)) if must_decode else [bytes(event.data)]:
                await self._send_data(masker.feed(piece))
        await self._send_data(masker.flush())
        await self._client.send(h11.EndOfMessage())

    async def _send_data(self, data: bytes) -> None:
        if data:
            await self._client.send(h11.Data(data=data))
        await asyncio.sleep(0)

    def _inward(
        self, head: h11.Response | h11.InformationalResponse, *dropped: bytes, closing: bool = False
    ) -> h11.Event:
        mask = self._secrets.mask
        headers = [(mask(name), mask(value)) for name, value in _framed(without(head.headers.raw_items(), *dropped))]
        headers += [(b"Connection", b"close")] * closing
        return type(head)(status_code=head.status_code, reason=mask(head.reason), headers=headers)

    async def _upgraded_outward(self) -> None:
        await self._host.stream.send(self._client.trailing)
        await pump(self._client.stream, self._host.stream)

    async def _upgraded_inward(self) -> None:
        """A message has no end that we can see, so what is held back goes on after a moment's quiet."""
        masker = Masker(lambda: self._secrets)
        released = masker.feed(self._host.trailing)
        with contextlib.suppress(anyio.EndOfStream):
            while True:
                await self._client.stream.send(released)
                try:
                    async with asyncio.timeout(QUIET_SECONDS if masker.held else None):
                        released = masker.feed(await self._host.stream.receive())
                except TimeoutError:
                    released = masker.flush()
        await self._client.stream.send(masker.flush())


def _outward(request: h11.Request) -> Headers:
    if request.method == b"CONNECT":
        raise Blocked(Cause.BAD_REQUEST, "A tunnel can't be opened inside another.")
    headers = _framed(without(request.headers.raw_items(), *FOR_THIS_HOP))
    upgrade = value_of(headers, b"upgrade").lower()
    return without(headers, b"upgrade", b"connection") if upgrade not in (b"", b"websocket") else headers


def _framed(headers: Headers) -> Headers:
    """With two lengths, we and the next hop could disagree about where a message ends."""
    return without(headers, b"content-length") if value_of(headers, b"transfer-encoding") else headers


class _Inflater:
    def __init__(self) -> None:
        self._stream = zlib.decompressobj(zlib.MAX_WBITS | 32)

    def feed(self, data: bytes) -> Iterator[bytes]:
        is_full = False
        while data or is_full:
            if self._stream.eof:
                self._stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
            yield (piece := self._stream.decompress(data, READ_BYTES))
            is_full = len(piece) == READ_BYTES and not self._stream.eof
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
