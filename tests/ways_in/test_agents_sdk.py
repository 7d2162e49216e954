"""The real Agents SDK, with only its model scripted. Each program runs in a process of its own."""

import base64
import json
import re
import subprocess
import sys
import zipfile

import pytest
from playwright.sync_api import expect

from tests.support.clients import RunHandle
from tests.support.desk import settled_button
from tests.support.examples import CHECKOUT, Program, example
from tests.support.installation import eventually, processes_with, scratch_folder
from tests.support.model_server import call, escalate, freeform, run, say

PRELUDE = """
import asyncio, io, json, os, sys
from pathlib import Path
from agents import *
from agents.sandbox import *
from agents.sandbox.entries import *
from agents.sandbox.errors import *
from agents.sandbox.snapshot import LocalSnapshotSpec
from sandgate_client import SandgateError
from sandgate_client.agents import *

client = SandgateSandboxClient()
config = RunConfig(sandbox=SandboxRunConfig(client=client))

async def raised(work):
    try:
        await work
    except Exception as error:
        return f"{type(error).__name__}: {error}"
"""


def program(cast, model, source, script=None, **variables):
    variables |= {"OPENAI_BASE_URL": model.url, "MODEL": script.name if script else ""}
    whole = source if "asyncio.run" in source else f"{PRELUDE}\n{source}\nasyncio.run(main())"
    return Program(whole, cast.owner, **variables)


def printed_by(running):
    """Leave out the client's log of a request's link, which it writes only if the reviewer takes a moment."""
    return re.sub(r"(?m)^Waiting for a reviewer: http\S+\n", "", running.finish())


def only_run(cast):
    return RunHandle(cast.owner, cast.owner.get("/runs")["data"][-1]["id"])


@pytest.mark.slow
def test_the_pages_example_is_approved_from_the_dashboard_pauses_and_resumes_in_a_new_process(
    cast, model, server, visit
):
    script = model.script(
        [
            say("Bumping it."),
            freeform("apply_patch", "*** Begin Patch\n*** Update File: VERSION\n@@\n-1.0\n+1.1\n*** End Patch"),
        ],
        escalate("rm -rf outputs", "To tidy."),
        escalate("git init -q && echo ran >> log", "To tag it."),
        call("announce", {"text": "1.1 is out"}),
        run("cat VERSION log | tee outputs/notes"),
        say("Released."),
    )
    source = example("agents-sdk.md")
    first = program(cast, model, source, script)
    cast.reviewer.decide(first.asks(cast.reviewer), "deny", reason="Leave those.")
    page = visit(cast.reviewer, f"/approvals/{first.asks(cast.reviewer)['id']}/")
    for words in ("To tag it.", "Release version 1.1, and announce it."):
        expect(page.get_by_text(words).last).to_be_visible()
    settled_button(page).click()
    assert printed_by(first) == "Paused. Run this again to go on.\n"
    assert "exited with code 126" in script.results[1]
    assert "Leave those." in script.results[1]

    handle = only_run(cast)
    approval = handle.pending()
    assert approval["action"]["arguments"] == {"text": "1.1 is out"}
    assert processes_with(f"/{handle.id}/env", "mountinfo") == []
    assert not list(first.home.rglob("*.tar"))
    cast.reviewer.decide(approval)
    assert program(cast, model, source, script, home=first.home).finish() == "Posted: 1.1 is out\nReleased.\n"
    assert script.results[-1].endswith("1.1\nran\n")
    assert len(cast.owner.get("/runs")["data"]) == 1
    statuses = [each["status"] for each in handle.wait().calls]
    assert statuses == ["completed", "denied", "completed", "completed", "completed"]
    user_messages = [item.content[0].text for item in handle.items if getattr(item, "role", "") == "user"]
    assert user_messages == ["Release version 1.1, and announce it."]
    assert cast.owner.sessions.artifacts.list(handle.id).data[0].path == "/workspace/outputs/notes"

    again = program(cast, model, source, script, home=first.home).finish(code=1)
    assert "has gone on since this state was saved" in again
    assert "Posted:" not in again
    assert "The program that drove it" in json.dumps(cast.officer.erase(handle))


