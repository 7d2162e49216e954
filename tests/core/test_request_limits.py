"""Each limit that docs/api.md states: a request at it is served, and one past it is refused."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from asgiref.testing import ApplicationCommunicator
from websockets.exceptions import ConnectionClosedError

from apps.core import request_rate
from config.asgi import application

MIB = 2**20
SESSIONS = "/v1/agents/sessions"


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


def entries(value):
    if not isinstance(value, dict | list):
        return 0
    inside = value.values() if isinstance(value, dict) else value
    return len(inside) + sum(map(entries, inside))


@pytest.fixture(params=["agents", "control"])
def json_route(request, cast):
    """Return a route of each API that takes any JSON, a body around such a value, and how deep that puts it."""
    if request.param == "control":
        path = f"/api/v1/runs/{cast.owner.start(None, options={'harness': 'client'}).id}/tool-calls"
        return path, lambda value: {"name": "function", "key": "a", "arguments": {"a": value}}, 2
    schema = {"type": "json_schema"}
    return "/v1/agents", lambda value: {"model": "a", "text": {"format": schema | {"schema": {"const": value}}}}, 4


def test_json_has_a_limit_of_depth(cast, json_route):
    path, body, depth = json_route
    at, past, far_past = (cast.owner.http.post(path, json=body(nested(most - depth))) for most in (100, 101, 400))
    assert (at.status_code, past.status_code, far_past.status_code) == (200, 400, 400)
    assert "nested over 100 deep" in past.text
    assert at.json()["id"] in cast.owner.http.get(path).text  # what was stored can be read


def test_json_has_a_limit_of_entries(cast, json_route):
    path, body, _ = json_route
    room = 100_000 - entries(body([]))
    at, past = (cast.owner.http.post(path, json=body([0] * length)) for length in (room, room + 1))
    assert (at.status_code, past.status_code, past.json()["error"]["code"]) == (200, 413, "request_too_large")


def test_a_new_session_takes_100_events(cast):
    event = {"type": "agent.session.input.message", "input": "true"}
    body = {"agent": {"model": "playbook"}, "environment": {"type": "openai_hosted"}}
    at, past = (cast.owner.http.post(SESSIONS, json=body | {"events": [event] * count}) for count in (100, 101))
    assert (at.status_code, past.status_code, past.json()["error"]["param"]) == (200, 400, "events")


def test_a_body_has_a_limit_of_size(cast):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    for client, path, start, headers, most in (
        (cast.admin.http, "/v1/agents", b'{"model": "a"}', form, 16 * MIB),  # as `curl -d` sends it
        (cast.admin.http, f"/api/v1/projects/{cast.project}/policy/check", b'{"command": "ls"}', {}, 16 * MIB),
        (cast.admin.web, f"/projects/{cast.project}/policy/check/", b"command=ls&padding=", form, MIB),
    ):
        at, past = (client.post(path, content=start.ljust(most + over), headers=headers) for over in (0, 1))
        assert (at.status_code, past.status_code) == (200, 413), path


@pytest.mark.parametrize("is_page", [False, True])
def test_a_form_has_limits_of_fields_files_and_text(cast, is_page):
    client = cast.owner.web if is_page else cast.owner.http
    path = "/runs/new/" if is_page else "/v1/files"

    def post(fields=1, files=1, purpose="user_data"):
        reply = client.post(path, data={"purpose": [purpose] * fields}, files=[("file", ("a", b"b"))] * files)
        return reply.status_code, "form can have" in reply.text

    assert not post(fields=1000, files=100)[1]
    assert post(fields=1000, files=100)[0] == post()[0]
    assert post(fields=1001) == post(files=101) == (400, True)
    assert not post(purpose="x" * MIB)[1]
    assert post(purpose="x" * (MIB + 1)) == post(purpose="x" * (16 * MIB + 1)) == (413, True)
    broken = client.post(path, content=b"a", headers={"Content-Type": "multipart/form-data"})
    assert broken.status_code == 400
    assert "multipart" in broken.text


def test_an_address_has_a_limit_of_parameters(cast):
    for client, path in ((cast.owner.http, SESSIONS), (cast.owner.http, "/api/v1/runs"), (cast.owner.web, "/runs/")):
        at, past = (client.get(path, params={"limit": [1] * count}) for count in (1000, 1001))
        assert (at.status_code, past.status_code) == (200, 400), path


def test_a_head_has_a_limit_of_size_even_if_it_never_ends(server):
    def status(head):
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
            connection.sendall(head)
            return int(connection.recv(12)[9:])

    start = b"GET /healthz HTTP/1.1\r\nA: "
    assert status(start.ljust(64 * 1024, b"a") + b"\r\n\r\n") == 200
    assert status(start.ljust(64 * 1024 + 1, b"a")) == 400
    assert status(start + b"a" * 64 * 1024 + b"\r\n\r\n") == 400


def test_a_sockets_message_has_a_limit_of_size(cast):
    with cast.owner.socket("/ws/projects/") as page:
        page.send("a" * 4 * MIB)
        assert page.ping().wait(60)
        with pytest.raises(ConnectionClosedError, match="1009"):
            page.send("a" * (4 * MIB + 1))
            while True:
                page.recv(60)


@pytest.fixture
def clock(cast, settings, monkeypatch):
    """Give the application in this process a clock whose minute passes only when the test says so."""
    settings.REQUESTS_PER_MINUTE = 2
    now = [0]
    monkeypatch.setattr(request_rate, "counter", request_rate.RequestCounter())
    monkeypatch.setattr(request_rate, "monotonic", lambda: now[0])
    return now


def in_process(work):
    """Run a coroutine on a new thread, because Playwright may have left a loop running on this one."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, work).result()


