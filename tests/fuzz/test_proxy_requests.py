"""What a sandbox sends to the proxy. Both ends are socket pairs of this process, and nothing is dialled."""

import contextlib
import functools
import io
import socket
import ssl

import anyio
import h11
from hypothesis import example, given
from hypothesis import strategies as st

from apps.core.host_names import Destination
from apps.core.loops import LoopThread
from apps.egress.blocked import Blocked
from apps.egress.git import wire
from apps.egress.http_relay import HttpRelay
from apps.egress.peer import HttpPeer
from apps.egress.request_body import BodyRoom
from apps.egress.streams import SocketStream
from apps.egress.targets import address_plain_request, destination_of, require_same_host
from apps.egress.tls_hello import check_hello
from tests.support.generated import CUTS, cut, examples, soup, spliced

ALLOWED = Destination("a.test", 80)
AUTHORITIES = soup(
    *(b"a.test", b"a.test", b"B.Test", b"a", b".", b":", b":80", b":443", b":0", b":65536", b"@", b"[", b"]", b"::1"),
    *(b"127.0.0.1", b"0x7f", b"%", b"%2e", b"/", b"\\", b"?", b"#", b"xn--", b"-", b"*"),
    most=5,
)
LINES = st.sampled_from(
    [
        *(b"Host: b.test", b"Content-Length: 5", b"Content-Length: 0", b"Transfer-Encoding: chunked", b" folded"),
        *(b"Connection: host", b"Upgrade: h2c", b"Proxy-Authorization: Basic x", b"Expect: 100-continue", b"A: \xff"),
    ]
)
REQUESTS = st.builds(
    lambda start, host, lines, body: b"\r\n".join([start, b"Host: " + host, *lines, b"", body]),
    st.sampled_from(
        [
            *(b"GET http://a.test/x HTTP/1.1", b"POST http://A.test.:80?q HTTP/1.1", b"GET http://u@a.test HTTP/1.0"),
            *(b"POST /x HTTP/1.1", b"GET /x HTTP/1.1", b"OPTIONS * HTTP/1.1", b"GET http://b.test/ HTTP/1.1"),
        ]
    ),
    st.sampled_from([b"a.test", b"a.test", b"A.TEST.:80", b"b.test"]) | AUTHORITIES,
    st.lists(LINES, max_size=3),
    st.sampled_from([b"", b"hello", b"5\r\nhello\r\n0\r\n\r\n", b"0\r\n\r\nGET / HTTP/1.1\r\nHost: b.test\r\n\r\n"]),
)
DAMAGE = soup(b"\r\n", b"\n", b"\r", b" ", b"\0", b":", b"\xff", most=2)
_loop = LoopThread("fuzz")  # Playwright may keep a loop running on the main thread.


def result_of(coroutine):
    return _loop.submit(coroutine).result()


class PiecewiseSocket(SocketStream):
    """A sandbox's end, whose bytes come in exactly these pieces."""

    def __init__(self, pieces):
        ours, self.far_end = socket.socketpair()
        super().__init__(ours)
        self.pieces = list(pieces)

    async def _read(self):
        if self.pieces:
            self.far_end.sendall(self.pieces.pop(0))
        else:
            self.far_end.shutdown(socket.SHUT_WR)
        return await super()._read()

    def close(self):
        self.far_end.close()
        super().close()


@examples(300)
@given(st.sampled_from([(b"CONNECT", b""), (b"GET", b"http://"), (b"GET", b"HTTP://"), (b"GET", b"")]), AUTHORITIES)
def test_a_target_is_refused_or_gives_a_destination_with_one_spelling(start, authority):
    method, scheme = start
    with contextlib.suppress(h11.LocalProtocolError, Blocked):
        found = destination_of(h11.Request(method=method, target=scheme + authority, headers=[("Host", "x")]))
        assert Destination.parse(str(found), 1) == found
        assert 0 < found.port < 65536
        assert set(found.host) <= set("abcdefghijklmnopqrstuvwxyz0123456789.:_-")
        assert ":" in found.host or found.host.encode() in authority.lower()


