"""Changing a part of a saved agent's environment keeps the rest, as the openai package describes it."""

import openai
import pytest

from tests.support.clients import RunHandle

SAVED = {
    "type": "openai_hosted",
    "container_size": "medium",
    "env": {"GREETING": "hello"},
    "setup_commands": [{"command": "echo set up > made"}],
}
SMALL = {"type": "openai_hosted", "container_size": "small", "env": None}
TASK = 'echo "$GREETING"; cat made'


@pytest.fixture
def agent(cast):
    return cast.owner.sdk.beta.agents.create(model="playbook", default_environment=SAVED)


@pytest.mark.parametrize("way", ["environment", "agent", "the agent from GET", "update"])
def test_overriding_the_size_keeps_the_variables_and_the_setup(cast, agent, way):
    fields = {"agent_id": agent.id}
    if way == "environment":
        fields["environment"] = SMALL
    elif way == "agent":
        fields["agent"] = {"default_environment": SMALL}
    elif way == "update":
        cast.owner.sdk.beta.agents.update(agent.id, default_environment=SMALL)
    else:
        fields = {"agent": agent.to_dict()}
        fields["agent"]["default_environment"]["container_size"] = "small"
    session = cast.owner.sessions.create(input=TASK, **fields)
    assert session.environment.container_size == "small"
    assert RunHandle(cast.owner, session.id).wait().outputs == ["hello\nset up\n"]


def test_a_given_field_or_a_template_or_another_type_replaces_the_saved_one(cast, agent):
    def outputs(**environment):
        session = cast.owner.sessions.create(agent_id=agent.id, input="echo $GREETING$OTHER", environment=environment)
        return RunHandle(cast.owner, session.id).wait().outputs

    template = cast.owner.sdk.beta.agents.environments.templates.create(env={"OTHER": "template"})
    assert outputs(type="openai_hosted", env={"OTHER": "given"}) == ["given\n"]
    assert outputs(type="openai_hosted", environment_template_id=template.id) == ["template\n"]
    changed = cast.owner.sdk.beta.agents.update(agent.id, default_environment={"type": "none"})
    assert changed.default_environment.type == "none"


def test_the_environment_is_given_in_one_place_only(cast, agent):
    with pytest.raises(openai.BadRequestError, match="not both"):
        cast.owner.sessions.create(agent_id=agent.id, agent={"default_environment": SMALL}, environment=SMALL)
    unchanged = cast.owner.sessions.create(agent=agent.to_dict(), environment=SMALL)
    assert unchanged.environment.container_size == "small"
