"""HTTP to a model endpoint, through the package of its protocol's maker.

We skip the packages' types: they cost milliseconds a step on a long history, and servers differ in details.
"""

import contextlib
import functools
import json
from collections.abc import AsyncGenerator, Iterator
from typing import Any

import httpx2

from apps.core.addresses import LOOPBACK
from apps.core.loops import LoopThread
from apps.core.programs import is_in_container
from apps.core.text import well_formed_json
from apps.llm.conversation import Json
from apps.llm.endpoints import Endpoint
from apps.llm.errors import ModelError, Remedy, sort_error
from apps.llm.models import Api

SILENCE_SECONDS = 600
CONNECT_SECONDS = 10
NEW_CONNECTIONS = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
NOT_A_STREAM = ("application/json", "text/html")
# Requests run here and not on the turn's thread, so that a stop can cancel one that is stuck.
request_thread = LoopThread("models")


async def stream_events(
    endpoint: Endpoint, path: str, body: Json, headers: dict[str, str]
) -> AsyncGenerator[Json, None]:
    """Post the body and yield the events of the reply. Any failure raises ModelError."""
    package = _package_for(endpoint)
    with _sorting_errors(endpoint):
        stream = await _client(endpoint).post(
            path,
            body=body,
            options={"headers": headers},
            cast_to=object,
            stream=True,
            stream_cls=package.AsyncStream[Any],
        )
        async with stream:
            if stream.response.headers.get("content-type", "").startswith(NOT_A_STREAM):
                raise _unstreamed_error(await stream.response.aread())
            async for event in stream:
                yield well_formed_json(event)


async def fetch_json(endpoint: Endpoint, url: str, seconds: float, body: Json | None = None) -> object:
    """Ask the endpoint's server, with its key, for something that is not a reply. With a body, this is a POST."""
    client = _client(endpoint)
    options = {"timeout": seconds}
    with _sorting_errors(endpoint):
        if body is None:
            return await client.get(url, cast_to=object, options=options)
        return await client.post(url, cast_to=object, body=body, options=options)


def load_package(endpoint: Endpoint) -> None:
    """Call this before a request. An import takes a second, for which it would hold up all requests on their thread."""
    _package_for(endpoint)


def _package_for(endpoint: Endpoint) -> Any:
    """Both packages are large, so each is imported only by a process that needs it."""
    if endpoint.api == Api.MESSAGES:
        import anthropic

        return anthropic
    import openai

    return openai


@functools.lru_cache(maxsize=64)
def _client(endpoint: Endpoint) -> Any:
    package = _package_for(endpoint)
    is_messages = endpoint.api == Api.MESSAGES
    client_class = package.AsyncAnthropic if is_messages else package.AsyncOpenAI
    # llama.cpp says that it keeps a connection, and closes it after a stream. Without TLS, a new one costs little.
    limits = NEW_CONNECTIONS if endpoint.base_url.startswith("http:") else package.DEFAULT_CONNECTION_LIMITS
    return client_class(
        base_url=endpoint.root_url if is_messages else endpoint.base_url,
        api_key=endpoint.api_key or "none",  # The package must never fall back on a key in the environment.
        max_retries=0,
        timeout=httpx2.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
        http_client=package.DefaultAsyncHttpxClient(follow_redirects=False, limits=limits),
    )


@contextlib.contextmanager
def _sorting_errors(endpoint: Endpoint) -> Iterator[None]:
    package = _package_for(endpoint)
    try:
        yield
    except (package.APITimeoutError, httpx2.TimeoutException) as error:
        raise ModelError("request_timeout", "did not answer in time", Remedy.WAIT) from error
    except (package.APIConnectionError, httpx2.RequestError) as error:
        cause = _root_cause(error)
        if httpx2.URL(endpoint.base_url).host in LOOPBACK and is_in_container():
            cause += ". In a container this address is the container itself, and the host is host.docker.internal"
        raise ModelError("connection_failed", f"can't be reached: {cause}", Remedy.WAIT) from error
    except package.APIStatusError as error:
        raise _status_error(error.response, error.body) from error
    except package.APIError as error:
        raise sort_error(error.body) from error


def _status_error(response: httpx2.Response, body: object) -> ModelError:
    if response.is_redirect:
        place = response.headers.get("location", "another address")
        return ModelError("invalid_request", f"redirects to {place}, and a key never follows a redirect")
    status = response.status_code if response.is_error else None  # an error within a stream comes with 200
    return sort_error(body, status, response.headers)


def _unstreamed_error(content: bytes) -> ModelError:
    """Some gateways answer an error with 200, and a wrong address often leads to a web page."""
    with contextlib.suppress(ValueError):
        body = json.loads(content)
        if isinstance(body, dict) and body.get("error"):
            return sort_error(body["error"])
    return ModelError("server_error", "answered with a page or a document, and not with a stream. Check its base URL")


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return str(error) or type(error).__name__
