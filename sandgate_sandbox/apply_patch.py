"""The program that applies a patch. It runs inside the sandbox, under the same limits as a command."""

from __future__ import annotations

import os
import shutil
import sys

from sandgate_sandbox.patch import FileChange, PatchError, apply_hunks, parse
from sandgate_sandbox.places import ROOT_FLAG, absolute


class Edit:
    """The changes of one patch. They are all worked out before any is written, so that a bad hunk changes nothing."""

    def __init__(self, follow_links: bool) -> None:
        self.follow_links = follow_links
        self.contents: dict[str, str | None] = {}  # by path. None removes the file
        self.moved_from: dict[str, str] = {}
        self.summary: list[str] = []

    def plan(self, change: FileChange) -> None:
        path = self.checked_path(change.path)
        if change.kind == "add":
            self.contents[path] = change.content
            self.summary.append(f"A {change.path}")
            return
        original = self.read(path)
        if change.kind == "delete":
            self.contents[path] = None
            self.summary.append(f"D {change.path}")
            return
        target = self.checked_path(change.move_to or change.path)
        self.contents[path] = None
        self.contents[target] = apply_hunks(original, change.hunks, change.path)
        if target != path:
            self.moved_from[target] = path
        self.summary.append(f"M {change.move_to or change.path}")

    def checked_path(self, name: str) -> str:
        path = absolute(name)
        # A reviewer approved these paths, and a link would send the write to another one.
        if not self.follow_links and os.path.realpath(path) != path:
            raise PatchError(f"{name} leads through a symbolic link; name the real path")
        if os.path.exists(path) and not os.path.isfile(path):
            raise PatchError(f"{name} is not a regular file")
        return path

    def read(self, path: str) -> str:
        if path in self.contents:
            planned = self.contents[path]
            if planned is None:
                raise PatchError(f"{path} was removed earlier in this patch")
            return planned
        with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
            return file.read()

    def write(self) -> None:
        for path, content in self.contents.items():
            if content is None:
                continue
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "w", encoding="utf-8", errors="surrogateescape", newline="") as file:
                file.write(content)
            if path in self.moved_from and os.path.exists(self.moved_from[path]):
                shutil.copymode(self.moved_from[path], path)
        for path, content in self.contents.items():
            if content is None and os.path.lexists(path):
                os.unlink(path)


def main() -> None:
    """Apply the patch that is given as an argument, or else on standard input."""
    edit = Edit(follow_links="--no-links" not in sys.argv)
    given = [argument for argument in sys.argv[1:] if not argument.startswith(("--no-links", ROOT_FLAG))]
    try:
        text = given[0] if given else sys.stdin.read()
        for change in parse(text):
            edit.plan(change)
    except (PatchError, OSError) as error:
        sys.exit(f"The patch was not applied: {error}")
    try:
        edit.write()
    except OSError as error:
        sys.exit(f"The patch failed while writing, and may be partly applied: {error}")
    print("Success. Updated the following files:", *edit.summary, sep="\n")
