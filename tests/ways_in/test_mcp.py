"""MCP servers and functions, behind the gate."""

import json
import shutil

import openai
import pytest
from playwright.sync_api import expect

from apps.audit.log import SYSTEM
from apps.environments.folders import add_root
from tests.support.clients import RunHandle
from tests.support.desk import settled_button
from tests.support.examples import NODE_MODULES, Program, example
from tests.support.installation import eventually, processes_with, scratch_folder
from tests.support.model_server import call, run, say

READS = {"mail/*": {"class": "read"}}
PAY = {"type": "function", "name": "pay", "parameters": {"properties": {"cents": {"type": "integer"}}}}


def allow(cast, mail, **policy):
    cast.set_policy(network={"hosts": {"api.test": "127.0.0.1"}, "allow": [mail.entry]}, **policy)


def use(name, **arguments):
    return call(f"mcp__mail__{name}", arguments)


def start(cast, script, *tools, **fields):
    agent = {"model": script.name, "tools": tools}
    session = cast.owner.sessions.create(agent=agent, environment={"type": "none"}, input="Go.", **fields)
    return RunHandle(cast.owner, session.id)


def vault_ids_with(cast, auth, **options):
    vault = cast.admin.vaults.create(name="Mail")
    cast.admin.vaults.credentials.create(vault.id, name="Mail login", auth=auth, extra_body={"sandgate": options})
    return [vault.id]


def test_the_pages_example_reads_freely_and_sends_once_a_reviewer_has_seen_the_arguments(cast, model, mail, visit):
    allow(cast, mail, **json.loads(example("mcp.md", "json")))
    script = model.script(
        use("search", words="invoice"), use("send", to="a@example.com", body="Paid."), say("Answered.")
    )
    program = Program(example("mcp.md"), cast.owner, MODEL=script.name, MAIL_SERVER=mail.url)
    approval = program.asks(cast.reviewer)
    assert approval["kind"] == "mcp"
    assert approval["risks"] == ["Can't be undone"]
    assert mail.sent == []

    page = visit(cast.reviewer, f"/approvals/{approval['id']}/")
    expect(page.locator(".asking .arguments, .request .arguments").first).to_have_text(
        "to Who gets it a@example.com body Paid."
    )
    expect(page.get_by_text("It can't be undone,")).to_be_visible()
    settled_button(page).click()
    assert program.finish().endswith("Answered.\n")
    assert mail.sent == [("a@example.com", "Paid.")]
    assert [tool["name"] for tool in script.requests[0]["tools"]] == ["mcp__mail__search", "mcp__mail__send"]
    assert script.results == ["1 mail about invoice", "Sent."]
    handle = RunHandle(cast.owner, approval["run_id"])
    mcp_calls = [(item.server_label, item.name, item.output) for item in handle.items if item.type == "mcp_call"]
    assert mcp_calls[1] == ("mail", "send", "Sent.")
    assert {(each["host"], each["verdict"]) for each in handle.connections} == {("api.test", "allowed")}


def test_what_has_no_class_asks_and_what_is_forbidden_invalid_or_too_frequent_never_reaches_the_server(
    cast, model, mail
):
    send = {"class": "draft", "rate_limit": {"calls": 1, "seconds": 600}}
    elsewhere = {"class": "read", "host": "other.test"}
    allow(cast, mail, tools={"mail/purge": {"class": "forbidden"}, "mail/send": send, "mail/search": elsewhere})
    letter = {"to": "a", "body": "b"}
    script = model.script(
        use("purge"),
        use("send", to=1, body="b"),
        [use("send", **letter), use("send", **letter)],
        use("search", words="w"),
    )
    handle = start(cast, script, mail.tool())
    approval = handle.pending()
    cast.reviewer.decide(approval, "deny", reason="Not that.")
    assert [each["status"] for each in handle.wait().calls] == ["denied", "failed", "completed", "denied", "denied"]
    assert approval["because"] == "The policy gives this MCP tool no class."
    assert mail.sent == [("a", "b")]
    words = ["as forbidden", "to: 1 is not of type 'string'", "Sent.", "1 call in 10 minutes", "Not that."]
    assert all(each in result for each, result in zip(words, script.results, strict=True))
    assert start(cast, model.script(use("send", **letter)), mail.tool()).wait().calls[0]["status"] == "denied"