def signed_in(person):
    return {"Cookie": "; ".join(f"{name}={value}" for name, value in person.cookies.items())}


def test_each_caller_has_a_rate_of_their_own(cast, clock):
    def get(path, headers):
        client = httpx2.AsyncClient(transport=httpx2.ASGITransport(application), base_url=cast.url)
        return in_process(client.get(path, headers=headers))

    callers = {
        SESSIONS: {"Authorization": f"Bearer {cast.owner.token}"},
        "/api/v1/runs": {"Authorization": f"Bearer {cast.teammate.token}"},
        "/tokens/": signed_in(cast.owner),
        "/accounts/login/": {},
    }
    for path, headers in callers.items():
        assert [get(path, headers).status_code for _ in range(3)] == [200, 200, 429], path
    assert get("/healthz", {}).status_code == 200
    clock[0] = 45
    refusal = get("/api/v1/runs", callers[SESSIONS])
    assert (refusal.headers["Retry-After"], refusal.json()["error"]["code"]) == ("15", "rate_limit_exceeded")
    clock[0] = 60
    assert get(SESSIONS, callers[SESSIONS]).status_code == 200


def test_sockets_and_a_pages_messages_count_towards_the_rate(cast, clock):
    async def answers(path, messages=0, headers=()):
        """Return the status of a refused handshake, or else the code with which the socket is closed."""
        scope = {"type": "websocket", "path": path, "query_string": b"", "headers": headers}
        peer = ApplicationCommunicator(application, scope)
        await peer.send_input({"type": "websocket.connect"})
        answer = await peer.receive_output(60)
        if answer["type"] != "websocket.accept":
            return answer.get("status", 403)
        for _ in range(messages):
            await peer.send_input({"type": "websocket.receive", "text": "a"})
        await peer.send_input({"type": "websocket.disconnect", "code": 1000})
        await peer.wait(60)
        sent = [peer.output_queue.get_nowait() for _ in range(peer.output_queue.qsize())]
        return next((each["code"] for each in sent if each["type"] == "websocket.close"), 1000)

    page = [(b"origin", cast.url.encode()), (b"cookie", signed_in(cast.owner)["Cookie"].encode())]
    for path in ("/ws/projects/", "/executor/-/"):
        assert [in_process(answers(path)) for _ in range(3)] == [403, 403, 429], path
        clock[0] += 60
    assert in_process(answers("/ws/projects/", 1, page)) == 1000
    clock[0] += 60
    assert in_process(answers("/ws/projects/", 2, page)) == 1008
