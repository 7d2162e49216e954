"""One side of an HTTP/1.1 connection."""

import asyncio
import contextlib
import re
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

    async def hang_up(self) -> None:
        """Waits for it, and keeps what comes before it."""
        with contextlib.suppress(*HANG_UPS):
            while len(self.trailing) < MAX_HEAD_BYTES:
                self.http.receive_data(await self.stream.receive())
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
