"""Every route, with every role and an outsider."""

import re

import httpx2
import pytest
from django.urls import URLResolver, get_resolver
from django.utils import timezone
from websockets.exceptions import InvalidStatus

from apps.backends.models import Comparison, Report
from apps.operations.models import Alert
from tests.support.clients import inline, message_event

EVERYONE = {"owner", "teammate", "reviewer", "operator", "officer", "admin"}
SEES_RUN = EVERYONE - {"teammate"}
OVERSEES = SEES_RUN - {"owner"}
ANYONE = EVERYONE | {"outsider"}
STARTS_RUNS = {"owner", "teammate", "admin", "outsider"}
OWNER, ADMIN = {"owner"}, {"admin"}
OPERATES, REVIEWS, DELETES = {"operator", "admin"}, {"reviewer", "admin"}, {"owner", "officer", "admin"}
COMPLIES = {"officer", "admin"}
READS_AUDIT = {"officer", "admin", "outsider"}  # the outsider reads their own project's
SESSION = "v1/agents/sessions/<run>"
ENVIRONMENT, TEMPLATES = "v1/agents/environments/<environment>", "v1/agents/environments/templates"
TEMPLATE, POLICY, VAULT = f"{TEMPLATES}/<template>", "api/v1/projects/<slug>/policy", "v1/vaults/<vault>"
CREDENTIAL = f"{VAULT}/credentials/<credential>"
CALL, PREVIEWS = "api/v1/runs/<run>/tool-calls/<call>", "api/v1/runs/<run>/previews"
WEBHOOK, BACKEND = "v1/webhook_endpoints/<webhook>", "api/v1/projects/<slug>/backends/<name>"
VAULT_PAGES = [f"projects/<slug>/vaults/{path}" for path in ("", "<vault>/", "<vault>/<credential>/")]

