from tests.support.installation import eventually
from tests.support.model_server import run


def test_a_shell_that_redirects_itself_through_tee_returns_with_its_output(cast, model):
    script = model.script(run("exec > >(tee log); echo ok", yield_time_ms=60_000))
    cast.owner.finish("Go", script)
    assert script.results == ["Process exited with code 0\nOutput:\nok\n"]


def test_a_background_child_does_not_hold_the_call_and_its_later_output_is_kept(cast, server, model):
    script = model.script(run("(until [ -e go ]; do sleep 0.05; done; echo late) & echo now", yield_time_ms=60_000))
    handle = cast.owner.finish("Go", script)
    assert script.results == ["Process exited with code 0\nOutput:\nnow\n"]
    (server.workspace(handle.id) / "go").touch()
    eventually(lambda: handle.outputs == ["now\nlate\n"])


def test_five_megabytes_and_a_line_on_stderr_are_kept_through_a_hang(cast, model):
    script = model.script(
        run("head -c 5000000 /dev/zero | tr '\\0' x; echo problem >&2; sleep 999", yield_time_ms=4000)
    )
    handle = cast.owner.finish("Go", script).wait_for_output("problem")
    [call], [result] = handle.calls, script.results
    assert (call["status"], call["output_bytes"]) == ("running", 5_000_008)
    assert handle.output(call) == b"x" * 5_000_000 + b"problem\n"
    item = next(item for item in handle.items if item.type == "command_execution")
    for excerpt in (result, item.output):
        assert len(excerpt) < 70_000 and excerpt.endswith("xproblem\n")
        assert "the output was 5000008 bytes in all" in excerpt


def test_the_end_of_an_output_past_the_limit_is_kept_through_a_hang_and_a_stop(cast):
    handle = cast.owner.start("yes | head -c 20000000; echo problem >&2; sleep 999").wait_for_output("problem")
    cast.operator.post(f"/runs/{handle.id}/stop", reason="It hangs")
    [call] = handle.wait("stopped").calls
    assert call["output_bytes"] == 20_000_008
    assert handle.outputs[0].endswith("y\nproblem\n") and "20000008 bytes in all" in handle.outputs[0]


def test_binary_output_is_kept_exactly_and_breaks_nothing(cast, model):
    script = model.script(run("python3 -c 'import sys; sys.stdout.buffer.write(bytes(range(256)))'"))
    handle = cast.owner.finish("Go", script)
    assert handle.output(handle.calls[0]) == bytes(range(256))
    assert "\0\x01" in script.results[0] and "\ufffd" in handle.items[1].output
    assert handle.turn.status == "completed"
    assert "␀" in cast.owner.web.get(f"/runs/{handle.id}/").text


def test_a_character_split_across_writes_streams_whole(cast):
    stream = cast.owner.sessions.create(
        agent={"model": "playbook"},
        environment={"type": "hosted"},
        input=r"printf 'a\xe2\x82'; sleep 0.5; printf '\xacb'",
        stream=True,
    )
    assert "".join(event.delta for event in stream if event.type.endswith("execution_output.delta")) == "a€b"


def test_an_output_of_many_chunks_is_excerpted_from_its_true_ends(cast):
    handle = cast.owner.finish("for n in 1 2 3 4; do seq ${n}00000 ${n}09999; sleep 0.2; done")
    whole, excerpt = handle.outputs[0], handle.items[1].output
    head, _, tail = excerpt.partition("\n[... ")
    assert whole.startswith(head) and whole.endswith(tail.partition("...]\n")[2])
    assert f"{len(whole) - 2 * len(head)} bytes omitted" in excerpt
