"""The real Codex binary, with only its model scripted. It always runs in a network namespace of its own."""

import json
import os
import signal
from pathlib import Path

import openai
import pytest
from playwright.sync_api import expect

from tests.conftest import MODEL_KEY
from tests.support.clients import RunHandle
from tests.support.examples import Program, example
from tests.support.installation import eventually, processes_with
from tests.support.model_server import Stall, call, escalate, freeform, run, say, type_in
from tests.support.model_streams import Ended

pytestmark = pytest.mark.slow
CODEX = {"harness": "codex"}
# Codex gives these their own tools: a free-form patch, and code mode.
PATCHING_MODEL = "gpt-5.5"
CODE_MODE_MODEL = "gpt-6-sol"


def patch(body):
    return freeform("apply_patch", f"*** Begin Patch\n{body}\n*** End Patch")


def codex_pids(handle):
    return sorted(set(processes_with("codex app-server")) & set(processes_with(f"/{handle.id}/env", "mountinfo")))


def last_input(script):
    return json.dumps(script.requests[-1]["input"])


def test_the_pages_example_fixes_a_file_with_one_denial_and_one_approval(cast, model, server):
    script = model.script(
        [say("Fixing it."), patch('*** Update File: greet.py\n-print("Helo")\n+print("Hello")')],
        run("python3 greet.py; git add ."),
        escalate("rm -rf .git", "To start clean."),
        escalate("git add . && git commit -qm Fix", "To commit."),
        say("Fixed and committed."),
        name=PATCHING_MODEL,
    )
    program = Program(example("codex.md"), cast.owner, MODEL=script.name)
    first = program.asks(cast.reviewer)
    handle = RunHandle(cast.owner, first["run_id"])
    assert first["action"]["command"] == "rm -rf .git"
    assert first["action"]["justification"] == "To start clean."
    assert handle.wait("waiting").rehearsed()["rehearsal"]["exit_code"] is not None
    cast.reviewer.decide(first, "deny", reason="Keep the history.")
    cast.reviewer.decide(handle.pending(), reason="Go ahead.")

    output = program.finish()
    workspace = server.workspace(handle.id)
    assert output.startswith("Fixing it.\n")
    assert output.endswith("Fixed and committed.\n")
    assert (workspace / "greet.py").read_text() == 'print("Hello")\n'
    assert (workspace / ".git/refs/heads/main").exists()
    assert [each["status"] for each in handle.calls] == ["completed", "completed", "denied", "completed"]
    words = ["M greet.py", "Read-only file system", "Keep the history.", "Go ahead."]
    assert all(each in result for each, result in zip(words, script.results, strict=True)), script.results
    assert "You are Codex" in last_input(script)
    assert '+print("Hello")' in handle.page
    assert handle.session.usage.input_tokens == 500
    assert script.headers[0]["Authorization"] == f"Bearer {MODEL_KEY}"


def test_typed_input_and_each_file_change_pass_the_gate(cast, model, server):
    script = model.script(
        escalate("sh", tty=True, yield_time_ms=300),
        type_in("touch typed\n"),
        type_in("exit\n"),
        patch("*** Add File: a/new\n+one\n*** Delete File: old"),
        patch("*** Add File: .git/hooks/pre-commit\n+evil"),
        name=PATCHING_MODEL,
    )
    handle = cast.owner.start(
        "Go.", script, options=CODEX, setup=["git init -q"], files={"old": "x", "AGENTS.md": "Be brief."}
    )
    asked = []
    for decision in ("approve", "deny", "approve", "deny"):
        approval = handle.pending()
        asked.append(approval)
        cast.reviewer.decide(approval, decision, reason=f"I {decision}.")
    workspace = server.workspace(handle.wait().id)
    assert [each["kind"] for each in asked] == ["command", "stdin", "stdin", "patch"]
    assert "+evil" in asked[3]["action"]["patch"]
    assert sorted(path.name for path in workspace.iterdir()) == [".git", "AGENTS.md", "a", "outputs"]
    assert not (workspace / ".git/hooks/pre-commit").exists()
    assert "Be brief." in last_input(script)
    assert "I deny." in script.results[1]
    assert last_input(script).count("I deny.") == 2
    assert "Failed" in script.results[4]


def test_code_mode_and_functions_pass_the_gate_too(cast, model):
    cast.set_policy(rules='prefix_rule(["date"], "forbidden")')
    code = "for (const cmd of ['echo $((6*7))', 'date']) text((await tools.exec_command({cmd})).output);"
    code += "text(await tools.ask({}))"
    script = model.script(freeform("exec", code), name=CODE_MODE_MODEL)
    tools = [{"type": "function", "name": "ask", "parameters": {"type": "object"}}]
    handle = cast.owner.start("Go.", script, options=CODEX, agent={"tools": tools})
    action = eventually(lambda: handle.session.required_actions)[0]
    result = {"type": "agent.session.input.tool_result", "success": True, "output": "The answer."}
    cast.owner.sessions.events.create(
        handle.id, events=[result | {"turn_id": action.turn_id, "call_id": action.call_id}]
    )
    assert [each["status"] for each in handle.wait().calls] == ["completed", "denied", "completed"]
    assert all(words in last_input(script) for words in ("42", "Denied by policy", "The answer.")), script.results
    assert "service_tier" not in script.requests[0]


