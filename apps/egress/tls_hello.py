"""Checking the server name in a TLS client's first message, its hello, before any of that is passed on.

A server with many sites picks one by this name, so another name would reach a site that was never allowed.
"""

import ssl
from typing import Any

from apps.core.text import shorten
from apps.egress.blocked import Blocked
from apps.egress.models import Cause
from apps.egress.streams import SocketStream

TLS_RECORD_TYPES = range(20, 25)
MAX_HELLO_BYTES = 64 * 1024


def _note_name_and_abort(connection: Any, name: str | None, _: object) -> int:
    connection.requested_name = name or ""
    return ssl.ALERT_DESCRIPTION_USER_CANCELLED


# OpenSSL does the parsing, so we read the name as a server would.
_parsing_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
_parsing_context.sni_callback = _note_name_and_abort


async def check_hello(client: SocketStream, host: str) -> bool:
    """Return whether the connection is TLS, and raise Blocked if it names another host than `host`.

    All that is read here is put back, to be read again.
    """
    first_bytes = await client.peek()
    if first_bytes[0] not in TLS_RECORD_TYPES:
        return False
    hello, name = await _read_hello(client)
    if name is None:
        raise Blocked(Cause.BAD_REQUEST, "Its TLS handshake can't be read, or is older than TLS 1.2.")
    if name and name.lower().removesuffix(".") != host:
        raise Blocked(Cause.OTHER_NAME, f"Its TLS handshake names another host, {shorten(name, 100)!r}.")
    client.unread(hello)
    return True


async def _read_hello(client: SocketStream) -> tuple[bytes, str | None]:
    """Return the bytes read and the server name. That is "" if the hello has none, and None if it can't be parsed."""
    hello = b""
    incoming = ssl.MemoryBIO()
    connection = _parsing_context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    while len(hello) < MAX_HELLO_BYTES:
        data = await client.receive()
        hello += data
        incoming.write(data)
        try:
            connection.do_handshake()
        except ssl.SSLWantReadError:
            continue
        except ssl.SSLError:
            break
    return hello, getattr(connection, "requested_name", None)
