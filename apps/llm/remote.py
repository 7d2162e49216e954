"""A model behind an HTTP endpoint: streaming, retries and errors in words.

Within this module, a ModelError's message is the rest of a sentence that starts with "The model endpoint at ...".
`RemoteModel.reply` completes that sentence.
"""

import functools
import queue
import random
import time
from collections.abc import Callable
from typing import Any

import openai

from apps.core.addresses import LOOPBACK
from apps.core.loops import LoopThread
from apps.core.programs import is_in_container
from apps.core.text import shorten, well_formed_json
from apps.llm.chat import ChatExchange
from apps.llm.conversation import Delta, ModelError, Reply, Request, UserMessage, Watcher
from apps.llm.endpoints import Endpoint
from apps.llm.models import Api
from apps.llm.responses import ResponsesExchange
from apps.runs.content import AgentConfig, Part

ATTEMPTS = 5
FIRST_BACKOFF_SECONDS = 0.4
MAX_RETRY_AFTER_SECONDS = 60
SILENCE_SECONDS = 600
TRIAL_SECONDS = 60
TICK_SECONDS = 0.05
MIN_MASKED_KEY_LENGTH = 8  # A shorter key would be found all over ordinary text.
MAX_CAUSE_CHARS = 1000
ERROR_CODES_BY_STATUS = {
    401: "authentication_error",
    403: "authentication_error",
    404: "resource_not_found",
    408: "request_timeout",
    429: "rate_limit_exceeded",
    503: "server_overloaded",
}
# Requests run here and not on the turn's thread, so that a stop can cancel one that is stuck.
_request_thread = LoopThread("models")


class RemoteModel:
    def __init__(self, endpoint: Endpoint, attempts: int = ATTEMPTS) -> None:
        self._endpoint = endpoint
        self._attempts = attempts
        self._sends_optional_fields = True

    def reply(self, request: Request, watcher: Watcher) -> Reply:
        attempt = 1
        while True:
            try:
                return self._attempt(request, watcher)
            except ModelError as error:
                watcher.discard()
                if not error.retryable or attempt == self._attempts:
                    raise ModelError(error.code, self._explain(error, attempt)) from error
                backoff = FIRST_BACKOFF_SECONDS * 2 ** (attempt - 1) * random.uniform(0.75, 1)
                delay = max(backoff, error.retry_after)
            _wait(delay, watcher)
            attempt += 1

    def _attempt(self, request: Request, watcher: Watcher) -> Reply:
        deltas: queue.SimpleQueue[Delta | None] = queue.SimpleQueue()  # None marks the end.
        future = _request_thread.submit(self._exchange(request, deltas.put))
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
        origin = f"{self._endpoint.api} {self._endpoint.address} {request.agent.model}"
        exchange = ChatExchange(origin) if self._endpoint.api == Api.CHAT else ResponsesExchange(origin)
        optional: dict[str, Any] = {}
        if self._sends_optional_fields and not request.body:
            optional = exchange.optional_fields
        try:
            # We skip the SDK's types: they cost milliseconds a step on a long history, and servers differ in details.
            stream = await _client(self._endpoint).post(
                exchange.path,
                body=request.body or {**exchange.body(request), **optional},
                options={"headers": request.headers},
                cast_to=object,
                stream=True,
                stream_cls=openai.AsyncStream[Any],
            )
            async with stream:
                async for event in stream:
                    for delta in exchange.feed(well_formed_json(event)):
                        on_delta(delta)
            reply = exchange.reply()
        except openai.APIError as error:
            names_an_optional_field = any(name in error.message for name in optional)
            if isinstance(error, openai.BadRequestError) and names_an_optional_field:
                self._sends_optional_fields = False
                return await self._exchange(request, on_delta)
            raise _as_model_error(error) from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelError("server_error", "sent a reply that doesn't follow the protocol") from error
        if reply is None:
            raise ModelError("connection_failed", "ended its stream before the reply was whole", retryable=True)
        return reply

    def _explain(self, error: ModelError, attempts: int) -> str:
        key = self._endpoint.api_key
        cause = error.message
        if len(key) >= MIN_MASKED_KEY_LENGTH:
            cause = cause.replace(key, "[the API key]")
        cause = shorten(cause, MAX_CAUSE_CHARS)
        tries = f" (tried {attempts} times)" if attempts > 1 else ""
        return f"The model endpoint at {self._endpoint.address} {cause.rstrip('.')}{tries}."


