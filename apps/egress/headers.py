"""HTTP headers as h11 gives them: a list of names and values, in which a name can come several times."""

Headers = list[tuple[bytes, bytes]]
# These headers are meant for the proxy itself, and are never passed on.
HOP_BY_HOP_HEADERS = (b"proxy-connection", b"proxy-authorization", b"keep-alive", b"te", b"http2-settings")


def without_headers(headers: Headers, *names: bytes) -> Headers:
    """Return the other headers. `names` are in lower case."""
    return [(name, value) for name, value in headers if name.lower() not in names]


def header_value(headers: Headers, name: bytes) -> bytes:
    """Return all values of one header, joined by commas. `name` is in lower case."""
    return b", ".join(value for header_name, value in headers if header_name.lower() == name)
