"""Forwarding one HTTP request or WebSocket from a browser to a program in a sandbox. Its answers are untrusted.

The browser's side is ASGI, and the program's side is a stream of bytes. The scope has one key beyond ASGI's: `target`,
which is the path and query to ask the program for.
"""

import asyncio

import h11
from anyio.abc import ByteStream
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

from apps.core.request_limits import Receive, Scope, Send
from apps.egress.headers import HOP_BY_HOP_HEADERS, Headers, header_value, without_headers
from apps.egress.peer import HttpPeer
from apps.egress.streams import first_of

MAX_MESSAGE_BYTES = 4 * 2**20
HOP_BY_HOP = (*HOP_BY_HOP_HEADERS, b"connection", b"upgrade", b"expect", b"trailer")
SENDABLE_CLOSE_CODES = {*range(1000, 1004), *range(1007, 1015), *range(3000, 5000)}
NORMAL_CLOSURE = 1000


class BadGateway(Exception):
    """The program's answer was not valid HTTP or WebSocket."""


async def forward_request(scope: Scope, stream: ByteStream, receive: Receive, send: Send) -> None:
    program = HttpPeer(stream, h11.CLIENT)
    try:
        headers = [*without_headers(scope["headers"], *HOP_BY_HOP), (b"connection", b"close")]
        await program.send(h11.Request(method=scope["method"], target=scope["target"], headers=headers))
        await first_of(_forward_response(program, send), _forward_request_body(receive, program))
    except h11.ProtocolError:
        raise BadGateway from None


async def _forward_request_body(receive: Receive, program: HttpPeer) -> None:
    """Send the body, and return only when the browser hangs up."""
    while True:
        message = await receive()
        if message["type"] != "http.request":
            return
        events: list[h11.Event] = [h11.Data(data=message["body"])]
        if not message.get("more_body"):
            events.append(h11.EndOfMessage())
        await program.send(*events)


async def _forward_response(program: HttpPeer, send: Send) -> None:
    response = await program.next()
    while isinstance(response, h11.InformationalResponse):
        response = await program.next()
    if not isinstance(response, h11.Response) or response.status_code > 599:
        raise BadGateway
    await send({"type": "http.response.start", "status": response.status_code, "headers": _response_headers(response)})
    while True:
        event = await program.next()
        if not isinstance(event, h11.Data):
            break
        await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
    await send({"type": "http.response.body"})


def _response_headers(response: h11.Response) -> Headers:
    """Return the program's headers, without those that our own server sets."""
    headers = list(response.headers)
    dropped = [*HOP_BY_HOP, b"transfer-encoding", b"date"]
    if any(name == b"transfer-encoding" for name, _ in headers):
        dropped.append(b"content-length")  # the chunks say where the body ends, so this length may be false
    return without_headers(headers, *dropped)


async def forward_socket(scope: Scope, stream: ByteStream, receive: Receive, send: Send) -> None:
    program = _ProgramSocket(scope, stream)
    await program.send_handshake(scope["headers"])
    await first_of(program.forward_to_browser(send), program.forward_from_browser(receive))


class _ProgramSocket:
    """Our WebSocket to the program in the sandbox."""

    def __init__(self, scope: Scope, stream: ByteStream) -> None:
        host = header_value(scope["headers"], b"host").decode()
        target = scope["target"].decode("latin-1")
        uri = parse_uri(f"ws://{host}{target}")
        self._protocol = ClientProtocol(uri, subprotocols=scope["subprotocols"] or None, max_size=MAX_MESSAGE_BYTES)
        self._stream = stream
        self._sending = asyncio.Lock()  # both directions write to the stream
        self._fragments: list[Frame] = []  # the frames so far of the program's current message

    async def send_handshake(self, browser_headers: Headers) -> None:
        request = self._protocol.connect()
        for name, value in without_headers(browser_headers, b"host", *HOP_BY_HOP):
            if not name.startswith(b"sec-websocket-"):
                request.headers[name.decode()] = value.decode("latin-1")
        self._protocol.send_request(request)
        await self._flush()

    async def forward_from_browser(self, receive: Receive) -> None:
        while True:
            message = await receive()
            if message["type"] == "websocket.disconnect":
                return
            if message["type"] == "websocket.receive" and self._protocol.state is State.OPEN:
                if message.get("text") is None:
                    self._protocol.send_binary(message["bytes"])
                else:
                    self._protocol.send_text(message["text"].encode())
                await self._flush()

    async def forward_to_browser(self, send: Send) -> None:
        protocol = self._protocol
        while not protocol.close_rcvd:
            protocol.receive_data(await self._stream.receive())
            if protocol.handshake_exc or protocol.parser_exc:
                raise BadGateway
            for event in protocol.events_received():
                if isinstance(event, Frame):
                    await self._forward_frame(event, send)
                else:  # the program's answer to the handshake
                    await send({"type": "websocket.accept", "subprotocol": protocol.subprotocol})
            await self._flush()  # the protocol answers pings and closes by itself
        code = protocol.close_rcvd.code
        await send({"type": "websocket.close", "code": code if code in SENDABLE_CLOSE_CODES else NORMAL_CLOSURE})

    async def _forward_frame(self, frame: Frame, send: Send) -> None:
        if frame.opcode not in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
            return
        self._fragments.append(frame)
        if frame.fin:
            await send(_asgi_message(self._fragments))
            self._fragments = []

    async def _flush(self) -> None:
        async with self._sending:
            await self._stream.send(b"".join(self._protocol.data_to_send()))


def _asgi_message(fragments: list[Frame]) -> dict[str, object]:
    data = b"".join(fragment.data for fragment in fragments)
    if fragments[0].opcode is Opcode.TEXT:
        return {"type": "websocket.send", "text": data.decode(errors="replace")}
    return {"type": "websocket.send", "bytes": data}
