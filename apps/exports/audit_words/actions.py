"""Naming an action that the gate judged."""

import json

from apps.core.host_names import authority
from apps.policy.actions import Action, ActionKind

NOUNS = {
    ActionKind.COMMAND: "a command",
    ActionKind.STDIN: "input to a command",
    ActionKind.PATCH: "a patch",
    ActionKind.FUNCTION: "a function call",
    ActionKind.EXPORT: "a download",
    ActionKind.SETUP: "a setup step",
    ActionKind.NETWORK: "a connection",
    ActionKind.MCP: "an MCP call",
    ActionKind.PORT: "a preview",
    ActionKind.REQUEST: "an HTTP request",
    ActionKind.PUSH: "a push",
    ActionKind.PULL_REQUEST: "a pull request",
    ActionKind.PICTURE: "a look at a picture",
    ActionKind.PLAN: "an update to the plan",
}


def noun_for(action: Action) -> str:
    if action.credential:
        return "the use of a credential"
    if action.kind is ActionKind.PULL_REQUEST and any(ref.old for ref in action.refs or []):
        return "an update to a pull request"
    noun = NOUNS[action.kind]
    return f"{noun} with escalated access" if action.escalated else noun


def object_of(action: Action) -> str:
    """Return what tells this action from others of its kind: the command, the host, the branches and so on."""
    paths = ", ".join(action.paths or [])
    match action.kind:
        case ActionKind.NETWORK:
            destination = authority(action.host or "", action.port)
            return f"{action.name} with {destination}" if action.credential else destination
        case ActionKind.PUSH:
            return action.summary.removeprefix("push ")
        case ActionKind.PULL_REQUEST if action.repository:
            return f"{action.title} ({action.head} into {action.base} of {action.repository})"
        case ActionKind.PULL_REQUEST:
            return action.title or ""
        case ActionKind.PORT:
            return f"port {action.port}, for {action.minutes} minutes"
        case ActionKind.PATCH | ActionKind.PICTURE:
            return paths
        case ActionKind.EXPORT if action.name:
            return f"{action.name} ({paths})" if paths else action.name
        case ActionKind.EXPORT:
            return paths
        case ActionKind.FUNCTION | ActionKind.MCP:
            return f"{action.summary} {json.dumps(action.arguments or {}, ensure_ascii=False)}"
    return action.summary
