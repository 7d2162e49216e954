"""What a reviewer is shown of an HTTP request, and the hash that binds their approval to it."""

import hashlib
from typing import IO, Any

from apps.approvals.shapes import RequestContents
from apps.core.masking import Secrets
from apps.core.secret_shapes import findings_in
from apps.core.text import decode, whole_characters
from apps.egress.headers import Headers, header_value, without_headers
from apps.egress.request_body import pieces_of

MAX_SHOWN_BYTES = 100_000
MAX_SEARCHED_BYTES = 20 * 2**20
# These differ from one try to the next without changing what the request does.
INCIDENTAL_HEADERS = (
    *(b"host", b"user-agent", b"accept-encoding", b"connection", b"content-length", b"transfer-encoding", b"expect"),
    *(b"date", b"x-request-id", b"traceparent", b"tracestate", b"sec-websocket-key"),
)
LOGIN_HEADERS = (b"authorization", b"private-token", b"cookie")  # An approval covers these, but doesn't show them.


def examine_request(headers: Headers, body: IO[bytes], secrets: Secrets) -> tuple[dict[str, Any], RequestContents]:
    """Return the fields of the request's action, and its contents. This reads the whole body, so use a thread."""
    covered = without_headers(headers, *INCIDENTAL_HEADERS)
    lines = [decode(b"%b: %b" % header) for header in without_headers(covered, *LOGIN_HEADERS)]
    digest = hashlib.sha256(b"".join(b"%b: %b\n" % header for header in covered) + b"\n")
    for piece in pieces_of(body):
        digest.update(piece)
    size = body.tell()
    body.seek(0)
    start = body.read(MAX_SEARCHED_BYTES)

    contents = RequestContents(headers=[secrets.mask_text(line) for line in lines])
    masked_start = secrets.mask(start)
    shown = masked_start[:MAX_SHOWN_BYTES]
    unchecked = []
    if header_value(headers, b"upgrade"):
        unchecked.append("It opens a WebSocket, through which anything can then be sent.")
    if b"\0" in shown or header_value(headers, b"content-encoding"):
        unchecked.append("Its body is not text, so it can't be shown.")
    else:
        contents.body = decode(whole_characters(shown))
        if size > MAX_SHOWN_BYTES:
            unchecked.append(f"Only the first {MAX_SHOWN_BYTES:,} bytes of its body are shown.")
    findings = findings_in([start])
    if contents.headers != lines or masked_start != start:
        findings.insert(0, "It holds the value of a credential")
    fields = {"size": size, "sha256": digest.hexdigest(), "findings": findings, "unchecked": unchecked}
    return fields, contents
