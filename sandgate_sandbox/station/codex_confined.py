"""A station that starts each command through `codex sandbox`: Seatbelt on macOS, and Codex's sandbox on Windows."""

from __future__ import annotations

import errno
import json
import os
import sys
from pathlib import Path, PurePosixPath
from typing import Any

from sandgate_sandbox import shipped
from sandgate_sandbox.errors import UnprotectablePath
from sandgate_sandbox.places import PROTECTED_NAMES, WORKSPACE
from sandgate_sandbox.plan import Plan
from sandgate_sandbox.station.enter import CARRIER
from sandgate_sandbox.station.unconfined import INHERITED, Unconfined

# Beyond the system's own folders, which Codex calls ":minimal"
TOOLS = ("/usr/local", "/opt/homebrew", "/Library/Developer", sys.base_prefix)


class CodexConfined(Unconfined):
    name = "executor-codex"

    def __init__(self, folder: Path, project: Path | None, program: str) -> None:
        super().__init__(folder, project)
        self._program = os.path.realpath(program)

    def prepare(self) -> None:
        super().prepare()
        (self.folder / "codex").mkdir(exist_ok=True)

    def _protected(self, plan: Plan) -> list[str]:
        if linked := next(filter(self._is_linked, plan.protected), None):
            raise UnprotectablePath(f"{WORKSPACE}/{linked} is a symbolic link or behind one, so it can't be protected.")
        return [path for path in plan.protected if (self.workspace / path).exists()]

    def _is_linked(self, path: str) -> bool:
        """Codex would open whatever such a path leads to."""
        return os.path.realpath(self.workspace / path) != str(self.workspace / path)

    def _confined(self, plan: Plan, scratch: Path, options: dict[str, Any]) -> dict[str, Any]:
        if any(map(self._is_linked, plan.protected)):
            raise OSError(errno.ELOOP, "A protected path has become a symbolic link")
        readable = [*TOOLS, Path(self._program).parent.parent, self._code, self.folder / "env", self.workspace]
        writable = [scratch, *[self.folder / "home"] * (not plan.is_sibling), *[self.folder / "env"] * plan.is_setup]
        if plan.may_write:
            # A root can't be renamed, which keeps the folders above a protected path in place.
            parents = {str(parent) for path in plan.protected for parent in PurePosixPath(path).parents} | {"."}
            # Codex protects these names unless told not to. That is safe only while no agent's process can swap them.
            opened = PROTECTED_NAMES if plan.is_sibling or plan.is_setup else ()
            writable += [self.workspace / path for path in (*parents, *opened) if not self._is_linked(path)]
        access = {
            ":minimal": "read",
            **{str(path): "read" for path in readable if os.path.exists(str(path))},
            **{str(path): "write" for path in writable},
            **{str(self.workspace / path): "read" for path in plan.protected},
        }
        table = ",".join(f"{json.dumps(path, ensure_ascii=False)}={json.dumps(how)}" for path, how in access.items())
        profile = ["-c", f"permissions.sandgate.filesystem={{{table}}}", "-P", "sandgate"]
        # Codex itself runs outside, so no variable, folder or settings file of the agent's may reach it.
        outside = {name: os.environ[name] for name in ("PATH", *INHERITED) if name in os.environ}
        inside = json.dumps({name: options[name] for name in ("cwd", "env")})
        entry = shipped.module_command(self._python, "station.enter", str(self._code))
        return {
            "args": [self._program, "sandbox", *profile, "--", *entry, *options["args"]],
            "cwd": self._code,
            "env": {**outside, "CODEX_HOME": str(self.folder / "codex"), CARRIER: inside},
        }