# Who gets past the check of each route. Those that destroy something come last.
ROUTES = {
    **{
        f"GET {path}": ANYONE
        for path in (
            "start/",
            "runs/",
            "approvals/",
            "tokens/",
            "projects/",
            "v1/agents/sessions",
            "api/v1/runs",
            "api/v1/approvals",
        )
    },
    **{
        f"GET {path}": SEES_RUN
        for path in (
            *("runs/<run>/", "runs/<run>/earlier/", "runs/<run>/search/", "runs/<run>/artifacts/<artifact>/"),
            *("runs/<run>/steps/<item>/", "runs/<run>/steps/<item>/output/", "approvals/<approval>/"),
            *(SESSION, f"{SESSION}/events", f"{SESSION}/items", f"{SESSION}/turns", f"{SESSION}/turns/<turn>"),
            *(f"{SESSION}/turns/<turn>/items", f"{SESSION}/artifacts", f"{SESSION}/artifacts/<artifact>"),
            *(f"{SESSION}/artifacts/<artifact>/content", "api/v1/runs/<run>", "api/v1/runs/<run>/tool-calls"),
            *("api/v1/runs/<run>/tool-calls/<call>/output", "api/v1/approvals/<approval>"),
        )
    },
    **{
        f"{method} projects/<slug>/{path}": ADMIN
        for method in ("GET", "POST")
        for path in ("people/", "people/<user>/", "policy/", "model/", "folders/")
    },
    **{f"GET {path}": ANYONE for path in ("v1/vaults", "v1/files", TEMPLATES)},
    **{f"GET runs/<run>/{path}/": SEES_RUN for path in ("network", "files", "files/content", "changes", "patch")},
    **{
        f"GET api/v1/runs/<run>/{path}": SEES_RUN
        for path in ("connections", "files", "files/content", "changes", "patch")
    },
    **{f"GET {path}": SEES_RUN for path in (ENVIRONMENT, f"{ENVIRONMENT}/files", "approvals/<approval>/preview/")},
    **{f"GET {path}": REVIEWS for path in ("approvals/<approval>/file/", "api/v1/approvals/<approval>/file")},
    **{f"POST {path}": OWNER | REVIEWS for path in ("runs/<run>/patch/", "api/v1/runs/<run>/patch/review")},
    **{f"GET {path}": EVERYONE for path in (*VAULT_PAGES, VAULT, f"{VAULT}/credentials", CREDENTIAL, POLICY, TEMPLATE)},
    **{f"POST {path}": ADMIN for path in (*VAULT_PAGES, VAULT, f"{VAULT}/credentials", CREDENTIAL)},
    **{f"GET projects/<slug>/{path}": EVERYONE for path in ("policy/<number>/", "templates/")},
    **{f"{method} projects/<slug>/templates/new/": STARTS_RUNS - {"outsider"} for method in ("GET", "POST")},
    **{f"{method} projects/<slug>/templates/<template>/": OWNER | ADMIN for method in ("GET", "POST")},
    **{f"GET v1/files/<file>{path}": DELETES for path in ("", "/content")},
    **{f"GET {path}": ANYONE for path in ("approvals/queue/", "approvals/grants/", "api/v1/grants")},
    **{f"GET {path}": OVERSEES for path in ("approvals/grants/<grant>/", "api/v1/grants/<grant>")},
    **{
        f"{method} projects/<slug>/{path}": ADMIN
        for method in ("GET", "POST")
        for path in ("notifications/", "policy/proposals/<proposal>/")
    },
    "GET approvals/insights/": OVERSEES | {"outsider"},
    "GET approvals/<approval>/pane/": SEES_RUN,
    "POST approvals/deny/": ANYONE,  # each request is checked on its own
    "POST approvals/grants/<grant>/": REVIEWS,
    "DELETE api/v1/grants/<grant>": REVIEWS,
    f"GET {POLICY}/proposals": ADMIN,
    f"POST {POLICY}/proposals/<proposal>/decision": ADMIN,
    f"POST {POLICY}/replay": ADMIN,
    "POST projects/<slug>/policy/check/": ADMIN,
    f"POST {POLICY}/check": EVERYONE,
    f"PUT {POLICY}": ADMIN,
    "POST v1/vaults": {"admin", "outsider"},
    "POST v1/files": STARTS_RUNS,
    f"POST {TEMPLATES}": STARTS_RUNS,
    f"POST {TEMPLATE}": OWNER | ADMIN,
    f"POST {ENVIRONMENT}/files": OWNER,
    **{f"GET audit/{path}": READS_AUDIT for path in ("", "export/", "verify/", "checkpoint/")},
    **{f"GET api/v1/audit{path}": READS_AUDIT for path in ("", "/export", "/checkpoint")},
    **{f"GET compliance/{path}": READS_AUDIT for path in ("", "traces/", "erasures/", "holds/")},
    **{f"GET api/v1/{path}": READS_AUDIT for path in ("erasures", "holds", "deletion-requests")},
    **{
        f"POST {path}": READS_AUDIT
        for path in (
            "compliance/",
            "compliance/traces/",
            "api/v1/traces",
            "api/v1/deletion-requests",
            "api/v1/audit/verify",
        )
    },
    **{f"GET {path}": DELETES for path in ("runs/<run>/data/", "api/v1/runs/<run>/data-map")},
    **dict.fromkeys(
        (
            *("GET runs/<run>/evidence/", "GET api/v1/runs/<run>/evidence"),
            *(f"{method} projects/<slug>/{path}/" for method in ("GET", "POST") for path in ("data", "owners")),
            *(
                f"{method} api/v1/projects/<slug>/{path}"
                for method in ("GET", "PUT")
                for path in ("retention", "residency", "owners")
            ),
            *("GET api/v1/projects/<slug>/stores", "POST api/v1/projects/<slug>/stores"),
            "DELETE api/v1/projects/<slug>/stores/<store>",
            *(
                f"{method} compliance/{path}/"
                for method in ("GET", "POST")
                for path in ("requests/<request>", "traces/<trace>", "erasures/<erasure>")
            ),
            *("GET api/v1/traces/<trace>", "GET api/v1/traces/<trace>/hits", "POST api/v1/traces/<trace>/forget"),
            *("GET compliance/erasures/<erasure>/json/", "GET api/v1/erasures/<erasure>"),
            *("POST api/v1/erasures/<erasure>/retry", "POST api/v1/erasures/<erasure>/copies/<copy>/sign-off"),
            *("GET api/v1/deletion-requests/<request>", "POST api/v1/deletion-requests/<request>/close"),
            *("POST compliance/erase/", "POST compliance/holds/", "POST api/v1/holds", "POST api/v1/erasures"),
            "DELETE api/v1/holds/<hold>",
        ),
        COMPLIES,
    ),
    "GET runs/new/": STARTS_RUNS,
    "POST runs/new/": STARTS_RUNS,
    "POST v1/agents/sessions": STARTS_RUNS,
    "POST runs/tour/": EVERYONE,
    "POST projects/": {"admin", "outsider"},
    f"POST {SESSION}": OWNER,
    f"POST {SESSION}/events": OWNER,
    "POST runs/<run>/messages/": OWNER,
    "POST approvals/<approval>/decision/": REVIEWS,
    "POST api/v1/approvals/<approval>/decision": REVIEWS,
    **{f"GET operations/{path}": OPERATES | {"outsider"} for path in ("", "fleet/", "costs/", "costs/csv/")},
    **{f"GET api/v1/{path}": OPERATES | {"outsider"} for path in ("alerts", "workers")},
    **{f"GET api/v1/projects/<slug>/{path}": OPERATES for path in ("limits", "thresholds", "rates", "prices", "costs")},
    **{f"PUT api/v1/projects/<slug>/{path}": ADMIN for path in ("limits", "rates", "prices")},
    "PUT api/v1/projects/<slug>/thresholds": OPERATES,
    "GET projects/<slug>/limits/": OPERATES,
    "POST projects/<slug>/limits/": ADMIN,
    **{f"GET {path}": OPERATES for path in ("runs/<run>/processes/", "api/v1/runs/<run>/processes")},
    "POST api/v1/runs/<run>/processes/<process>/kill": OPERATES,
    **{f"GET runs/<run>/snapshots/{path}": SEES_RUN for path in ("", "<snapshot>/")},
    **{f"GET api/v1/runs/<run>/{path}": SEES_RUN for path in ("snapshots", "cost")},
    **{
        f"POST {path}": OWNER
        for path in ("runs/<run>/snapshots/<snapshot>/", "api/v1/runs/<run>/snapshots/<snapshot>/restore")
    },
    **{f"POST {path}": OWNER for path in ("runs/<run>/fork/", "api/v1/runs/<run>/fork", "runs/<run>/spend-limit/")},
    **{
        f"POST {path}": OWNER | OPERATES
        for name in ("retry", "keepalive")
        for path in (f"runs/<run>/{name}/", f"api/v1/runs/<run>/{name}")
    },
    **{f"POST {path}": OPERATES for path in ("runs/<run>/ask-again/", "runs/<run>/pause/", "api/v1/runs/<run>/pause")},
    **{
        f"POST {path}": OPERATES
        for path in ("operations/alerts/<alert>/", "api/v1/alerts/<alert>/acknowledge", "api/v1/stops")
    },
    **{f"POST operations/{path}/": OPERATES | {"outsider"} for path in ("stop", "lift", "fleet")},
    "POST api/v1/workers/<worker>/drain": OPERATES | {"outsider"},
    **{f"DELETE api/v1/{path}": OPERATES | {"outsider"} for path in ("workers/<worker>", "stops/everything")},
    **{
        f"GET {path}": SEES_RUN
        for path in (f"{SESSION}/traces", "api/v1/runs/<run>/files/archive", CALL, PREVIEWS, f"{PREVIEWS}/<preview>")
    },
    **{f"POST api/v1/runs/<run>/{path}": OWNER for path in ("tool-calls", "entries", "release", "previews")},
    **{f"POST {CALL}/{path}": OWNER for path in ("claim", "result", "kill")},
    "POST runs/<run>/previews/": OWNER,
    f"DELETE {PREVIEWS}/<preview>": OWNER | REVIEWS | OPERATES,
    **{f"GET v1/{path}": ANYONE for path in ("agents", "webhook_event_types")},
    "POST v1/agents": STARTS_RUNS,
    "GET v1/agents/<agent>": EVERYONE,
    **{f"{method} v1/agents/<agent>": OWNER | ADMIN for method in ("POST", "DELETE")},
    **{f"{method} v1/webhook_endpoints": {"admin", "outsider"} for method in ("GET", "POST")},
    **{f"POST {WEBHOOK}/{path}": ADMIN for path in ("rotate_secret", "test")},
    **{f"{method} {WEBHOOK}": ADMIN for method in ("GET", "POST", "DELETE")},
    "POST runs/<run>/cancel/": OWNER,
    "POST runs/<run>/stop/": OPERATES,
    "POST api/v1/runs/<run>/stop": OPERATES,
    "POST runs/<run>/resume/": OPERATES,
    "POST api/v1/runs/<run>/resume": OPERATES,
    **{f"GET projects/<slug>/backends/{path}": EVERYONE for path in ("", "<name>/")},
    **{f"GET api/v1/projects/<slug>/{path}": EVERYONE for path in ("backends", "reports/<report>")},
    **dict.fromkeys(("POST projects/<slug>/backends/<name>/", f"PUT {BACKEND}"), ADMIN),
    **{f"{method} {BACKEND}/waivers/<control>": ADMIN for method in ("PUT", "DELETE")},
    f"POST {BACKEND}/reports": OPERATES,
    **{f"{method} projects/<slug>/compare/": STARTS_RUNS - {"outsider"} for method in ("GET", "POST")},
    "GET comparisons/<comparison>/": SEES_RUN,
    **dict.fromkeys(("POST runs/<run>/executor/", "POST api/v1/runs/<run>/executor/credential"), OWNER),
    "DELETE api/v1/runs/<run>/executor/credential": OWNER | OPERATES,
    f"DELETE {SESSION}/artifacts/<artifact>": DELETES,
    f"DELETE {SESSION}": DELETES,
    "POST runs/<run>/delete/": DELETES,
    f"DELETE {CREDENTIAL}": ADMIN,
    f"DELETE {VAULT}": ADMIN,
    f"DELETE {TEMPLATE}": OWNER | ADMIN,
    "DELETE v1/files/<file>": DELETES,
    "POST tokens/<token>/revoke/": {"owner", "admin"},
}
PUBLIC = {"", "readyz", "metrics", "v1/", "api/v1/", "api/v1/openapi.json"}
BODIES = {
    "v1/agents/sessions": {"agent": {"model": "playbook"}, "environment": {"type": "hosted"}},
    "events": {"events": [message_event("true")]},
    "stop": {"reason": "A test"},
    "decision": {"decision": "deny", "digest": "another"},
    "messages": {"message": "true"},
    f"{POLICY}/proposals/<proposal>/decision": {"decision": "deny"},
    "prices": {"model": "a", "input": 1, "output": 1},
    "projects/<slug>/limits/": {"document": "limits"},
    "restore": {"path": "outputs/a"},
    "runs/<run>/snapshots/<snapshot>/": {"path": "outputs/a"},
    "traces": {"value": "a value"},
    "deletion-requests": {"reference": "A", "owner": "nobody", "due_on": "2030-01-01"},
    "stores": {"name": "A", "owner": "B", "advice": "C"},
    "<control>": {"reason": "A test"},
    "drain": {"draining": False},
    "tool-calls": {"name": "exec_command", "arguments": {}, "key": "a"},
    "entries": {"entries": [{"kind": "user", "text": "a"}], "key": "a"},
    "claim": {"key": "a"},
    "result": {"output": "a"},
    "previews": {"port": 8080},
    "agents": {"model": "a"},
    "webhook_endpoints": {"name": "a", "url": "https://a.invalid", "event_types": ["agent.environment.expired"]},
    "test": {"event_type": "agent.session.idle"},
    "check": {"command": "true"},
    "policy": {"approvals_required": 1},
    "credentials": {
        "name": "a",
        "auth": {"type": "static_bearer", "token": "t", "mcp_server_url": "https://a.example"},
    },
    f"{ENVIRONMENT}/files": inline("a", "b"),
}


