import openai
import pytest

from tests.support.model_server import call, run, say

LOOKUP = {"type": "function", "name": "lookup", "description": "Finds an order.", "parameters": {"type": "object"}}


def result(action, **fields):
    return {"type": "agent.session.input.tool_result", "turn_id": action.turn_id, "call_id": action.call_id, **fields}


def test_the_sdk_runs_handlers_for_parallel_calls_even_when_the_model_repeats_an_id(cast, model):
    script = model.script([call("lookup", {"n": 1}, "same"), call("lookup", {"n": 2}, "same")], say("Both."))
    stream = cast.owner.sessions.create(
        agent={"model": script.name, "tools": [LOOKUP]},
        environment={"type": "none"},
        input="Look",
        tool_handlers={"lookup": lambda arguments: f"order {arguments['n']}"},
        stream=True,
    )
    assert stream.get_final_result().output_text == "Both."
    assert script.results == ["order 1", "order 2"]
    assert [tool["name"] for tool in script.requests[0]["tools"]] == ["lookup"]


def test_a_caller_that_polls_sees_required_actions_and_can_report_a_failure(cast, model):
    script = model.script([call("lookup", {"n": 1}), run("echo beside")])
    handle = cast.owner.start("Look", script, agent={"tools": [LOOKUP]}).wait("waiting")
    session = cast.owner.sessions.retrieve(handle.id)
    [action] = session.required_actions
    assert session.status == "requires_action"
    assert action.name == "lookup"
    assert action.arguments == {"n": 1}

    failure = result(action, success=False, error="The shop is closed")
    cast.owner.sessions.events.create(handle.id, events=[failure])
    handle.wait()
    assert "The shop is closed" in script.results[0]
    assert "beside" in script.results[1]
    [output] = [item for item in handle.items if item.type == "function_call_output"]
    assert output.status == "failed"
    assert output.error == "The shop is closed"
    with pytest.raises(openai.BadRequestError, match="Unknown pending tool call"):
        cast.owner.sessions.events.create(handle.id, events=[failure])


def test_a_malformed_function_call_never_reaches_the_handler(cast, model):
    script = model.script(call("lookup", "[1]"))
    seen = []
    agent = {"model": script.name, "tools": [LOOKUP]}
    cast.owner.sessions.create(
        agent=agent, environment={"type": "none"}, input="Go", tool_handlers={"lookup": seen.append}, stream=True
    ).get_final_result()
    assert seen == []
    assert "must be a JSON object" in script.results[0]


def test_a_caller_cannot_answer_a_call_that_waits_for_a_reviewer(cast, model):
    asking = call("exec_command", {"cmd": "true", "sandbox_permissions": "require_escalated"}, "held")
    handle = cast.owner.start("Go", model.script(asking)).wait("waiting")
    forged = {"type": "agent.session.input.tool_result", "turn_id": handle.turn.id, "call_id": "held", "success": True}
    with pytest.raises(openai.BadRequestError):
        cast.owner.sessions.events.create(handle.id, events=[forged])
    assert handle.pending()["status"] == "pending"
