from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict


class ActionKind(StrEnum):
    COMMAND = "command"
    STDIN = "stdin"
    PATCH = "patch"
    FUNCTION = "function"
    EXPORT = "export"
    SETUP = "setup"


class Action(BaseModel):
    """What the gate judges and a reviewer approves: everything that decides what will happen."""

    model_config = ConfigDict(frozen=True)

    kind: ActionKind
    escalated: bool = False
    justification: str | None = None
    # A command, or for typed input the command that receives it
    command: str | None = None
    workdir: str | None = None
    tty: bool | None = None
    session_id: int | None = None
    chars: str | None = None
    patch: str | None = None
    paths: list[str] | None = None
    name: str | None = None
    arguments: dict[str, Any] | None = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in self.model_dump(mode="json").items() if value is not None}

    @property
    def summary(self) -> str:
        if self.kind is ActionKind.STDIN:
            return f"type {self.chars!r} into: {self.command}" if self.chars else f"wait for: {self.command}"
        if self.paths:
            return f"{self.kind} {', '.join(self.paths)}"
        return self.command or self.name or ""
