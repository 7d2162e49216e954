"""Speaking HTTP/1.1 with the other end of a stream, as its client or as its server."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import anyio
import h11
from anyio.abc import ByteStream

from apps.core.host_names import Destination
from apps.egress.blocked import Answer
from apps.egress.streams import DISCONNECT_ERRORS

MAX_HEAD_BYTES = 128 * 1024


class HttpPeer:
    """The other end of an HTTP connection. `our_role` is `h11.CLIENT` or `h11.SERVER`."""

    def __init__(self, stream: ByteStream, our_role: Any) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, max_incomplete_event_size=MAX_HEAD_BYTES)

    @property
    def unparsed_bytes(self) -> bytes:
        """Return what was received after the last event."""
        data, _ = self.http.trailing_data
        return data

    @property
    def is_reusable(self) -> bool:
        """Return whether a request and its response are both complete, and another request may follow."""
        return all(state is h11.DONE for state in self.http.states.values())

    @property
    def is_sending_body(self) -> bool:
        return self.http.their_state is h11.SEND_BODY and not self.http.they_are_waiting_for_100_continue

    async def next(self) -> object:
        """Return the next h11 event, such as a request's head or a piece of its body."""
        while True:
            event = self.http.next_event()
            if event is not h11.NEED_DATA:
                return event
            try:
                self.http.receive_data(await self.stream.receive())
            except anyio.EndOfStream:
                self.http.receive_data(b"")

    async def next_body_data(self) -> h11.Data | None:
        """Return the next piece of the current body, or None at its end."""
        event = await self.next()
        return event if isinstance(event, h11.Data) else None

    async def send(self, *events: h11.Event) -> None:
        data = b"".join(self.http.send(event) or b"" for event in events)
        if data:
            await self.stream.send(data)

    async def request_tunnel(self, destination: Destination, *headers: tuple[bytes, bytes]) -> object:
        """Send CONNECT to this peer, which is a proxy, and return the first event of its answer."""
        target = str(destination).encode()
        request = h11.Request(method="CONNECT", target=target, headers=[(b"Host", target), *headers])
        await self.send(request, h11.EndOfMessage())
        return await self.next()

    async def read_ahead(self, has_room: Callable[[int], bool]) -> None:
        """Buffer what arrives while `has_room` accepts its size. Only reading shows a disconnect, which is raised."""
        while True:
            data = await self.stream.receive()
            self.http.receive_data(data)
            if not has_room(len(data)):
                return

    async def wait_for_disconnect(self) -> None:
        with contextlib.suppress(*DISCONNECT_ERRORS):
            await self.read_ahead(lambda _: len(self.unparsed_bytes) < MAX_HEAD_BYTES)
            await asyncio.Future()  # The buffer is full, so we can only wait to be cancelled.

    async def send_last_answer(self, answer: Answer) -> None:
        headers = [
            ("Content-Type", answer.content_type),
            ("Content-Length", str(len(answer.body))),
            ("Connection", "close"),
            *answer.headers,
        ]
        with contextlib.suppress(*DISCONNECT_ERRORS, h11.LocalProtocolError):  # Another answer may have begun.
            await self.send(h11.Response(status_code=answer.status, reason=answer.reason, headers=headers))
            await self.send(h11.Data(data=answer.body), h11.EndOfMessage())
