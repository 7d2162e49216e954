"""From the API's request bodies to Sandgate's own terms."""

from collections.abc import Sequence
from typing import Any

from apps.accounts.access import Access
from apps.agents_api import bodies, default_environment
from apps.agents_api.environment_bodies import (
    EnvironmentFields,
    HostedEnvironment,
    NoEnvironment,
    SelfHostedEnvironment,
    given,
)
from apps.agents_api.tool_bodies import meaning_of
from apps.core.errors import BadRequest
from apps.environments.templates import based_on, get_template
from apps.lifecycle.inputs import Cancel, FunctionResult, Input, Message, check_tools
from apps.runs.content import AgentConfig, Part
from apps.runs.creation import NewEnvironment, NewRun
from apps.runs.models import Harness
from apps.runs.saved_agents import get_agent


def new_run(access: Access, body: bodies.NewSession) -> NewRun:
    if body.input and body.events:
        raise BadRequest("Send the first message in 'input' or in 'events', not in both.", param="events")
    messages = body.input or [message for event in body.events or [] for message in event.input]
    options = body.sandgate or bodies.Options()
    saved_id = body.agent_id or (body.agent and body.agent.id) or ""
    saved = bodies.SavedFields.model_validate(get_agent(access, saved_id).fields if saved_id else {})
    agent = agent_of(_overridden(saved, body.agent), param="agent.")
    asked = default_environment.for_session(saved.default_environment, body)
    environment = environment_of(access, asked, options)
    if options.harness == Harness.CLIENT and (messages or agent.tools or agent.servers or environment is None):
        raise BadRequest("The harness client needs a sandbox, and takes no input or tools.", param="sandgate.harness")
    if not messages and (body.stream or environment is None):
        raise BadRequest("'input' is required when streaming, and with the environment 'none'.", param="input")
    check_tools(agent, has_sandbox=environment is not None)
    return NewRun(
        agent=agent,
        saved_agent_id=saved_id,
        harness=options.harness or Harness.SANDGATE,
        environment=environment,
        messages=[_parts(message.content) for message in messages],
        metadata=body.metadata or {},
        vault_ids=body.vault_ids or (),
        auto_review=body.review == "auto_review",
        sandbox_mode=options.sandbox_mode,
        approval_policy=options.approval_policy,
        container_size=getattr(asked, "container_size", None),
        persistence=options.persistence,
        backend=options.backend or "",
        image=options.image or "",
        workspace_directory=getattr(asked, "workspace_directory", ""),
        spend_limit_cents=body.spend_control.limit if body.spend_control else None,
        expiry_minutes=body.expires_after.minutes if body.expires_after else None,
    )


def limit_changes(body: bodies.SessionChanges) -> dict[str, int | None]:
    """An explicit null removes one."""
    changes = {}
    if "spend_control" in body.model_fields_set:
        changes["spend_limit_cents"] = body.spend_control.limit if body.spend_control else None
    if "expires_after" in body.model_fields_set:
        changes["expiry_minutes"] = body.expires_after.minutes if body.expires_after else None
    return changes


def agent_changes(agent: bodies.AgentChanges | None) -> dict[str, Any]:
    """The AgentConfig fields that the caller set. An explicit null resets one."""
    if agent is None:
        return {}
    changes: dict[str, Any] = {"model": agent.model} if agent.model else {}
    if "service_tier" in agent.model_fields_set:
        changes["service_tier"] = agent.service_tier
    if "tools" in agent.model_fields_set:
        changes |= meaning_of(agent.tools or [])
    if agent.reasoning:
        given = agent.reasoning.model_dump(exclude_unset=True)
        changes.update({f"reasoning_{name}": value for name, value in given.items()})
    return changes


def inputs(body: bodies.Events) -> list[Input]:
    found: list[Input] = []
    for event in body.events:
        if isinstance(event, bodies.MessageEvent):
            found += [Message(_parts(message.content)) for message in event.input]
        elif isinstance(event, bodies.CancelEvent):
            found.append(Cancel())
        else:
            error = None if event.success else event.error or "It gave no reason."
            found.append(FunctionResult(event.turn_id, event.call_id, _parts(event.output or []), error))
    return found


def _overridden(saved: bodies.SavedFields, given: bodies.SessionAgent | None) -> bodies.Agent:
    if given is None:
        if saved.model is None:
            raise BadRequest("'agent' or 'agent_id' is required.", param="agent")
        return saved
    return saved.model_copy(
        update={name: getattr(given, name) for name in given.model_fields_set & {*bodies.Agent.model_fields}}
    )


def agent_of(agent: bodies.Agent, param: str = "") -> AgentConfig:
    """`param` is where the agent stands in the request."""
    if agent.model is None:
        raise BadRequest(f"'{param}model' is required.", param=f"{param}model")
    text = agent.text or bodies.TextOptions()
    if text.format and (text.format.type == "json_schema") != (text.format.json_schema is not None):
        raise BadRequest(
            "A 'schema' goes with the format 'json_schema', and only with it.", param=f"{param}text.format"
        )
    return AgentConfig(
        name=agent.name,
        instructions=agent.instructions,
        verbosity=text.verbosity,
        output_schema=text.format.json_schema if text.format else None,
        **agent_changes(agent),
    )


def environment_of(
    access: Access,
    environment: NoEnvironment | HostedEnvironment | SelfHostedEnvironment | None,
    options: bodies.Options,
) -> NewEnvironment | None:
    if environment is None:
        raise BadRequest("'environment' is required.", param="environment")
    if isinstance(environment, NoEnvironment):
        if options.workspace:
            raise BadRequest("The environment 'none' has no workspace.", param="sandgate.workspace")
        return None
    if isinstance(environment, SelfHostedEnvironment):
        return based_on(None, given(access, EnvironmentFields(), options.workspace))
    template_id = environment.environment_template_id
    template = None if template_id is None else get_template(access, template_id)
    return based_on(template, given(access, environment, options.workspace))


def _parts(content: Sequence[bodies.InputText | bodies.InputImage]) -> list[Part]:
    return [
        Part(text=part.text) if isinstance(part, bodies.InputText) else Part(image_url=part.image_url)
        for part in content
    ]
