"""Reaching a host that is allowed: one look-up, the address guard, and then that very address."""

import asyncio
import base64
import contextlib
import os
import socket
import ssl
import urllib.request
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from apps.core.addresses import is_public
from apps.core.hosts import Destination, is_address
from apps.egress.blocked import Blocked
from apps.egress.certificates import upstream_context
from apps.egress.models import Cause
from apps.egress.peer import Peer
from apps.egress.wire import HANG_UPS, Wire

Resolver = Callable[[str], Awaitable[list[str]]]
CONNECT_SECONDS = 10
MAX_ADDRESSES = 4
UNKNOWN_AUTHORITY = (2, 18, 19, 20, 21)  # OpenSSL's codes
_lookups = ThreadPoolExecutor(32, "lookup")  # of their own, so that slow ones hold up no query


async def system_resolver(host: str) -> list[str]:
    if host.endswith(".invalid"):  # RFC 6761
        return []
    found = await asyncio.get_running_loop().run_in_executor(
        _lookups, socket.getaddrinfo, host, 0, 0, socket.SOCK_STREAM
    )
    return list(dict.fromkeys(str(each[4][0]) for each in found))


@dataclass(frozen=True)
class Route:
    wire: Wire  # to count and close
    stream: ByteStream
    # If the far end is a proxy that takes plain HTTP, the headers that it wants
    proxy_headers: list[tuple[bytes, bytes]] | None = None


class Dialer:
    def __init__(self, resolver: Resolver = system_resolver) -> None:
        self._resolver = resolver

    async def dial(self, destination: Destination, mapped: str | None, *, is_plain_http: bool = False) -> Route:
        """`mapped` is the address that the policy's `hosts` gives."""
        host = destination.host
        proxy = None if mapped else _proxy_for(destination, is_plain_http)
        addresses = [mapped] if mapped else await self._look_up(host)
        if private := [address for address in addresses if not mapped and not is_public(address)]:
            remedy = f"Map {host} to its address in the policy's network.hosts."
            raise Blocked(Cause.PRIVATE_ADDRESS, f"{host} leads to the private address {private[0]}.", remedy)
        if proxy:  # behind one, public names often don't resolve here
            return await self._through(proxy, destination, is_plain_http)
        if not addresses:
            raise Blocked(Cause.LOOKUP, f"The look-up of {host} found no address.")
        wire = await _connect(addresses, destination.port, "The host")
        return Route(wire, wire)

    async def _look_up(self, host: str) -> list[str]:
        with contextlib.suppress(OSError):
            return [host] if is_address(host) else await self._resolver(host)
        return []

    async def _through(self, url: str, destination: Destination, is_plain_http: bool) -> Route:
        parts, proxy = urlsplit(url), Destination.of_url(url)
        login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
        headers = [(b"Proxy-Authorization", b"Basic " + login)] if parts.username else []
        wire = await _connect(await self._look_up(proxy.host), proxy.port, "The upstream proxy")
        try:
            stream = await secured(wire, proxy.host) if parts.scheme == "https" else wire
            if not is_plain_http:
                wire.unread(await _open_tunnel(stream, destination, headers))
        except BaseException:
            wire.close()
            raise
        return Route(wire, stream, headers if is_plain_http else None)


async def secured(stream: ByteStream, host: str) -> TLSStream:
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await TLSStream.wrap(
                stream, hostname=host, ssl_context=upstream_context(), standard_compatible=False
            )
    except ssl.SSLCertVerificationError as error:
        because = f"The certificate of {host} is not valid: {error.verify_message.removesuffix('.')}."
        remedy = "Put the certificate of its authority in SANDGATE_EXTRA_CA_FILE."
        raise Blocked(Cause.CERTIFICATE, because, remedy * (error.verify_code in UNKNOWN_AUTHORITY)) from None
    except (*HANG_UPS, UnicodeError):
        raise Blocked(Cause.BAD_RESPONSE, f"{host} did not complete a TLS handshake.") from None


def _proxy_for(destination: Destination, is_plain_http: bool) -> str | None:
    proxies = urllib.request.getproxies_environment()
    url = proxies.get("http" if is_plain_http or destination.port == 80 else "https")
    if not url or urllib.request.proxy_bypass_environment(str(destination), proxies):  # type: ignore[attr-defined]
        return None
    url = url if "://" in url else f"http://{url}"
    with contextlib.suppress(ValueError):
        if url.startswith(("http://", "https://")) and Destination.of_url(url):
            return url
    raise Blocked(Cause.UNREACHABLE, "The server's HTTP_PROXY or HTTPS_PROXY is not an http:// or https:// address.")


async def _connect(addresses: list[str], port: int, who: str) -> Wire:
    problem = "its name was not found"
    for address in addresses[:MAX_ADDRESSES]:
        try:
            with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as attempt:
                attempt.setblocking(False)
                async with asyncio.timeout(CONNECT_SECONDS):
                    await asyncio.get_running_loop().sock_connect(attempt, (address, port))
                return Wire(attempt.dup())
        except OSError as error:
            problem = os.strerror(error.errno).lower() if error.errno else "it timed out"
    raise Blocked(Cause.UNREACHABLE, f"{who} did not answer: {problem}.")


async def _open_tunnel(stream: ByteStream, destination: Destination, headers: list[tuple[bytes, bytes]]) -> bytes:
    """Returns what the host has already sent."""
    proxy, target = Peer(stream, h11.CLIENT), str(destination).encode()
    try:
        async with asyncio.timeout(3 * CONNECT_SECONDS):
            await proxy.send(
                h11.Request(method="CONNECT", target=target, headers=[(b"Host", target), *headers]), h11.EndOfMessage()
            )
            answer = await proxy.next()
    except (*HANG_UPS, h11.ProtocolError):
        raise Blocked(Cause.UNREACHABLE, "The upstream proxy did not answer.") from None
    if not (isinstance(answer, h11.Response) and 200 <= answer.status_code < 300):
        raise Blocked(
            Cause.UNREACHABLE, f"The upstream proxy refused it with {getattr(answer, 'status_code', 'no answer')}."
        )
    return proxy.trailing if isinstance(stream, Wire) else b""
