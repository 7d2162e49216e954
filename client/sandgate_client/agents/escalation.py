"""A shell whose commands can ask for escalation."""

from contextvars import ContextVar
from typing import Any, ClassVar, Literal

from agents import Tool
from agents.sandbox import Manifest
from agents.sandbox.capabilities import Shell
from agents.sandbox.capabilities.tools.shell_tool import ExecCommandArgs, ExecCommandTool
from pydantic import Field

# This is set while an escalated command is sent, because the SDK's session interface has no place for a justification.
JUSTIFICATION: ContextVar[str | None] = ContextVar("sandgate_justification", default=None)
INSTRUCTIONS = """\
Some paths may be read-only: .git, .agents and the like, or the whole workspace. Run a command, git too, the ordinary \
way first. If it fails because of such a path, set `sandbox_permissions: "require_escalated"` and give a one-sentence \
`justification`. A person reads the exact command and decides. If it is denied, respect the reason: don't repeat it or \
work around it. A `git push` needs no escalation, though it may wait for a person."""


class _Arguments(ExecCommandArgs):
    sandbox_permissions: Literal["use_default", "require_escalated"] | None = Field(
        "use_default", description="require_escalated asks a person for write access to the whole workspace."
    )
    justification: str | None = Field(None, description="With require_escalated: why, in one sentence for that person.")


class _EscalatingTool(ExecCommandTool):
    args_model: ClassVar[type[ExecCommandArgs]] = _Arguments

    async def _run(self, args: Any, wrapped_command: str) -> str:
        justification = None
        if getattr(args, "sandbox_permissions", None) == "require_escalated":
            justification = args.justification or ""
        token = JUSTIFICATION.set(justification)
        try:
            return await super()._run(args, wrapped_command)
        finally:
            JUSTIFICATION.reset(token)


class EscalatingShell(Shell):
    """Use this in place of the SDK's `Shell`, to let the agent ask a person for write access."""

    def tools(self) -> list[Tool]:
        tools = super().tools()
        plain = tools[0]
        if type(plain) is ExecCommandTool:
            escalating = _EscalatingTool(session=plain.session, user=plain.user, workspace_scope=plain.workspace_scope)
            # The program's `configure_tools` may have changed these.
            escalating.needs_approval = plain.needs_approval
            escalating.is_enabled = plain.is_enabled
            escalating.tool_input_guardrails = plain.tool_input_guardrails
            escalating.tool_output_guardrails = plain.tool_output_guardrails
            tools[0] = escalating
        return tools

    async def instructions(self, manifest: Manifest) -> str | None:
        shell_instructions = await super().instructions(manifest)
        return f"{shell_instructions}\n\n{INSTRUCTIONS}"
