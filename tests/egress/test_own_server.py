"""These tests need a server with other settings: a short hold, and a corporate proxy."""

import base64
import contextlib
import select
import socket
import socketserver
import threading

import pytest

from tests.support.clients import Caller
from tests.support.installation import Installation, eventually

pytestmark = pytest.mark.slow


class CorporateProxy(socketserver.BaseRequestHandler):
    def handle(self):
        head = self.request.recv(65536).decode()
        self.server.heads.append(head)
        if "blocked.invalid" in head:
            self.request.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        elif head.startswith("CONNECT"):
            self.tunnel()
        else:
            self.request.sendall(f"HTTP/1.0 200 OK\r\n\r\n{head}".encode())

    def tunnel(self):
        with socket.create_connection(("127.0.0.1", self.server.target)) as host, contextlib.suppress(OSError):
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other_end = {host: self.request, self.request: host}
            while True:
                readable, _, _ = select.select(other_end, [], [])
                source = readable[0]
                data = source.recv(65536)
                if not data:
                    return
                other_end[source].sendall(data)


@pytest.fixture(scope="module")
def corporate(upstream_server):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), CorporateProxy) as proxy:
        proxy.heads = []
        proxy.target = upstream_server.plain_port
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()


@pytest.fixture(scope="module")
def people(corporate):
    address = f"http://corp:p%40ssword@127.0.0.1:{corporate.server_address[1]}"
    environment = {
        "SANDGATE_HOLD_SECONDS": "1",
        "http_proxy": address,
        "https_proxy": address,
        "no_proxy": "near.invalid",
    }
    with Installation(environment=environment) as installation:
        yield [Caller.from_command_line(installation, name, "admin") for name in ("owner", "reviewer")]


def set_network(admin, network):
    assert admin.http.put("/api/v1/projects/default/policy", json={"network": network}).status_code == 200


def test_a_held_connection_gets_a_403_in_the_end_and_its_request_stays_open_for_a_retry(people, upstream):
    owner, reviewer = people
    set_network(owner, upstream.network())
    fetch = f"curl -sS http://api.test:{upstream.plain_port}/"
    handle = owner.finish(f"{fetch} -i\n{fetch}", network="enabled")
    assert handle.outputs[0].startswith("HTTP/1.1 403")
    assert "No reviewer decided" in handle.outputs[1]
    assert [each["cause"] for each in handle.connections] == ["no_decision"] * 2
    assert upstream.requests == []
    [approval] = handle.approvals
    reviewer.decide(approval)
    assert handle.send(fetch).wait().outputs[-1] == "hello\n"


def test_an_upstream_proxy_is_used_with_its_login_which_no_sandbox_sees(people, corporate, upstream):
    owner, _ = people
    set_network(owner, upstream.network(unlisted="allow", deny=["denied.invalid"]))
    commands = [
        "curl -sS --proxytunnel http://far.invalid:8080/tunnelled",
        "curl -sS http://far.invalid/plain",
        f"curl -sS http://api.test:{upstream.plain_port}/mapped",
        *(f"curl -sS https://{name}.invalid/" for name in ("near", "denied", "blocked")),
        "env",
    ]
    handle = owner.finish("\n".join(commands), network="enabled")
    lines = ["CONNECT far.invalid:8080", "GET http://far.invalid/plain", "CONNECT blocked.invalid:443"]
    assert [head.partition(" HTTP/")[0] for head in corporate.heads] == lines
    login = base64.b64encode(b"corp:p@ssword").decode()
    assert all(f"Proxy-Authorization: Basic {login}" in head for head in corporate.heads)
    assert [seen.path for seen in upstream.requests] == ["/tunnelled", "/mapped"]
    assert "Basic ****" in handle.outputs[1]
    assert not any(login in text or "ssword" in text for text in handle.outputs)
    eventually(lambda: [each["cause"] for each in handle.connections[3:]] == ["lookup", "policy", "unreachable"])