def declared_paths(patterns, prefix=""):
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from declared_paths(each.url_patterns, prefix + str(each.pattern))
        else:
            yield re.sub(r"<(?:\w+:)?(\w+?)(?:_id)?>", r"<\1>", prefix + str(each.pattern)).replace(
                "<session>", "<run>"
            )


def test_the_table_knows_every_route():
    declared = {path for path in declared_paths(get_resolver().url_patterns) if not path.startswith("accounts/")}
    assert declared - PUBLIC == {route.split()[1] for route in ROUTES}


def a_run(cast):
    cast.set_policy(artifact_review=True)
    handle = cast.owner.finish("echo hi > outputs/a")
    alert = Alert.objects.create(cause="budget", project=cast.project, run_id=handle.id)
    cast.set_policy()
    return {
        "run": handle.id,
        "environment": handle.id.replace("run_", "env_"),
        "alert": alert.id,
        "snapshot": handle.snapshots[0]["id"],
        "worker": handle.facts["worker_id"],
        "process": "1-1",
        "turn": handle.turn.id,
        "item": handle.items[1].id,
        "call": handle.calls[0]["id"],
        "artifact": cast.owner.sessions.artifacts.list(handle.id).data[0].id,
        "approval": handle.pending()["id"],
        "preview": cast.owner.post(f"/runs/{handle.id}/previews", port=8000).json()["id"],
    }


