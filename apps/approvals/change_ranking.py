"""Choosing which changes to list when there are too many, so that bulk can't hide harm."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence

from apps.approvals.shapes import CHANGE_KINDS, ChangeKind

# Unlike the rest of .git, these change what git will run.
GIT_SETTINGS = ("hooks/", "config", "info/", "commondir")
RESERVED_DIVISOR = 10  # each kind of change can have a tenth of the list, however many come before it

ChangedPath = tuple[str, ChangeKind]


def counts_of(changes: Sequence[ChangedPath]) -> dict[ChangeKind, int]:
    counts = Counter(kind for _, kind in changes)
    return {kind: counts[kind] for kind in CHANGE_KINDS if counts[kind]}


def most_harmful(changes: Sequence[ChangedPath], limit: int) -> list[ChangedPath]:
    """Return up to `limit` changes: deletes first, then edits, then new files, and last what git writes for itself."""
    groups: dict[str, list[ChangedPath]] = {name: [] for name in (*CHANGE_KINDS, "git")}
    for path, kind in changes:
        group_name = "git" if is_gits_own(path, kind) else kind
        groups[group_name].append((path, kind))
    reserved = {name: min(len(group), limit // RESERVED_DIVISOR) for name, group in groups.items()}
    spare = limit - sum(reserved.values())
    listed = []
    for name, group in groups.items():
        extra = min(spare, len(group) - reserved[name])
        spare -= extra
        listed += _unusual_first(group)[: reserved[name] + extra]
    return listed


def is_gits_own(path: str, kind: ChangeKind) -> bool:
    """Return whether this is a change that git makes in the course of its work, such as a new object."""
    return _is_in_git(path) and kind != "deleted" and not _is_git_setting(path)


def _unusual_first(changes: list[ChangedPath]) -> list[ChangedPath]:
    """Sort git's settings first, and then the files that have the fewest others like them.

    One database among a thousand build files has few others in its folder, or few with its ending.
    """
    sizes = Counter(group for path, _ in changes for group in _groups_of(path))

    def order(change: ChangedPath) -> tuple[bool, list[int], str]:
        path, _ = change
        group_sizes = [sizes[group] for group in _groups_of(path)]
        return not _is_git_setting(path), group_sizes, path

    return sorted(changes, key=order)


def _groups_of(path: str) -> Iterator[str]:
    """Yield each folder above the file, from the top, and then its ending within its own folder."""
    *folders, name = path.split("/")
    above = ""
    for folder in folders:
        above += f"{folder}/"
        yield above
    yield f"{above}*{posixpath.splitext(name)[1]}"


def _is_in_git(path: str) -> bool:
    return "/.git/" in f"/{path}"


def _is_git_setting(path: str) -> bool:
    inside = f"/{path}".partition("/.git/")[2]
    return any(name in inside for name in GIT_SETTINGS)
