"""What is kept with a request or a grant. These shapes are stored, so a change must still open older values."""

from collections import Counter
from typing import Literal

from pydantic import BaseModel

from apps.policy.actions import Action
from apps.policy.document import SandboxMode

ChangeKind = Literal["added", "modified", "deleted"]
CHANGE_KINDS: tuple[ChangeKind, ...] = ("deleted", "modified", "added")  # the most harmful first
REVIEWED_ITEMS = 10  # how many of the user's messages, and of the earlier calls, auto-review is shown
REVIEWED_MESSAGE_CHARS = 4000  # and how much of each message


class Change(BaseModel):
    path: str
    change: ChangeKind
    diff: str = ""
    added_lines: int = 0
    removed_lines: int = 0
    note: str = ""  # why `diff` isn't all of it


class Commit(BaseModel):
    id: str
    author: str
    committer: str
    message: str
    changes: list[Change] = []  # Empty if these are all of its ref's changes, or if it is one that would be lost.
    unlisted_files: int = 0

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


class RefContents(BaseModel):
    """What a push adds to one ref, and what it takes away. Each list may be cut, and each count is of the whole."""

    name: str
    commits: list[Commit] = []  # the newest first
    commit_count: int = 0
    lost: list[Commit] = []
    lost_count: int = 0
    tag_message: str = ""
    merged_branch: str = ""  # the default or base branch, if the ref gains commits of that
    omits_merged_changes: bool = False  # whether `changes` leaves out what a plain merge of that branch brings
    changes: list[Change] = []  # of all its commits together
    counts: dict[ChangeKind, int] = {}


class RequestContents(BaseModel):
    headers: list[str] = []  # those that can change what the request does, each as `Name: value`
    body: str = ""


class PinnedFiles(BaseModel):
    """What a reviewer is shown of the files that an action would run, export or push."""

    texts: dict[str, str] = {}  # by path, for those that are text and small enough
    changes: list[Change] = []  # since the request that this one replaces
    patched: list[Change] = []  # for a patch under review, the files that it changes, without their diffs
    pushed: list[RefContents] = []
    request: RequestContents | None = None


# What a command did in a trial run, whose changes were thrown away
class Rehearsal(BaseModel):
    exit_code: int | None = None
    output: str = ""
    changes: list[Change] = []
    has_more_changes: bool = False
    counts: dict[ChangeKind, int] = {}  # of all its changes, listed or not. Empty if only the listed were counted
    partial: list[str] = []  # why the real run may go further

    @property
    def totals(self) -> list[tuple[ChangeKind, int]]:
        counts = self.counts or Counter(each.change for each in self.changes)
        return [(kind, counts[kind]) for kind in CHANGE_KINDS if counts.get(kind)]

    @property
    def unlisted(self) -> dict[ChangeKind, int]:
        listed = Counter(each.change for each in self.changes)
        return {kind: count - listed[kind] for kind, count in self.totals if count > listed[kind]}


# What a reviewing model said of a request. The docstring is published in the API's schema.
class Opinion(BaseModel):
    """A model's, and never shown as a person's."""

    model: str
    decision: Literal["approve", "deny"] | None = None  # None if it gave no usable answer
    risk: Literal["low", "medium", "high"] | None = None
    rationale: str
    has_decided: bool = False  # False if it only advised, and left the request to a person


class GrantMatch(BaseModel):
    """What a grant covers: the action that was approved, or any command that starts with `prefix`."""

    action: Action
    prefix: list[str] | None = None
    risks: list[str] = []
    # What the command could reach in the run where it was approved
    mode: SandboxMode = SandboxMode.FULL_ACCESS
    direct_sources: list[str] = []
