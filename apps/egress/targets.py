"""Reading and checking where a request says that it is going.

A server with many sites picks one by the request's target and Host header, so both must name the allowed host.
"""

import re

import h11

from apps.core.host_names import Destination
from apps.core.masking import Secrets
from apps.egress.blocked import Blocked
from apps.egress.headers import Headers, header_value, without_headers
from apps.egress.http_relay import Request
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


def address_plain_request(request: Request, destination: Destination) -> None:
    """Make a request for a full address name the host that was judged, and give it only a path as its target."""
    host = str(destination).removesuffix(":80").encode()
    request.target = b"/" + ORIGIN.sub(b"", request.target, count=1)
    request.headers = [(b"Host", host), *without_headers(request.headers, b"host")]


def address_to_upstream_proxy(request: Request, proxy_headers: Headers) -> None:
    request.target = b"http://" + header_value(request.headers, b"host") + request.target
    request.headers += proxy_headers
    # The login for the upstream proxy is the server's own, so the sandbox must not see it echoed.
    request.secrets = Secrets(verbatim=[value.split()[-1] for _, value in proxy_headers])


def require_same_host(request: Request, destination: Destination) -> None:
    """Raise Blocked if a request inside a tunnel could be for another host than the tunnel's."""
    target_names_no_host = request.target.startswith(b"/") or request.target == b"*"
    if _host_header(request.headers, destination.port) != destination.host or not target_names_no_host:
        raise Blocked(Cause.OTHER_NAME, "A request on it names another host.")


def _host_header(headers: Headers, default_port: int) -> str | None:
    try:
        return Destination.parse(header_value(headers, b"host").decode(), default_port).host
    except ValueError:
        return None