def test_an_invalid_or_oversized_result_is_a_recorded_error(cast, model, mail):
    allow(cast, mail, tools=READS)
    script = model.script(use("count"), use("dump", size=300_000), use("dump", size=9 * 2**20), use("dump", size=3))
    calls = start(cast, script, mail.tool()).wait().calls
    assert [each["status"] for each in calls] == ["failed", "failed", "failed", "completed"]
    words = ["'missing' is a required property", "300,000 bytes", "over 8 MiB"]
    assert all(each in made["note"] for each, made in zip(words, calls, strict=False)), calls
    assert script.results[3] == "xxx"
    assert len(json.dumps(script.results)) < 1000


def test_a_server_passes_the_projects_network_policy_and_the_address_guard(cast, model, mail):
    cast.set_policy(network={"hosts": {"api.test": "127.0.0.1"}}, tools=READS)
    script = model.script(use("search", words="w"))
    handle = start(cast, script, mail.tool())
    approval = handle.pending()
    assert approval["kind"] == "network"
    assert mail.logins == []
    cast.reviewer.decide(approval)
    assert handle.wait()
    assert script.results == ["1 mail about w"]

    mail.reset()
    cast.set_policy(network={"unlisted": "allow"})
    by_address = mail.tool(transport={"server_url": mail.url.replace("api.test", "localhost")})
    script = model.script()
    assert start(cast, script, by_address).wait().turn.status == "completed"
    assert "leads to the private address" in script.requests[0]["instructions"]
    assert "tools" not in script.requests[0]
    assert "private address" in start(cast, model.script(), by_address | {"required": True}).wait().turn.error.message
    assert mail.logins == []


def test_a_bearer_token_is_sent_only_to_its_server_and_never_shown(cast, model, mail):
    allow(cast, mail, tools=READS)
    mail.valid_token = "the-mail-servers-token"
    auth = {"type": "static_bearer", "token": mail.valid_token, "mcp_server_url": mail.url}
    script = model.script(use("whoami"))
    handle = start(cast, script, mail.tool(), vault_ids=vault_ids_with(cast, auth, ask_on_first_use=True))
    approval = handle.pending()
    assert approval["action"]["name"] == "Mail login"
    assert mail.logins == []
    cast.reviewer.decide(approval)
    assert handle.wait()
    assert script.results == ["You sent Bearer " + "*" * 22]
    assert "credential.used" in [entry["action"] for entry in cast.audit(handle)]

    mail.logins.clear()
    others = vault_ids_with(cast, auth | {"mcp_server_url": mail.url + "/other"})
    assert "401" in start(cast, model.script(), mail.tool(required=True), vault_ids=others).wait().turn.error.message
    assert set(mail.logins) == {None}


def test_a_refused_oauth_token_is_renewed_once_and_kept(cast, model, mail):
    allow(cast, mail, tools=READS)
    mail.valid_token = "the-renewed-token"
    refresh = {
        "client_id": "sandgate",
        "refresh_token": "the-first-refresh-token",
        "token_endpoint": mail.url.replace("/mcp", "/token"),
        "token_endpoint_auth": {"type": "client_secret_post", "client_secret": "the-clients-secret"},
    }
    vault_ids = vault_ids_with(
        cast, {"type": "mcp_oauth", "access_token": "an-old-token", "mcp_server_url": mail.url, "refresh": refresh}
    )
    for _ in range(2):
        script = model.script(use("search", words="w"))
        start(cast, script, mail.tool(), vault_ids=vault_ids).wait()
        assert script.results == ["1 mail about w"]
    form = {"client_id": "sandgate", "client_secret": "the-clients-secret", "refresh_token": "the-first-refresh-token"}
    assert mail.renewals == [form | {"grant_type": "refresh_token"}]


def test_an_approval_is_for_one_server_and_a_stop_ends_a_call_in_flight(cast, model, mail):
    allow(cast, mail, tools={"mail/hang": {"class": "read"}})
    script = model.script(use("send", to="a", body="b"), use("hang"))
    handle = start(cast, script, mail.tool())
    approval = handle.pending()
    cast.owner.sessions.update(handle.id, agent={"tools": [mail.tool(transport={"headers": {"Tenant": "other"}})]})
    cast.reviewer.decide(approval)
    eventually(lambda: mail.is_waiting)
    assert "settings have changed" in script.results[0]
    assert mail.sent == []
    cast.operator.post(f"/runs/{handle.id}/stop", reason="Enough")
    assert all(check["passed"] for check in handle.wait("stopped").facts["stop"]["checks"])
    assert "outcome is unknown" in handle.calls[1]["note"]