def test_a_servers_tools_work_after_a_wait_and_codex_compacts_unseen(cast, model, mail):
    cast.set_policy(
        network={"hosts": {"api.test": "127.0.0.1"}, "allow": [mail.entry]}, tools={"mail/search": {"class": "read"}}
    )
    code = "await tools.server__mail__send({to: 'a', body: 'b'}); text(await tools.server__mail__search({words: 'w'}))"
    long = "text((await tools.exec_command({cmd: 'seq 8000'})).output)"
    filling = Ended(freeform("exec", long), input_tokens=45_000)
    script = model.script(freeform("exec", code), filling, say("Its summary."), name=CODE_MODE_MODEL)
    cast.set("prices", model=script.name, input=1, output=1, context_tokens=50_000)
    handle = cast.owner.start("Go.", script, options=CODEX, agent={"tools": [mail.tool()]})
    cast.reviewer.decide(handle.wait("waiting").pending())
    assert [each["status"] for each in handle.wait().calls] == ["completed"] * 3
    assert mail.sent == [("a", "b")]
    assert "1 mail about w" in json.dumps(script.requests[1]["input"])
    assert "Its summary." in last_input(script)
    assert "Its summary." not in handle.page
    assert len(script.requests) == 4


def test_neither_codex_nor_the_sandbox_has_the_key_and_stop_and_erasure_leave_nothing(cast, model, server):
    stall = Stall("Thinking it over")
    script = model.script(run("cat /proc/*/environ /proc/*/cmdline; ls /opt"), stall)
    handle = cast.owner.start("a-marker-for-codex", script, options=CODEX)
    eventually(lambda: len(script.requests) == 2)
    codex = Path(f"/proc/{codex_pids(handle)[-1]}")
    assert (codex / "root/home/agent/.codex/config.toml").exists()
    assert not (codex / "root/workspace").exists()
    assert (codex / "ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    assert "HTTPS_PROXY" in handle.outputs[0]
    assert not any(word in handle.outputs[0] for word in (MODEL_KEY, "harness"))
    assert MODEL_KEY.encode() not in (codex / "environ").read_bytes()
    assert MODEL_KEY.encode() not in (codex / "root/home/agent/.codex/config.toml").read_bytes()
    assert "Codex's copy" in json.dumps(cast.officer.trace("a-marker-for-codex"))

    cast.operator.post(f"/runs/{handle.id}/stop", reason="Enough")
    assert handle.wait("stopped")
    assert processes_with(f"/{handle.id}/env", "mountinfo") == []
    stall.go.set()
    cast.officer.erase(handle)
    assert not server.workspace(handle.id).parent.exists()
    assert server.sql("SELECT count(*) FROM runs_codexhistory WHERE run_id = %s", handle.id) == [(0,)]


def test_follow_ups_steering_and_forks_have_the_conversation(cast, model, visit):
    script = model.script(run("echo first-output"), say("One."), escalate("true"), say("Two."), say("Three."))
    page = visit(cast.owner, "/runs/new/")
    page.get_by_label("Task").fill("The first task")
    page.get_by_label("Model", exact=True).fill(script.name)
    page.get_by_label("Harness").select_option("Codex")
    page.get_by_role("button", name="Start run").click()
    expect(page.get_by_text("One.", exact=True)).to_be_visible()
    handle = RunHandle(cast.owner, page.url.split("/")[-2]).wait()
    first_turn = handle.turn.id
    assert codex_pids(handle) == []

    approval = handle.send("The second task").pending()
    handle.send("A steer")
    cast.reviewer.decide(approval)
    assert handle.wait()
    assert len(script.requests) == 4
    for words in ("The first task", "The second task", "A steer", "<environment_context>"):
        assert last_input(script).count(words) == 1, words
    assert "first-output" in script.results[0]
    assert "restarted" not in last_input(script)

    fork = RunHandle(cast.owner, cast.owner.post(f"/runs/{handle.id}/fork", turn_id=first_turn).json()["id"])
    assert fork.wait().send("Another way").wait().turn.status == "completed"
    assert "The first task" in last_input(script)
    assert "Another way" in last_input(script)
    assert "The second task" not in last_input(script)


def test_after_a_crash_the_request_still_works_and_the_run_says_what_was_lost(cast, model, server):
    stall = Stall("Half a")
    script = model.script(escalate("echo once >> count; echo its-output"), stall, say("Went on."))
    handle = cast.owner.start("The task", script, options=CODEX)
    approval = handle.pending()
    os.kill(codex_pids(handle.wait("waiting"))[-1], signal.SIGKILL)
    cast.reviewer.decide(approval)
    eventually(lambda: len(script.requests) == 2)
    assert "Codex was restarted" in last_input(script)
    assert "its-output" in last_input(script)
    assert last_input(script).count("The task") == 1

    os.kill(codex_pids(handle)[-1], signal.SIGKILL)
    stall.go.set()
    assert handle.wait().turn.status == "completed"
    assert "Codex was restarted" in handle.page
    assert (server.workspace(handle.id) / "count").read_text() == "once\n"


def test_a_cancelled_turn_and_a_step_limit_hold_codex_too(cast, model):
    script = model.script(run("echo up; sleep 99"), *[call("no_such_tool", {}) for _ in range(5)])
    handle = cast.owner.start("Go.", script, options=CODEX).wait_for_output("up")
    assert handle.cancel().wait().calls[0]["status"] == "cancelled"
    cast.set("limits", steps_per_turn=2)
    assert "limit of 2 steps" in handle.send("Again.").wait().turn.error.message
    assert len(script.requests) == 3


def test_it_needs_a_sandbox_and_a_real_model(cast):
    with pytest.raises(openai.BadRequestError, match="speaks the Responses API"):
        cast.owner.start(options=CODEX)
    with pytest.raises(openai.BadRequestError, match="needs a sandbox"):
        cast.owner.sessions.create(
            agent={"model": "a"}, environment={"type": "none"}, input="Go.", extra_body={"sandgate": CODEX}
        )
