"""A confinement that starts each command through `codex sandbox`: Seatbelt on macOS, and Codex's sandbox on Windows."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from sandgate_sandbox.command_lines import module_command
from sandgate_sandbox.errors import UnprotectablePath
from sandgate_sandbox.folder_access import FolderAccess
from sandgate_sandbox.places import PROTECTED_NAMES, WORKSPACE
from sandgate_sandbox.remote_agent.codex_entry import OPTIONS_VARIABLE
from sandgate_sandbox.remote_agent.confinement import OnReady
from sandgate_sandbox.remote_agent.unconfined import INHERITED, Unconfined

# Commands may read these, besides the system's own folders, which Codex calls ":minimal"
TOOLS = ("/usr/local", "/opt/homebrew", "/Library/Developer", sys.base_prefix)


class CodexConfined(Unconfined):
    name = "executor-codex"

    def __init__(self, folder: Path, project: Path | None, program: str) -> None:
        super().__init__(folder, project)
        self._program = os.path.realpath(program)
        self._freed: list[str] = []  # for the main sandbox, of which there is one at a time

    def prepare(self) -> None:
        super().prepare()
        (self.folder / "codex").mkdir(exist_ok=True)

    def run(self, access: FolderAccess, files: Mapping[str, bytes], silence_limit: float, on_ready: OnReady) -> None:
        if not access.is_sibling:
            self._freed = self._make_freed(access)
        super().run(access, files, silence_limit, on_ready)

    def _protected(self, access: FolderAccess) -> list[str]:
        for path in access.protected:
            if self._leads_through_link(path):
                raise UnprotectablePath(
                    f"{WORKSPACE}/{path} is a symbolic link or behind one, so it can't be protected."
                )
        return [path for path in access.protected if (self.workspace / path).exists()]

    def _leads_through_link(self, path: str) -> bool:
        """Such a path is never named to Codex, which would give access to whatever it leads to."""
        return os.path.realpath(self.workspace / path) != str(self.workspace / path)

    def _confined(self, access: FolderAccess, scratch: Path, options: dict[str, Any]) -> dict[str, Any]:
        if any(self._leads_through_link(path) for path in access.protected):
            raise OSError(errno.ELOOP, "A protected path has become a symbolic link")
        permissions = _as_toml_table(self._permissions(access, scratch))
        profile = ["-c", f"permissions.sandgate.filesystem={permissions}", "-P", "sandgate"]
        # Codex itself runs outside, so no variable, folder or settings file of the agent's may reach it.
        outside = {name: os.environ[name] for name in ("PATH", *INHERITED) if name in os.environ}
        inside = json.dumps({"cwd": options["cwd"], "env": options["env"]})
        entry = module_command(self._python, "remote_agent.codex_entry", str(self._code))
        return {
            "args": [self._program, "sandbox", *profile, "--", *entry, *options["args"]],
            "cwd": self._code,
            "env": {**outside, "CODEX_HOME": str(self.folder / "codex"), OPTIONS_VARIABLE: inside},
        }

    def _permissions(self, access: FolderAccess, scratch: Path) -> dict[str, str]:
        """Return "read" or "write" for each path that a command may use."""
        permissions = {":minimal": "read"}
        readable = [*TOOLS, Path(self._program).parent.parent, self._code, self.folder / "env", self.workspace]
        for place in map(str, readable):
            if os.path.exists(place):
                permissions[place] = "read"
        for folder in self._writable(access, scratch):
            permissions[str(folder)] = "write"
        for path in access.protected:
            permissions[str(self.workspace / path)] = "read"
        return permissions

    def _writable(self, access: FolderAccess, scratch: Path) -> list[Path]:
        writable = [scratch]
        if not access.is_sibling:
            writable.append(self.folder / "home")
        if access.is_setup:
            writable.append(self.folder / "env")
        if not access.may_write:
            return writable
        # A path that is named as writable can't be renamed, which keeps the folders above a protected path in place.
        parents = {"."}
        for path in access.protected:
            parents.update(str(parent) for parent in PurePosixPath(path).parents)
        # Codex protects these names unless told not to. That is safe only while no agent's process can swap them.
        unprotected = PROTECTED_NAMES if access.is_sibling or access.is_setup else ()
        for path in (*parents, *unprotected, *self._freed):
            if not self._leads_through_link(path):
                writable.append(self.workspace / path)
        return writable

    def _make_freed(self, access: FolderAccess) -> list[str]:
        """Make and return the usually protected paths that the run may write to, such as `.git`.

        So each is there, and is named as writable, for every command of the sandbox, and none can become a link.
        """
        if self.project:
            return []
        roots = {PurePosixPath(path).parent for path in access.protected if PurePosixPath(path).name == ".codex"}
        usual = [str(root / name) for root in sorted(roots) for name in PROTECTED_NAMES]
        freed = [path for path in usual if path not in access.protected and not self._leads_through_link(path)]
        for path in freed:
            with contextlib.suppress(FileExistsError, FileNotFoundError, NotADirectoryError):
                (self.workspace / path).mkdir()
        return freed


def _as_toml_table(values: dict[str, str]) -> str:
    entries = [f"{json.dumps(key, ensure_ascii=False)}={json.dumps(value)}" for key, value in values.items()]
    return "{" + ",".join(entries) + "}"
