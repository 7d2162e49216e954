"""Reading and checking where a request says that it is going.

A server with many sites picks one by the request's target and Host header, so both must name the allowed host.
"""

import re

import h11

from apps.core.host_names import Destination
from apps.core.masking import Secrets
from apps.egress.blocked import Blocked
from apps.egress.headers import Headers, header_value, without_headers
from apps.egress.http_relay import PreparedRequest
from apps.egress.models import Cause

ORIGIN = re.compile(rb"(?i)http://[^/?#]*/?")


def destination_of(request: h11.Request) -> Destination:
    """Return the host and port that a request to the proxy asks for."""
    try:
        if request.method == b"CONNECT":
            return Destination.parse(request.target.decode(), 443)
        if origin := ORIGIN.match(request.target):
            return Destination.of_url(origin[0].decode())
    except ValueError:
        raise Blocked(Cause.BAD_REQUEST, "The request to the proxy names no valid host and port.") from None
    raise Blocked(Cause.BAD_REQUEST, "The proxy takes CONNECT, or a request for a full http:// address.")


async def prepare_plain_request(
    destination: Destination, proxy_headers: Headers | None, target: bytes, headers: Headers
) -> PreparedRequest:
    """Make the request name the host that was judged. `proxy_headers` is given if it goes to an upstream proxy."""
    host = str(destination).removesuffix(":80").encode()
    path = b"/" + ORIGIN.sub(b"", target, count=1)
    headers = [(b"Host", host), *without_headers(headers, b"host")]
    if proxy_headers is None:
        return PreparedRequest(path, headers, Secrets())
    # The login for the upstream proxy is the server's own, so the sandbox must not see it echoed.
    login_tokens = [value.split()[-1] for _, value in proxy_headers]
    return PreparedRequest(b"http://" + host + path, headers + proxy_headers, Secrets(verbatim=login_tokens))


async def prepare_tunnelled_request(destination: Destination, target: bytes, headers: Headers) -> PreparedRequest:
    require_same_host(destination, target, headers)
    return PreparedRequest(target, headers, Secrets())


def require_same_host(destination: Destination, target: bytes, headers: Headers) -> None:
    """Raise Blocked if a request inside a tunnel could be for another host than the tunnel's."""
    target_names_no_host = target.startswith(b"/") or target == b"*"
    if _host_header(headers, destination.port) != destination.host or not target_names_no_host:
        raise Blocked(Cause.OTHER_NAME, "A request on it names another host.")


def _host_header(headers: Headers, default_port: int) -> str | None:
    try:
        return Destination.parse(header_value(headers, b"host").decode(), default_port).host
    except ValueError:
        return None
