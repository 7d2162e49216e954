"""Sandgate as a sandbox provider for `openai-agents`. It needs the extra `agents`."""

from sandgate_client.agents.escalation import EscalatingShell
from sandgate_client.agents.hooks import FunctionDenied, SandgateHooks
from sandgate_client.agents.provider import SandgateSandboxClient
from sandgate_client.agents.state import SandgateOptions, SandgateSessionState

__all__ = [
    "EscalatingShell",
    "FunctionDenied",
    "SandgateHooks",
    "SandgateOptions",
    "SandgateSandboxClient",
    "SandgateSessionState",
]
