"""Where a request says that it is going. A server with many sites picks one by that, so it must be the allowed host."""

import contextlib
import re

import h11

from apps.core.hosts import Destination
from apps.core.masking import Secrets
from apps.egress.blocked import Blocked
from apps.egress.exchanges import Headers, Prepared, value_of, without
from apps.egress.models import Cause

ORIGIN = re.compile(rb"(?i)http://[^/?#]*/?")


def destination_of(request: h11.Request) -> Destination:
    try:
        if request.method == b"CONNECT":
            return Destination.parse(request.target.decode(), 443)
        if origin := ORIGIN.match(request.target):
            return Destination.of_url(origin[0].decode())
    except ValueError:
        raise Blocked(Cause.BAD_REQUEST, "The request to the proxy names no valid host and port.") from None
    raise Blocked(Cause.BAD_REQUEST, "The proxy takes CONNECT, or a request for a full http:// address.")


async def for_origin(destination: Destination, for_proxy: Headers | None, target: bytes, headers: Headers) -> Prepared:
    """A plain request, with the host that was judged. `for_proxy` is given if it goes to an upstream proxy."""
    host = str(destination).removesuffix(":80").encode()
    path = b"/" + ORIGIN.sub(b"", target, count=1)
    headers = [(b"Host", host), *without(headers, b"host"), *(for_proxy or [])]
    logins = Secrets(verbatim=(value.split()[-1] for _, value in for_proxy or []))
    return path if for_proxy is None else b"http://" + host + path, headers, logins


async def for_same_host(destination: Destination, target: bytes, headers: Headers) -> Prepared:
    """A request inside a tunnel."""
    with contextlib.suppress(ValueError):
        named = Destination.parse(value_of(headers, b"host").decode(), destination.port)
        if named.host == destination.host and (target.startswith(b"/") or target == b"*"):
            return target, headers, Secrets()
    raise Blocked(Cause.OTHER_NAME, "A request on it names another host.")
