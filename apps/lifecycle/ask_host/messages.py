"""What the web process asks a worker about a run, and the answers. Paths are relative to the workspace."""

from typing import Any, Literal

from pydantic import BaseModel

from apps.approvals.shapes import Change, ChangeKind

# How a file of each of a run's folders is named to people
AREA_PATHS = {
    "workspace": "/workspace/{}",
    "home": "~/{}",
    "env": "/opt/env/{}",
    "system": "its system packages ({})",
    "baseline": "the copy kept for comparing changes ({})",
}


class Question(BaseModel):
    about: Literal[
        "folder",
        "files",
        "file",
        "changes",
        "patch",
        "write",
        "restore",
        "processes",
        "kill",
        "search",
        "connect",
        "archive",
        "attach",
        "pull_request",
    ]
    path: str = "."
    blob_id: str = ""  # what to write
    snapshot_id: str = ""  # what to restore from
    process_id: str = ""  # what to kill
    actor: str = ""
    port: int = 0  # what to connect to
    connection: int = 0  # of the executor to attach
    values: list[str] = []  # what to search for
    known_files: dict[str, Any] = {}  # what that search has found in the files that it has read already
    pull_request: dict[str, str | None] = {}  # what to ask for
    # For "files": one page of all that is below the path
    after: str | None = None
    limit: int = 100
    is_descending: bool = False


class Entry(BaseModel):
    path: str
    kind: Literal["file", "folder", "link", "other"]
    size: int = 0
    target: str = ""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Listing(BaseModel):
    entries: list[Entry]
    has_more: bool = False


class Changes(BaseModel):
    changes: list[Change]
    has_more: bool = False
    counts: dict[ChangeKind, int] = {}  # of all changes, listed or not


class ProcessEntry(BaseModel):
    id: str
    pid: int
    parent: int
    command: str
    call_id: str | None  # of the command that it belongs to
    is_escalated: bool
    is_frozen: bool
    cpu_seconds: float
    memory_bytes: int


class Processes(BaseModel):
    data: list[ProcessEntry]
