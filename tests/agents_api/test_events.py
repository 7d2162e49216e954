import json

import openai
import pytest

from tests.support.clients import message_event
from tests.support.installation import eventually, processes_with
from tests.support.model_server import Stall, run, say, think

HOSTED = {"type": "openai_hosted"}


def names(events):
    return [event.type.removeprefix("agent.session.") for event in events]


def read_until_idle(caller, run_id, last_event_id):
    frames = []
    with caller.http.stream(
        "GET", f"/v1/agents/sessions/{run_id}/events", headers={"Last-Event-ID": last_event_id}
    ) as reply:
        for line in reply.iter_lines():
            if line.startswith("data: "):
                frames.append(json.loads(line.removeprefix("data: ")))
                if frames[-1]["type"] == "agent.session.idle":
                    return frames
    raise AssertionError("the stream ended early")


def test_a_created_stream_has_the_events_in_order_and_closes_at_idle(cast, model):
    script = model.script([think("Hm.", "opaque"), run("echo out")], say("Hello there"))
    events = list(cast.owner.sessions.create(agent={"model": script.name}, environment=HOSTED, input="Hi", stream=True))

    order = [name for name in names(events) if "reasoning" not in name and "output_text.delta" not in name]
    assert order == [
        *("created", "turn.created", "in_progress", "turn.in_progress", "environment.ready", "turn.item.added"),
        *("turn.item.added", "turn.item.done"),
        *("turn.item.added", "agent.output.command_execution_output.delta", "turn.item.done"),
        *("turn.item.added", "turn.content_part.added", "turn.output_text.done", "turn.content_part.done"),
        *("turn.item.done", "turn.completed", "idle"),
    ]
    assert "".join(event.delta for event in events if event.type.endswith("output_text.delta")) == "Hello there"
    assert "".join(event.delta for event in events if event.type.endswith("summary_text.delta")) == "Hm."
    assert len({event.event_id for event in events}) == len(events)
    assert "subagent_id" in events[1].turn.model_fields_set


def test_output_and_text_stream_before_they_are_finished(cast, server, model):
    stall = Stall("The first half, and the second.")
    script = model.script(run("echo early; until [ -e go ]; do sleep 0.05; done"), stall)
    stream = cast.owner.sessions.create(agent={"model": script.name}, environment=HOSTED, input="Go", stream=True)

    output = next(event for event in stream if event.type.endswith("command_execution_output.delta"))
    assert output.delta == "early\n"
    (server.workspace(output.session_id) / "go").touch()
    first = next(event for event in stream if event.type.endswith("output_text.delta"))
    stall.go.set()
    rest = [event.delta for event in stream if event.type.endswith("output_text.delta")]
    assert first.delta + "".join(rest) == stall.text
    assert rest


def test_the_stream_helper_gets_the_new_turn_and_no_replay(cast):
    handle = cast.owner.finish("echo first")
    with cast.owner.sessions.stream(handle.id, input="echo second") as stream:
        assert stream.get_final_result().output_text == "$ echo second\nsecond"


def test_a_stream_resumes_from_any_event_without_a_gap_or_a_repeat(cast):
    handle = cast.owner.finish("echo hi")
    whole = read_until_idle(cast.owner, handle.id, "0")
    for index, frame in enumerate(whole[:-1]):
        assert read_until_idle(cast.owner, handle.id, frame["event_id"]) == whole[index + 1 :]


@pytest.mark.slow
def test_a_held_session_stays_in_progress_says_why_and_repeats_that(cast):
    stream = cast.owner.sessions.create(agent={"model": "playbook"}, environment=HOSTED, input="!echo ok", stream=True)
    stream.with_result_collection()
    notice = next(event.item for event in stream if event.type.endswith("item.done"))
    reminder = next(event for event in stream if event.type == "agent.session.in_progress")

    [approval] = cast.reviewer.get("/approvals")["data"]
    assert notice.phase == "commentary"
    assert approval["url"] in notice.content[0].text
    assert reminder.session.status == "in_progress"
    assert reminder.session.required_actions == []
    assert cast.owner.sessions.turns.list(approval["run_id"]).data[0].status == "waiting"
    cast.reviewer.decide(approval)
    assert stream.get_final_result().output_text == "$ !echo ok\nok"


