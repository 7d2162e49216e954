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
class Ran:
    exit_code: int
    output: str  # its standard output
    errors: str = ""


class Provider(Protocol):
    """It is made from an `Account`, and may set this process's environment variables."""

    async def create(self) -> str:
        """Makes a Linux sandbox, with the network off where the provider can do that, and returns its id."""

    async def run(self, argv: Sequence[str], seconds: float) -> Ran:
        """In the sandbox that `create` made. Two calls can overlap."""

    async def delete(self, sandbox_id: str) -> None:
        """Another process may have made it, and it may be gone already. This never makes a sandbox."""

    async def exists(self, sandbox_id: str) -> bool | None:
        """Asks the provider. None if it can't say."""

    async def close(self) -> None:
        """Frees this process's connections, and leaves the sandbox alone."""