async def forwarded(pieces, is_tunnel):
    """Return what reaches a host that never answers."""
    near, far = socket.socketpair()
    with far, contextlib.closing(PiecewiseSocket(pieces)) as client_socket:
        with contextlib.closing(SocketStream(near)) as to_host, contextlib.suppress(Blocked):
            client = HttpPeer(client_socket, h11.SERVER)
            request = None
            if not is_tunnel:
                with contextlib.suppress(h11.ProtocolError):
                    request = await client.next()
                if not isinstance(request, h11.Request) or destination_of(request) != ALLOWED:
                    return b""

            async def connect():
                return HttpPeer(to_host, h11.CLIENT)

            async def prepare(outgoing):
                if not is_tunnel:
                    address_plain_request(outgoing, ALLOWED)
                require_same_host(outgoing, ALLOWED)

            await HttpRelay(client, connect, prepare, BodyRoom()).run(request)
        return far.recv(65536)


@examples(250, cost=2)
@given(REQUESTS | spliced(REQUESTS, DAMAGE), CUTS, st.booleans())
@example(
    b"POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", [], True
)
@example(b"GET http://a.test/ HTTP/1.1\r\nHost: b.test\r\nProxy-Authorization: Basic x\r\n\r\n", [], False)
def test_a_host_gets_at_most_one_request_with_its_own_name_and_one_length(data, cuts, is_tunnel):
    received = result_of(forwarded(cut(data, cuts), is_tunnel))
    if not received:
        return
    host = h11.Connection(h11.SERVER)
    host.receive_data(received)
    request = host.next_event()
    headers = dict(request.headers)
    assert Destination.parse(headers[b"host"].decode(), 80).host == ALLOWED.host
    assert request.target.startswith(b"/") or request.target == b"*"
    assert b"proxy-authorization" not in headers
    assert not {b"content-length", b"transfer-encoding"} <= set(headers)
    while isinstance(host.next_event(), h11.Data):
        continue
    assert host.trailing_data[0] == b""


def push_of(lines):
    return b"".join(b"%04x%b" % (len(line) + 4, line) if line else wire.END for line in [*lines, b"", b""])


PUSH_LINES = st.sampled_from(
    [
        b"%b %b refs/heads/a\0 report-status side-band-64k push-options" % (b"0" * 40, b"1" * 40),
        b"%b %b refs/heads/caf\xc3\xa9\n" % (b"1" * 40, b"0" * 40),
        b"%b %b refs/tags/b\0atomic" % (b"1" * 64, b"2" * 64),
        b"shallow " + b"3" * 40,
        b"an option",
        b"",
    ]
)
PUSHES = st.builds(push_of, st.lists(PUSH_LINES | spliced(PUSH_LINES, DAMAGE), max_size=4))


@examples(300)
@given(PUSHES | spliced(PUSHES, DAMAGE))
def test_a_push_is_refused_in_gits_protocol_or_sent_on_as_it_was_read(data):
    commands = wire.Commands()
    try:
        wire.read_commands(io.BytesIO(data), commands)
    except Blocked as blocked:
        if report := wire.refusal_report(commands, blocked.because, blocked.because):
            assert list(wire.read_packets(io.BytesIO(report)))
        return
    if commands.refs:
        sent = wire.Commands()
        wire.read_commands(io.BytesIO(commands.encode()), sent)
        assert sent == commands


@functools.cache
def hello_for(name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


async def passed_on(pieces):
    """Return all that the host would get, or None if the handshake is refused."""
    with contextlib.closing(PiecewiseSocket(pieces)) as client_socket, contextlib.suppress(Blocked, anyio.EndOfStream):
        await check_hello(client_socket, ALLOWED.host)
        return b"".join([piece async for piece in client_socket])
    return None


@examples(40, cost=2)
@given(st.sampled_from(["a.test", "A.Test", "b.test", "a.test.b.test", "xa.test"]), st.integers(1, 600), CUTS)
def test_a_handshake_in_any_records_and_pieces_passes_only_with_the_allowed_name(name, record_bytes, cuts):
    type_and_version = hello_for(name)[:3]
    message = hello_for(name)[5:]  # It follows the record's two bytes of length.
    records = cut(message, range(40, len(message), 20 + record_bytes))
    hello = b"".join(type_and_version + len(record).to_bytes(2) + record for record in records)
    assert result_of(passed_on(cut(hello, cuts))) == (hello if name.lower() == ALLOWED.host else None)


@examples(150, cost=2)
@given(st.integers(0, 300), st.binary(min_size=1, max_size=3), CUTS)
def test_a_damaged_handshake_is_refused_or_passed_on_unchanged(at, damage, cuts):
    whole = hello_for(ALLOWED.host)
    hello = whole[:at] + damage + whole[at + len(damage) :]
    assert result_of(passed_on(cut(hello, cuts))) in (None, hello)
