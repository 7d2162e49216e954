"""Every route and socket, with every role and an outsider."""

import re

import httpx2
import pytest
from channels.routing import ProtocolTypeRouter, URLRouter
from django.urls import URLResolver, get_resolver
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from apps.sealing import key_exchange
from config.asgi import application
from tests.accounts.routes import (
    ANYONE,
    BEFORE_DJANGO,
    COMPLIES,
    OVERSEES,
    PUBLIC,
    ROUTES,
    SEES_RUN,
    SOCKETS,
    WRAPPERS,
)
from tests.support.clients import inline, message_event
from tests.support.subjects import MAKERS, NEW_WEBHOOK, UNREACHABLE_FORGE

# The body to send to a route, by its whole path or by its last segment.
BODIES = {
    "v1/agents/sessions": {"agent": {"model": "playbook"}, "environment": {"type": "hosted"}},
    "events": {"events": [message_event("true")]},
    "stop": {"reason": "A test"},
    "decision": {"decision": "deny", "digest": "another"},
    "messages": {"message": "true"},
    "api/v1/projects/<slug>/policy/proposals/<proposal>/decision": {"decision": "deny"},
    "prices": {"model": "a", "input": 1, "output": 1},
    "projects/<slug>/limits/": {"document": "limits"},
    "restore": {"path": "outputs/a"},
    "runs/<run>/snapshots/<snapshot>/": {"path": "outputs/a"},
    "traces": {"value": "a value"},
    "deletion-requests": {"reference": "A", "owner": "nobody", "due_on": "2030-01-01"},
    "clearings": {"all": True, "note": "A test"},
    "stores": {"name": "A", "owner": "B", "advice": "C"},
    "<control>": {"reason": "A test"},
    "drain": {"draining": False},
    "tool-calls": {"name": "exec_command", "arguments": {}, "key": "a"},
    "entries": {"entries": [{"kind": "user", "text": "a"}], "key": "a"},
    "claim": {"key": "a"},
    "result": {"output": "a"},
    "previews": {"port": 8080},
    "pull-requests": {"title": "A title"},
    "forges": {"kind": "gitea", "url": UNREACHABLE_FORGE, "token": "a-long-token"},
    "agents": {"model": "a"},
    "webhook_endpoints": NEW_WEBHOOK,
    "test": {"event_type": "agent.session.idle"},
    "check": {"command": "true"},
    "policy": {"approvals_required": 1},
    "credentials": {
        "name": "a",
        "auth": {"type": "static_bearer", "token": "t", "mcp_server_url": "https://a.example"},
    },
    "v1/agents/environments/<environment>/files": inline("a", "b"),
}


def declared_paths(patterns, prefix=""):
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from declared_paths(each.url_patterns, prefix + str(each.pattern))
        else:
            path = re.sub(r"<(?:\w+:)?(\w+?)(?:_id)?>", r"<\1>", prefix + str(each.pattern))
            yield path.replace("<session>", "<run>")


def layers_of(layer):
    """Yield an ASGI application and all that it leads to."""
    yield layer
    if isinstance(layer, ProtocolTypeRouter):
        inner = layer.application_mapping.values()
    elif isinstance(layer, URLRouter):
        inner = [route.callback for route in layer.routes]
    else:
        inner = [getattr(layer, name) for name in ("application", "inner") if hasattr(layer, name)]
    for each in inner:
        yield from layers_of(each)


def test_the_tables_know_every_socket_and_all_that_answers_before_django():
    layers = list(layers_of(application))
    routes = [route for layer in layers if isinstance(layer, URLRouter) for route in layer.routes]
    assert set(declared_paths(routes)) == set(SOCKETS)
    assert {type(each).__name__ for each in layers if not hasattr(each, "consumer_class")} == {
        *BEFORE_DJANGO,
        *WRAPPERS,
    }


def test_the_table_knows_every_route():
    declared = {path for path in declared_paths(get_resolver().url_patterns) if not path.startswith("accounts/")}
    assert declared - PUBLIC == {route.split()[1] for route in ROUTES}


