import pytest

from tests.support.installation import eventually
from tests.support.model_server import call, patch, run, type_in


def test_the_model_is_told_of_the_tools_and_the_boundary(cast, model):
    script = model.script()
    cast.owner.finish("Go", script, agent={"instructions": "Speak French."}, options={"sandbox_mode": "read-only"})
    [request] = script.requests
    names = [tool["name"] for tool in request["tools"]]
    assert names == ["exec_command", "write_stdin", "apply_patch", "view_image", "update_plan"]
    assert all(words in request["instructions"] for words in ("is read-only", "require_escalated", "Speak French."))
    assert request["store"] is False


def test_a_command_takes_a_folder_and_an_output_limit_and_ignores_unknown_arguments(cast, model):
    script = model.script(
        run("pwd; exit 7", workdir="outputs", login=True, justification=None),
        run("seq 10000", max_output_tokens=50),
        run("true", workdir="missing"),
        run("cat"),
    )
    cast.owner.finish("Go", script)
    in_folder, cut, missing_folder, without_input = script.results
    assert in_folder == "Process exited with code 7\nOutput:\n/workspace/outputs\n"
    assert len(cut) < 400
    assert "48894 bytes in all" in cut
    assert cut.endswith("10000\n")
    assert "code 127" in missing_folder
    assert "/workspace/missing" in missing_folder
    assert "code 0" in without_input


def test_a_terminal_takes_typed_input_until_it_ends(cast, model):
    script = model.script(
        run("test -t 0 && read name && echo hello $name", tty=True, yield_time_ms=100),
        type_in("world\n", yield_time_ms=20_000),
        type_in("too late\n"),
    )
    handle = cast.owner.finish("Go", script)
    assert "exited with code 0" in script.results[1]
    assert "hello world" in script.results[1]
    assert "has ended" in script.results[2]
    assert handle.exit_codes[0] == 0
    assert handle.approvals == []


def test_a_background_process_outlives_its_turn_and_can_be_polled_and_interrupted(cast, server, model):
    script = model.script(run("until [ -e go ]; do sleep 0.05; done; echo tick; sleep 500", yield_time_ms=100))
    handle = cast.owner.finish("Start it", script)
    assert handle.calls[0]["status"] == "running"
    (server.workspace(handle.id) / "go").touch()
    handle.wait_for_output("tick")

    script.replies = [type_in("", yield_time_ms=100), type_in("text"), type_in("\x03", yield_time_ms=20_000)]
    handle.send("Check on it").wait()
    _, polled, typed, interrupted = script.results
    assert "Process running" in polled
    assert polled.endswith("tick\n")
    assert "tty: true" in typed
    assert "exited with code 130" in interrupted
    assert "tick" not in interrupted


def test_a_background_exit_is_recorded_without_a_poll(cast, model):
    handle = cast.owner.finish("Go", model.script(run("sleep 1; exit 4", yield_time_ms=100)))
    eventually(lambda: handle.exit_codes == [4])


def test_parallel_calls_start_in_order_overlap_and_are_answered_in_order(cast, model):
    waits_for_the_next = run("until [ -e second ]; do sleep 0.05; done; echo first", yield_time_ms=60_000)
    script = model.script([waits_for_the_next, run("touch second; echo second"), patch("*** Delete File: second")])
    cast.owner.finish("Go", script)
    assert [result.split()[-1] for result in script.results] == ["first", "second", "second"]
    assert all("code 0" in result for result in script.results)


def test_a_patch_adds_moves_and_deletes(cast, server, model):
    body = "*** Add File: new/a\n+é\n*** Update File: old\n*** Move to: moved\n-1\n+2\n*** Delete File: /workspace/gone"
    handle = cast.owner.finish(
        "Go", model.script(patch(body)), files={"old": "1\n", "gone": ""}, setup=["chmod +x old"]
    )
    workspace = server.workspace(handle.id)
    files = {str(path.relative_to(workspace)): path.read_text() for path in workspace.rglob("*") if path.is_file()}
    assert files == {"new/a": "é\n", "moved": "2\n"}
    assert (workspace / "moved").stat().st_mode & 0o100


def test_a_patch_with_one_bad_hunk_changes_nothing(cast, server, model):
    script = model.script(patch("*** Add File: new\n+x\n*** Update File: old\n-absent\n+2"))
    handle = cast.owner.finish("Go", script, files={"old": "1\n"})
    assert "not applied" in script.results[0]
    assert "absent" in script.results[0]
    assert not (server.workspace(handle.id) / "new").exists()


def test_a_patch_cannot_reach_the_host_or_a_protected_path_through_a_link(cast, server, model):
    on_host = server.data.parent / "patch-target"
    on_host.write_text("host\n")
    on_host.chmod(0o666)
    links = run(f"ln -s {on_host} out; ln -s .git/config in")
    script = model.script(links, patch("*** Add File: out\n+evil"), patch("*** Add File: in\n+evil"))
    handle = cast.owner.finish("Go", script, setup=["git init -q"])
    assert on_host.read_text() == "host\n"
    assert "evil" not in (server.workspace(handle.id) / ".git/config").read_text()


@pytest.mark.parametrize(
    ("malformed", "cause"),
    [
        (call("exec_command", '{"cmd": '), "not valid JSON"),
        (call("exec_command", '{"cmd": "\\ud800"}'), "not valid JSON"),
        (call("exec_command", {}), "cmd: Field required"),
        (call("exec_command", {"cmd": ["ls"]}), "cmd: Input should be a valid string"),
        (call("exec_command", '{"a":' * 100 + "1" + "}" * 100), "nested over"),
        (run("a\0b"), "NUL"),
        (run("x" * 200_000), "100,000 bytes"),
        (call("shell\ud800", {}), "there is no tool"),
        (call("write_stdin", {"session_id": 999}), "no command has the session id"),
        (call("apply_patch", {"input": "diff --git"}), "Begin Patch"),
        (patch("*** Add File: ../x\n+a"), "climbs"),
        (patch("*** Delete File: /etc/passwd"), "outside /workspace"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_call_goes_back_to_the_model_and_the_turn_goes_on(cast, model, malformed, cause):
    script = model.script(malformed, run("true"))
    handle = cast.owner.finish("Go", script)
    assert cause in script.results[0]
    assert [call["status"] for call in handle.calls] == ["failed", "completed"]
    assert handle.items[1].status == "failed"
    assert cast.owner.web.get(f"/runs/{handle.id}/").status_code == 200


def test_apply_patch_also_works_from_the_shell_within_the_mode(cast, server, model):
    command = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: {}\n+x\n*** End Patch\nEND".format
    handle = cast.owner.finish("Go", model.script(run(command("ok")), run(command(".git/no"))), setup=["git init -q"])
    workspace = server.workspace(handle.id)
    assert (workspace / "ok").read_text() == "x\n"
    assert not (workspace / ".git/no").exists()
