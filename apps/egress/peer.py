"""One side of an HTTP/1.1 connection."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from typing import Any

import anyio
import h11
from anyio.abc import ByteStream

from apps.egress.blocked import Blocked
from apps.egress.wire import HANG_UPS

MAX_HEAD_BYTES = 128 * 1024


class Peer:
    def __init__(self, stream: ByteStream, our_role: Any) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, max_incomplete_event_size=MAX_HEAD_BYTES)

    @property
    def trailing(self) -> bytes:
        return self.http.trailing_data[0]

    async def next(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            try:
                self.http.receive_data(await self.stream.receive())
            except anyio.EndOfStream:
                self.http.receive_data(b"")
        return event

    async def send(self, *events: h11.Event) -> None:
        if data := b"".join(self.http.send(event) or b"" for event in events):
            await self.stream.send(data)

    async def read_ahead(self, has_room: Callable[[int], bool]) -> None:
        """Keeps what comes, for as long as there is room. That is the only way to see a hang-up, which it raises."""
        while True:
            self.http.receive_data(data := await self.stream.receive())
            if not has_room(len(data)):
                return

    async def hang_up(self) -> None:
        with contextlib.suppress(*HANG_UPS):
            await self.read_ahead(lambda _: len(self.trailing) < MAX_HEAD_BYTES)
            await asyncio.Future()

    async def refuse(self, blocked: Blocked) -> None:
        """Many clients show only the status line of an answer to CONNECT, so the reason is there too."""
        reason = re.sub(r"[^ -~]", "?", f"Sandgate: {blocked.because}")[:400].strip()
        body = f"Sandgate did not make this connection. {blocked.because}\n{blocked.remedy}\n".encode()
        headers = [
            ("Content-Type", "text/plain; charset=utf-8"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
        ]
        with contextlib.suppress(*HANG_UPS, h11.LocalProtocolError):  # another answer may have begun
            await self.send(h11.Response(status_code=blocked.status, reason=reason, headers=headers))
            await self.send(h11.Data(data=body), h11.EndOfMessage())
