"""What a request's card shows of a push or a pull request: each ref, with its commits and their diffs."""

from dataclasses import dataclass

from apps.approvals.shapes import CHANGE_KINDS, Change, ChangeKind, Commit, RefContents
from apps.dashboard.highlighting import DiffRow, Highlighter
from apps.policy.actions import Action, PushedRef

MAX_OPEN_ROWS = 120  # A ref's diffs are unfolded, from the first, until they take this many rows.


@dataclass(frozen=True)
class ShownChange:
    change: Change
    rows: list[DiffRow]
    is_open: bool = False


@dataclass(frozen=True)
class ShownRef:
    ref: PushedRef
    is_default: bool
    contents: RefContents | None  # None for someone who may not see the workspace's files
    changes: list[ShownChange]
    commits: list[tuple[Commit, list[ShownChange]]]

    @property
    def counts(self) -> list[tuple[ChangeKind, int]]:
        counts = self.contents.counts if self.contents else {}
        return [(kind, counts[kind]) for kind in CHANGE_KINDS if kind in counts]

    @property
    def unlisted_files(self) -> int:
        return sum(count for _, count in self.counts) - len(self.changes)


def shown_refs(action: Action, pushed: list[RefContents], highlighter: Highlighter) -> list[ShownRef]:
    contents_by_name = {contents.name: contents for contents in pushed}
    refs = action.refs or []
    shown = []
    for ref in refs:
        contents = contents_by_name.get(ref.name)
        changes = []
        commits = []
        if contents:
            changes = _shown_changes(contents.changes, highlighter, open_rows=MAX_OPEN_ROWS // len(refs))
            commits = [(commit, _shown_changes(commit.changes, highlighter)) for commit in contents.commits]
        shown.append(ShownRef(ref, ref.name == action.default_branch, contents, changes, commits))
    return shown


def _shown_changes(changes: list[Change], highlighter: Highlighter, open_rows: int = 0) -> list[ShownChange]:
    shown = []
    for change in changes:
        rows = list(highlighter.diff(change.diff))
        is_open = change.change != "deleted" and 0 < len(rows) <= open_rows
        if is_open:
            open_rows -= len(rows)
        shown.append(ShownChange(change, rows, is_open))
    return shown
