"""Sandgate's rows in the shapes of OpenAI's Agents API. Nulls are explicit: the Node SDK needs them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from apps.budgets.prices import MICROS_IN_A_CENT
from apps.core.text import decode
from apps.environments.shapes import EnvironmentConfig, InputFile
from apps.lifecycle.executors.credentials import remote_url
from apps.policy.actions import ActionKind
from apps.runs.content import AgentConfig, McpServer, Part, text_of
from apps.runs.models import Artifact, CallStatus, Item, ItemKind, Metered, Run, RunState, ToolCall, Turn, TurnStatus
from apps.runs.output import excerpts
from apps.runs.selectors import is_function_call, pending_function_calls

Json = dict[str, Any]
SESSION_STATUS = {RunState.IDLE: "idle", RunState.STOPPED: "failed", RunState.FAILED: "failed"}
CALL_STATUS = {
    CallStatus.COMPLETED: "completed",
    CallStatus.FAILED: "failed",
    CallStatus.DENIED: "failed",
    CallStatus.CANCELLED: "incomplete",
    CallStatus.INTERRUPTED: "incomplete",
}


def agent_id(run: Run) -> str:
    return run.saved_agent_id or run.id.replace("run_", "agent_", 1)


def environment_id(run_id: str) -> str:
    return run_id.replace("run_", "env_", 1)


def environment_type(run: Run) -> str:
    return "self_hosted" if run.is_self_hosted else "openai_hosted"


def session(run: Run, status: str | None = None) -> Json:
    """`status` is for an event, which tells of a moment that may have passed."""
    state = RunState.IDLE if run.is_active and not run.active_turn_id else RunState(run.state)  # setup needs no turn
    is_past = status is not None
    status = status or ("requires_action" if run.needs_results else SESSION_STATUS.get(state, "in_progress"))
    status = "budget_reached" if status == "idle" and run.has_reached_budget and not is_past else status
    error = f"Stopped by {run.stop.actor}: {run.stop.reason}" if run.stop else run.error
    waiting = pending_function_calls(run.id) if status == "requires_action" else []
    connecting = {"type": "environment_connection", "environment_id": environment_id(run.id)}
    return {
        "id": run.id,
        "object": "agent.session",
        "status": status,
        "error": error if status == "failed" else None,
        "agent": {"id": agent_id(run), **agent_fields(run.agent)},
        "environment": _environment(run),
        "metadata": run.metadata,
        "required_actions": [
            *({"type": "function_call", **_function_call(call)} for call in waiting),
            *[connecting] * (status == "requires_action" and run.awaits_executor),
        ],
        "created_at": seconds(run.created_at),
        "last_active_at": seconds(run.active_at if run.active_turn_id else run.used_at),
        "usage": usage(run),
        "spend_control": {
            "limit": run.spend_limit_cents,
            "consumed": None
            if run.has_unpriced_usage and not run.spent_micros
            else run.spent_micros // MICROS_IN_A_CENT,
        },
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


def turn(run: Run, row: Turn) -> Json:
    return {
        "id": row.id,
        "object": "agent.session.turn",
        "session_id": row.run_id,
        "agent_id": agent_id(run),
        "subagent_id": None,
        "status": "in_progress" if row.status == TurnStatus.RUNNING else row.status,
        "error": {"code": row.error_code, "message": row.error} if row.error_code else None,
        "created_at": seconds(row.created_at),
        "started_at": seconds(row.started_at),
        "completed_at": seconds(row.ended_at),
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
        "created_at": seconds(row.created_at),
        "sandgate": {"review": review, "approval_id": row.approval_id or None},
    }


def items(rows: Sequence[Item]) -> list[Json]:
    outputs = excerpts([row.call for row in rows if row.kind == ItemKind.CALL])
    return [{"id": row.id, "turn_id": row.turn_id, **_item(row, outputs)} for row in rows]


def _item(row: Item, outputs: dict[str, bytes]) -> Json:
    content = row.content
    if row.kind == ItemKind.CALL:
        return _call(row.call, outputs[row.call.id])
    if row.kind == ItemKind.REASONING:
        summary = [{"type": "summary_text", "text": row.text}] if row.text else []
        return {"type": "reasoning", "status": row.status, "summary": summary}
    if row.kind == ItemKind.FUNCTION_RESULT:
        is_plain = len(content.parts) <= 1 and not any(part.image_url for part in content.parts)
        return {
            "type": "function_call_output",
            "status": "completed" if content.error is None else "failed",
            "call_id": content.call_id,
            "output": (row.text if is_plain else _input_parts(content.parts)) if content.parts else None,
            "error": content.error,
        }
    is_user = row.kind == ItemKind.USER
    return {
        "type": "message",
        "status": row.status,
        "role": "user" if is_user else "assistant",
        "phase": content.phase,
        "content": _input_parts(content.parts) if is_user else [{"type": "output_text", "text": row.text}],
    }


def _call(call: ToolCall, output: bytes) -> Json:
    status = CALL_STATUS.get(CallStatus(call.status), "in_progress")
    if is_function_call(call):
        return {"type": "function_call", "status": status, **_function_call(call)}
    if (action := call.action) and action.kind is ActionKind.MCP:
        return {
            "type": "mcp_call",
            "status": status,
            "server_label": action.server,
            "name": action.name,
            "arguments": action.arguments,
            "output": text_of(call.result) if call.status == CallStatus.COMPLETED else None,
            "error": call.note or None,
        }
    # The API has no item for a patch, typed input or a malformed call, so each shows as a command.
    if action is None:
        command = f"{call.invocation.name} {call.invocation.arguments}"
    elif action.kind is ActionKind.PATCH:
        command = f"apply_patch <<'PATCH'\n{action.patch}\nPATCH"
    elif action.kind is ActionKind.STDIN:
        command = f"write_stdin {action.session_id} {action.chars!r}"
    else:
        command = action.summary
    return {
        "type": "command_execution",
        "status": "failed" if call.exit_code else status,
        "command": command,
        "cwd": action.workdir if action else None,
        "exit_code": call.exit_code,
        "duration_ms": call.duration_ms,
        "output": "\n".join(filter(None, [decode(output), call.note])),
    }


def _function_call(call: ToolCall) -> Json:
    assert call.action is not None
    return {
        "turn_id": call.item.turn_id,
        "call_id": call.invocation.call_id,
        "name": call.action.name,
        "arguments": call.action.arguments,
    }


def _input_parts(parts: list[Part]) -> list[Json]:
    return [
        {"type": "input_image", "image_url": part.image_url}
        if part.image_url
        else {"type": "input_text", "text": part.text}
        for part in parts
    ]


def agent_fields(agent: AgentConfig, *, with_headers: bool = False) -> Json:
    schema = agent.output_schema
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
        "tools": [
            *({"type": "function", "defer_loading": False, **tool.model_dump()} for tool in agent.tools),
            *(_server(server, with_headers) for server in agent.servers),
        ],
        "multi_agent": {"enabled": False, "max_concurrent_subagents": None},
    }


def _server(server: McpServer, with_headers: bool) -> Json:
    """Never a session's headers or variables, which may hold secrets."""
    transport: Json = {"type": "http", "server_url": server.url} | ({"headers": server.headers} if with_headers else {})
    if not server.url:
        command, *args = server.command
        transport = {"type": "stdio", "command": command, "args": args, "cwd": server.cwd, "env_vars": server.inherited}
    return {
        "type": "mcp",
        "server_label": server.label,
        "transport": transport,
        "allowed_tools": server.allowed_tools,
        "connection_origin": "service" if server.url and not server.is_from_environment else "environment",
        "credential_id": server.credential_id,
        "request_metadata": server.request_metadata,
        "required": server.is_required,
    }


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
    """Never its variables or setup commands, which may hold secrets."""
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
    return {"entries": [*repositories, *folders, *(_input_file("archive", each) for each in environment.archives)]}


def _input_file(kind: str, file: InputFile) -> Json:
    upload = {"file_id": file.file_id} if file.file_id else {}
    return {"type": kind, "id": file.id, "path": file.path, "size_bytes": file.size, **upload}


def seconds(moment: datetime | None) -> int | None:
    return int(moment.timestamp()) if moment else None
