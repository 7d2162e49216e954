"""Carrying one request or WebSocket to a program in a sandbox. Whatever that answers is untrusted."""

import asyncio

import h11
from anyio.abc import ByteStream
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

from apps.core.request_limits import Receive, Scope, Send
from apps.egress.exchanges import FOR_THIS_HOP, value_of, without
from apps.egress.peer import Peer
from apps.egress.wire import first_of

MAX_MESSAGE_BYTES = 4 * 2**20
HOP_BY_HOP = (*FOR_THIS_HOP, b"connection", b"upgrade", b"expect", b"trailer")
SENDABLE_CODES = {*range(1000, 1004), *range(1007, 1015), *range(3000, 5000)}


class BadGateway(Exception):
    pass


async def carry_request(scope: Scope, stream: ByteStream, receive: Receive, send: Send) -> None:
    program = Peer(stream, h11.CLIENT)

    async def inward() -> None:
        while (message := await receive())["type"] == "http.request":
            await program.send(h11.Data(data=message["body"]), *[h11.EndOfMessage()] * (not message.get("more_body")))

    async def outward() -> None:
        while isinstance(response := await program.next(), h11.InformationalResponse):
            continue
        if not isinstance(response, h11.Response) or response.status_code > 599:
            raise BadGateway
        dropped = [
            b"transfer-encoding",
            b"date",
            *[b"content-length"] * any(name == b"transfer-encoding" for name, _ in response.headers),
        ]
        headers = without(list(response.headers), *HOP_BY_HOP, *dropped)
        await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
        while isinstance(event := await program.next(), h11.Data):
            await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
        await send({"type": "http.response.body"})

    try:
        headers = [*without(scope["headers"], *HOP_BY_HOP), (b"connection", b"close")]
        await program.send(h11.Request(method=scope["method"], target=scope["target"], headers=headers))
        await first_of(outward(), inward())
    except h11.ProtocolError:
        raise BadGateway from None


async def carry_socket(scope: Scope, stream: ByteStream, receive: Receive, send: Send) -> None:
    address = f"ws://{value_of(scope['headers'], b'host').decode()}{scope['target'].decode('latin-1')}"
    program = ClientProtocol(parse_uri(address), subprotocols=scope["subprotocols"] or None, max_size=MAX_MESSAGE_BYTES)
    sending = asyncio.Lock()

    async def flush() -> None:
        async with sending:
            await stream.send(b"".join(program.data_to_send()))

    async def inward() -> None:
        while (message := await receive())["type"] != "websocket.disconnect":
            if message["type"] == "websocket.receive" and program.state is State.OPEN:
                if message.get("text") is None:
                    program.send_binary(message["bytes"])
                else:
                    program.send_text(message["text"].encode())
                await flush()

    async def outward() -> None:
        pieces: list[Frame] = []
        while not program.close_rcvd:
            program.receive_data(await stream.receive())
            if program.handshake_exc or program.parser_exc:
                raise BadGateway
            for event in program.events_received():
                if not isinstance(event, Frame):
                    await send({"type": "websocket.accept", "subprotocol": program.subprotocol})
                elif event.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                    pieces.append(event)
                    if event.fin:
                        await send(_message(pieces))
                        pieces = []
            await flush()
        code = program.close_rcvd.code
        await send({"type": "websocket.close", "code": code if code in SENDABLE_CODES else 1000})

    request = program.connect()
    for name, value in without(scope["headers"], b"host", *HOP_BY_HOP):
        if not name.startswith(b"sec-websocket-"):
            request.headers[name.decode()] = value.decode("latin-1")
    program.send_request(request)
    await flush()
    await first_of(outward(), inward())


def _message(pieces: list[Frame]) -> dict[str, object]:
    data = b"".join(piece.data for piece in pieces)
    content = {"text": data.decode(errors="replace")} if pieces[0].opcode is Opcode.TEXT else {"bytes": data}
    return {"type": "websocket.send", **content}
