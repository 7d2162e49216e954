"""Having git ignore what is in a repository only because it is in a sandbox.

Otherwise `git add -A` would commit the artifacts, and `git stash -u` would remove their folder, or fail halfway at a
path that can't be removed.
"""

import contextlib
import posixpath
import re
import struct

from apps.core.paths import is_within
from apps.worker.workspace.git_index import tracked_paths
from apps.worker.workspace.ignored_files import MAX_GITIGNORE_BYTES, MAX_INDEX_BYTES
from sandgate_sandbox.tree import Tree

HEADING = b"\n# The sandbox's own paths\n"


def exclude_from_git(tree: Tree, roots: list[str], *, added: list[str], protected: list[str]) -> None:
    """List the paths in each repository's `info/exclude`, except those that it tracks.

    `added` are the folders that Sandgate made. `roots` are the tops of the repositories, and `protected` the paths that
    are read-only where they exist.
    """
    for root in roots:
        with contextlib.suppress(OSError, ValueError, struct.error):  # git works without it, only less well
            _exclude_in(tree, root, added, protected)


def _exclude_in(tree: Tree, root: str, added: list[str], protected: list[str]) -> None:
    git = posixpath.normpath(f"{root}/.git")
    node = tree.node(git)
    if node is None or not node.is_folder:
        return
    index = _read(tree, f"{git}/index", MAX_INDEX_BYTES)
    tracked = list(tracked_paths(index)) if index else []
    # In a repository that tracks nothing yet, a protected path may well belong in the first commit.
    candidates = [*added, *protected] if tracked else added
    lines = []
    for path in dict.fromkeys(candidates):
        inner = posixpath.relpath(path, root)
        if inner.split("/")[0] in (".", "..", ".git") or "\n" in inner or tree.node(path) is None:
            continue
        if not any(is_within(each, inner) for each in tracked):
            lines.append("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", inner) + "\n")
    if lines:
        before = _read(tree, f"{git}/info/exclude", MAX_GITIGNORE_BYTES)
        tree.write(f"{git}/info/exclude", [before, HEADING, "".join(lines).encode()])


def _read(tree: Tree, path: str, limit: int) -> bytes:
    """Return the whole file, or nothing if there is none."""
    if tree.node(path) is None:
        return b""
    with tree.reading(path) as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise ValueError(f"{path} is too large")
    return content