SESSION = """
async def main():
    Path("src").mkdir()
    Path("src/tool").write_text("#!/bin/sh\\necho $GREETING")
    entries = {"a/b": File(content=b"\\xff\\x00"), "bin": LocalDir(src=Path("src"))}
    entries["scratch"] = File(content=b"1", ephemeral=True)
    entries["repo"] = GitRepo(host=os.environ["GIT"], repo="git/sdk", ref="main")
    manifest = Manifest(entries=entries, environment={"value": {"GREETING": "hi"}})
    options = SandgateOptions(exposed_ports=[8080])
    snapshot = LocalSnapshotSpec(base_path=Path("kept"))
    async with await client.create(manifest=manifest, options=options, snapshot=snapshot) as box:
        assert (await box.exec("sh bin/tool; cat a/b repo/README; exit 3")).stdout == b"hi\\n\\xff\\x00cloned"
        big = os.urandom(3 * 2**20)
        await box.write(Path("big"), io.BytesIO(big))
        await box.mkdir("made/inside", parents=True)
        await box.mv("big", "made/big")
        assert (await box.read(Path("made/big"))).read() == big
        await box.rm("made", recursive=True)
        assert sorted(Path(each.path).name for each in await box.ls(".")) == ["a", "bin", "outputs", "repo", "scratch"]
        assert "NotFound" in await raised(box.read(Path("made/big")))
        assert "Not the hooks." in await raised(box.write(Path("repo/.git/hooks/x"), io.BytesIO(b"evil")))
        assert "ExecTimeout" in await raised(box.exec("sleep 99", timeout=0.3))
        denied = await box.exec("rm", "-rf", "a", shell=False)
        assert denied.exit_code == 126 and b"Denied by policy" in denied.stderr

        terminal = await box.pty_exec_start("read name; echo got-$name", tty=True, yield_time_s=0)
        typed = await box.pty_write_stdin(session_id=terminal.process_id, chars="it\\n", yield_time_s=30)
        assert (b"got-it" in typed.output, typed.exit_code, typed.process_id) == (True, 0, None)
        await box.exec("python3 -m http.server 8080 >/dev/null 2>&1 &")
        await box.exec("until curl -so /dev/null localhost:8080; do sleep 0.1; done")
        endpoint = await box.resolve_exposed_port(8080)
        import httpx2
        served = httpx2.get(f"http://127.0.0.1:{endpoint.port}/a/b?{endpoint.query}", headers={"Host": endpoint.host})
        assert served.content == b"\\xff\\x00"

    import tarfile
    names = tarfile.open(next(Path("kept").iterdir())).getnames()
    assert "a/b" in names and "scratch" not in names
    async with await client.create(manifest=manifest, snapshot=box.state.snapshot) as copy:
        assert (await copy.exec("cat scratch repo/README")).stdout == b"1cloned"
        assert copy.state.run_id != box.state.run_id
    assert "a root other than" in await raised(client.create(manifest=Manifest(root="/app")))
"""


def test_manifests_files_terminals_ports_and_snapshots(cast, model, upstream):
    cast.set_policy(
        rules='prefix_rule(["rm"], "forbidden")\nprefix_rule([["mkdir", "chmod", "mv"]], "prompt")',
        network=upstream.network(),
    )
    upstream.repository("sdk.git", {"README": "cloned"})
    running = program(cast, model, SESSION, GIT=upstream.entry("git.test"))
    write = running.asks(cast.reviewer)
    cast.reviewer.decide(write, "deny", reason="Not the hooks.")
    port = running.asks(cast.reviewer)
    cast.reviewer.decide(port)
    assert printed_by(running) == ""
    assert write["kind"] == "patch"
    assert port["kind"] == "port"
    assert cast.owner.sdk.files.list().data == []


HOOKS = """
@function_tool
def look_up(customer: str) -> str:
    return "A good customer."

@function_tool
def refund(cents: int) -> str:
    print("Refunded")
    return "Done."

@input_guardrail
def polite(context, agent, text):
    return GuardrailFunctionOutput(output_info="No insults.", tripwire_triggered=False)

worker = SandboxAgent(name="Worker", model=os.environ["MODEL"], tools=[look_up, refund])
triage = Agent(name="Triage", model=os.environ["MODEL"], handoffs=[worker], input_guardrails=[polite])

async def main():
    hooks = SandgateHooks()
    await hooks.record_guardrails(await Runner.run(triage, "Help Ada.", run_config=config, hooks=hooks))
    print(await raised(Runner.run(worker, "Refund her.", run_config=config, hooks=SandgateHooks())))
    print(await raised(Runner.run(worker, "Loop.", run_config=config)))
"""


def test_hooks_record_the_conversation_and_gate_functions_and_a_reviewer_can_end_the_run(cast, model):
    cast.set_policy(tools={"refund": {"class": "forbidden"}}, rules='prefix_rule(["date"], "prompt")')
    replies = [call("transfer_to_worker", {}), call("look_up", {"customer": "Ada"}), say("She is fine.")]
    script = model.script(*replies, call("refund", {"cents": 5}), run("date"), run("touch later"))
    running = program(cast, model, HOOKS, script)
    cast.reviewer.decide(running.asks(cast.reviewer), "deny", end_turn=True)
    forbidden, ended = printed_by(running).splitlines()
    assert "refund was not run" in forbidden
    assert "The turn was cancelled" in ended
    told = (
        "Help Ada.",
        "Triage handed off to Worker.",
        "look_up",
        "A good customer.",
        "She is fine.",
        "The guardrail polite passed. No insults.",
    )
    page = only_run(cast).page.partition('id="transcript"')[2]
    assert sorted(told, key=page.index) == list(told)


