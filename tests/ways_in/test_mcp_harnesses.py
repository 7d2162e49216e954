"""MCP servers that lose their sessions or list incomplete schemas, with Sandgate's own harness and with Codex."""

import pytest

from apps.runs.tool_names import MCP_PREFIX, MCP_PREFIX_IN_CODEX
from tests.support.model_server import call

LETTER = {"to": "a", "body": "b"}


@pytest.fixture(scope="module")
def mail_server(upstream_server):
    from tests.support.mcp_server import MailServerWithSessions

    return MailServerWithSessions(upstream_server.folder / "server.pem")


@pytest.fixture(params=["sandgate", pytest.param("codex", marks=pytest.mark.slow)])
def harness(request):
    return request.param


@pytest.fixture
def finish(harness, cast, mail):
    """Return a function that plays a script to its end, with the mail server's tools."""
    network = {"hosts": {"api.test": "127.0.0.1"}, "allow": [mail.entry]}
    cast.set_policy(network=network, tools={"mail/*": {"class": "read"}})
    agent = {"tools": [mail.tool(required=True)]}
    return lambda script: cast.owner.finish("Go.", script, options={"harness": harness}, agent=agent)


@pytest.fixture
def use(harness):
    """Return a function that makes a call to a tool, under the name that this harness shows the model."""
    prefix = MCP_PREFIX_IN_CODEX if harness == "codex" else MCP_PREFIX
    return lambda name, **arguments: call(f"{prefix}mail__{name}", arguments)


def after_restart(mail, reply, listed_tools=None):
    def restart_and_reply(_):
        mail.restart()
        mail.listed_tools = listed_tools
        return reply

    return restart_and_reply


def statuses(handle):
    return [each["status"] for each in handle.calls]


def test_a_call_that_meets_a_lost_session_runs_once_on_a_new_one(finish, use, model, mail):
    script = model.script(after_restart(mail, use("send", **LETTER)), use("search", words="w"))
    finish(script)
    assert script.results == ["Sent.", "1 mail about w"]
    assert mail.sent == [("a", "b")]
    assert mail.called == ["send", "send", "search"]
    assert len(mail.sessions) == 2


def test_calls_that_meet_a_lost_session_together_share_the_new_one(finish, use, model, mail):
    letters = [use("send", to=to, body="b") for to in "abcd"]
    handle = finish(model.script(after_restart(mail, letters)))
    assert statuses(handle) == ["completed"] * 4
    assert sorted(to for to, _ in mail.sent) == list("abcd")
    assert len(mail.sessions) == 2


def test_a_call_that_a_restart_cuts_off_is_not_sent_again(finish, use, model, mail):
    mail.restarts_during_next_call = True
    script = model.script(use("send", **LETTER), use("search", words="w"))
    handle = finish(script)
    assert mail.called.count("send") == 1
    assert mail.sent == [("a", "b")]
    assert "may have run" in script.results[0]
    assert statuses(handle) == ["failed", "completed"]


def test_a_tool_that_is_gone_after_a_restart_is_not_called_again(finish, use, model, mail):
    script = model.script(after_restart(mail, use("send", **LETTER), listed_tools=[]))
    finish(script)
    assert "Not run: the server mail failed. It no longer has this tool." in script.results[0]
    assert mail.called == ["send"]


def test_a_server_that_loses_every_session_gets_a_call_only_twice(finish, use, model, mail):
    mail.restarts_before_calls = True
    script = model.script(use("send", **LETTER))
    finish(script)
    assert "Not run: the server mail failed. It lost its session" in script.results[0]
    assert mail.called == ["send", "send"]


@pytest.mark.parametrize(
    ("listed", "properties"),
    [
        ({"type": "object"}, {}),
        ({}, {}),
        ({"properties": {"folder": {"type": "string"}}}, {"folder": {"type": "string"}}),
    ],
    ids=["no properties", "empty", "no type"],
)
def test_the_model_is_shown_a_schema_with_a_type_and_properties(finish, use, model, mail, listed, properties):
    mail.listed_tools = [{"name": "purge", "inputSchema": listed}]
    script = model.script(use("purge"))
    handle = finish(script)
    assert handle.turn.status == "completed"
    [shown] = [tool for tool in script.requests[0]["tools"] if tool["name"].endswith("mail__purge")]
    assert shown["parameters"] == {"type": "object", "properties": properties}
    assert script.results == ["Gone."]