def a_vault(cast):
    credential = cast.admin.add_credential("a-secret-value", "api.test")
    return {"vault": credential.vault_id, "credential": credential.id}


def a_grant(cast):
    cast.reviewer.decide(cast.owner.start("!true").pending(), scope="run")
    return {"grant": cast.project.grants.latest("id").id}


def a_token(cast):
    cast.owner.web.post(
        "/tokens/", data={"label": "spare", "holder": f"{cast.owner.name} in {cast.project}", "days": 7}
    )
    return {"token": cast.owner.user.tokens.latest("id").id}


def a_store(cast):
    return {"store": cast.project.outside_stores.create(name="A", owner="B", advice="C").id}


def a_hold(cast):
    held = cast.owner.start(None).id
    return {"held": held, "hold": cast.officer.post("/holds", run_id=held, reason="A test").json()["id"]}


def casework(cast):
    erasure = cast.officer.erase(cast.owner.start(None), until="running")
    request = cast.officer.post("/deletion-requests", reference="A", owner=cast.officer.name, due_on="2030-01-01")
    trace = cast.officer.trace(metadata={"a": "b"})
    return {
        "erasure": erasure["id"],
        "copy": erasure["outside_copies"][0]["id"],
        "request": request.json()["id"],
        "trace": trace["id"],
    }


