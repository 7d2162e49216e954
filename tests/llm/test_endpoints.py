import socket

import pytest

from apps.llm.endpoints import Endpoint
from tests.conftest import MODEL_KEY
from tests.support.model_server import INPUT_TOKENS, Refuse, Stall, call, escalate, run, say, think


def connect(cast, url, api):
    cast.connect(Endpoint(url, api, "the-projects-key"))


def test_responses_reasoning_is_carried_over_also_across_a_wait(cast, model):
    reasoning = think("Plan.", "opaque")
    remark = say("On it.")
    asking = escalate("true")
    script = model.script([reasoning, remark, asking])
    handle = cast.owner.start("Go", script)
    cast.reviewer.decide(handle.pending())
    handle.wait()
    request = script.requests[1]
    assert request["include"] == ["reasoning.encrypted_content"]
    assert request["input"][1:4] == [reasoning, {**remark, "status": "completed"}, asking]
    assert script.headers[0]["Authorization"] == f"Bearer {MODEL_KEY}"


def test_reasoning_is_not_sent_to_another_model(cast, model):
    second = model.script()
    handle = cast.owner.finish("Go", model.script([think("Plan.", "opaque"), say("Hi")]))
    cast.owner.sessions.update(handle.id, agent={"model": second.name})
    handle.send("Again").wait()
    assert [item["type"] for item in second.requests[0]["input"]] == ["message"] * 3


def test_chat_completions_streams_reasoning_parallel_calls_and_usage(cast, model):
    connect(cast, model.url, "chat")
    script = model.script(
        [think("Plan.", ""), say("On it."), run("echo a"), run("echo b"), call("exec_command", "{")], say("Done")
    )
    handle = cast.owner.finish("Go", script)

    system, user, assistant, *results = script.requests[1]["messages"]
    assert (system["role"], user["content"]) == ("system", "Go")
    assert (assistant["content"], assistant["reasoning_content"]) == ("On it.", "Plan.")
    assert [result["tool_call_id"] for result in results] == [each["id"] for each in assistant["tool_calls"]]
    assert assistant["tool_calls"][2]["function"]["arguments"] == "{}"
    assert handle.outputs[:2] == ["a\n", "b\n"]
    assert handle.turn.usage.input_tokens == 2 * INPUT_TOKENS
    assert script.headers[0]["Authorization"] == "Bearer the-projects-key"


def test_passing_failures_are_retried_and_a_half_sent_reply_is_dropped(cast, model):
    broken = Stall("Half a sentence", hang_up=True)
    broken.go.set()
    script = model.script(Refuse(429), Refuse(500), broken, say("Whole."))
    stream = cast.owner.sessions.create(
        agent={"model": script.name}, environment={"type": "none"}, input="Go", stream=True
    )
    assert stream.get_final_result().output_text == "Whole."
    assert len(script.requests) == 4
    assert script.requests[3] == script.requests[0]


@pytest.mark.parametrize(
    ("refusal", "code"),
    [
        (Refuse(401, f"Wrong key {MODEL_KEY}"), "authentication_error"),
        (Refuse(400, "Too long", "context_length_exceeded"), "context_length_exceeded"),
        (Refuse(429, "No credit", "insufficient_quota"), "usage_limit_exceeded"),
    ],
)
def test_a_lasting_refusal_fails_the_turn_at_once_with_its_cause(cast, model, refusal, code):
    script = model.script(refusal)
    error = cast.owner.finish("Go", script).turn.error
    assert (error.code, len(script.requests)) == (code, 1)
    assert refusal.message.removesuffix(MODEL_KEY) in error.message
    assert MODEL_KEY not in error.message


def test_a_model_that_refuses_encrypted_reasoning_is_asked_without_it(cast, model):
    script = model.script(Refuse(400, "Unsupported parameter: include"), run("true"))
    assert cast.owner.finish("Go", script).turn.status == "completed"
    assert ["include" in request for request in script.requests] == [True, False, False]


def test_an_unreachable_model_fails_the_turn_and_the_session_stays_usable(cast, model):
    script = model.script(say("Back again."))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        connect(cast, f"http://{address}/v1", "responses")
        handle = cast.owner.finish("First", script)
    assert (handle.state, handle.turn.status, handle.turn.error.code) == ("idle", "failed", "connection_failed")
    assert f"{address} can't be reached" in handle.turn.error.message
    assert "last turn failed" in cast.owner.web.get("/runs/").text

    connect(cast, model.url, "responses")
    with cast.owner.sessions.stream(handle.id, input="Second") as stream:
        assert stream.get_final_result().output_text == "Back again."
    assert [item["content"][0]["text"] for item in script.requests[0]["input"]] == ["First", "Second"]
