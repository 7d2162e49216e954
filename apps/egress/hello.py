"""Checking the name with which a TLS connection begins, before any of it is passed on."""

import ssl
from typing import Any

from apps.core.text import shorten
from apps.egress.blocked import Blocked
from apps.egress.models import Cause
from apps.egress.wire import Wire

RECORD_TYPES = range(20, 25)
MAX_HELLO_BYTES = 64 * 1024


def _note_name(connection: Any, name: str | None, _: object) -> int:
    connection.asked_for = name or ""
    return ssl.ALERT_DESCRIPTION_USER_CANCELLED


# OpenSSL does the parsing, so we read the name as a server would.
_reader = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
_reader.sni_callback = _note_name


async def check_hello(client: Wire, host: str) -> bool:
    """Returns whether the connection is TLS. What it has read stays to be read again."""
    if (await client.peek())[0] not in RECORD_TYPES:
        return False
    incoming, hello = ssl.MemoryBIO(), b""
    connection = _reader.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    while len(hello) < MAX_HELLO_BYTES:
        hello += (data := await client.receive())
        incoming.write(data)
        try:
            connection.do_handshake()
        except ssl.SSLWantReadError:
            continue
        except ssl.SSLError:
            break
    name = getattr(connection, "asked_for", None)
    if name is None:
        raise Blocked(Cause.BAD_REQUEST, "Its TLS handshake can't be read, or is older than TLS 1.2.")
    if name and name.lower().removesuffix(".") != host:
        raise Blocked(Cause.OTHER_NAME, f"Its TLS handshake names another host, {shorten(name, 100)!r}.")
    client.unread(hello)
    return True
