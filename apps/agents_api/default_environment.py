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
from apps.core.errors import BadRequest

AnyEnvironment = NoEnvironment | HostedEnvironment | SelfHostedEnvironment


def as_shown(saved: AnyEnvironment | None) -> dict[str, Any] | None:
    """It leaves out the variables, files and setup commands."""
    if not isinstance(saved, HostedEnvironment):
        return {"type": "none"} if saved else None
    packages = saved.packages or Packages()
    return {
        "type": "openai_hosted",
        "container_size": saved.container_size,
        "network": (saved.network or Network(access="disabled")).model_dump(),
        "packages": {"python": packages.python or [], "npm": packages.npm or [], "system": []},
    }


def for_session(saved: AnyEnvironment | None, body: bodies.NewSession) -> AnyEnvironment | None:
    in_agent = _given_in_agent(saved, body.agent)
    if in_agent and body.environment:
        raise BadRequest("Send 'environment' or 'agent.default_environment', not both.", param="environment")
    given = body.environment or in_agent
    if given is None:
        return saved
    # A template is a base of its own, and not a change to the saved one.
    if saved is None or type(given) is not type(saved) or getattr(given, "environment_template_id", None):
        return given
    return saved.model_copy(update={name: value for name, value in given if value is not None})


def after_update(before: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return the agent's stored fields with the changes in them."""
    fields = before | changes
    old, new = before.get("default_environment"), changes.get("default_environment")
    if old and new and type(_parsed(old)) is type(_parsed(new)):
        fields["default_environment"] = old | {name: value for name, value in new.items() if value is not None}
    return fields


def _given_in_agent(saved: AnyEnvironment | None, agent: bodies.SessionAgent | None) -> AnyEnvironment | None:
    """Of an agent that GET returned, only what the caller changed counts, since GET fills in defaults."""
    if agent is None or agent.default_environment is None:
        return None
    given = agent.default_environment
    shown = _parsed(as_shown(saved)) if agent.id else None
    if shown is None or type(given) is not type(shown):
        return given
    unchanged = {name: None for name, value in given if name != "type" and _is_same(value, getattr(shown, name))}
    changes = given.model_copy(update=unchanged)
    return changes if any(value is not None for name, value in changes if name != "type") else None


def _is_same(given: Any, shown: Any) -> bool:
    """Pydantic's own comparison also asks which fields were sent."""
    if isinstance(given, Network | Packages) and shown is not None:
        return dict(given) == dict(shown)
    return given == shown


def _parsed(environment: dict[str, Any] | None) -> AnyEnvironment | None:
    return bodies.SavedFields.model_validate({"default_environment": environment}).default_environment