def body_for(path, names):
    last_segment = path.rstrip("/").rpartition("/")[2]
    is_control_api = path.startswith("api/")
    bodies_with_ids = {
        "fork": {"turn_id" if is_control_api else "turn": names["turn"]},
        "stops": {"reason": "A test", "run_ids": [names["run"]]},
        "resumes": {"run_ids": [names["run"]]},
        "fleet": {"worker": names["worker"]},
        "erase": {"id": names["held"]},
        "erasures": {"run_ids": [names["held"]], "reason": "A test"},
        "holds": {"run_id" if is_control_api else "id": names["held"], "reason": "A test"},
    }
    return bodies_with_ids.get(last_segment) or BODIES.get(path) or BODIES.get(last_segment, {})


def status_of(person, route, names):
    """Request the route, with `names` for its placeholders. A redirect to the sign-in page counts as 401."""
    method, path = route.split()
    is_api = path.startswith(("v1/", "api/"))
    if method not in ("POST", "PUT"):
        content = {}
    elif route == "POST v1/files":
        content = {"data": {"purpose": "user_data"}, "files": {"file": ("a", b"b")}}
    elif is_api:
        content = {"json": body_for(path, names)}
    else:
        content = {"data": {**body_for(path, names), "project": names["slug"]}}
    url = "/" + re.sub(r"<(\w+)>", lambda match: names[match[1]], path)
    if "files/content" in path:
        url += "?path=outputs/a"
    client = person.http if is_api else person.web
    with client.stream(method, url, **content) as reply:
        return 401 if "/accounts/login/" in reply.headers.get("location", "") else reply.status_code


def refusals_for(name, route):
    """Return the statuses with which the route may refuse this person. It is 404 for what they can't know of."""
    if name == "outsider":
        return (404,)
    if ROUTES[route] is COMPLIES and re.search("<erasure>|erase|holds|erasures|<run>", route):
        return (403, 404)  # this depends on which of the role and the run is checked first
    if "<file>" in route:
        return (404,)
    if "<grant>" in route and name not in OVERSEES:
        return (404,)
    if name == "teammate" and re.search("<run>|<approval>|<environment>|<comparison>|POST api/v1/stops", route):
        return (404,)
    if "<token>" in route:
        return (403, 404)
    return (403,)


@pytest.mark.slow
def test_each_route_lets_in_its_roles_and_no_others(cast):
    class Stranger:
        http = httpx2.Client(base_url=cast.url, timeout=60)
        web = httpx2.Client(
            base_url=cast.url, cookies={"csrftoken": "c" * 32}, headers={"X-CSRFToken": "c" * 32}, timeout=60
        )

    names = {name: value for make in MAKERS.values() for name, value in make(cast).items()}
    for route, allowed in ROUTES.items():
        assert status_of(Stranger, route, names) == 401, route
        for name in ANYONE - allowed:
            assert status_of(getattr(cast, name), route, names) in refusals_for(name, route), (route, name)
        for name in allowed:
            expected = (404,) if "<process>" in route else (200, 202, 204, 302, 400, 409)
            assert status_of(getattr(cast, name), route, names) in expected, (route, name)
            if re.search("DELETE|delete|revoke", route) and not re.search("workers|stops|previews|executor", route):
                deleted = re.search(r"<(?!slug)(\w+)>", route)[1]
                names |= MAKERS[deleted](cast)


def credentials_of(cast):
    """Return headers with each person's token and sign-in together, since either might let them in."""
    headers = {"stranger": {}}
    for name in ANYONE:
        person = getattr(cast, name)
        cookies = "; ".join(f"{name}={value}" for name, value in person.cookies.items())
        headers[name] = {"Authorization": f"Bearer {person.token}", "Cookie": cookies}
    return headers


def opens(cast, path, headers):
    try:
        with connect(
            f"ws{cast.url.removeprefix('http')}/{path}", origin=cast.url, additional_headers=headers, proxy=None
        ):
            return True
    except InvalidStatus as refusal:
        assert refusal.response.status_code == 403
        return False


