"""A two-way stream between the web process and a run's host. Like the relay, it puts a few sealed frames in Redis."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import anyio
import redis.asyncio as redis
from anyio.abc import ByteStream
from django.conf import settings

from apps.sealing.errors import KeyGone
from apps.sealing.values import seal, unseal

FRAME_BYTES, WINDOW = 256 * 1024, 8
LOOK_SECONDS, IDLE_SECONDS, CREDIT_SECONDS = 5, 600, 86400
MORE, ENOUGH = b"+", b"-"


class Duplex(ByteStream):
    def __init__(self, run_id: str, stream_id: str, *, is_host: bool) -> None:
        self._run_id, self._sent, self._received = run_id, 0, 0
        self._out, self._in = (f"{stream_id}:{way}" for way in (("down", "up") if is_host else ("up", "down")))
        self._redis: Any = redis.from_url(settings.REDIS_URL, socket_timeout=LOOK_SECONDS * 3)
        self._active_at = time.monotonic()

    async def send(self, item: bytes) -> None:
        for start in range(0, len(item), FRAME_BYTES):
            if self._sent >= WINDOW and await self._pop(f"{self._out}:credits") != MORE:
                raise anyio.BrokenResourceError
            with _as_broken():
                frame = seal(item[start : start + FRAME_BYTES], key_id=self._run_id, place=f"{self._out}/{self._sent}")
            self._sent += 1
            await self._push(self._out, frame)

    async def receive(self, max_bytes: int = FRAME_BYTES) -> bytes:
        if not (frame := await self._pop(self._in)):
            raise anyio.EndOfStream
        await self._push(f"{self._in}:credits", MORE)
        self._received += 1
        with _as_broken():
            return unseal(frame, key_id=self._run_id, place=f"{self._in}/{self._received - 1}")

    async def send_eof(self) -> None:
        await self._push(self._out, b"")

    async def aclose(self) -> None:
        with contextlib.suppress(anyio.BrokenResourceError):
            await self.send_eof()
            await self._push(f"{self._in}:credits", ENOUGH)
        await self._redis.aclose()

    async def _push(self, key: str, value: bytes) -> None:
        """Credits must outlast a quiet spell in their own direction."""
        self._active_at, lifetime = time.monotonic(), CREDIT_SECONDS if value == MORE else IDLE_SECONDS
        with _as_broken():
            await self._redis.pipeline().rpush(key, value).expire(key, lifetime).execute()

    async def _pop(self, key: str) -> bytes:
        while time.monotonic() - self._active_at < IDLE_SECONDS:
            with _as_broken():
                if popped := await self._redis.blpop([key], LOOK_SECONDS):
                    return popped[1]
        raise anyio.BrokenResourceError


@contextlib.contextmanager
def _as_broken() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, KeyGone):
        raise anyio.BrokenResourceError from None
