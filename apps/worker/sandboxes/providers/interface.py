"""What Sandgate needs from a hosted provider. These modules run in a process of their own, without Django."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class Account:
    key: str = field(repr=False)
    options: Mapping[str, str]  # those that an admin has filled in
    lifetime_seconds: int  # after this the provider should end a sandbox that Sandgate has lost track of


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    output: str  # its standard output
    errors: str = ""


class Provider(Protocol):
    """Each provider's module makes one with `provider(account)`. It may set this process's environment variables."""

    async def create(self) -> str:
        """Make a Linux sandbox, with the network off where the provider can do that, and return its id."""

    async def run(self, argv: Sequence[str], seconds: float) -> CommandResult:
        """Run a command in the sandbox that `create` made. Two calls can overlap."""

    async def delete(self, sandbox_id: str) -> None:
        """Delete a sandbox, which another process may have made, or which may be gone. This never makes one."""

    async def exists(self, sandbox_id: str) -> bool | None:
        """Ask the provider whether the sandbox exists. Return None if it can't say."""

    async def close(self) -> None:
        """Free this process's connections, and leave the sandbox alone."""