def test_each_socket_lets_in_its_roles_and_no_others(cast):
    environment = {"type": "self_hosted", "workspace_directory": "/workspace"}
    run = cast.owner.sessions.create(agent={"model": "playbook"}, environment=environment).id
    other = cast.owner.sessions.create(agent={"model": "playbook"}, environment=environment).id
    callers = credentials_of(cast)
    for name, run_id in {"its executor": run, "another's executor": other}.items():
        credential = cast.owner.post(f"/runs/{run_id}/executor/credential").json()["credential"]
        callers[name] = {"Authorization": f"Bearer {credential}"}
    for path, allowed in SOCKETS.items():
        let_in = {name for name, headers in callers.items() if opens(cast, path.replace("<run>", run), headers)}
        assert let_in == allowed | ({"its executor"} if path.startswith("executor/") else set()), path


def test_what_answers_before_django_lets_in_its_roles_and_no_others(cast, server):
    handle = cast.owner.finish("true")
    cast.owner.post(f"/runs/{handle.id}/previews", port=8000)
    cast.reviewer.decide(handle.pending())
    link = httpx2.URL(cast.owner.get(f"/runs/{handle.id}/previews")["data"][0]["url"])
    preview = {"Host": link.netloc.decode(), "Sec-Fetch-Dest": "document"}
    requests = {
        "Liveness": ("/healthz", {}),
        "KeyServer": (key_exchange.PATH + handle.id, {}),
        "PreviewMiddleware": ("/", preview),
        "EventStreamMiddleware": (f"/v1/agents/sessions/{handle.id}/events", {}),
    }
    proof = key_exchange.Question((server.data / "state/worker-token").read_text(), handle.id).proof
    with httpx2.Client(base_url=cast.url, timeout=60, verify=False) as client:

        def status(path, headers):
            with client.stream("GET", path, headers=headers) as reply:
                return reply.status_code

        for layer, allowed in BEFORE_DJANGO.items():
            path, more = requests[layer]
            for name, headers in credentials_of(cast).items():
                assert status(path, headers | more) in ((200,) if name in allowed else (401, 403, 404)), (layer, name)
        assert status(requests["KeyServer"][0], {key_exchange.HEADER: proof}) == 200
        assert status(link.raw_path.decode(), preview) == 303


def test_lists_show_only_what_their_reader_may_see(cast):
    handle = cast.owner.start("!echo private-words")
    handle.pending()
    for name in ANYONE:
        person = getattr(cast, name)
        lists = [person.http.get(path) for path in ("/v1/agents/sessions", "/api/v1/runs", "/api/v1/approvals")]
        lists += [person.web.get(path) for path in ("/runs/", "/approvals/")]
        assert [handle.id in reply.text for reply in lists] == [name in SEES_RUN] * 5, name
    assert cast.outsider.get("/audit", run=handle.id)["data"] == []
    assert handle.id not in cast.outsider.web.get("/audit/").text


def test_a_runs_socket_checks_the_role_and_the_origin(cast):
    path = f"/ws/runs/{cast.owner.finish('echo hi').id}/"
    for name in SEES_RUN:
        with getattr(cast, name).socket(path) as socket:
            assert "echo hi" in socket.recv(30)
    signed_out = cast.add("gone", "admin")
    signed_out.web.post("/accounts/logout/")
    refused = [(cast.teammate, path, None), (cast.outsider, path, None), (cast.owner, "/ws/other/", None)]
    refused += [(signed_out, each, None) for each in (path, "/ws/projects/")]
    refused += [(cast.owner, path, origin) for origin in ("http://127.0.0.1:1", "https://other.example", "null")]
    for person, address, origin in refused:
        with pytest.raises(InvalidStatus, match="403"):
            person.socket(address, origin)


def test_pages_need_the_csrf_token_and_our_origin_and_the_apis_ignore_cookies(cast):
    handle = cast.owner.start(None)
    web = cast.operator.web
    url = f"/runs/{handle.id}/stop/"
    body = {"reason": "x"}
    assert web.post(url, data=body, headers={"X-CSRFToken": ""}).status_code == 403
    assert web.post(url, data=body, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    assert web.post(f"/api/v1/runs/{handle.id}/stop", json=body).status_code == 401
    assert web.get("/runs/", headers={"Host": "other.example"}).status_code == 400
    assert handle.state == "idle"
    assert web.post(url, data=body, headers={"Origin": cast.url}).status_code == 302
