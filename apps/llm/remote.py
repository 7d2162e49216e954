"""A model behind an HTTP endpoint: streaming its reply, and waiting out the errors that pass.

Below `RemoteModel.reply`, a ModelError's message is the rest of a sentence that starts with "The model endpoint at".
"""

import contextlib
import queue
import random
import time
from collections.abc import Callable
from dataclasses import replace

from apps.core.text import format_duration, shorten
from apps.llm import transport
from apps.llm.chat import ChatExchange
from apps.llm.conversation import Delta, Exchange, Reply, Request, Watcher
from apps.llm.endpoints import Endpoint
from apps.llm.errors import ModelError, Remedy
from apps.llm.messages import MessagesExchange
from apps.llm.models import Api
from apps.llm.responses import ResponsesExchange

EXCHANGES: dict[str, Callable[[str], Exchange]] = {
    Api.RESPONSES: ResponsesExchange,
    Api.CHAT: ChatExchange,
    Api.MESSAGES: MessagesExchange,
}
ATTEMPTS = 5
# A server that says that it is busy gets longer: about four minutes, or as long as it asks for.
BUSY_CODES = ("rate_limit_exceeded", "server_overloaded", "flex_unavailable")
ATTEMPTS_WHEN_BUSY = 12
ATTEMPTS_WHEN_TOLD_TO_WAIT = 50
FIRST_BACKOFF_SECONDS = 0.4
MAX_BACKOFF_SECONDS = 60
MAX_WAITING_SECONDS = 1800  # for one request, in all
TICK_SECONDS = 0.05
MIN_MASKED_KEY_LENGTH = 8  # A shorter key would be found all over ordinary text.
MAX_CAUSE_CHARS = 1000


class RemoteModel:
    def __init__(self, endpoint: Endpoint, *, may_wait: bool = True) -> None:
        self._endpoint = endpoint
        self._may_wait = may_wait
        self.after_wait: Callable[[], None] = lambda: None  # it can raise, if the request is no longer to be made

    def reply(self, request: Request, watcher: Watcher) -> Reply:
        transport.load_package(self._endpoint)
        attempts = 0
        waited_seconds = 0.0
        while True:
            attempts += 1
            try:
                return self._attempt(request, watcher)
            except ModelError as error:
                watcher.discard()
                if not self._may_wait or attempts >= _most_attempts(error):
                    raise self._explained(error, f"tried {attempts} times" if attempts > 1 else "") from error
                seconds = _wait_before_next(error, attempts)
                if waited_seconds + seconds > MAX_WAITING_SECONDS:
                    limit = format_duration(MAX_WAITING_SECONDS)
                    raise self._explained(error, f"that would mean waiting for over {limit}") from error
                watcher.expect_wait(seconds, self._explained(error).message)
            _sleep(seconds, watcher)
            waited_seconds += seconds
            self.after_wait()

    def optional_features(self, request: Request) -> list[str]:
        return self._new_exchange(request).optional_features(request)

    def _attempt(self, request: Request, watcher: Watcher) -> Reply:
        deltas: queue.SimpleQueue[Delta | None] = queue.SimpleQueue()  # None marks the end.
        future = transport.request_thread.submit(self._exchange(request, deltas.put))
        future.add_done_callback(lambda _: deltas.put(None))
        try:
            while True:
                try:
                    delta = deltas.get(timeout=TICK_SECONDS)
                except queue.Empty:
                    watcher.tick()
                    continue
                if delta is None:
                    return future.result()
                watcher.add(delta)
                watcher.tick()
        finally:
            future.cancel()

    async def _exchange(self, request: Request, on_delta: Callable[[Delta], None]) -> Reply:
        exchange = self._new_exchange(request)
        events = transport.stream_events(self._endpoint, exchange.path, exchange.body(request), request.headers)
        try:
            async with contextlib.aclosing(events):
                async for event in events:
                    for delta in exchange.feed(event):
                        on_delta(delta)
            reply = exchange.reply()
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelError("server_error", "sent a reply that doesn't follow the protocol") from error
        if reply is None:
            raise ModelError("connection_failed", "ended its stream before the reply was whole", Remedy.WAIT)
        return reply

    def _new_exchange(self, request: Request) -> Exchange:
        return EXCHANGES[self._endpoint.api](self._endpoint.origin_of(request.agent.model))

    def _explained(self, error: ModelError, remark: str = "") -> ModelError:
        key = self._endpoint.api_key
        cause = error.message
        if len(key) >= MIN_MASKED_KEY_LENGTH:
            cause = cause.replace(key, "[the API key]")
        cause = shorten(cause, MAX_CAUSE_CHARS).rstrip(".")
        if remark:
            cause += f" ({remark})"
        return replace(error, message=f"The model endpoint at {self._endpoint.address} {cause}.")


def _most_attempts(error: ModelError) -> int:
    if error.remedy is not Remedy.WAIT:
        return 1
    if error.code not in BUSY_CODES:
        return ATTEMPTS
    return ATTEMPTS_WHEN_TOLD_TO_WAIT if error.retry_after else ATTEMPTS_WHEN_BUSY


def _wait_before_next(error: ModelError, attempts: int) -> float:
    """The random part keeps the runs that were refused together from coming back together."""
    backoff = min(FIRST_BACKOFF_SECONDS * 2 ** (attempts - 1), MAX_BACKOFF_SECONDS)
    return max(backoff * random.uniform(0.75, 1), error.retry_after)


def _sleep(seconds: float, watcher: Watcher) -> None:
    """Sleep, and let the watcher abandon the request meanwhile."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        watcher.tick()
        time.sleep(TICK_SECONDS)


class Deadline:
    """A watcher that only abandons a request that takes too long."""

    def __init__(self, seconds: int) -> None:
        self._seconds = seconds
        self._end = time.monotonic() + seconds

    def add(self, delta: Delta) -> None:
        pass

    def discard(self) -> None:
        pass

    def expect_wait(self, seconds: float, cause: str) -> None:
        pass

    def tick(self) -> None:
        if time.monotonic() > self._end:
            raise ModelError("request_timeout", f"did not answer within {self._seconds} seconds")
