"""The one stream between the web process and a run's worker.

A worker has no open port, so the two meet in Redis. Each direction is a list of frames, sealed under the run's key. A
sender may be only a few frames ahead of its reader, who returns a credit for each one, so Redis never holds much.

The web process puts a question in the worker's queue, and `apps.worker.host.questions` answers it on a new stream:

- Most answers are HEARD, any number of DATA frames, and DONE. Use `ask` for those.
- For a preview or an executor, DATA then flows both ways until either end closes. Use `connect` for those.
- An ERROR can come in place of DONE.
"""

import asyncio
import contextlib
import functools
import json
import time
from collections.abc import Coroutine, Iterator
from enum import Enum
from typing import Any, TypeVar

import anyio
import redis.asyncio as redis
from anyio.abc import ByteStream
from django.conf import settings

from apps.core import errors
from apps.core.errors import SandgateError, ServerError, Unavailable
from apps.core.ids import new_id
from apps.core.loops import LoopThread
from apps.lifecycle.ask_host.messages import Question
from apps.runs.models import Run
from apps.sealing.errors import KeyGone
from apps.sealing.values import seal, unseal

T = TypeVar("T")

FRAME_BYTES = 256 * 1024
WINDOW = 8  # how many frames a sender may be ahead
HEARD_SECONDS = 5  # for the worker to take a question
ANSWER_IDLE_SECONDS = 120
CONNECTION_IDLE_SECONDS = 600
CREDIT_SECONDS = 86400  # credits must outlast a quiet spell in their own direction
POLL_SECONDS = 5
MAX_REDIS_CONNECTIONS = 10_000  # each waiting end of a stream takes one; the workers limit the streams

CREDIT = b"+"
NO_MORE_CREDIT = b"-"
CLOSED = b""
WORKER_AWAY = "The worker that holds this run's files is not answering. Try again in a moment."

# All of a process's streams talk to Redis on this thread, so that any thread or event loop can use a stream.
_redis_thread = LoopThread("streams")


class Frame(Enum):
    HEARD = b"H"
    DATA = b"D"
    DONE = b"Z"
    ERROR = b"E"


def ask(run: Run, question: Question) -> Iterator[bytes]:
    """Yield the pieces of the worker's answer. An error that the worker raises is raised here."""
    stream = Stream(run.id, new_id("stream"), is_worker=False)
    try:
        with _reporting_absence():
            run_blocking(stream.put_question(run.host_id, question))
            while (piece := run_blocking(stream.receive_answer())) is not None:
                yield piece
    finally:
        _redis_thread.submit(stream.aclose())


async def connect(run: Run, question: Question) -> "Stream":
    """Return a two-way stream, once the worker has connected its own end. The caller closes it."""
    stream = Stream(run.id, new_id("stream"), is_worker=False)
    try:
        with _reporting_absence():
            await stream.put_question(run.host_id, question)
            await stream.receive_answer()
    except BaseException:
        _redis_thread.submit(stream.aclose())
        raise
    stream.idle_seconds = CONNECTION_IDLE_SECONDS
    return stream


def next_question(host_id: str) -> "tuple[Stream, Question] | None":
    """Wait a second for a question to this worker, and return it with the worker's end of its stream."""
    message = run_blocking(_pop(_queue_of(host_id), seconds=1))
    if message is None:
        return None
    run_id, stream_id, sealed = message.split(b" ", 2)
    stream = Stream(run_id.decode(), stream_id.decode(), is_worker=True)
    return stream, stream.unseal_question(sealed)


def run_blocking(operation: Coroutine[Any, Any, T]) -> T:
    """Use a stream from a thread that has no event loop."""
    return _redis_thread.submit(operation).result()


