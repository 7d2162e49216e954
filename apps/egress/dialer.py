"""Connecting to a host that is allowed, directly or through the server's own upstream proxy.

The name is looked up once, the address guard refuses private addresses, and then one of those very addresses is
dialled. A second look-up could give another answer than the one that was checked.
"""

import asyncio
import base64
import os
import socket
import ssl
import urllib.request
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit

import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from apps.core.addresses import is_public
from apps.core.host_names import Destination, is_address
from apps.egress.blocked import Blocked
from apps.egress.certificates import upstream_context
from apps.egress.headers import Headers
from apps.egress.models import Cause
from apps.egress.peer import HttpPeer
from apps.egress.streams import DISCONNECT_ERRORS, SocketStream

Resolver = Callable[[str], Awaitable[list[str]]]
CONNECT_SECONDS = 10
MAX_ADDRESSES = 4
UNKNOWN_AUTHORITY_CODES = (2, 18, 19, 20, 21)  # as OpenSSL numbers them
# Look-ups have threads of their own, so that slow ones hold up no query.
_lookup_threads = ThreadPoolExecutor(32, "lookup")


async def system_resolver(host: str) -> list[str]:
    if host.endswith(".invalid"):  # RFC 6761 says that such a name never resolves.
        return []
    loop = asyncio.get_running_loop()
    answers = await loop.run_in_executor(_lookup_threads, socket.getaddrinfo, host, 0, 0, socket.SOCK_STREAM)
    addresses = [str(socket_address[0]) for *_, socket_address in answers]
    return list(dict.fromkeys(addresses))


@dataclass(frozen=True)
class Route:
    """An open connection to a host, or to the upstream proxy that leads there."""

    socket: SocketStream  # It counts the bytes, and is what must be closed.
    stream: ByteStream  # This is the socket itself, or TLS on it to an upstream proxy.
    # This is None unless the far end is a proxy that takes plain HTTP. Then it has the headers that the proxy wants.
    proxy_headers: Headers | None = None


class Dialer:
    def __init__(self, resolver: Resolver = system_resolver) -> None:
        self._resolver = resolver

    async def dial(self, destination: Destination, mapped_address: str | None, *, is_plain_http: bool = False) -> Route:
        """Connect, or raise Blocked. `mapped_address` comes from the policy's `hosts`, and so may be private."""
        if mapped_address:
            addresses = [mapped_address]
        else:
            proxy_url = _upstream_proxy_for(destination, is_plain_http)
            addresses = await self._look_up(destination.host)
            _require_public(destination.host, addresses)
            if proxy_url:  # Behind a proxy, public names often don't resolve here, so no address is needed.
                return await self._dial_through_proxy(proxy_url, destination, is_plain_http)
            if not addresses:
                raise Blocked(Cause.LOOKUP, f"The look-up of {destination.host} found no address.")
        host_socket = await _connect(addresses, destination.port, "The host")
        return Route(host_socket, host_socket)

    async def _look_up(self, host: str) -> list[str]:
        if is_address(host):
            return [host]
        try:
            return await self._resolver(host)
        except OSError:
            return []

    async def _dial_through_proxy(self, proxy_url: str, destination: Destination, is_plain_http: bool) -> Route:
        parts = urlsplit(proxy_url)
        proxy = Destination.of_url(proxy_url)
        headers = _login_headers(parts)
        addresses = await self._look_up(proxy.host)
        proxy_socket = await _connect(addresses, proxy.port, "The upstream proxy")
        stream: ByteStream = proxy_socket
        try:
            if parts.scheme == "https":
                stream = await start_tls(proxy_socket, proxy.host)
            if not is_plain_http:
                early_bytes = await _open_tunnel(stream, destination, headers)
                proxy_socket.unread(early_bytes)
        except BaseException:
            proxy_socket.close()
            raise
        return Route(proxy_socket, stream, headers if is_plain_http else None)


async def start_tls(stream: ByteStream, host: str) -> TLSStream:
    """Shake hands as a client and verify the host's certificate, or raise Blocked."""
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await TLSStream.wrap(
                stream, hostname=host, ssl_context=upstream_context(), standard_compatible=False
            )
    except ssl.SSLCertVerificationError as error:
        because = f"The certificate of {host} is not valid: {error.verify_message.removesuffix('.')}."
        remedy = ""
        if error.verify_code in UNKNOWN_AUTHORITY_CODES:
            remedy = "Put the certificate of its authority in SANDGATE_EXTRA_CA_FILE."
        raise Blocked(Cause.CERTIFICATE, because, remedy) from None
    except (*DISCONNECT_ERRORS, UnicodeError):
        raise Blocked(Cause.BAD_RESPONSE, f"{host} did not complete a TLS handshake.") from None


def _require_public(host: str, addresses: list[str]) -> None:
    for address in addresses:
        if not is_public(address):
            remedy = f"Map {host} to its address in the policy's network.hosts."
            raise Blocked(Cause.PRIVATE_ADDRESS, f"{host} leads to the private address {address}.", remedy)


def _upstream_proxy_for(destination: Destination, is_plain_http: bool) -> str | None:
    """Return the URL of the proxy that the server's environment names for this destination, if any."""
    proxies = urllib.request.getproxies_environment()
    scheme = "http" if is_plain_http or destination.port == 80 else "https"
    url = proxies.get(scheme)
    if not url or urllib.request.proxy_bypass_environment(str(destination), proxies):  # type: ignore[attr-defined]
        return None
    if "://" not in url:
        url = f"http://{url}"
    if not _is_http_url(url):
        because = "The server's HTTP_PROXY or HTTPS_PROXY is not an http:// or https:// address."
        raise Blocked(Cause.UNREACHABLE, because)
    return url


def _is_http_url(url: str) -> bool:
    if not url.startswith(("http://", "https://")):
        return False
    try:
        Destination.of_url(url)
    except ValueError:
        return False
    return True


def _login_headers(proxy_url: SplitResult) -> Headers:
    if not proxy_url.username:
        return []
    login = unquote(f"{proxy_url.username}:{proxy_url.password or ''}")
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login.encode()))]


async def _connect(addresses: list[str], port: int, who: str) -> SocketStream:
    """Return a connection to the first address that answers. `who` names the far end in the error."""
    problem = "its name was not found"
    for address in addresses[:MAX_ADDRESSES]:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            with socket.socket(family) as attempt:
                attempt.setblocking(False)
                async with asyncio.timeout(CONNECT_SECONDS):
                    await asyncio.get_running_loop().sock_connect(attempt, (address, port))
                return SocketStream(attempt.dup())
        except OSError as error:
            problem = os.strerror(error.errno).lower() if error.errno else "it timed out"
    raise Blocked(Cause.UNREACHABLE, f"{who} did not answer: {problem}.")


async def _open_tunnel(stream: ByteStream, destination: Destination, headers: Headers) -> bytes:
    """Ask the upstream proxy for a tunnel, and return what the host has already sent through it."""
    proxy = HttpPeer(stream, h11.CLIENT)
    try:
        async with asyncio.timeout(3 * CONNECT_SECONDS):
            answer = await proxy.request_tunnel(destination, *headers)
    except (*DISCONNECT_ERRORS, h11.ProtocolError):
        raise Blocked(Cause.UNREACHABLE, "The upstream proxy did not answer.") from None
    is_open = isinstance(answer, h11.Response) and 200 <= answer.status_code < 300
    if not is_open:
        status = getattr(answer, "status_code", "no answer")
        raise Blocked(Cause.UNREACHABLE, f"The upstream proxy refused it with {status}.")
    return proxy.unparsed_bytes if isinstance(stream, SocketStream) else b""
