"""A station that confines nothing: for trusted work, and inside a provider's sandbox, which is the boundary there."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import secrets
import shutil
import socket
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sandgate_sandbox import shipped
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.path_tree import PathTree
from sandgate_sandbox.places import BUNDLE, CODE, HOME, INSTALLED, PROXY_ADDRESS, ROOT_FLAG, WORKSPACE
from sandgate_sandbox.plan import Plan
from sandgate_sandbox.station import marked
from sandgate_sandbox.station.confinement import Announce, Confinement
from sandgate_sandbox.station.plain_system import PlainSystem
from sandgate_sandbox.supervisor import Supervisor
from sandgate_sandbox.tree import Tree

# Windows programs don't start without these.
INHERITED = ("SYSTEMROOT", "SYSTEMDRIVE", "COMSPEC", "PATHEXT", "WINDIR")


class Unconfined(Confinement):
    name = "local-unix"

    def prepare(self) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        for folder in (self.workspace, self.folder / "home"):
            folder.mkdir(exist_ok=True)
        if os.name == "posix" and not (installed := self.folder / "env").exists():
            from sandgate_sandbox.layout import make_virtual_environment

            installed.mkdir()
            make_virtual_environment(PathTree(installed), self._python, str(installed))
        flags = [f"{ROOT_FLAG}{self.workspace}"]
        for name, content in shipped.code_files(self._python, code=str(self._code), flags=flags).items():
            PathTree(self.folder).write(f"code/{name}", [content], is_executable=name.startswith("bin/"))

    def tree(self, area: str) -> Tree:
        if os.name != "posix":
            return PathTree(self.path_of(area))
        from sandgate_sandbox.local_tree import LocalTree

        return LocalTree(self.path_of(area))

    def run(self, plan: Plan, files: Mapping[str, bytes], silence_limit: float, announce: Announce) -> None:
        if plan.is_rehearsal:
            raise SandboxError("this backend can't rehearse")
        name, protected = secrets.token_hex(4), self._protected(plan)
        (scratch := self.folder / "tmp" / name).mkdir(parents=True)
        PathTree(self.folder).write("code/bundle.pem", [files.get(BUNDLE, b"")])
        marked.adopt_orphans()
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        places = {
            WORKSPACE: self.workspace,
            HOME: scratch if plan.is_sibling else self.folder / "home",
            INSTALLED: self.folder / "env",
            CODE: self._code,
            BUNDLE: self._code / "bundle.pem",
            "{}:{}".format(*PROXY_ADDRESS): "{}:{}".format(*listener.getsockname()),
        }
        translate = functools.partial(
            self._translate, replace(plan, protected=protected), scratch, {name: str(places[name]) for name in places}
        )
        system = PlainSystem(f"{self.folder.name}/{name}/", translate)
        try:
            porter = announce(protected, lambda: self._protected(plan) == protected)
            porter.serve_proxy(listener)
            with porter.open_channel() as channel, contextlib.suppress(OSError):
                Supervisor(channel, system, porter.hand_out, silence_limit=silence_limit).serve()
        finally:
            system.close()
            listener.close()
            self.remove(scratch)

    def kill_all(self) -> int:
        return marked.kill_all(f"{self.folder.name}/", with_orphans=True)

    def remove(self, folder: Path) -> None:
        if os.name != "posix":
            shutil.rmtree(folder, ignore_errors=True)
            return
        from sandgate_sandbox.untrusted_files import remove_tree

        remove_tree(folder)

    @property
    def _code(self) -> Path:
        return self.folder / "code"

    @property
    def _python(self) -> str:
        """Not a virtual environment's, which a confined command may be unable to read."""
        return os.path.realpath(getattr(sys, "_base_executable", sys.executable))

    def _protected(self, plan: Plan) -> list[str]:
        return []

    def _confined(self, plan: Plan, scratch: Path, options: dict[str, Any]) -> dict[str, Any]:
        return options

    def _translate(self, plan: Plan, scratch: Path, places: dict[str, str], request: dict) -> dict[str, Any]:
        """A host speaks of the paths that a Linux sandbox would have."""
        usual = re.compile(rf"(?:^|(?<=[\s:=])|(?<=//))({'|'.join(map(re.escape, places))})(?![^/:\s])")
        here = functools.partial(usual.sub, lambda match: places[match[1]])
        variables = {name: here(value) for name, value in request["env"].items()}
        ours = [here(each) for each in request["env"].get("PATH", "").split(":") if usual.match(each)]
        variables["PATH"] = os.pathsep.join([*ours, os.environ.get("PATH", os.defpath)])
        variables.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch)))
        variables.update({name: os.environ[name] for name in INHERITED if name in os.environ})
        if (argv := request["argv"])[0] == shipped.MODULE:
            module = shipped.module_command(self._python, argv[1], str(self._code))
            argv = [*module, *argv[2:], f"{ROOT_FLAG}{self.workspace}"]
        options = {"args": shipped.resolve(argv), "cwd": here(request["cwd"]), "env": variables}
        return self._confined(plan, scratch, options)