def a_backend(cast):
    cast.use("e2b", "rehearsal", is_on=False)
    report = Report.objects.create(project=cast.project, backend="e2b", finished_at=timezone.now())
    comparison = Comparison.objects.create(project=cast.project, owner=cast.owner.user)
    return {"name": "e2b", "control": "rehearsal", "report": report.id, "comparison": comparison.id}


MAKERS = {
    "name": a_backend,
    "store": a_store,
    "hold": a_hold,
    "erasure": casework,
    "run": a_run,
    "vault": a_vault,
    "grant": a_grant,
    "token": a_token,
    "agent": lambda cast: {"agent": cast.owner.sdk.beta.agents.create(model="a").id},
    "webhook": lambda cast: {"webhook": cast.admin.sdk.webhooks.create(**BODIES["webhook_endpoints"]).id},
    "template": lambda cast: {"template": cast.owner.sdk.beta.agents.environments.templates.create(name="spare").id},
    "file": lambda cast: {"file": cast.owner.sdk.files.create(file=("a", b"b"), purpose="user_data").id},
    "proposal": lambda cast: {"proposal": cast.project.proposals.create(based_on=0, document={}).id},
    "slug": lambda cast: {"slug": cast.project.slug, "user": cast.teammate.user.id, "number": "0"},
}