def start_driven_run(cast, **options):
    handle = cast.owner.start(None, "mine", options={"harness": "client"}, **options)

    def send(key, wait=30, name="exec_command", **arguments):
        body = {"name": name, "arguments": arguments, "key": key}
        return cast.owner.http.post(f"/api/v1/runs/{handle.id}/tool-calls", json=body, params={"wait": wait})

    return handle, send


def test_a_retried_call_runs_once_and_only_one_copy_may_run_a_function(cast, server):
    handle, send = start_driven_run(cast)
    replies = [send("a", wait, cmd="echo x >> count; cat count").json() for wait in (0, 30, 30)]
    assert len({each["id"] for each in replies}) == 1
    assert replies[2]["output"] == "x\n"
    assert send("a", cmd="echo other").status_code == 409
    assert send("b", cmd=5).json()["note"].startswith("Malformed call")
    assert send("c", name="change_file", operation="write", path="/etc/x").json()["status"] == "failed"
    calls_path = f"/runs/{handle.id}/tool-calls"
    function = cast.owner.post(calls_path, name="function", arguments={"name": "f"}, key="f").json()
    eventually(lambda: handle.calls[-1]["status"] == "waiting")
    claims = [cast.owner.post(f"{calls_path}/{function['id']}/claim", key=key).status_code for key in ("a", "a", "b")]
    assert claims == [204, 204, 409]
    cast.set("limits", idle_seconds=1)
    assert "outcome is unknown" in handle.wait("idle").calls[-1]["note"]


def test_a_write_is_shown_whole_and_undoes_neither_a_later_change_nor_a_secret(cast, server):
    cast.admin.add_credential("a-secret-value", "api.test")
    handle, send = start_driven_run(cast, files={"a": "one\n", ".env": "A=a-secret-value\n"})

    def write(key, path, content, wait=30):
        data = base64.b64encode(content).decode()
        return send(key, wait, "change_file", operation="write", path=path, data=data).json()

    assert "would replace with its mask" in write("a", ".env", b"A=**************\nB=1\n")["note"]
    cast.set_policy(approval_policy="untrusted")
    write("b", "a", b"two \xff\n", wait=0)
    assert "-one\n+two \\xff" in handle.pending()["action"]["patch"]
    file = server.workspace(handle.id) / "a"
    file.write_text("changed meanwhile")
    cast.reviewer.decide(handle.pending())
    assert "has changed since" in write("b", "a", b"two \xff\n")["output"]
    assert file.read_text() == "changed meanwhile"
    write("c", "a", b"\0", wait=0)
    approval = handle.pending()
    cast.reviewer.decide(approval)
    assert write("c", "a", b"\0")["exit_code"] == 0
    assert approval["risks"] == ["Writes bytes that can't be shown"]


def test_stop_ends_a_programs_run_and_one_that_goes_quiet_is_let_go(cast):
    handle, send = start_driven_run(cast)
    assert send("a", cmd="setsid sleep 4242 & sleep 99", yield_time_ms=100).json()["session_id"]
    cast.operator.post(f"/runs/{handle.id}/stop", reason="Enough")
    assert handle.wait("stopped")
    assert processes_with("sleep 4242") == []
    assert "An operator stopped this run" in send("b", cmd="true").text
    cast.operator.post(f"/runs/{handle.id}/resume")
    assert send("b", cmd="echo kept > outputs/a").json()["exit_code"] == 0
    cast.set("limits", idle_seconds=1)
    assert handle.wait("idle").turn.status == "completed"
    assert cast.owner.sessions.artifacts.list(handle.id).data
    assert cast.owner.post(f"/runs/{cast.owner.start(None).id}/release").status_code == 409


@pytest.mark.slow
def test_the_client_installs_without_django_and_its_example_denies_a_request(cast):
    folder = scratch_folder()
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=CHECKOUT / "client", check=True
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    python = folder / "venv/bin/python"
    wheel = next(folder.glob("*.whl"))
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile", wheel]
    subprocess.run([*install, "--constraint", CHECKOUT / "requirements/test.lock"], check=True)
    installed = {path.name.partition("-")[0].lower() for path in folder.glob("venv/lib/*/site-packages/*.dist-info")}
    assert "sandgate_client" in installed
    assert not installed & {"django", "sandgate", "openai_agents"}
    assert "sandgate_client/py.typed" in zipfile.ZipFile(wheel).namelist()
    executor = [folder / "venv/bin/sandgate-executor", "ws://127.0.0.1:1/executor/run_a/", "--state", folder / "state"]
    started = subprocess.run(executor, input="", capture_output=True, text=True, cwd="/", check=False)
    assert "there is no credential" in started.stderr

    handle = cast.owner.start("!true")
    handle.pending()
    output = Program(example("agents-sdk.md", number=1), cast.reviewer, python=python).finish()
    assert output == f"command {cast.url}/runs/{handle.id}/\n"
    assert handle.wait().calls[0]["status"] == "denied"
