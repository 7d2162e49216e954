"""What is kept with a request or a grant. These shapes are stored, so a change must still open older values."""

from typing import Literal

from pydantic import BaseModel

from apps.policy.actions import Action
from apps.policy.document import SandboxMode


class Change(BaseModel):
    path: str
    change: Literal["added", "modified", "deleted"]
    diff: str = ""
    added_lines: int = 0
    removed_lines: int = 0
    note: str = ""  # why `diff` isn't all of it


class PinnedFiles(BaseModel):
    texts: dict[str, str] = {}  # by path, for those that are text and small enough
    changes: list[Change] = []  # since the request that this one replaces


class Rehearsal(BaseModel):
    exit_code: int | None = None
    output: str = ""
    changes: list[Change] = []
    has_more_changes: bool = False
    partial: list[str] = []  # why the real run may go further


class Opinion(BaseModel):
    """A model's, and never shown as a person's."""

    model: str
    decision: Literal["approve", "deny"] | None = None  # None if it gave no usable answer
    risk: Literal["low", "medium", "high"] | None = None
    rationale: str
    has_decided: bool = False


class Cover(BaseModel):
    """What a grant covers: the action that was approved, or any command that starts with `prefix`."""

    action: Action
    prefix: list[str] | None = None
    risks: list[str] = []
    # What the command could reach in the run where it was approved
    mode: SandboxMode = SandboxMode.FULL_ACCESS
    direct_sources: list[str] = []
