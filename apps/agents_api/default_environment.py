"""A saved agent's default environment: how it is shown, and how a session or an update changes it.

With the same type, an omitted or null field keeps its saved value, and a given one replaces the whole field. Another
type replaces the whole environment.
"""

from typing import Any

from apps.agents_api import bodies
from apps.agents_api.environment_bodies import (
    HostedEnvironment,
    Network,
    NoEnvironment,
    Packages,
    SelfHostedEnvironment,
)
from apps.agents_api.fields import without_nulls
from apps.core.errors import BadRequest

AnyEnvironment = NoEnvironment | HostedEnvironment | SelfHostedEnvironment


def as_shown(saved: AnyEnvironment | None) -> dict[str, Any] | None:
    """Return the environment as GET shows it, which is without its variables, files and setup commands."""
    if saved is None:
        return None
    if not isinstance(saved, HostedEnvironment):
        return {"type": "none"}
    network = saved.network or Network(access="disabled")
    packages = saved.packages or Packages()
    return {
        "type": "openai_hosted",
        "container_size": saved.container_size,
        "network": network.model_dump(),
        "packages": {"python": packages.python or [], "npm": packages.npm or [], "system": []},
    }


def for_session(saved: AnyEnvironment | None, body: bodies.NewSession) -> AnyEnvironment | None:
    """Return the environment of a new session: the saved one, with the changes that the body asks for."""
    in_agent = _given_in_agent(saved, body.agent)
    if in_agent and body.environment:
        raise BadRequest("Send 'environment' or 'agent.default_environment', not both.", param="environment")
    given = body.environment or in_agent
    if given is None:
        return saved
    if saved is None or type(given) is not type(saved):
        return given
    if isinstance(given, HostedEnvironment) and given.environment_template_id:
        return given  # a template is a base of its own, and not a change to the saved environment
    return saved.model_copy(update=without_nulls(dict(given)))


def after_update(before: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return the agent's stored fields with the changes in them."""
    fields = before | changes
    old = before.get("default_environment")
    new = changes.get("default_environment")
    if old and new and type(_parse_environment(old)) is type(_parse_environment(new)):
        fields["default_environment"] = old | without_nulls(new)
    return fields


def _given_in_agent(saved: AnyEnvironment | None, agent: bodies.SessionAgent | None) -> AnyEnvironment | None:
    """Return what `agent.default_environment` asks for.

    In an agent that GET returned, only what the caller changed counts, because GET fills in defaults.
    """
    if agent is None or agent.default_environment is None:
        return None
    given = agent.default_environment
    shown = _parse_environment(as_shown(saved)) if agent.id else None
    if shown is None or type(given) is not type(shown):
        return given
    fields = {name: value for name, value in given if name != "type"}
    unchanged = [name for name, value in fields.items() if _has_same_values(value, getattr(shown, name))]
    if all(name in unchanged for name in without_nulls(fields)):
        return None
    return given.model_copy(update=dict.fromkeys(unchanged, None))


def _has_same_values(given: Any, shown: Any) -> bool:
    """Compare by values alone, because Pydantic's own comparison also asks which fields were sent."""
    if isinstance(given, Network | Packages) and shown is not None:
        return dict(given) == dict(shown)
    return given == shown


def _parse_environment(environment: dict[str, Any] | None) -> AnyEnvironment | None:
    return bodies.SavedFields.model_validate({"default_environment": environment}).default_environment
