import openai
import pydantic
import pytest

from tests.support.clients import inline, message_event
from tests.support.model_server import INPUT_TOKENS, OUTPUT_TOKENS, run, say

HOSTED = {"type": "openai_hosted"}
NONE = {"type": "none"}


def test_a_session_without_input_is_idle_and_keeps_its_settings(cast):
    created = cast.owner.sessions.create(
        agent={"model": "m", "name": "helper", "instructions": "Be brief.", "reasoning": {"effort": "low"}},
        environment={**HOSTED, "files": [inline("/workspace/a.txt", "abc")], "setup_commands": [{"command": "secret"}]},
        metadata={"ticket": "7"},
    )
    session = cast.owner.sessions.retrieve(created.id)
    assert session.status == "idle"
    assert session.metadata == {"ticket": "7"}
    assert session.agent.name == "helper"
    assert session.agent.instructions == "Be brief."
    assert session.agent.reasoning.effort == "low"
    assert [(file.path, file.size_bytes) for file in session.environment.files] == [("/workspace/a.txt", 3)]
    assert session.environment.network.access == "disabled"
    assert "secret" not in session.to_json()


def test_hosted_is_a_synonym_and_the_first_message_can_be_an_event(cast):
    stream = cast.owner.sessions.create(
        agent={"model": "playbook"}, environment={"type": "hosted"}, events=[message_event("echo hi")], stream=True
    )
    assert stream.get_final_result().output_text == "$ echo hi\nhi"


def test_an_update_replaces_only_what_it_names(cast, model):
    second = model.script(say("From the second model."))
    session = cast.owner.sessions.create(
        agent={"model": "first", "service_tier": "flex"}, environment=HOSTED, metadata={"a": "1"}
    )

    updated = cast.owner.sessions.update(session.id, agent={"model": second.name, "reasoning": {"effort": "high"}})
    assert updated.metadata == {"a": "1"}
    assert updated.agent.service_tier == "flex"
    assert cast.owner.sessions.update(session.id, metadata=None).metadata == {}

    with cast.owner.sessions.stream(session.id, input="Hello") as stream:
        assert stream.get_final_result().output_text == "From the second model."
    assert second.requests[0]["reasoning"] == {"effort": "high"}


def test_lists_page_in_both_orders_and_filter_on_sealed_metadata(cast):
    sessions = cast.owner.sessions
    ids = [sessions.create(agent={"model": "m"}, environment=HOSTED, metadata={"odd": str(n % 2)}).id for n in range(5)]
    assert [session.id for session in sessions.list(limit=2)] == ids[::-1]
    assert [session.id for session in sessions.list(limit=2, order="asc")] == ids
    assert [session.id for session in sessions.list(limit=1, metadata={"odd": "1"})] == [ids[3], ids[1]]
    assert [session.id for session in sessions.list(agent_id=sessions.retrieve(ids[2]).agent.id)] == [ids[2]]
    assert list(cast.teammate.sessions.list()) == []


def test_turns_and_items_are_listed_with_their_usage(cast, model):
    handle = cast.owner.finish("First", model.script(run("echo one"), say("A"), say("B")), setup=["echo hidden"])
    handle.send("Second").wait()
    sessions = cast.owner.sessions

    first, second = sessions.turns.list(handle.id, order="asc", limit=1)
    assert sessions.turns.retrieve(first.id, session_id=handle.id).status == "completed"
    assert first.usage.input_tokens == 2 * INPUT_TOKENS
    assert second.usage.output_tokens == OUTPUT_TOKENS
    assert sessions.retrieve(handle.id).usage.total_tokens == 3 * (INPUT_TOKENS + OUTPUT_TOKENS)

    asked, command, answer = sessions.turns.items.list(first.id, session_id=handle.id, order="asc", limit=1)
    assert asked.role == "user"
    assert asked.content[0].text == "First"
    assert command.command == "echo one"
    assert command.output == "one\n"
    assert command.exit_code == 0
    assert command.cwd == "/workspace"
    assert answer.phase == "final_answer"
    assert answer.content[0].text == "A"
    assert [item.id for item in sessions.items.list(handle.id, limit=2)] == [item.id for item in handle.items][::-1]
    assert len(handle.items) == 5


def test_model_settings_and_hints_are_accepted_and_reach_the_model(cast, model):
    script = model.script()
    agent = {
        "reasoning": {"effort": "low", "summary": "auto"},
        "service_tier": "priority",
        "text": {"verbosity": "low"},
    }
    hints = {"stream_options": {"include_obfuscation": False}, "prompt_cache_options": {"ttl": "12h"}}
    cast.owner.finish("Hi", script, agent=agent, review="none", vault_ids=[], **hints)
    assert {name: script.requests[0][name] for name in agent} == agent


def test_the_sdk_parses_structured_output(cast, model):
    class Verdict(pydantic.BaseModel):
        passed: bool

    script = model.script(say('{"passed": true}'))
    stream = cast.owner.sessions.create(
        agent={"model": script.name}, environment=NONE, input="?", output_type=Verdict, stream=True
    )
    assert stream.get_final_result().output_parsed == Verdict(passed=True)
    assert script.requests[0]["text"]["format"]["schema"]["required"] == ["passed"]
    assert "tools" not in script.requests[0]


def test_an_image_reaches_the_model(cast, model):
    script = model.script()
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    cast.owner.finish([{"role": "user", "content": [image]}], script)
    assert script.requests[0]["input"][0]["content"][0]["image_url"] == image["image_url"]


@pytest.mark.parametrize(
    ("project", "asked", "is_allowed"),
    [
        ({}, {"sandbox_mode": "read-only"}, True),
        ({}, {"sandbox_mode": "danger-full-access"}, False),
        ({"sandbox_mode": "read-only"}, {"sandbox_mode": "workspace-write"}, False),
        ({}, {"approval_policy": "untrusted"}, True),
        ({}, {"approval_policy": "never"}, True),
        ({"approval_policy": "untrusted"}, {"approval_policy": "never"}, False),
        ({"approval_policy": "never"}, {"approval_policy": "on-request"}, False),
    ],
)
def test_options_may_narrow_the_policy_but_not_widen_it(cast, project, asked, is_allowed):
    cast.set_policy(**project)
    if is_allowed:
        session = cast.owner.sessions.retrieve(cast.owner.start(None, options=asked).id)
        assert asked.items() <= session.sandgate.items()
    else:
        with pytest.raises(openai.PermissionDeniedError, match="would widen"):
            cast.owner.start(None, options=asked)
