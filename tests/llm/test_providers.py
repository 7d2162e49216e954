"""What each hosted provider needs from its client. None of them can be reached from a test, so these are stand-ins."""

import json

import pytest
from anthropic.types import MessageCreateParams, RawMessageStreamEvent
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

from apps.llm.adapting import AdaptingModel
from apps.llm.conversation import Usage
from apps.llm.endpoints import Endpoint
from apps.llm.presets import PRESETS, hosted_preset_for
from tests.llm.ways import CHAT, MESSAGES, RESPONSES, answers, in_ways, png
from tests.support.model_server import Refuse, call, escalate, run, say, think
from tests.support.model_streams import Ended, events_for

EVENT_TYPES = {"/responses": ResponseStreamEvent, "/chat/completions": ChatCompletionChunk}
EVENT_TYPES["/messages"] = RawMessageStreamEvent
REQUEST_TYPES = {RESPONSES: ResponseCreateParamsStreaming, CHAT: CompletionCreateParamsStreaming}
REQUEST_TYPES[MESSAGES] = MessageCreateParams


def known_part(sdk_type, value):
    """Return the value without what the SDK's type doesn't know. The types' lists are lazy, so this walks them."""
    adapter = TypeAdapter(sdk_type)
    return json.loads(json.dumps(adapter.validate_python(value), default=list))


@pytest.mark.parametrize("path", EVENT_TYPES)
@pytest.mark.parametrize("ending", ["", "length", "filter"])
def test_the_stand_ins_events_have_the_sdks_types(path, ending):
    reply = Ended([think("Hm.", "secret"), say("Hi") | {"status": "completed"}, run("true")], ending)
    events = [event for event in events_for(path, reply) if event != "[DONE]"]
    adapter = TypeAdapter(EVENT_TYPES[path])
    assert [adapter.validate_python(event).model_dump(exclude_unset=True) for event in events] == events


@in_ways(RESPONSES, CHAT, MESSAGES)
def test_sandgates_requests_have_the_sdks_types(cast, model, way):
    thought = [] if way == CHAT else [think("Hm.", "secret")]  # OpenAI's own Chat Completions has no reasoning
    script = model.script([*thought, say("Looking."), run("true"), call("view_image", {"path": "a.png"})])
    way.finish(cast, "Go", script, files={"a.png": png()}, agent={"reasoning": {"effort": "high"}})
    request = script.requests[1]
    assert known_part(REQUEST_TYPES[way], request) == request


@in_ways(MESSAGES)
def test_anthropics_thinking_goes_back_unchanged_also_across_a_wait(cast, model, way):
    asking = escalate("echo a")
    script = model.script([think("Plan.", "signed"), think("", "redacted"), say("On it."), asking, run("echo b")])
    handle = way.start(cast, "Go", script, agent={"reasoning": {"effort": "minimal"}})
    cast.reviewer.decide(handle.pending())
    assert answers(handle.wait()) == ["Done."]
    request = script.requests[1]
    _, assistant, results = request["messages"]
    thinking, redacted, text, *calls = assistant["content"]
    assert thinking == {"type": "thinking", "thinking": "Plan.", "signature": "signed"}
    assert redacted == {"type": "redacted_thinking", "data": "redacted"}
    assert text["text"] == "On it."
    assert [each["tool_use_id"] for each in results["content"]] == [each["id"] for each in calls]
    assert (request["thinking"]["type"], request["output_config"]) == ("adaptive", {"effort": "low"})
    assert "the-projects-key" in str(script.headers[0])
    assert script.headers[0]["anthropic-version"]
    assert "Plan." in handle.page


@in_ways(MESSAGES)
def test_an_older_claude_gets_a_thinking_budget_within_its_own_output_limit(cast, model, way):
    script = model.script(
        Refuse(400, "adaptive thinking is not supported on this model"),
        Refuse(400, "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens"),
        run("true"),
    )
    assert answers(way.finish(cast, "Go", script)) == ["Done."]
    assert len(script.requests) == 4
    assert script.requests[3]["max_tokens"] == 8192
    assert script.requests[3]["thinking"] == {"type": "enabled", "budget_tokens": 4096}


@in_ways(MESSAGES)
def test_a_long_task_leaves_room_for_the_reply_when_the_context_is_of_no_known_size(cast, model, way):
    script = model.script()
    way.finish(cast, "word " * 150_000, script)
    assert script.requests[0]["max_tokens"] == 32_000


@in_ways(CHAT)
def test_geminis_thought_signature_goes_back_but_only_to_the_same_model(cast, model, way):
    signature = {"google": {"thought_signature": "signed"}}
    script = model.script([run("true") | {"extra_content": signature}, run("true")])
    other = model.script()
    handle = way.finish(cast, "Go", script)
    calls = script.requests[1]["messages"][2]["tool_calls"]
    assert [each.get("extra_content") for each in calls] == [signature, None]
    cast.owner.sessions.update(handle.id, agent={"model": other.name})
    handle.send("Again").wait()
    assert "signed" not in json.dumps(other.requests[0]["messages"])


def test_geminis_thinking_is_paid_for_though_only_the_total_has_it():
    report = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 400}
    assert Usage.from_report(report, input_key="prompt_tokens", output_key="completion_tokens").output_tokens == 300


@in_ways(CHAT)
def test_openrouters_reasoning_details_go_back_whole_and_claude_is_asked_to_cache(cast, model, way):
    text = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    encrypted = {"type": "reasoning.encrypted", "data": "opaque", "id": "call_1", "index": 0}
    deltas = [
        {"reasoning": "Pl", "reasoning_details": [text | {"text": "Pl"}]},
        {"reasoning": "an.", "reasoning_details": [text | {"text": "an."}]},
        {"reasoning_details": [text | {"signature": "signed"}, encrypted]},
    ]
    script = model.script(Ended(run("true"), chat_deltas=deltas), name=f"anthropic/{cast.project}")
    way.finish(cast, "Go", script)
    request = script.requests[1]
    assert request["messages"][2]["reasoning_details"] == [text | {"text": "Plan.", "signature": "signed"}, encrypted]
    assert request["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("url", "name"),
    [
        *((PRESETS[name].base_url, name) for name in ("openai", "anthropic", "gemini", "openrouter")),
        ("https://team.openai.azure.com/openai/v1", "azure"),
        ("https://eu.api.openai.com/v1", "openai"),
        ("https://api.openai.com.example/v1", None),
        ("https://not-openrouter.ai/v1", None),
    ],
)
def test_a_provider_is_known_by_its_address(url, name):
    assert hosted_preset_for(url) == PRESETS.get(name)


def test_gemini_is_not_sent_the_cache_key_that_it_refuses():
    model = AdaptingModel.at(Endpoint(PRESETS["gemini"].base_url, "chat", "key"))
    assert model.adaptation.without == ("prompt_cache_key",)
