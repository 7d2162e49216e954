"""Sessions, turns, artifacts, agents and environments in the shapes of OpenAI's Agents API.

A field without a value is an explicit null, because the Node SDK needs that.
"""

from datetime import datetime
from typing import Any

from apps.budgets.prices import MICROS_IN_A_CENT
from apps.environments.config_types import EnvironmentConfig, InputFile
from apps.lifecycle.executors.credentials import remote_url
from apps.runs.content import AgentConfig, McpServer
from apps.runs.models import Artifact, Metered, Run, RunState, ToolCall, Turn, TurnStatus
from apps.runs.selectors import pending_function_calls

Json = dict[str, Any]
SESSION_STATUS = {RunState.IDLE: "idle", RunState.STOPPED: "failed", RunState.FAILED: "failed"}


def agent_id(run: Run) -> str:
    return run.saved_agent_id or run.id.replace("run_", "agent_", 1)


def environment_id(run_id: str) -> str:
    return run_id.replace("run_", "env_", 1)


def environment_type(run: Run) -> str:
    return "self_hosted" if run.is_self_hosted else "openai_hosted"


def session(run: Run, status: str | None = None) -> Json:
    """Return the run as a session. An event passes `status`, because it tells of a moment that may have passed."""
    status = status or _session_status(run)
    required_actions = _required_actions(run) if status == "requires_action" else []
    return {
        "id": run.id,
        "object": "agent.session",
        "status": status,
        "error": _session_error(run) if status == "failed" else None,
        "agent": {"id": agent_id(run), **agent_fields(run.agent)},
        "environment": _environment(run),
        "metadata": run.metadata,
        "required_actions": required_actions,
        "created_at": unix_seconds(run.created_at),
        "last_active_at": unix_seconds(run.active_at if run.active_turn_id else run.used_at),
        "usage": usage(run),
        "spend_control": {"limit": run.spend_limit_cents, "consumed": _consumed_cents(run)},
        "vault_ids": run.vault_ids,
        "expires_after": {"anchor": "last_active_at", "minutes": run.expiry_minutes} if run.expiry_minutes else None,
        "review": "auto_review" if run.auto_review else "none",
        "sandgate": {
            "url": run.url,
            "harness": run.harness,
            "backend": run.backend if run.has_sandbox else None,
            "waivers": run.waivers,
            "sandbox_mode": run.sandbox_mode,
            "approval_policy": run.approval_policy,
            "policy_version": run.policy_version,
            "persistence": run.persistence if run.has_sandbox else None,
            "workspace": {**manifest(run.environment), "hidden": run.hidden} if run.has_sandbox else None,
        },
    }


def _session_status(run: Run) -> str:
    if run.needs_results:
        return "requires_action"
    state = RunState(run.state)
    if run.is_active and not run.active_turn_id:
        state = RunState.IDLE  # setup needs no turn, and a session without a turn is idle
    status = SESSION_STATUS.get(state, "in_progress")
    if status == "idle" and run.has_reached_budget:
        return "budget_reached"
    return status


def _session_error(run: Run) -> str | None:
    if run.stop:
        return f"Stopped by {run.stop.actor}: {run.stop.reason}"
    return run.error


def _required_actions(run: Run) -> list[Json]:
    actions = [{"type": "function_call", **function_call_fields(call)} for call in pending_function_calls(run.id)]
    if run.awaits_executor:
        actions.append({"type": "environment_connection", "environment_id": environment_id(run.id)})
    return actions


def _consumed_cents(run: Run) -> int | None:
    """Return None if nothing that the run used has a price, because zero would say that it was free."""
    if run.has_unpriced_usage and not run.spent_micros:
        return None
    return run.spent_micros // MICROS_IN_A_CENT


def turn(run: Run, row: Turn) -> Json:
    return {
        "id": row.id,
        "object": "agent.session.turn",
        "session_id": row.run_id,
        "agent_id": agent_id(run),
        "subagent_id": None,
        "status": "in_progress" if row.status == TurnStatus.RUNNING else row.status,
        "error": {"code": row.error_code, "message": row.error} if row.error_code else None,
        "created_at": unix_seconds(row.created_at),
        "started_at": unix_seconds(row.started_at),
        "completed_at": unix_seconds(row.ended_at),
        "usage": usage(row),
    }


