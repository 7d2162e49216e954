class SandboxError(Exception):
    """The sandbox can't be made or used. The message names the cause."""


class UnprotectablePath(SandboxError):
    """The sandbox is fine, but the workspace needs a change before the mode can be enforced."""


class ExecutorAway(SandboxError):
    """The run's executor is not connected now, and may come back."""