def test_a_real_server_over_stdio_runs_in_the_sandbox_and_outlasts_an_approval(cast, model, server):
    root = scratch_folder()
    add_root(project=cast.project, path=str(root), actor=SYSTEM)
    shutil.copytree(
        NODE_MODULES, root / "node_modules", symlinks=True, ignore=shutil.ignore_patterns("openai", "*.map", "*.ts")
    )
    cast.set_policy(tools={"memory/read_graph": {"class": "read"}})
    entry = "node_modules/@modelcontextprotocol/server-memory/dist/index.js"
    transport = {
        "type": "stdio",
        "command": "node",
        "args": [entry],
        "cwd": "/workspace",
        "env": {"MEMORY_FILE_PATH": "/workspace/graph"},
    }
    tools = [
        {"type": "mcp", "server_label": "memory", "transport": transport},
        {"type": "mcp", "server_label": "absent", "transport": transport | {"command": "no-such-program"}},
    ]
    entity = {"name": "Ada", "entityType": "customer", "observations": []}
    script = model.script(
        call("mcp__memory__create_entities", {"entities": [entity]}),
        call("mcp__memory__read_graph", {}),
        run("cat graph"),
    )
    folder = {"type": "folder", "source": str(root / "node_modules"), "mode": "read-only"}
    handle = cast.owner.start("Go.", script, agent={"tools": tools}, workspace=[folder])
    approval = handle.pending()
    [pid] = processes_with(entry)
    assert pid in processes_with(f"/{handle.id}/env", "mountinfo")
    assert not (server.workspace(handle.id) / "graph").exists()
    cast.reviewer.decide(approval)
    assert [each["status"] for each in handle.wait().calls] == ["completed"] * 3
    assert processes_with(entry) == [pid]
    assert all("Ada" in result for result in script.results)
    assert "no-such-program: not found" in script.requests[0]["instructions"]
    cast.operator.post(f"/runs/{handle.id}/stop", reason="Done")
    assert handle.wait("stopped")
    assert processes_with(entry) == []


def test_the_sdk_runs_a_function_only_once_it_is_approved(cast, model):
    cast.set_policy(tools={"pay": {"class": "commit"}})
    script = model.script(*(call("pay", {"cents": cents}) for cents in ("many", 900, 5)))
    paid = []

    def pay(arguments):
        paid.append(arguments)
        return "Paid."

    agent = {"model": script.name, "tools": [PAY]}
    decisions = iter(["deny", "approve"])
    with cast.owner.sessions.create(
        agent=agent, environment={"type": "none"}, input="Go.", stream=True, tool_handlers={"pay": pay}
    ) as events:
        for event in events:
            if event.type.endswith("output_text.done") and "Waiting for a reviewer" in event.text:
                handle = RunHandle(cast.owner, event.session_id)
                assert paid == []
                assert handle.session.required_actions == []
                cast.reviewer.decide(handle.pending(), next(decisions))
    assert paid == [{"cents": 5}]
    assert script.results[1:] == ["Denied by a reviewer, and not run.", "Paid."]
    assert "'many' is not of type 'integer'" in script.results[0]


@pytest.mark.parametrize(
    ("tool", "words"),
    [
        (PAY | {"parameters": {"type": "thing"}}, "not a JSON Schema"),
        ({"transport": {"type": "stdio", "command": "a", "cwd": "/workspace"}}, "needs a sandbox"),
        ({"transport": {"type": "http", "server_url": "https://u:p@a.example"}}, "without a user name"),
        ({"transport": {"type": "sse"}}, "only: http, stdio"),
    ],
)
def test_a_bad_tool_is_refused_with_its_cause(cast, model, tool, words):
    with pytest.raises(openai.BadRequestError, match=words):
        start(cast, model.script(), tool if "name" in tool else {"type": "mcp", "server_label": "a", **tool})


def test_the_policys_page_takes_classes_as_lines(cast):
    path = f"/projects/{cast.project}/policy/"
    lines = "mail/send Commit irreversible 10/hour @API.test\r\npay read"
    form = {"sandbox_mode": "workspace-write", "approval_policy": "on-request", "approval_timeout_seconds": 60}
    assert "Line 2: after the name comes read" in cast.admin.web.post(path, data=form | {"tools": "a read\nb"}).text
    assert cast.admin.web.post(path, data=form | {"tools": lines}).status_code == 302
    rule = {"class": "commit", "reversible": False, "rate_limit": {"calls": 10, "seconds": 3600}, "host": "api.test"}
    assert cast.admin.get(path.rstrip("/"))["tools"]["mail/send"] == rule
    assert "mail/send commit irreversible 10/hour @api.test\npay read" in cast.admin.web.get(path).text