def test_closing_a_stream_does_not_cancel_the_turn(cast):
    stream = cast.owner.sessions.create(agent={"model": "playbook"}, environment=HOSTED, input="sleep 0.3", stream=True)
    session_id = next(stream).session.id
    stream.close()
    eventually(lambda: cast.owner.sessions.turns.list(session_id).data[0].status == "completed")


def test_a_message_during_a_turn_steers_it_and_follows_the_open_calls_result(cast, server, model):
    script = model.script(run("echo started; until [ -e go ]; do sleep 0.05; done"))
    handle = cast.owner.start("Begin", script).wait_for_output("started").send("Also this")
    (server.workspace(handle.id) / "go").touch()
    handle.wait()
    kinds = [item.get("role", item["type"]) for item in script.requests[-1]["input"]]
    assert kinds == ["user", "function_call", "function_call_output", "user"]
    assert len(cast.owner.sessions.turns.list(handle.id).data) == 1


def test_a_message_during_the_last_reply_is_still_answered(cast, model):
    stall = Stall("Finished.")
    script = model.script(stall, say("And that too."))
    handle = cast.owner.start("Begin", script)
    eventually(lambda: script.requests)
    handle.send("One more thing")
    stall.go.set()
    handle.wait()
    assert [item["role"] for item in script.requests[1]["input"]] == ["user", "assistant", "user"]


def test_cancel_kills_the_command_and_leaves_the_session_usable(cast):
    commands = "setsid sleep 90210 & echo started; timeout 600 sleep 90210; true\necho never"
    handle = cast.owner.start(commands).wait_for_output("started")
    eventually(lambda: processes_with("sleep 90210"))
    handle.cancel()
    assert handle.turn.status == "cancelled"
    assert handle.state == "idle"
    eventually(lambda: not processes_with("sleep 90210"))
    handle.send("echo again").wait()
    assert [call["status"] for call in handle.calls] == ["cancelled", "completed"]
    assert handle.outputs == ["started\n", "again\n"]


def test_cancel_abandons_a_model_that_hangs_and_cancels_a_pending_approval(cast, model):
    script = model.script(Stall("Thinking for ever"))
    hung = cast.owner.start("Go", script)
    eventually(lambda: len(hung.items) == 2)
    assert hung.cancel().items[-1].status == "incomplete"
    assert hung.send("Again").wait().turn.status == "completed"
    assert [item["role"] for item in script.requests[-1]["input"]] == ["user", "user"]

    asking = cast.owner.start("!true")
    approval = asking.pending()
    asking.cancel()
    assert cast.reviewer.decide(approval).status_code == 409
    assert asking.approvals[0]["status"] == "cancelled"


def test_an_idempotency_key_is_taken_once_and_only_for_the_same_events(cast):
    handle = cast.owner.start(None)
    events = cast.owner.sessions.events
    for _ in range(2):
        events.create(handle.id, events=[message_event("echo once")], idempotency_key="k")
        handle.wait()
    assert handle.outputs == ["once\n"]
    with pytest.raises(openai.ConflictError, match="already used"):
        events.create(handle.id, events=[message_event("echo other")], idempotency_key="k")


def test_a_batch_with_one_bad_event_stores_none(cast):
    handle = cast.owner.start(None)
    stray = {"type": "agent.session.input.tool_result", "turn_id": "t", "call_id": "c1", "success": True}
    with pytest.raises(openai.BadRequestError) as refusal:
        cast.owner.sessions.events.create(handle.id, events=[message_event("echo hi"), stray])
    assert refusal.value.body["message"] == "Unknown pending tool call: c1"
    assert refusal.value.code == "invalid_request_error"
    assert handle.state == "idle"
    assert handle.items == []
