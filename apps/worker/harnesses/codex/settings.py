"""How Codex is set up. It believes that it has a sandbox of its own kind, and so asks when it wants an escalation."""

import json
import shlex
from typing import Any

from apps.llm.context import FULL_SHARE
from apps.policy.decide import Boundary
from apps.policy.document import SandboxMode
from apps.runs.content import FunctionTool
from apps.runs.models import Run
from apps.worker.harnesses.prompt import rules_for
from sandgate_sandbox.places import PROXY_ADDRESS, WORKSPACE

# Each of these features needs a network, a person at Codex's own screen, or more than one agent.
FEATURES_OFF = (
    "apps",
    "browser_use",
    "computer_use",
    "daemon_auto_start",
    "enable_request_compression",
    "goals",
    "hooks",
    "image_generation",
    "memories",
    "multi_agent_v2",
    "plugins",
    "remote_plugin",
    "shell_snapshot",
    "tool_suggest",
    "unbounded_connection_retries",
)
# With `project_doc_max_bytes`, Codex leaves AGENTS.md to us. It would read only the top one.
CONFIG = """\
model_provider = "sandgate"
web_search = "disabled"
check_for_update_on_startup = false
allow_login_shell = false
project_doc_max_bytes = 0
analytics.enabled = false
agents.enabled = false
skills.bundled.enabled = false
sandbox_workspace_write.network_access = {is_online}
{context}
[model_providers.sandgate]
name = "Sandgate"
base_url = "http://{host}:{port}"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
stream_idle_timeout_ms = 31536000000

[features]
{features}
"""
CONTEXT = """\
model_context_window = {window}
model_auto_compact_token_limit = {compact_at}
tool_output_token_limit = {result}"""
MAX_RESULT_TOKENS = 10_000
# Codex's exec server is the worker, at the only address that Codex can reach.
ENVIRONMENTS = """\
default = "sandgate"
include_local = false

[[environments]]
id = "sandgate"
program = "/bin/bash"
args = ["-c", "exec 3<>/dev/tcp/{host}/{port}; /bin/cat <&3 & exec /bin/cat >&3"]
"""


def home_files(run: Run, context_tokens: int | None) -> dict[str, str]:
    """Return the files that Codex's home folder starts with, by name."""
    host, port = PROXY_ADDRESS
    context = ""
    if context_tokens:
        result_tokens = min(context_tokens // 4, MAX_RESULT_TOKENS)
        compact_at = int(context_tokens * FULL_SHARE)
        context = CONTEXT.format(window=context_tokens, compact_at=compact_at, result=result_tokens)
    config = CONFIG.format(
        host=host,
        port=port,
        is_online=json.dumps(run.environment.network.access != "disabled"),
        context=context,
        features="\n".join(f"{name} = false" for name in FEATURES_OFF),
    )
    return {"config.toml": config, "environments.toml": ENVIRONMENTS.format(host=host, port=port)}


def thread_options(run: Run, boundary: Boundary, tools: list[FunctionTool], outages: list[str]) -> dict[str, Any]:
    return {
        "model": run.agent.model,
        "cwd": WORKSPACE,
        "ephemeral": True,
        "approvalPolicy": "on-request",
        "sandbox": "read-only" if boundary.mode is SandboxMode.READ_ONLY else "workspace-write",
        "developerInstructions": "\n\n".join([rules_for(run, boundary), *outages]),
        "dynamicTools": [
            {"type": "function", "name": tool.name, "description": tool.description, "inputSchema": tool.parameters}
            for tool in tools
        ],
    }


def turn_options(run: Run) -> dict[str, Any]:
    agent = run.agent
    return {"effort": agent.reasoning_effort, "summary": agent.reasoning_summary}


def script_of(argv: list[str]) -> str:
    """Return a command as shell text, which the gate's rules read, without the shell that Codex wraps it in."""
    is_wrapped = len(argv) == 3 and argv[0].rpartition("/")[2] == "bash" and argv[1] in ("-c", "-lc")
    return argv[2] if is_wrapped else shlex.join(argv)
