"""Telling what an HTTP request is: a push, a read, or something that can write.

Forges take some reads as POSTs. Each of those is recognized narrowly, since a request that only resembles one could be
a write: `POST /api/v1/repos/team/app/contents/git-upload-pack` makes a file of that name.
"""

import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl

from apps.core.text import decode
from apps.egress.headers import header_value
from apps.egress.http_relay import Request
from apps.policy import forges
from apps.policy.request_paths import has_one_reading, readings_of

PUSH_SERVICE = "git-receive-pack"
FETCH_SERVICE = "git-upload-pack"
METHOD_HEADERS = (b"x-http-method-override", b"x-http-method", b"x-method-override")
FORM_TYPE = "application/x-www-form-urlencoded"
JSON_TYPES = ("application/json", "application/vnd.git-lfs+json")
MAX_SMALL_BODY_BYTES = 2**20
GRAPHQL_PATHS = ("/graphql", "/api/graphql")
GRAPHQL_KEYS = {"query", "variables", "operationName"}
GRAPHQL_WRITES = re.compile("mutation|subscription")
LFS_BATCH_KEYS = {"operation", "objects", "transfers", "ref", "hash_algo"}
LFS_LOCK_KEYS = {"ref", "cursor", "limit"}


def target_of(request: Request) -> str:
    return decode(request.target)


def is_push(request: Request) -> bool:
    """Return whether any server could take the request for a push."""
    if request.method in (b"GET", b"HEAD") and not has_body(request):
        return False
    if PUSH_SERVICE in _content_type(request):
        return True
    return any(path.lower().endswith(f"/{PUSH_SERVICE}") for path in readings_of(target_of(request)))


def is_git(request: Request) -> bool:
    """Return whether this is the request with which git starts a fetch or a push."""
    return target_of(request).endswith((f"/info/refs?service={FETCH_SERVICE}", f"/info/refs?service={PUSH_SERVICE}"))


def has_body(request: Request) -> bool:
    length = header_value(request.headers, b"content-length")
    return bool(length.strip(b"0") or header_value(request.headers, b"transfer-encoding"))


async def other_methods(request: Request) -> list[str]:
    """Return the methods that the request asks a server to use in place of its own. Many frameworks obey that."""
    named = [decode(value) for name, value in request.headers if name.lower().replace(b"_", b"-") in METHOD_HEADERS]
    forms = [target_of(request).partition("?")[2]]
    may_be_form = FORM_TYPE in _content_type(request) or not _content_type(request)
    if may_be_form and (body := await _small_body(request)):
        forms.append(decode(body))
    for form in forms:
        named += [value for name, value in parse_qsl(form) if name == "_method"]
    return sorted({method.strip().upper()[:20] for method in named})[:10]


async def is_read(request: Request, host: str) -> bool:
    """Return whether the request changes nothing. For a POST, that holds only if the host is a forge."""
    if header_value(request.headers, b"upgrade"):  # Anything can be sent through a WebSocket.
        return False
    if request.method in (b"GET", b"HEAD"):
        return not has_body(request)
    target = target_of(request)
    if request.method != b"POST" or "?" in target or not has_one_reading(target):
        return False
    if target in GRAPHQL_PATHS:
        return await _json_body_is(request, _is_graphql_query)
    if forges.is_api(host, target):
        return False
    if target.endswith(f"/{FETCH_SERVICE}"):
        return _content_type(request) == f"application/x-{FETCH_SERVICE}-request"
    if target.endswith("/info/lfs/objects/batch"):
        return await _json_body_is(request, _is_lfs_download)
    if target.endswith("/info/lfs/locks/verify"):
        return await _json_body_is(request, lambda fields: fields.keys() <= LFS_LOCK_KEYS)
    return False


def _is_graphql_query(fields: dict[str, Any]) -> bool:
    """A document can't write without spelling one of two words. A query that merely mentions one asks too."""
    query = fields.get("query")
    return fields.keys() <= GRAPHQL_KEYS and isinstance(query, str) and not GRAPHQL_WRITES.search(query)


def _is_lfs_download(fields: dict[str, Any]) -> bool:
    return fields.keys() <= LFS_BATCH_KEYS and fields.get("operation") == "download"


async def _json_body_is(request: Request, check: Callable[[dict[str, Any]], bool]) -> bool:
    if _content_type(request) not in JSON_TYPES:  # The same bytes can also be a form, with other fields.
        return False
    body = await _small_body(request)
    try:
        fields = json.loads(body.decode(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and check(fields)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a key that comes twice, since a server could use the other value."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError
    return fields


async def _small_body(request: Request) -> bytes:
    """Return the body if its head says that it is small and not compressed, and otherwise nothing."""
    length = int(header_value(request.headers, b"content-length") or 0)
    if not 0 < length <= MAX_SMALL_BODY_BYTES or header_value(request.headers, b"content-encoding"):
        return b""
    file = await request.body.read_whole()
    return file.read()


def _content_type(request: Request) -> str:
    """Return the type without a charset. With two such headers, the result is no type that we know."""
    return re.sub(r"\s*;\s*charset=[\w-]+$", "", decode(header_value(request.headers, b"content-type")).lower())
