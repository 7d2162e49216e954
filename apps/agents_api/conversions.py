"""Converting the API's request bodies into Sandgate's own types: new runs, agents, environments and inputs."""

from collections.abc import Sequence
from typing import Any

from apps.accounts.access import Access
from apps.agents_api import bodies, default_environment
from apps.agents_api.environment_bodies import (
    EnvironmentFields,
    HostedEnvironment,
    NoEnvironment,
    SelfHostedEnvironment,
    given_fields,
)
from apps.agents_api.tool_bodies import tool_fields
from apps.core.errors import BadRequest
from apps.environments.templates import based_on, get_template
from apps.lifecycle.inputs import Cancel, FunctionResult, Input, Message, check_tools
from apps.runs.content import AgentConfig, Part
from apps.runs.creation import NewEnvironment, NewRun
from apps.runs.models import Harness
from apps.runs.saved_agents import get_agent


def new_run(access: Access, body: bodies.NewSession) -> NewRun:
    messages = _first_messages(body)
    options = body.sandgate or bodies.Options()
    saved_id = _saved_agent_id(body)
    saved_fields = get_agent(access, saved_id).fields if saved_id else {}
    saved = bodies.SavedFields.model_validate(saved_fields)
    agent = agent_of(_with_overrides(saved, body.agent), param="agent.")
    asked = default_environment.for_session(saved.default_environment, body)
    environment = environment_of(access, asked, options)
    has_input_or_tools = bool(messages or agent.tools or agent.servers)
    if options.harness == Harness.CLIENT and (has_input_or_tools or environment is None):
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
        container_size=asked.container_size if isinstance(asked, HostedEnvironment) else None,
        persistence=options.persistence,
        backend=options.backend or "",
        image=options.image or "",
        workspace_directory=asked.workspace_directory if isinstance(asked, SelfHostedEnvironment) else "",
        spend_limit_cents=body.spend_control.limit if body.spend_control else None,
        expiry_minutes=body.expires_after.minutes if body.expires_after else None,
    )


def _first_messages(body: bodies.NewSession) -> list[bodies.InputMessage]:
    if body.input and body.events:
        raise BadRequest("Send the first message in 'input' or in 'events', not in both.", param="events")
    if body.events:
        return [message for event in body.events for message in event.input]
    return body.input or []


def _saved_agent_id(body: bodies.NewSession) -> str:
    if body.agent_id:
        return body.agent_id
    if body.agent and body.agent.id:
        return body.agent.id
    return ""


def limit_changes(body: bodies.SessionChanges) -> dict[str, int | None]:
    """Return the limits that the caller set. An explicit null removes a limit."""
    changes = {}
    if "spend_control" in body.model_fields_set:
        changes["spend_limit_cents"] = body.spend_control.limit if body.spend_control else None
    if "expires_after" in body.model_fields_set:
        changes["expiry_minutes"] = body.expires_after.minutes if body.expires_after else None
    return changes


def agent_changes(agent: bodies.AgentChanges | None) -> dict[str, Any]:
    """Return the fields of `AgentConfig` that the caller set. An explicit null resets a field."""
    if agent is None:
        return {}
    changes: dict[str, Any] = {}
    if agent.model:
        changes["model"] = agent.model
    if "service_tier" in agent.model_fields_set:
        changes["service_tier"] = agent.service_tier
    if "tools" in agent.model_fields_set:
        changes |= tool_fields(agent.tools or [])
    if agent.reasoning:
        for name, value in agent.reasoning.model_dump(exclude_unset=True).items():
            changes[f"reasoning_{name}"] = value
    return changes


def inputs(body: bodies.Events) -> list[Input]:
    found: list[Input] = []
    for event in body.events:
        if isinstance(event, bodies.MessageEvent):
            found += [Message(_parts(message.content)) for message in event.input]
        elif isinstance(event, bodies.CancelEvent):
            found.append(Cancel())
        else:
            found.append(_function_result(event))
    return found


def _function_result(event: bodies.ToolResultEvent) -> FunctionResult:
    error = None
    if not event.success:
        error = event.error or "It gave no reason."
    return FunctionResult(event.turn_id, event.call_id, _parts(event.output or []), error)


def _with_overrides(saved: bodies.SavedFields, given: bodies.SessionAgent | None) -> bodies.Agent:
    if given is None:
        if saved.model is None:
            raise BadRequest("'agent' or 'agent_id' is required.", param="agent")
        return saved
    overridden = given.model_fields_set & set(bodies.Agent.model_fields)
    return saved.model_copy(update={name: value for name, value in given if name in overridden})


def agent_of(agent: bodies.Agent, param: str = "") -> AgentConfig:
    """Convert an agent. `param` is its place in the request, which errors put before a field's name."""
    if agent.model is None:
        raise BadRequest(f"'{param}model' is required.", param=f"{param}model")
    text = agent.text or bodies.TextOptions()
    schema = text.format.json_schema if text.format else None
    needs_schema = text.format is not None and text.format.type == "json_schema"
    has_schema = schema is not None
    if needs_schema != has_schema:
        problem = "A 'schema' goes with the format 'json_schema', and only with it."
        raise BadRequest(problem, param=f"{param}text.format")
    return AgentConfig(
        name=agent.name,
        instructions=agent.instructions,
        verbosity=text.verbosity,
        output_schema=schema,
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
        return based_on(None, given_fields(access, EnvironmentFields(), options.workspace))
    template_id = environment.environment_template_id
    template = None if template_id is None else get_template(access, template_id)
    return based_on(template, given_fields(access, environment, options.workspace))


def _parts(content: Sequence[bodies.InputText | bodies.InputImage]) -> list[Part]:
    return [
        Part(text=part.text) if isinstance(part, bodies.InputText) else Part(image_url=part.image_url)
        for part in content
    ]