class Stream(ByteStream):
    """One end of a stream. If Redis fails or the other end stays silent, it raises anyio's BrokenResourceError."""

    def __init__(self, run_id: str, stream_id: str, *, is_worker: bool) -> None:
        self.run_id = run_id
        self.idle_seconds = ANSWER_IDLE_SECONDS
        self._id = stream_id
        to_worker = f"{stream_id}:to-worker"
        from_worker = f"{stream_id}:from-worker"
        self._outgoing = from_worker if is_worker else to_worker
        self._incoming = to_worker if is_worker else from_worker
        self._sent = 0
        self._received = 0
        self._active_at = time.monotonic()

    # Bytes, in either direction

    async def send(self, item: bytes) -> None:
        for start in range(0, len(item), FRAME_BYTES):
            await self.send_frame(Frame.DATA, item[start : start + FRAME_BYTES])

    async def receive(self, max_bytes: int = FRAME_BYTES) -> bytes:
        try:
            _, data = await self._receive_frame(self.idle_seconds)
        except KeyGone:
            raise anyio.BrokenResourceError from None
        return data

    async def send_eof(self) -> None:
        await self._push(self._outgoing, CLOSED)

    async def aclose(self) -> None:
        with contextlib.suppress(anyio.BrokenResourceError):
            await self.send_eof()
            await self._push(f"{self._incoming}:credits", NO_MORE_CREDIT)
            await _on_redis_thread(_client().delete(self._incoming))

    # Asking, at the web process's end

    async def put_question(self, host_id: str, question: Question) -> None:
        """Return once the worker has heard the question."""
        sealed = seal(question.model_dump_json().encode(), key_id=self.run_id, place=f"{self._id}/question")
        await _push(_queue_of(host_id), f"{self.run_id} {self._id} ".encode() + sealed, HEARD_SECONDS)
        await self._receive_frame(HEARD_SECONDS)

    async def receive_answer(self) -> bytes | None:
        """Return the next piece, or None once the answer is whole."""
        kind, data = await self._receive_frame(self.idle_seconds)
        return None if kind is Frame.DONE else data

    # Answering, at the worker's end

    def unseal_question(self, sealed: bytes) -> Question:
        return Question.model_validate_json(unseal(sealed, key_id=self.run_id, place=f"{self._id}/question"))

    async def accept_connection(self) -> None:
        """Answer a question that came through `connect`. Bytes can flow both ways after this."""
        self.idle_seconds = CONNECTION_IDLE_SECONDS
        await self.send_frame(Frame.DONE)

    async def send_error(self, error: SandgateError) -> None:
        await self.send_frame(Frame.ERROR, json.dumps([type(error).__name__, error.message]).encode())

    async def send_frame(self, kind: Frame, data: bytes = b"") -> None:
        if self._sent >= WINDOW:
            credit = await self._pop(f"{self._outgoing}:credits", self.idle_seconds)
            if credit != CREDIT:
                raise anyio.BrokenResourceError
        try:
            # The frame's number is sealed with it, so that no frame can be dropped, repeated or reordered unnoticed.
            place = f"{self._outgoing}/{self._sent}"
            # On a thread, because a worker may have to fetch the key, and that must hold up no other stream.
            sealed = await asyncio.to_thread(seal, kind.value + data, key_id=self.run_id, place=place)
        except KeyGone:
            raise anyio.BrokenResourceError from None
        self._sent += 1
        await self._push(self._outgoing, sealed)

    async def _receive_frame(self, idle_seconds: int) -> tuple[Frame, bytes]:
        sealed = await self._pop(self._incoming, idle_seconds)
        if sealed == CLOSED:
            raise anyio.EndOfStream
        await self._push(f"{self._incoming}:credits", CREDIT)
        frame = unseal(sealed, key_id=self.run_id, place=f"{self._incoming}/{self._received}")
        self._received += 1
        kind = Frame(frame[:1])
        if kind is Frame.ERROR:
            name, message = json.loads(frame[1:])
            raise getattr(errors, name, ServerError)(message)
        return kind, frame[1:]

    async def _push(self, key: str, value: bytes) -> None:
        self._active_at = time.monotonic()
        await _push(key, value, CREDIT_SECONDS if value == CREDIT else self.idle_seconds)

    async def _pop(self, key: str, idle_seconds: int) -> bytes:
        """Wait until the stream has been idle for `idle_seconds`. Traffic in the other direction also counts."""
        self._active_at = time.monotonic()
        while time.monotonic() - self._active_at < idle_seconds:
            value = await _pop(key, POLL_SECONDS)
            if value is not None:
                return value
        raise anyio.BrokenResourceError


@contextlib.contextmanager
def _reporting_absence() -> Iterator[None]:
    """A stream that ends before DONE is an error, so that half an answer is never taken for the whole."""
    try:
        yield
    except (anyio.BrokenResourceError, anyio.EndOfStream):
        raise Unavailable(WORKER_AWAY) from None


def _queue_of(host_id: str) -> str:
    return f"questions:{host_id}"


async def _push(key: str, value: bytes, lifetime_seconds: int) -> None:
    await _on_redis_thread(_client().pipeline().rpush(key, value).expire(key, lifetime_seconds).execute())


async def _pop(key: str, seconds: int) -> bytes | None:
    popped = await _on_redis_thread(_client().blpop([key], seconds))
    return popped[1] if popped else None


async def _on_redis_thread(command: Coroutine[Any, Any, T]) -> T:
    try:
        return await asyncio.wrap_future(_redis_thread.submit(command))
    except redis.RedisError:
        raise anyio.BrokenResourceError from None


@functools.cache
def _client() -> Any:
    return redis.from_url(
        settings.REDIS_URL,
        socket_timeout=POLL_SECONDS * 3,
        socket_connect_timeout=2,
        max_connections=MAX_REDIS_CONNECTIONS,
    )
