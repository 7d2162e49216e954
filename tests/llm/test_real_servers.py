"""Sandgate against a real llama.cpp and a real Ollama, on each protocol. `real_models.py` says what the model can do.

Reading a prompt is slow on a CPU. So only the test of a tool call has a sandbox, whose prompt and tools are long.
"""

import html
import json

import pytest

from apps.llm.endpoints import Endpoint
from apps.runs.models import Run
from tests.llm.ways import answers, message_with_pictures, png
from tests.support.clients import RunHandle, message_event
from tests.support.installation import eventually
from tests.support.real_models import LlamaCpp, Ollama

pytestmark = pytest.mark.backend
DONE = "It is done."
SECONDS = 300
SMALL_CONTEXT = 1024
CALL = 'Call report_ready with {"word": "ready"}'
PARAMETERS = {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]}
FUNCTION = {"type": "function", "name": "report_ready", "description": "Reports.", "parameters": PARAMETERS}
on_each_protocol = pytest.mark.parametrize("api", ["chat", "responses", "messages"])


@pytest.fixture(scope="module", params=[LlamaCpp, Ollama])
def program(request):
    return request.param


@pytest.fixture(scope="module")
def real(program):
    with program(8192) as server:
        yield server


@pytest.fixture(scope="module")
def cramped(program):
    with program(SMALL_CONTEXT) as server:
        yield server


def on_the_model_page(cast, server, api, name=None):
    fields = {"base_url": server.url, "api": api, "model": name or server.model}
    path = f"/projects/{cast.project}/model/"
    return html.unescape(cast.admin.web.post(path, data=fields, follow_redirects=True, timeout=SECONDS).text)


def start_without_sandbox(cast, server, api, message, **agent):
    cast.connect(Endpoint(server.url, api, ""))
    agent = {"model": server.model, **agent}
    session = cast.owner.sessions.create(agent=agent, environment={"type": "none"}, input=message)
    return RunHandle(cast.owner, session.id)


def answer_the_call(handle, output, *more_events):
    [action] = handle.wait("waiting", "idle", seconds=SECONDS).session.required_actions
    result = {"type": "agent.session.input.tool_result", "success": True, "output": output}
    result |= {"turn_id": action.turn_id, "call_id": action.call_id}
    handle.owner.sessions.events.create(handle.id, events=[result, *more_events])


@on_each_protocol
def test_the_model_page_finds_the_tool_call_the_size_and_the_lack_of_pictures(cast, real, api):
    assert "The endpoint is connected." in on_the_model_page(cast, real, api)
    listed = cast.project.listed_models.get()
    assert (listed.calls_tools, listed.context_tokens, listed.sees_pictures) == (True, 8192, False)


@on_each_protocol
def test_a_tool_call_runs_in_the_sandbox(cast, real, api):
    cast.connect(Endpoint(real.url, api, ""))
    handle = cast.owner.start('Call exec_command with {"cmd": "echo hello"}', real.model).wait(seconds=SECONDS)
    assert (handle.outputs, answers(handle)) == (["hello\n"], [DONE])
    assert "of 8,192 tokens" in handle.page
    if isinstance(real, LlamaCpp):  # Ollama doesn't report what it had cached
        usage = handle.turn.usage
        assert usage.input_tokens_details.cached_tokens > 0.4 * usage.input_tokens


@on_each_protocol
def test_a_picture_that_the_model_can_not_see_is_left_out_and_the_run_goes_on(cast, real, api):
    handle = start_without_sandbox(cast, real, api, message_with_pictures("Say hello", png())).wait(seconds=SECONDS)
    assert answers(handle.send("Say hello").wait(seconds=SECONDS)) == [DONE, DONE]
    assert handle.page.count("Sandgate left out a picture") == 1


@on_each_protocol
def test_a_structured_answer_comes_after_the_tool_call(cast, real, api):
    schema = {"type": "object", "properties": {"done": {"type": "boolean"}}, "required": ["done"]}
    schema["additionalProperties"] = False
    text = {"format": {"type": "json_schema", "schema": schema}}
    handle = start_without_sandbox(cast, real, api, CALL, tools=[FUNCTION], text=text)
    answer_the_call(handle, "Noted.")
    [answer] = answers(handle.wait(seconds=SECONDS))
    assert json.loads(answer) in ({"done": True}, {"done": False})


@on_each_protocol
def test_an_overflow_is_compacted_and_the_run_goes_on(cast, cramped, api):
    """This model takes three tokens for each of these signs, and Sandgate expects one. So the request does overflow."""
    handle = start_without_sandbox(cast, cramped, api, CALL, tools=[FUNCTION])
    answer_the_call(handle, "⣿" * 280, message_event("Say hello"))  # the message keeps it from calling again
    assert answers(handle.wait(seconds=SECONDS)) == [DONE]
    assert "The history was compacted" in handle.page
    if isinstance(cramped, Ollama):
        assert "dropped a part of the conversation" in handle.page
    else:
        assert Run.objects.get(id=handle.id).model_memory["overflowed_at"] == SMALL_CONTEXT


def test_ollamas_default_context_is_refused_with_the_fix_on_the_page_and_in_a_run(cast):
    with Ollama() as server:
        page = on_the_model_page(cast, server, "chat")
        cast.connect(Endpoint(server.url, "chat", ""))
        handle = cast.owner.start("Say hello", server.model)
        error = eventually(lambda: handle.turn.error, SECONDS)
        without_tools = on_the_model_page(cast, server, "chat", server.model_without_tools)
    for words in (page, error.message):
        assert "Its context is 4,096 tokens" in words
        assert "OLLAMA_CONTEXT_LENGTH=32768" in words
    assert "does not support tools. Choose a model for which" in without_tools
    assert not cast.project.listed_models.exists()