def _wait(seconds: float, watcher: Watcher) -> None:
    """Sleep, and let the watcher abandon the request meanwhile."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        watcher.tick()
        time.sleep(TICK_SECONDS)


class _Deadline:
    """A watcher that only abandons a request that takes too long."""

    def __init__(self, seconds: int) -> None:
        self._seconds = seconds
        self._end = time.monotonic() + seconds

    def add(self, delta: Delta) -> None:
        pass

    def discard(self) -> None:
        pass

    def tick(self) -> None:
        if time.monotonic() > self._end:
            raise ModelError("request_timeout", f"did not answer within {self._seconds} seconds")


def try_endpoint(endpoint: Endpoint) -> None:
    """Ask the endpoint's default model for one word, and raise ModelError if that fails."""
    question = UserMessage([Part(text="Reply with the word: ready")])
    request = Request(AgentConfig(model=endpoint.default_model), "This is a connection test.", [], [question])
    ask_once(endpoint, request, TRIAL_SECONDS)


def ask_once(endpoint: Endpoint, request: Request, seconds: int) -> Reply:
    return RemoteModel(endpoint, attempts=1).reply(request, _Deadline(seconds))


def connection_problem(endpoint: Endpoint) -> str | None:
    """Return what is wrong with the connection or the key, which is all that can be tried without a model's name."""
    try:
        client = _client(endpoint).with_options(timeout=10)
        _request_thread.submit(client.get("/models", cast_to=object)).result()
    except openai.AuthenticationError:
        return "refuses the API key"
    except openai.APIConnectionError as error:
        return _as_model_error(error).message
    except openai.APIStatusError:
        pass  # Not every server lists its models.
    return None


@functools.lru_cache(maxsize=64)
def _client(endpoint: Endpoint) -> openai.AsyncOpenAI:
    return openai.AsyncOpenAI(
        base_url=endpoint.base_url,
        api_key=endpoint.api_key or "none",  # The SDK must never fall back on OPENAI_API_KEY.
        max_retries=0,
        timeout=openai.Timeout(SILENCE_SECONDS, connect=10),
        http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
    )


def _as_model_error(error: openai.APIError) -> ModelError:
    if isinstance(error, openai.APITimeoutError):
        return ModelError("request_timeout", "did not answer in time", retryable=True)
    if isinstance(error, openai.APIConnectionError):
        cause = _root_cause(error)
        if error.request.url.host in LOOPBACK and is_in_container():
            cause += ". In a container this address is the container itself, and the host is host.docker.internal"
        return ModelError("connection_failed", f"can't be reached: {cause}", retryable=True)
    message = str(error.body.get("message")) if isinstance(error.body, dict) else error.message
    detail = well_formed_json(message)
    if error.code == "context_length_exceeded":
        return ModelError("context_length_exceeded", f"refused the request: {detail}")
    if not isinstance(error, openai.APIStatusError):
        return ModelError("server_error", f"reported an error: {detail}", retryable=True)
    return _status_error(error, detail)


def _status_error(error: openai.APIStatusError, detail: str) -> ModelError:
    status = error.status_code
    default_code = "server_error" if status >= 500 else "invalid_request"
    is_temporary = status in (408, 409, 429) or status >= 500
    header = error.response.headers.get("retry-after", "")
    retry_after = int(header) if header.isdecimal() else 0
    return ModelError(
        ERROR_CODES_BY_STATUS.get(status, default_code),
        f"answered {status}: {detail}",
        retryable=is_temporary and error.code != "insufficient_quota",
        retry_after=min(retry_after, MAX_RETRY_AFTER_SECONDS),
    )


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return str(error) or type(error).__name__