def usage(row: Metered) -> Json:
    return {
        "input_tokens": row.input_tokens,
        "input_tokens_details": {"cached_tokens": row.cached_tokens},
        "output_tokens": row.output_tokens,
        "output_tokens_details": {"reasoning_tokens": row.reasoning_tokens},
        "total_tokens": row.total_tokens,
    }


def artifact(row: Artifact, review: str | None) -> Json:
    return {
        "id": row.id,
        "object": "agent.session.artifact",
        "session_id": row.run_id,
        "turn_id": row.turn_id or "",
        "environment_id": environment_id(row.run_id),
        "path": row.path,
        "size_bytes": row.size,
        "created_at": unix_seconds(row.created_at),
        "sandgate": {"review": review, "approval_id": row.approval_id or None},
    }


def function_call_fields(call: ToolCall) -> Json:
    assert call.action is not None
    return {
        "turn_id": call.item.turn_id,
        "call_id": call.invocation.call_id,
        "name": call.action.name,
        "arguments": call.action.arguments,
    }


def agent_fields(agent: AgentConfig, *, with_headers: bool = False) -> Json:
    schema = agent.output_schema
    functions = [{"type": "function", "defer_loading": False, **tool.model_dump()} for tool in agent.tools]
    servers = [_mcp_server(server, with_headers) for server in agent.servers]
    return {
        "name": agent.name,
        "model": agent.model,
        "instructions": agent.instructions,
        "reasoning": {"effort": agent.reasoning_effort, "summary": agent.reasoning_summary},
        "service_tier": agent.service_tier or "auto",
        "text": {
            "format": {"type": "text"} if schema is None else {"type": "json_schema", "schema": schema},
            "verbosity": agent.verbosity or "medium",
        },
        "tools": functions + servers,
        "multi_agent": {"enabled": False, "max_concurrent_subagents": None},
    }


def _mcp_server(server: McpServer, with_headers: bool) -> Json:
    return {
        "type": "mcp",
        "server_label": server.label,
        "transport": _transport(server, with_headers),
        "allowed_tools": server.allowed_tools,
        "connection_origin": "service" if server.url and not server.is_from_environment else "environment",
        "credential_id": server.credential_id,
        "request_metadata": server.request_metadata,
        "required": server.is_required,
    }


def _transport(server: McpServer, with_headers: bool) -> Json:
    """Describe how the server is reached. A session's headers and variables may hold secrets, so they are left out."""
    if not server.url:
        command, *args = server.command
        return {"type": "stdio", "command": command, "args": args, "cwd": server.cwd, "env_vars": server.inherited}
    transport: Json = {"type": "http", "server_url": server.url}
    if with_headers:
        transport["headers"] = server.headers
    return transport


def _environment(run: Run) -> Json:
    if not run.has_sandbox:
        return {"type": "none"}
    if run.is_self_hosted:
        return {
            "type": "self_hosted",
            "id": environment_id(run.id),
            "remote_url": remote_url(run.id),
            "workspace_directory": run.environment.workspace_directory,
            "capability_directories": [],
        }
    return {
        "type": "openai_hosted",
        "id": environment_id(run.id),
        "container_size": run.container_size,
        **environment_fields(run.environment),
    }


def environment_fields(environment: EnvironmentConfig) -> Json:
    """Describe the environment without its variables and setup commands, which may hold secrets."""
    return {
        "files": [_input_file("file_id" if file.file_id else "inline", file) for file in environment.files],
        "network": environment.network.model_dump(),
        "packages": environment.packages.model_dump(),
        "capability_directories": [],
        "plugins": [],
        "skills": [],
    }


def manifest(environment: EnvironmentConfig) -> Json:
    repositories = [{"type": "git", **each.model_dump()} for each in environment.repositories]
    folders = [{"type": "folder", **each.model_dump()} for each in environment.folders]
    archives = [_input_file("archive", each) | {"top_folder": each.top_folder} for each in environment.archives]
    return {"entries": repositories + folders + archives}


def _input_file(kind: str, file: InputFile) -> Json:
    fields = {"type": kind, "id": file.id, "path": file.path, "size_bytes": file.size}
    if file.file_id:
        fields["file_id"] = file.file_id
    return fields


def unix_seconds(moment: datetime | None) -> int | None:
    return int(moment.timestamp()) if moment else None