def status_of(person, route, names):
    method, path = route.split()
    body = BODIES.get(path) or BODIES.get(path.rstrip("/").rpartition("/")[2], {})
    body = {
        "fork": {"turn_id" if path.startswith("api/") else "turn": names["turn"]},
        "stops": {"reason": "A test", "run_ids": [names["run"]]},
        "fleet": {"worker": names["worker"]},
        "erase": {"id": names["held"]},
        "erasures": {"run_ids": [names["held"]], "reason": "A test"},
        "holds": {"run_id" if path.startswith("api/") else "id": names["held"], "reason": "A test"},
    }.get(path.rstrip("/").rpartition("/")[2], body)
    is_api = path.startswith(("v1/", "api/"))
    content = {"json": body} if is_api else {"data": {**body, "project": names["slug"]}}
    if route == "POST v1/files":
        content = {"data": {"purpose": "user_data"}, "files": {"file": ("a", b"b")}}
    url = "/" + re.sub(r"<(\w+)>", lambda match: names[match[1]], path) + "?path=outputs/a" * ("files/content" in path)
    with (person.http if is_api else person.web).stream(
        method, url, **(content if method in ("POST", "PUT") else {})
    ) as reply:
        return 401 if "/accounts/login/" in reply.headers.get("location", "") else reply.status_code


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
            is_runs = re.search("<run>|<approval>|<environment>|<comparison>|POST api/v1/stops", route)
            is_hidden = (
                "<file>" in route or ("<grant>" in route and name not in OVERSEES) or (name == "teammate" and is_runs)
            )
            cannot_know_of_it = name == "outsider" or is_hidden
            expected = (404,) if cannot_know_of_it else (403, 404) if "<token>" in route else (403,)
            if name != "outsider" and allowed is COMPLIES and re.search("<erasure>|erase|holds|erasures|<run>", route):
                expected = (403, 404)  # which of the role and the run is checked first
            assert status_of(getattr(cast, name), route, names) in expected, (route, name)
        for name in allowed:
            expected = (404,) if "<process>" in route else (200, 202, 204, 302, 400, 409)
            assert status_of(getattr(cast, name), route, names) in expected, (route, name)
            if re.search("DELETE|delete|revoke", route) and not re.search("workers|stops|previews|executor", route):
                names |= MAKERS[re.search(r"<(?!slug)(\w+)>", route)[1]](cast)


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
    web, url, body = cast.operator.web, f"/runs/{handle.id}/stop/", {"reason": "x"}
    assert web.post(url, data=body, headers={"X-CSRFToken": ""}).status_code == 403
    assert web.post(url, data=body, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    assert web.post(f"/api/v1/runs/{handle.id}/stop", json=body).status_code == 401
    assert web.get("/runs/", headers={"Host": "other.example"}).status_code == 400
    assert handle.state == "idle"
    assert web.post(url, data=body, headers={"Origin": cast.url}).status_code == 302
