"""Which of a workspace's files are not worth comparing with the baseline. As in git, a tracked file always is."""

import contextlib
import os
import posixpath
import struct
from collections.abc import Iterable
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from apps.core.paths import WORKSPACE, is_within, relative_path
from apps.core.text import well_formed
from apps.worker.workspace.git_index import MAX_PATH_BYTES, tracked_paths
from sandgate_sandbox.tree import Node, Tree

GENERATED_FOLDERS = ("__pycache__", "node_modules", ".venv", ".pytest_cache", ".mypy_cache", ".ruff_cache")
MAX_GITIGNORE_BYTES = 64 * 1024
MAX_INDEX_BYTES = 64 * 2**20


class IgnoreRules:
    """Only the .gitignore files that setup left count, or the agent could hide a change by editing one.

    All that lies in `left_out` is ignored. `roots` are the tops of repositories, and no pattern from above a root
    applies below it. `patterns` has the text of each .gitignore, by its folder.
    """

    def __init__(self, tree: Tree, *, left_out: list[str], roots: list[str], patterns: dict[str, str]) -> None:
        self.patterns = patterns
        self._tree = tree
        self._left_out = left_out
        self._roots = roots
        self._never_ignored: set[str] = set()
        self._specs: dict[str, GitIgnoreSpec | None] = {}
        self.never_ignore(roots)

    def never_ignore(self, paths: Iterable[str]) -> None:
        """Exempt the paths, and the folders that lead to them."""
        for path in paths:
            while path and path not in self._never_ignored:
                self._never_ignored.add(path)
                path = path.rpartition("/")[0]

    def read_folder(self, folder: str) -> None:
        """Take in the folder's .gitignore, and at the top of a repository also the files that git tracks."""
        with contextlib.suppress(OSError), self._tree.reading(f"{folder}/.gitignore") as file:
            text = well_formed(os.fsdecode(file.read(MAX_GITIGNORE_BYTES)))
            self.patterns[folder] = text.removeprefix("\ufeff")
        if folder == "." or folder in self._roots:
            self._read_git_index(folder)

    def ignores(self, node: Node) -> bool:
        if node.name.lower() == ".git":
            return True
        if node.path in self._never_ignored:
            return False
        if any(is_within(node.path, folder) for folder in self._left_out):
            return True
        root = self._nearest_root(node.path)
        return self._is_generated(node, root) or self._matches_gitignore(node, root)

    def _read_git_index(self, root: str) -> None:
        with contextlib.suppress(OSError, ValueError, struct.error):
            with self._tree.reading(f"{self._git_folder_of(root)}/index") as file:
                tracked = tracked_paths(file.read(MAX_INDEX_BYTES))
            self.never_ignore(f"{root}/{path}".removeprefix("./") for path in tracked)

    def _git_folder_of(self, root: str) -> str:
        """A submodule's `.git` is a file that names the folder. Raise ValueError if that is outside the workspace."""
        dot_git = posixpath.normpath(f"{root}/.git")
        node = self._tree.node(dot_git)
        if node is None or not node.is_file:
            return dot_git
        with self._tree.reading(dot_git) as file:
            target = os.fsdecode(file.readline(MAX_PATH_BYTES)).removeprefix("gitdir:").strip()
        return relative_path(posixpath.normpath(posixpath.join(WORKSPACE, root, target)))

    def _nearest_root(self, path: str) -> str:
        roots_above = [root for root in self._roots if is_within(path, root)]
        return max(roots_above, key=len, default=".")

    def _is_generated(self, node: Node, root: str) -> bool:
        if any(name in GENERATED_FOLDERS for name in PurePosixPath(node.path).relative_to(root).parts):
            return True
        if not node.is_folder:
            return False
        return node.name.endswith(".egg-info") or self._tree.node(f"{node.path}/pyvenv.cfg") is not None

    def _matches_gitignore(self, node: Node, root: str) -> bool:
        """Ask each .gitignore from the nearest up to the root's. The first that has a matching pattern decides."""
        path = PurePosixPath(well_formed(node.path))
        ending = "/" if node.is_folder else ""
        for parent in path.parents:
            if not is_within(str(parent), root):
                continue
            if spec := self._spec_of(str(parent)):
                is_ignored = spec.check_file(f"{path.relative_to(parent)}{ending}").include
                if is_ignored is not None:
                    return is_ignored
        return False

    def _spec_of(self, folder: str) -> GitIgnoreSpec | None:
        if folder in self.patterns and folder not in self._specs:
            self._specs[folder] = _compile(self.patterns[folder])
        return self._specs.get(folder)


def _compile(gitignore: str) -> GitIgnoreSpec | None:
    lines = [line for line in gitignore.splitlines() if _is_valid(line)]
    try:
        # With Python's own engine, a line of wildcards could hold up the whole worker for hours.
        return GitIgnoreSpec.from_lines(lines, backend="re2")
    except Exception:  # the file is too large for RE2, so it ignores nothing
        return None


def _is_valid(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line], backend="simple")
    except Exception:  # git skips a line that it can't read, whatever is wrong with it
        return False
    return True
