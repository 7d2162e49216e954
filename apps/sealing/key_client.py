"""Fetching keys from the web process, for a worker on another machine."""

import contextlib
import functools
import http.client
import ssl
import time
from urllib.parse import urlsplit

from django.conf import settings

from apps.sealing import key_exchange
from apps.sealing.errors import KeysUnavailable, TokenRefused
from apps.sealing.worker_token import worker_token

# The caller may hold a run's lock, and Postgres ends a transaction that is idle for 8 s.
RETRY_SECONDS = 4
ATTEMPT_SECONDS = 2
MAX_REPLY_BYTES = 1024


def fetch(key_id: str) -> bytes | None:
    """Return the key's secret, or None if the web process proves that the key is gone."""
    deadline = time.monotonic() + RETRY_SECONDS
    while True:
        try:
            return _ask(key_id)
        except KeysUnavailable as error:
            if isinstance(error, TokenRefused) or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def _ask(key_id: str) -> bytes | None:
    question = key_exchange.Question(worker_token(), key_id)
    try:
        with contextlib.closing(_connection()) as connection:
            connection.request("GET", key_exchange.PATH + key_id, headers={key_exchange.HEADER: question.proof})
            response = connection.getresponse()
            reply = response.read(MAX_REPLY_BYTES)
    except (OSError, http.client.HTTPException) as error:
        raise KeysUnavailable(f"it can't be reached: {error}") from error
    if response.status == 401:
        raise TokenRefused("it refuses this worker's token")
    if response.status != 200:
        raise KeysUnavailable(f"it answers with status {response.status}")
    try:
        return question.open(reply)
    except key_exchange.BadExchange:
        raise KeysUnavailable("its answer is not Sandgate's") from None


def _connection() -> http.client.HTTPConnection:
    """Connect with http.client, because it reads no proxy variables and follows no redirects."""
    url = urlsplit(settings.WEB_URL)
    address = url.netloc.rpartition("@")[2]
    if url.scheme == "https":
        return http.client.HTTPSConnection(address, timeout=ATTEMPT_SECONDS, context=_tls_context())
    return http.client.HTTPConnection(address, timeout=ATTEMPT_SECONDS)


@functools.cache
def _tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    if settings.EXTRA_CA_FILE:
        context.load_verify_locations(settings.EXTRA_CA_FILE)
    return context
