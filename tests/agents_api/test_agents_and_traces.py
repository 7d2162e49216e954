import openai
import pytest
from pydantic import BaseModel

from tests.support.clients import RunHandle, inline
from tests.support.model_server import run, say

MCP = {
    "type": "mcp",
    "server_label": "a",
    "transport": {"type": "http", "server_url": "https://a.example", "headers": {"A": "b"}},
}


def test_a_saved_agent_starts_runs_that_keep_their_own_copy(cast, model):
    agents = cast.owner.sdk.beta.agents
    script = model.script(run("cat a"))
    environment = {"type": "openai_hosted", "files": [inline("a", "from the default")], "container_size": "small"}
    saved = agents.create(
        model=script.name, name="Fixer", instructions="Be brief.", default_environment=environment, metadata={"a": "b"}
    )
    session = cast.teammate.sessions.create(agent_id=saved.id, agent={"name": "Mine"}, input="Go.")
    handle = RunHandle(cast.teammate, session.id).wait()
    assert session.agent.id == saved.id
    assert session.agent.name == "Mine"
    assert session.environment.container_size == "small"
    assert handle.outputs == ["from the default"]
    assert handle.turn.agent_id == saved.id
    assert "Be brief." in script.requests[0]["instructions"]

    edited = saved.to_dict() | {"instructions": "Be kind."}
    assert cast.owner.sessions.create(agent=edited).agent.instructions == "Be kind."
    changed = agents.update(saved.id, instructions=None, tools=[MCP])
    assert changed.name == "Fixer"
    assert changed.instructions is None
    assert changed.tools[0].transport.headers == {"A": "b"}
    assert list(agents.list()) == [agents.retrieve(saved.id)] == [changed]
    assert agents.delete(saved.id).deleted
    assert handle.session.agent.instructions == "Be brief."
    assert [each.id for each in cast.teammate.sessions.list(agent_id=saved.id)] == [session.id]
    with pytest.raises(openai.NotFoundError):
        cast.owner.sessions.create(agent_id=saved.id, input="Go.")


def test_a_saved_agent_needs_a_model_and_holds_no_login(cast):
    secret = MCP | {"transport": MCP["transport"] | {"authorization": "Bearer a"}}
    for body, words in (({}, "'model' is required"), ({"model": "a", "tools": [secret]}, "Use a vault")):
        assert words in cast.owner.http.post("/v1/agents", json=body).text
    assert cast.owner.sdk.beta.agents.list().data == []
    with pytest.raises(openai.BadRequestError, match="'environment' is required"):
        cast.owner.sessions.create(agent={"model": "a"}, input="Go.")


PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


class Verdict(BaseModel):
    is_cat: bool


@pytest.mark.parametrize("harness", ["sandgate", "codex"])
def test_an_image_goes_in_and_structured_output_comes_back(cast, model, harness):
    pixel = f"data:image/png;base64,{PIXEL}"
    script = model.script(say('{"is_cat": true}'))
    content = [{"type": "input_image", "image_url": pixel}]
    with cast.owner.sessions.create(
        agent={"model": script.name},
        environment={"type": "openai_hosted"},
        input=[{"role": "user", "content": content}],
        output_type=Verdict,
        stream=True,
        extra_body={"sandgate": {"harness": harness}},
    ) as stream:
        assert stream.get_final_result().output_parsed == Verdict(is_cat=True)
    request = script.requests[0]
    assert "is_cat" in request["text"]["format"]["schema"]["properties"]
    images = [part["image_url"] for part in request["input"][-1]["content"] if "image_url" in part]
    assert [image[:14] for image in images] == ["data:image/png"]


def test_a_turns_trace_has_its_calls_and_waits_and_none_of_their_content(cast):
    handle = cast.owner.start("echo private-words\n!exit 3")
    cast.reviewer.decide(handle.pending())
    (trace,) = cast.owner.sessions.traces.list(handle.wait().id)
    turn, first, second, wait = trace.otlp["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert trace.id == handle.turn.id
    assert "private-words" not in trace.to_json()
    assert turn["parentSpanId"] == ""
    assert first["parentSpanId"] == turn["spanId"]
    assert second["parentSpanId"] == turn["spanId"]
    assert wait["parentSpanId"] == second["spanId"]
    assert first["name"] == "execute_tool exec_command"
    assert first["status"] == {"code": 0}
    assert second["status"] == {"code": 2}
    assert turn["startTimeUnixNano"] < wait["startTimeUnixNano"] < wait["endTimeUnixNano"] < turn["endTimeUnixNano"]
