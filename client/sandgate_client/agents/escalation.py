"""A shell whose commands can ask for escalation."""

from contextvars import ContextVar
from typing import Any, ClassVar, Literal

from agents import Tool
from agents.sandbox import Manifest
from agents.sandbox.capabilities import Shell
from agents.sandbox.capabilities.tools.shell_tool import ExecCommandArgs, ExecCommandTool
from pydantic import Field

# Set while an escalated command is sent: the SDK's session interface has no place for it.
JUSTIFICATION: ContextVar[str | None] = ContextVar("sandgate_justification", default=None)
INSTRUCTIONS = """\
Protected paths such as .git are read-only, and the whole workspace may be. For a command that needs to write \
there, set `sandbox_permissions: "require_escalated"` and give a one-sentence `justification`. A person reads the \
exact command and decides. If it is denied, respect the reason: don't repeat it or work around it."""


class _Arguments(ExecCommandArgs):
    sandbox_permissions: Literal["use_default", "require_escalated"] | None = Field(
        "use_default", description="require_escalated asks a person for write access to the whole workspace."
    )
    justification: str | None = Field(None, description="With require_escalated: why, in one sentence for that person.")


class _EscalatingTool(ExecCommandTool):
    args_model: ClassVar[type[ExecCommandArgs]] = _Arguments

    async def _run(self, args: Any, wrapped_command: str) -> str:
        is_escalated = getattr(args, "sandbox_permissions", None) == "require_escalated"
        before = JUSTIFICATION.set(args.justification or "" if is_escalated else None)
        try:
            return await super()._run(args, wrapped_command)
        finally:
            JUSTIFICATION.reset(before)


class EscalatingShell(Shell):
    """It takes the place of the SDK's `Shell`."""

    def tools(self) -> list[Tool]:
        tools = super().tools()
        if type(plain := tools[0]) is ExecCommandTool:
            tools[0] = escalating = _EscalatingTool(
                session=plain.session, user=plain.user, workspace_scope=plain.workspace_scope
            )
            for name in ("needs_approval", "is_enabled", "tool_input_guardrails", "tool_output_guardrails"):
                setattr(escalating, name, getattr(plain, name))  # as configure_tools left them
        return tools

    async def instructions(self, manifest: Manifest) -> str | None:
        return f"{await super().instructions(manifest)}\n\n{INSTRUCTIONS}"
