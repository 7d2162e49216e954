"""Only a whole reply that ends the model's turn is an answer."""

import json

import pytest

from tests.llm.ways import CHAT, CODEX, MESSAGES, RESPONSES, answers, cut_off, in_ways, sent
from tests.support.model_server import Refuse, run, say, think
from tests.support.model_streams import INPUT_TOKENS, Ended

SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
STRUCTURED = {"text": {"format": {"type": "json_schema", "schema": SCHEMA}}}
VLLM = {"max_model_len": 100_000}


@in_ways()
@pytest.mark.parametrize(
    ("ending", "code"), [("length", "max_output_tokens"), ("filter", "cyber_policy"), ("abort", "server_error")]
)
def test_a_cut_off_reply_is_kept_and_marked_and_its_calls_do_not_run(cast, model, way, ending, code):
    script = model.script(Ended([say("The answer is"), run("touch ran")], ending))
    handle = way.finish(cast, "Go", script)
    assert handle.turn.error.code == code
    assert handle.turn.usage.input_tokens == INPUT_TOKENS
    assert (answers(handle), cut_off(handle), handle.calls) == ([], ["The answer is"], [])
    assert "Cut off" in handle.page

    assert answers(handle.send("Go on").wait()) == ["Done."]
    assert ("The answer is" in sent(script.requests[-1])) == (ending == "length")
    assert "touch ran" not in sent(script.requests[-1])


@in_ways()
def test_a_reply_of_only_reasoning_is_no_answer(cast, model, way):
    script = model.script(think("First.", "a"), say("Here."), think("Second.", "b"), [])
    handle = way.finish(cast, "Go", script)
    assert answers(handle) == ["Here."]
    assert [item.status for item in handle.items if item.type == "reasoning"] == ["incomplete"]
    assert "asked twice" in handle.send("Again").wait().turn.error.message
    assert len(script.requests) == 4


@in_ways(RESPONSES, MESSAGES, CODEX)
def test_the_model_is_asked_again_when_it_says_that_more_is_coming(cast, model, way):
    script = model.script(Ended(say("I'll start by looking."), "more"), run("true"))
    handle = way.finish(cast, "Go", script)
    assert (answers(handle), len(handle.calls)) == (["Done."], 1)
    assert "I'll start by looking." in sent(script.requests[1])


@in_ways(RESPONSES)
def test_a_model_that_only_ever_says_so_fails(cast, model, way):
    script = model.script(*[Ended(say("Soon."), "more"), []] * 30)
    assert "20 times in a row" in way.finish(cast, "Go", script).turn.error.message


def schema_of(request):
    formats = (request.get("text", {}).get("format"), request.get("output_config", {}).get("format"))
    found = request.get("response_format", {}).get("json_schema") or next(filter(None, formats), {})
    return found.get("schema")


def constrained(model):
    """Like Ollama and vLLM: with a schema, the reply has it from its first token, and so is never a call."""

    def reply(script):
        if schema_of(script.requests[-1]):
            return say(json.dumps({"count": 7 if "lines7" in sent(script.requests[-1]) else 0}))
        return say("There are seven.") if script.results else run("echo lines$((7))")

    return model.script(*[reply] * 10)


@in_ways()
def test_a_schema_is_applied_only_in_a_last_request_without_tools(cast, model, way):
    script = constrained(model)
    script.listing = None if way == CHAT else VLLM
    handle = way.finish(cast, "Count", script, agent=STRUCTURED)
    assert answers(handle) == ['{"count": 7}']
    shapes = [("tools" in request, schema_of(request)) for request in script.requests]
    assert shapes == [(True, None), (True, None), (False, SCHEMA)]


@in_ways(RESPONSES, MESSAGES, CODEX)
def test_a_provider_that_takes_a_schema_beside_tools_needs_no_further_request(cast, model, way):
    script = model.script(run("true"), say('{"count": 1}'))
    assert answers(way.finish(cast, "Count", script, agent=STRUCTURED)) == ['{"count": 1}']
    assert [schema_of(request) for request in script.requests] == [SCHEMA, SCHEMA]


@in_ways(CHAT, CODEX)
def test_an_answer_is_checked_since_a_server_may_ignore_the_schema(cast, model, way):
    script = model.script(say("Seven."), say('{"count": "seven"}'), say('```json\n{"count": 7}\n```'))
    handle = way.finish(cast, "Count", script, agent=STRUCTURED)
    assert "count: 'seven' is not of type 'integer'" in handle.turn.error.message
    assert answers(handle.send("Again").wait()) == ['{"count": 7}']


@in_ways(MESSAGES)
def test_a_schema_that_the_provider_refuses_is_described_instead(cast, model, way):
    script = model.script(Refuse(400, "output_config.format.schema: 'minimum' is not supported"), say('{"count": 1}'))
    assert answers(way.finish(cast, "Count", script, agent=STRUCTURED)) == ['{"count": 1}']
    assert json.dumps(SCHEMA) in script.requests[1]["system"][0]["text"]
