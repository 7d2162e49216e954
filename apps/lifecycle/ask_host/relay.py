"""Asking a run's host for something live. Redis carries only sealed frames, and only a few of them at a time."""

import contextlib
import functools
import itertools
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import redis
from django.conf import settings
from django.db import connection

from apps.core import errors
from apps.core.errors import SandgateError, ServerError, Unavailable
from apps.core.ids import new_id
from apps.runs.models import Run
from apps.sealing.keys import KeyGone
from apps.sealing.values import seal, unseal

logger = logging.getLogger(__name__)
FRAME_BYTES = 2**20
WINDOW = 4  # frames that are sent and not yet read
MAX_CALLS, MAX_CALLS_FOR_A_RUN = 128, 12
ANSWER_SECONDS, FRAME_SECONDS = 5, 120
HEARD, DATA, END, ERROR = b"H", b"D", b"Z", b"E"
MORE, ENOUGH = b"+", b"-"
AWAY = "The worker that holds this run's files is not answering. Try again in a moment."
BUSY = "Too many downloads are under way. Try again in a moment."
Handler = Callable[[str, bytes], Iterable[bytes]]  # of a run's id and a request


def ask(run: Run, request: bytes) -> Iterator[bytes]:
    """The pieces of the host's reply. An error that it raises is raised here."""
    call = _Call(run.id, new_id("relay"))
    try:
        _push(f"relay:{run.host_id}", f"{run.id} {call.id} ".encode() + call.seal(request, "request"), ANSWER_SECONDS)
        for index in itertools.count():
            if (sealed := _pop(call.frames, FRAME_SECONDS if index else ANSWER_SECONDS)) is None:
                raise Unavailable(AWAY)
            frame = call.unseal(sealed, index)
            if frame[:1] == ERROR:
                name, message = json.loads(frame[1:])
                raise getattr(errors, name, ServerError)(message)
            if frame[:1] == END:
                return
            _push(call.credits, MORE)
            if frame[:1] == DATA:
                yield frame[1:]
    except redis.RedisError:
        raise Unavailable(AWAY) from None
    finally:
        with contextlib.suppress(redis.RedisError):
            _client().delete(call.frames, call.credits)
            _push(call.credits, ENOUGH)


class Answerer:
    def __init__(self, host_id: str, handler: Handler) -> None:
        self._queue, self._handler = f"relay:{host_id}", handler
        self._threads = ThreadPoolExecutor(MAX_CALLS, "relay")
        self._calls: set[_Call] = set()

    def take_requests(self) -> None:
        """Until there is a pause in them."""
        with contextlib.suppress(redis.RedisError, KeyGone):
            while message := _pop(self._queue, 1):
                run_id, call_id, sealed = message.split(b" ", 2)
                call = _Call(run_id.decode(), call_id.decode())
                runs = [each.run_id for each in list(self._calls)]
                if len(runs) >= MAX_CALLS or runs.count(call.run_id) >= MAX_CALLS_FOR_A_RUN:
                    _push(call.frames, call.seal(_error(Unavailable(BUSY)), 0))
                    continue
                _push(call.frames, call.seal(HEARD, 0))
                request = call.unseal(sealed, "request")
                self._calls.add(call)
                self._threads.submit(self._answer, call, request).add_done_callback(
                    functools.partial(self._forget, call)
                )

    def _forget(self, call: "_Call", _: object) -> None:
        self._calls.discard(call)

    def _answer(self, call: "_Call", request: bytes) -> None:
        with contextlib.suppress(redis.RedisError, KeyGone):
            for index, frame in enumerate(self._frames(call.run_id, request), start=1):
                if index >= WINDOW and _pop(call.credits, FRAME_SECONDS) != MORE:
                    return
                _push(call.frames, call.seal(frame, index))

    def _frames(self, run_id: str, request: bytes) -> Iterator[bytes]:
        try:
            for piece in self._handler(run_id, request):
                yield from (DATA + piece[start : start + FRAME_BYTES] for start in range(0, len(piece), FRAME_BYTES))
            yield END
        except SandgateError as error:
            yield _error(error)
        except Exception:
            logger.exception("A request for %s failed", run_id)
            yield _error(ServerError("The worker failed at this. Its log has the details."))
        finally:
            connection.close()


class _Call:
    def __init__(self, run_id: str, call_id: str) -> None:
        self.run_id, self.id = run_id, call_id
        self.frames, self.credits = f"{call_id}:frames", f"{call_id}:credits"

    def seal(self, plain: bytes, place: int | str) -> bytes:
        return seal(plain, key_id=self.run_id, place=f"{self.id}/{place}")

    def unseal(self, sealed: bytes, place: int | str) -> bytes:
        return unseal(sealed, key_id=self.run_id, place=f"{self.id}/{place}")


def _error(error: SandgateError) -> bytes:
    return ERROR + json.dumps([type(error).__name__, error.message]).encode()


@functools.cache
def _client() -> Any:
    return redis.Redis.from_url(settings.REDIS_URL, socket_timeout=FRAME_SECONDS + 5, socket_connect_timeout=2)


def _push(key: str, value: bytes, lifetime: int = FRAME_SECONDS) -> None:
    _client().pipeline().rpush(key, value).expire(key, lifetime).execute()


def _pop(key: str, seconds: int) -> bytes | None:
    popped = _client().blpop([key], seconds)
    return popped[1] if popped else None
